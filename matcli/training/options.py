"""How an option of `train` is declared, and the options that several families share.

An option is a field of a family's dataclass, made with `option`. The command line, its help and the checks of a
Python call all come from that one declaration. Nothing heavy may be imported here or beside those dataclasses.
"""

from dataclasses import dataclass, field, fields, replace
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

from matcli.architectures import ARCHITECTURES, Architecture, Family, architecture_named, names_in
from matcli.errors import UsageError
from matcli.io.locations import Location, as_list
from matcli.option_values import Allowed, Range, check_value, flag_of, whole

_DATACLASSES = {
    Family.FROZEN: "matcli.photo.options:FrozenOptions",
    Family.FINE_TUNED: "matcli.photo.options:FineTunedOptions",
    Family.PATCH_CODES: "matcli.photo.options:PatchCodeOptions",
    Family.SCENE: "matcli.scene.options:SceneOptions",
}


class Option(NamedTuple):
    """What the command line and the checks know of an option. The arguments of `option` explain the fields."""

    help: str
    default: Any
    allowed: Allowed | None
    metavar: str | None
    flags: tuple[str, ...]
    is_path: bool

    @property
    def repeats(self) -> bool:
        """Whether the option may be given several times."""
        return self.default == ()


def option(
    help: str,
    default: Any = None,
    *,
    allowed: Allowed | None = None,
    metavar: str | None = None,
    flags: tuple[str, ...] = (),
    is_path: bool = False,
) -> Any:
    """Declare a field of an options dataclass.

    Args:
        help: Its text in `--help`. The default, and the architectures that take it, are added to this.
        default: False makes it a flag, and () lets it be given several times.
        allowed: Its choices, or its range.
        metavar: The name of its value in `--help`.
        flags: Its spellings on the command line, as click takes them, if the field's name is not enough.
        is_path: Whether it names a file. A model does not record such options.
    """
    return field(default=default, metadata={"option": Option(help, default, allowed, metavar, flags, is_path)})


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The options of one run of `train`. A subclass's `heading` stands above its own options in `--help`."""

    heading: ClassVar[str] = ""

    arch: str
    size: int | None = option(
        "The side of the network's input, or of a scene's training crops. The default depends on the model.",
        allowed=whole(32, 2048),
        metavar="PIXELS",
    )

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            value = getattr(self, name)
            is_unset = value == declared.default and name not in self.architecture.defaults
            if declared.allowed and not is_unset:
                check_value(name, value, declared.allowed)

    @classmethod
    @cache
    def declared(cls) -> dict[str, Option]:
        """Return the options of this dataclass by name."""
        return {one.name: one.metadata["option"] for one in fields(cls) if "option" in one.metadata}

    @property
    def architecture(self) -> Architecture:
        """The row of the table for `arch`."""
        return ARCHITECTURES[self.arch]

    def files(self) -> list[Location]:
        """Return the files that the options name."""
        values = (getattr(self, name) for name, declared in self.declared().items() if declared.is_path)
        return [file for value in values if value for file in as_list(value)]

    def settings(self) -> dict[str, Any]:
        """Return the options that have a value and are not files, for a model's record of how it was made."""
        values = {name: getattr(self, name) for name, declared in self.declared().items() if not declared.is_path}
        return {name: value for name, value in values.items() if takes(self.arch, name) and value not in (None, ())}

    def applied_to[Recipe: Any](self, recipe: Recipe) -> Recipe:
        """Return a recipe dataclass with its fields replaced by the options of the same names that are set."""
        values = {one.name: getattr(self, one.name, None) for one in fields(recipe)}
        return replace(recipe, **{name: value for name, value in values.items() if value is not None})


@dataclass(frozen=True, kw_only=True)
class BackboneOptions(TrainOptions):
    """The options of architectures that start from a pretrained network."""

    heading = "Pretrained networks"

    backbone: tuple[str, ...] = option(
        "The pretrained network, by its name in timm. Repeat it to give probe several, among which may be SigLIP.",
        (),
        metavar="NAME",
    )
    weights: tuple[Location, ...] = option(
        "Read a backbone's weights from this file instead of downloading them. Give one for each backbone.",
        (),
        metavar="FILE",
        is_path=True,
    )
    recipe: str = option(
        "Use settings tuned for the amount of data, or the thesis's own.", "tuned", allowed=["tuned", "paper"]
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.backbone) > 1 and len(self.architecture.backbones) == 1:
            raise UsageError(f"--arch {self.arch} takes one --backbone")
        if len(self.weights) not in (0, len(self.backbones)):
            raise UsageError(f"give --weights once for each backbone, in order: {', '.join(self.backbones)}")

    @property
    def backbones(self) -> list[str]:
        """The names of the backbones to use."""
        return [str(name) for name in self.backbone or self.architecture.backbones]

    @property
    def follows_paper(self) -> bool:
        """Whether the network and its training are to be the thesis's."""
        return self.recipe == "paper"


@dataclass(frozen=True, kw_only=True)
class GradientOptions(TrainOptions):
    """The options of architectures that are trained by gradient descent. The recipe gives their defaults."""

    heading = "Training a network (fine-tuned and scene models; the defaults depend on --recipe)"

    epochs: int | None = option("Number of passes over the training data.", allowed=whole(0), metavar="N")
    lr: float | None = option(
        "Learning rate of the pretrained layers. New layers usually learn ten times as fast.",
        allowed=Range(0, is_open=True),
        metavar="RATE",
    )
    batch_size: int | None = option("Number of examples in each step.", allowed=whole(2), metavar="N")


@cache
def options_class(family: Family) -> type[TrainOptions]:
    """Return a family's options dataclass."""
    return resolve_name(_DATACLASSES[family])


@cache
def architectures_taking(name: str) -> list[str]:
    """Return the architectures that take an option."""
    result = []
    for family in Family:
        if name in options_class(family).declared():
            members = names_in(family)
            result += [arch for arch in members if name in ARCHITECTURES[arch].options] or members
    return result


def takes(arch: str, name: str) -> bool:
    """Return whether an architecture takes an option."""
    return arch in architectures_taking(name)


def train_options(arch: str, given: dict[str, Any]) -> TrainOptions:
    """Return the validated options for an architecture, from those that the user has `given` and its defaults.

    Raises UsageError for a value that is not allowed, and for an option that the architecture would ignore.
    """
    architecture = architecture_named(arch)
    declared = {name: one for family in Family for name, one in options_class(family).declared().items()}
    values = dict(architecture.defaults)
    for name, value in given.items():
        if name not in declared:
            raise TypeError(f"train() got an unexpected keyword argument '{name}'")
        # A network's last layer is a linear classifier, so asking for one changes nothing.
        is_harmless = value == declared[name].default or (name, value) == ("classifier", "linear")
        if takes(arch, name):
            values[name] = tuple(as_list(value)) if declared[name].repeats else value
        elif not is_harmless:
            raise UsageError(f"{flag_of(name)} is for --arch {', '.join(architectures_taking(name))}")
    return options_class(architecture.family)(arch=arch, **values)
