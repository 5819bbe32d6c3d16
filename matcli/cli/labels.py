"""`matcli labels`."""

from typing import Any

import click

from matcli.cli import options
from matcli.cli.running import stage


@stage
@click.argument("file", type=options.PATH)
@options.output
@click.option("--like", type=options.PATH, metavar="RASTER", help="Draw the labels on the grid of this raster.")
@options.legend
@click.option("--layer", metavar="NAME", help="Read only this layer, if the file has several.")
@click.option(
    "--field",
    metavar="NAME",
    help="Take each feature's class from this field.  [default: class, label, material or name]",
)
@click.option("--buffer", metavar="METRES", help="Widen points and lines by this distance on every side.")
@click.option(
    "--test",
    metavar="FRACTION",
    help="Hold out about this fraction of each class, in spatial blocks. `train` skips those labels, and `evaluate` "
    "scores only them.",
)
@click.option(
    "--fill",
    type=options.PATH,
    metavar="MAP",
    help="Give the unlabelled pixels their class in this map. They are trained on, but never scored.",
)
@click.option(
    "--from",
    "from_map",
    type=options.PATH,
    metavar="MAP",
    help="Write the polygons with their majority class in this map, instead of a label raster.",
)
@options.seed
@options.co
def command(**given: Any) -> None:
    """Turn FILE, a vector file or a mask, into a label raster. With --from, classify its outlines.

    A vector file may hold polygons, lines and points, as GeoPackage, Shapefile, GeoJSON or any other format that GDAL
    reads. A line labels the pixels that it passes through, and a point the pixel that it falls in.

    \b
    Examples:
      matcli labels polygons.gpkg --like grid.tif --test 0.3 -o labels.tif
      matcli labels points.gpkg --like grid.tif --buffer 1.5 -o labels.tif
      matcli labels mask.png --test 0.3 -o labels.tif
      matcli labels buildings.geojson --from map.tif -o to-check.geojson
    """
    from matcli.stages.labels import labels

    labels(**given)
