from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


def _values(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    return {column: values.split(",") for column, values in options.name_value_pairs(context, parameter, pairs).items()}


@stage
@click.argument("data", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option(
    "--arch",
    metavar="NAME",
    help="Frozen, for photos: probe (the default), fv-cnn. Fine-tuned: cnn, bilinear, deepten, dep, dain, tean. "
    "Without pretrained weights: s3c, s4c, ms4c, kmeans, autoencoder, sparse, texton, lbp, mlbp. "
    "For scenes: anglnet, fcn, pspnet, encnet, mvcnet, pixelnet.",
)
@click.option("--backbone", multiple=True, metavar="NAME", help="Any timm name. probe takes several.")
@click.option("--weights", multiple=True, type=options.PATH, metavar="FILE", help="Local weights, one per backbone.")
@click.option("--size", metavar="PIXELS", help="The side of the network's input.")
@click.option(
    "--classifier",
    help="none: an encoder alone.  [default: linear; exp-chi2 without pretrained weights]",
)
@click.option("--neighbours", metavar="K", help="knn.  [default: by cross-validation]")
@click.option(
    "-m", "--model", type=options.PATH, metavar="FILE", help="Keep this model's encoder; fit a new classifier."
)
@click.option("--recipe", help="paper: the thesis's settings.  [default: tuned]")
@click.option("--epochs", metavar="N", help="Passes that train the backbone too.")
@click.option("--head-epochs", metavar="N", help="Passes before those, new layers only.")
@click.option("--stages", metavar="N", help="How many of the backbone's last stages to train.")
@click.option("--lr", metavar="RATE", help="New layers get ten times this.")
@click.option("--batch-size", metavar="N")
@click.option("--multi-scale/--single-scale", default=None, help="Train on photos magnified 1, 1.5 and 2 times.")
@click.option("--stream", help="The second input.  [default for dain, tean: diff]")
@click.option("--fusion", help="dain.  [default: hybrid]")
@click.option("--combine", help="How the streams' maps join.  [default: sum]")
@click.option("--fuse-at", metavar="STAGE", help="Where they join, from 1.  [default: the last]")
@click.option("--views", metavar="N", help="Consecutive views of a capture.  [default: 4]")
@click.option("--multiview", help="One answer for each capture.")
@click.option(
    "--patch-size", metavar="PIXELS|auto", help="auto: 6, 12 or 24, by cross-validation.  [default: 12; ms4c 8]"
)
@click.option("--stride", metavar="PIXELS", help="Between the patches that are coded.")
@click.option("--atoms", metavar="N", help="In a dictionary.  [default: 1600]")
@click.option("--patches", metavar="N", help="To learn from.  [default: 200000]")
@click.option("--pooling", help="The mean of the codes' roots, or of the codes.")
@click.option("--signed", is_flag=True, help="Pool E[hs] by its sign, instead of E[h].")
@click.option("--colour", "--color", is_flag=True, help="Append the code of colour patches.")
@click.option("--pattern", help="lbp.  [default: plain]")
@click.option("--where", multiple=True, metavar="COLUMN=A,B", callback=_values, help="Train only on such rows.")
@options.bands
@options.legend
@click.option("--steps", metavar="N", help="Scenes: batches.  [default: by the labelled area]")
@click.option("--dilation/--no-dilation", default=None, help="Scenes: keep a stride of 8 through the backbone.")
@click.option("--histograms/--no-histograms", default=None, help="anglnet: use the angular histograms.")
@click.option("--stacks", help="anglnet: coarse-to-fine stacks.  [default: 2]")
@click.option("--residual/--no-residual", default=None, help="anglnet: a stack adds to the prediction before it.")
@click.option("--coarse-weight", help="Scenes: of the extra losses.  [default: 0.2]")
@options.bits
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
      matcli train scenes.csv --arch anglnet -o anglnet.safetensors
    """
    from matcli.stages.train import train

    train(**given)
