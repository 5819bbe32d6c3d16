"""`matcli train`. Most of its options are made from the table of architectures and the families' dataclasses."""

from collections import defaultdict
from typing import Any

import click

from matcli.architectures import ARCHITECTURES, DEFAULT_ARCHITECTURE, DEFAULT_SCENE_ARCHITECTURE, Family, names_in
from matcli.cli import options
from matcli.cli.help_sections import COMMON
from matcli.cli.running import click_type, stage
from matcli.option_values import flag_of
from matcli.training.options import Option, TrainOptions, architectures_taking, options_class


def _column_values(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    """Parse each `COLUMN=A,B` of `--where`."""
    return {column: values.split(",") for column, values in options.name_value_pairs(context, parameter, pairs).items()}


@stage
@click.argument("data", nargs=-1, type=options.PATH)
@options.output
@click.option(
    "--arch",
    metavar="NAME",
    help="The architecture, from the lists below.  "
    f"[default: {DEFAULT_ARCHITECTURE}; {DEFAULT_SCENE_ARCHITECTURE} for scenes]",
)
@click.option(
    "--where",
    multiple=True,
    metavar="COLUMN=A,B",
    callback=_column_values,
    help="Train only on the rows that have one of these values in this column.",
)
@click.option(
    "--held-out",
    type=options.PATH,
    metavar="FILE",
    help="Also write each training photo's cross-validated prediction, as a table for `matcli evaluate`.",
)
@options.seed
@options.device
@options.precision
def command(**given: Any) -> None:
    """Learn a model from DATA: a folder with one subfolder per class, a manifest or a feature file.

    Where there is a split column, only the train rows are read. For photos, no option but -o is needed, and with
    --classes no DATA. To learn to make maps, give the views of a scene with --labels, or images with their masks as a
    manifest or a folder.

    \b
    Examples:
      matcli train photos/ -o model.safetensors
      matcli train photos/ --held-out - -o model.safetensors | matcli evaluate - --report report.html
      matcli train --classes asphalt,gravel,mud -o model.safetensors
      matcli train more/ -m model.safetensors --add -o extended.safetensors
      matcli train split.csv --arch dep --multi-scale -o dep.safetensors
      matcli train ortho.tif --labels polygons.gpkg -o maps.safetensors
      matcli train scenes.csv --arch anglnet -o anglnet.safetensors
    """
    from matcli.stages.train import train

    train(**given)


def _add_family_options() -> None:
    """Add each family's options to the command, under the heading of the dataclass that declares them."""
    added: set[str] = set()
    for family in Family:
        for owner in reversed(options_class(family).__mro__):
            if not issubclass(owner, TrainOptions):
                continue
            for name, declared in owner.declared().items():
                if name not in added:
                    added.add(name)
                    heading = COMMON if owner is TrainOptions else owner.heading
                    command.add_to_section(heading, _click_option(name, declared, owner))
        summaries = [(name, ARCHITECTURES[name].summary) for name in names_in(family)]
        command.closing_lists[f"--arch for {family.value}"] = summaries


def _click_option(name: str, declared: Option, owner: type[TrainOptions]) -> click.Option:
    """Return an option without a default of its own, since that may depend on the architecture."""
    settings: dict[str, Any] = {"multiple": declared.repeats, "metavar": declared.metavar, "default": None}
    if declared.is_path:
        settings["type"] = options.PATH
    elif declared.allowed:
        settings["type"] = click_type(declared.allowed)
    elif isinstance(declared.default, bool):
        settings["is_flag"] = True
    return click.Option([*(declared.flags or [flag_of(name)]), name], help=_help(name, declared, owner), **settings)


def _help(name: str, declared: Option, owner: type[TrainOptions]) -> str:
    """Return an option's help, with the architectures that take it if its heading does not say, and its defaults."""
    takers = architectures_taking(name)
    families = [family for family in Family if issubclass(options_class(family), owner)]
    others = [arch for arch, row in ARCHITECTURES.items() if row.family in families and arch not in takers]
    text = declared.help
    if others:
        text += f" Not for {', '.join(others)}." if len(others) < len(takers) else f" Only for {', '.join(takers)}."
    by_default = defaultdict(list)
    for arch in takers:
        row = ARCHITECTURES[arch]
        default = " and ".join(row.backbones) if name == "backbone" else row.defaults.get(name, declared.default)
        by_default[default].append(arch)
    # The default that goes without the names of its architectures.
    usual = (
        declared.default if declared.default in by_default else max(by_default, key=lambda one: len(by_default[one]))
    )
    shown = [
        ("on" if default is True else str(default)) + ("" if default == usual else f" for {', '.join(names)}")
        for default, names in sorted(by_default.items(), key=lambda item: item[0] != usual)
        if default
    ]
    return f"{text}  [default: {'; '.join(shown)}]" if shown else text


_add_family_options()
