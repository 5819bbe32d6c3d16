"""The options that mean the same in every stage."""

import click

PATH = click.Path(readable=False, allow_dash=True)
COUNT = click.IntRange(min=1)

output = click.option("-o", "--output", type=PATH, metavar="FILE", help="[default: standard output]")
model = click.option("-m", "--model", type=PATH, metavar="FILE", required=True, help="A model made by `train`.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="[default: 0]")
split = click.option("--split", metavar="NAME", help="Only the rows of this split, such as test.")
skip_unreadable = click.option("--skip-unreadable", is_flag=True, help="Leave out unreadable photos, and count them.")
device = click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
precision = click.option(
    "--precision",
    type=click.Choice(["auto", "fp32", "bf16", "int8"]),
    default="auto",
    help="auto is bf16 where the hardware has it. int8 runs a fine-tuned convolutional model faster on a CPU.",
)
