"""`matcli show`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("files", nargs=-1, required=True, type=options.PATH)
@options.output
@click.option(
    "--superpixels",
    type=options.PATH,
    metavar="FILE",
    help="Outline these superpixels on the images. With histograms, give the superpixels that they were counted on.",
)
@click.option(
    "--labels",
    type=options.PATH,
    metavar="FILE",
    help="Plot the histograms by the classes in this label raster. With --overlay, blend these labels or polygons.",
)
@options.legend
@click.option("--overlay", is_flag=True, help="Blend a map with its image. Give the two in either order.")
@click.option("--opacity", metavar="SHARE", help="How strongly the map covers the image in an overlay.  [default: 0.5]")
@click.option("--bare", is_flag=True, help="Draw no legend under maps and labels.")
@click.option("--checker", is_flag=True, help="Interleave images on one grid in squares, to judge their alignment.")
@click.option("--window", type=int, nargs=4, metavar="LEFT TOP WIDTH HEIGHT", help="Draw only these pixels.")
@click.option("--size", default=1024, metavar="PIXELS", help="The longest side of each picture.  [default: 1024]")
def command(**given: Any) -> None:
    """Draw FILES as a PNG: images and maps side by side or blended, segment outlines, histograms, or filters.

    \b
    Examples:
      matcli show ortho.tif map.tif --overlay -o overlay.png
      matcli show aligned/1.tif segments.tif -o outlines.png
      matcli show hist.npz --superpixels segments.tif --labels labels.tif -o histograms.png
    """
    from matcli.stages.show import show

    show(**given)
