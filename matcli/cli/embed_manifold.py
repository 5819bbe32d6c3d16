from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("features", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option("--save", type=options.PATH, metavar="MODEL", help="Keep the manifold, to place new photos on it.")
@click.option("-m", "--model", type=options.PATH, metavar="FILE", help="Place the points on this saved manifold.")
@click.option("--plot", type=options.PATH, metavar="OUT.png|html", help="A mosaic, or a page to explore.")
@click.option("--method", help="What the network learns.  [default: tsne]")
@click.option("--perplexity", metavar="N", help="[default: 30]")
@options.split
@options.seed
@options.device
@options.precision
def command(**given: Any) -> None:
    """Lay the rows of FEATURES out in two dimensions, and write them with x and y.

    \b
    Examples:
      matcli embed-manifold features.npz --save manifold.safetensors --plot manifold.html -o points.csv
      matcli features new/ -m model.safetensors | matcli embed-manifold - -m manifold.safetensors
    """
    from matcli.stages.embed_manifold import embed_manifold

    embed_manifold(**given)
