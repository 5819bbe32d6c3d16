"""The `matcli` command. A stage's module is imported only when that stage is asked for."""

from importlib import import_module

import click

from matcli import __version__

# Each stage's line in `matcli --help`. Its command is `command` in the module of the same name in this package.
STAGES = {
    "index": "List a folder of photos in a manifest.",
    "audit": "Find duplicates, leaks, wrong labels and outliers.",
    "split": "Mark a manifest's rows as train or test, by sample.",
    "frames": "Turn videos into pairs of frames and a manifest.",
    "diffimg": "Subtract a view from its registered neighbour.",
    "train": "Learn a model from names, photos, features or scenes.",
    "features": "Turn photos into the vectors that a model classifies.",
    "predict": "Name or map the materials in photos, videos or a scene.",
    "evaluate": "Score predictions or maps, and draw a report.",
    "table": "Set metrics beside published figures, as Markdown.",
    "embed-manifold": "Lay features out in two dimensions, or place new ones.",
    "export": "Write a photo model as ONNX.",
    "radiance-calib": "Turn a satellite image's numbers into reflectance.",
    "mask": "Turn clouds and their shadows into nodata.",
    "pansharpen": "Give multispectral bands the panchromatic resolution.",
    "grid": "Make the map grid that a scene's views share.",
    "orthorectify": "Put an image on a map grid, hidden ground masked.",
    "align": "Register an image on a reference.",
    "match": "Give images the band statistics of a reference.",
    "superpixel": "Cut an image, or aligned views, into superpixels.",
    "anghist": "Count each superpixel's luminance over all views.",
    "labels": "Turn polygons, lines, points or a mask into a label raster.",
    "areas": "Measure each class's area, in a map or in each zone.",
    "polygons": "Turn a map into polygons with class names.",
    "plan": "Check a folder of scenes, and describe it for Make.",
    "example": "Write simulated data and a Makefile for a workflow.",
    "show": "Draw rasters, segments, histograms or filters as a PNG.",
    "info": "Say what a file is, as JSON.",
}


class _LazyStages(click.Group):
    """A group that lists the stages from `STAGES`, and imports only the one that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(STAGES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in STAGES:
            return None
        return import_module(f"matcli.cli.{cmd_name.replace('-', '_')}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Stages"):
            formatter.write_dl(list(STAGES.items()))


@click.group(
    "matcli",
    cls=_LazyStages,
    subcommand_metavar="STAGE [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="matcli")
def main() -> None:
    """Tell what a surface is made of.

    Every stage reads '-' as standard input, and writes to standard output unless given -o.

    \b
    Example:
      matcli predict street.jpg
      matcli train photos/ -o model.safetensors
      matcli predict -m model.safetensors new/*.jpg
    """
