from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("data", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option(
    "--arch",
    metavar="NAME",
    help="Frozen, for photos: probe (the default), fv-cnn. Fine-tuned: cnn, bilinear, deepten, dep. "
    "For scenes: anglnet, fcn, pspnet, encnet, mvcnet, pixelnet.",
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
@options.bands
@options.legend
@click.option("--steps", type=options.COUNT, metavar="N", help="Scenes: batches.  [default: by the labelled area]")
@click.option("--dilation/--no-dilation", default=None, help="Scenes: keep a stride of 8 through the backbone.")
@click.option("--histograms/--no-histograms", default=None, help="anglnet: use the angular histograms.")
@click.option("--stacks", type=click.IntRange(1, 3), help="anglnet: coarse-to-fine stacks.  [default: 2]")
@click.option("--residual/--no-residual", default=None, help="anglnet: a stack adds to the prediction before it.")
@click.option("--coarse-weight", type=click.FloatRange(0, 100), help="Scenes: of the extra losses.  [default: 0.2]")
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
