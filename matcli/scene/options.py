"""The options of `train` for scene models."""

from collections.abc import Sequence
from dataclasses import dataclass

from matcli.architectures import DEFAULT_SCENE_ARCHITECTURE
from matcli.errors import UsageError
from matcli.io.locations import Location
from matcli.option_values import BANDS_HELP, DSM_HELP, LEGEND_HELP, Range, whole
from matcli.training.options import BackboneOptions, GradientOptions, option

CROP_MULTIPLE = 32
MIN_CROP = 64


@dataclass(frozen=True, kw_only=True)
class SceneOptions(GradientOptions, BackboneOptions):
    """The options of a network that maps scenes."""

    heading = "Scene models"

    labels: Location | None = option(
        "Take DATA as the aligned views of one scene, with these labels: polygons, lines, points or a raster.",
        metavar="FILE",
        is_path=True,
    )
    dsm: Location | None = option(DSM_HELP, metavar="FILE", is_path=True)
    bands: str | Sequence[str] | None = option(BANDS_HELP, metavar="LIST")
    legend: Location | None = option(LEGEND_HELP, metavar="CSV", is_path=True)
    steps: int | None = option(
        "Number of batches to train on. By default it grows with the labelled area.", allowed=whole(1), metavar="N"
    )
    decoder: bool | None = option(
        "Train a decoder network, which takes minutes. By default that is done if the labels are dense.",
        flags=("--decoder/--no-decoder",),
    )
    plain: bool = option(
        "Train the network alone: without heights, a closed-form start or an edge filter. --recipe paper does so too.",
        False,
    )
    dilation: bool | None = option(
        "Dilate the backbone, so that its last map has a stride of 8. It is on for a ResNet in anglnet, or with "
        "--recipe paper.",
        flags=("--dilation/--no-dilation",),
    )
    coarse_weight: float = option(
        "Weight of the auxiliary losses beside the final one.", 0.2, allowed=Range(0, 100), metavar="WEIGHT"
    )
    histograms: bool = option("Use the angular histograms.", False, flags=("--histograms/--no-histograms",))
    stacks: int = option(
        "Number of refinement stacks, each of which doubles the resolution.", 0, allowed=whole(1, 3), metavar="N"
    )
    residual: bool = option(
        "Let each stack add to the prediction of the one before it.", True, flags=("--residual/--no-residual",)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size and (self.size % CROP_MULTIPLE or self.size < MIN_CROP):
            raise UsageError(f"--arch {self.arch} takes a --size of 64, 96, 128 and so on")
        if self.epochs == 0 or (self.epochs and self.steps):
            raise UsageError("give --epochs or --steps, of at least 1")
        if self.dsm and not self.takes_heights:
            raise UsageError("pixelnet, --plain and --recipe paper take no heights; leave out --dsm")
        if self.is_probe and self.size:
            raise UsageError(f"--arch {self.arch} takes no --size")
        if self.decoder is False and self.sets_training:
            raise UsageError("--no-decoder leaves nothing for --steps, --epochs, --lr or --batch-size to train")

    @property
    def is_probe(self) -> bool:
        """Whether the model is a scene probe."""
        return self.arch == DEFAULT_SCENE_ARCHITECTURE

    @property
    def takes_heights(self) -> bool:
        """Whether the model can use a surface model."""
        return bool(self.backbones) and not (self.plain or self.follows_paper)

    @property
    def sets_training(self) -> bool:
        """Whether any option is set that only training by gradient descent has a use for."""
        return any((self.steps, self.epochs, self.lr, self.batch_size))
