from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("data", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option(
    "--arch",
    type=click.Choice(["probe", "fv-cnn", "cnn", "bilinear", "deepten", "dep"]),
    help="probe (the default) and fv-cnn keep the backbone frozen; the others fine-tune it.",
)
@click.option("--backbone", multiple=True, metavar="NAME", help="Any timm name. probe takes several.")
@click.option("--weights", multiple=True, type=options.PATH, metavar="FILE", help="Local weights, one per backbone.")
@click.option("--size", type=click.IntRange(32, 2048), metavar="PIXELS", help="The side of the network's input.")
@click.option("--classifier", type=click.Choice(["linear", "none"]), default="linear", help="none: an encoder alone.")
@click.option(
    "-m", "--model", type=options.PATH, metavar="FILE", help="Keep this model's encoder; fit a new classifier."
)
@click.option("--recipe", type=click.Choice(["tuned", "paper"]), help="paper: the thesis's settings.  [default: tuned]")
@click.option("--epochs", type=click.IntRange(min=0), metavar="N", help="Passes that train the backbone too.")
@click.option("--head-epochs", type=click.IntRange(min=0), metavar="N", help="Passes before those, new layers only.")
@click.option("--stages", type=options.COUNT, metavar="N", help="How many of the backbone's last stages to train.")
@click.option("--lr", type=options.POSITIVE, metavar="RATE", help="New layers get ten times this.")
@click.option("--batch-size", type=click.IntRange(min=2), metavar="N")
@click.option("--multi-scale/--single-scale", default=None, help="Train on photos magnified 1, 1.5 and 2 times.")
@options.skip_unreadable
@options.seed
@options.device
@options.precision
def command(**given: Any) -> None:
    """Learn a model from DATA: a folder with one subfolder per class, a manifest or a feature file.

    Where there is a split column, only the train rows are read.

    \b
    Examples:
      matcli train photos/ -o model.safetensors
      matcli train split.csv --arch dep --multi-scale -o dep.safetensors
    """
    from matcli.stages.train import train

    train(**given)
