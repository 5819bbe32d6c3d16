"""The architectures, the options that each takes, and the backbones and input sizes of the photo models."""

from collections.abc import Iterable, Sequence

from matcli.errors import UsageError
from matcli.learn.model import EncoderSpec

FINE_TUNED = ("cnn", "bilinear", "deepten", "dep")
FROZEN = ("probe", "fv-cnn")
SEGMENTERS = ("anglnet", "fcn", "pspnet", "encnet", "mvcnet")
SCENE_ARCHITECTURES = (*SEGMENTERS, "pixelnet")
SCENE_KIND = "scene-model"

_PROBE_SIZES = {"convnext_tiny.fb_in22k": 224, "vit_base_patch14_dinov2.lvd142m": 168}
_THESIS_BACKBONE = "resnet18.tv_in1k"
_USUAL_SIZE = 224
_TUNED_SIZE = 288

_PHOTO = FROZEN + FINE_TUNED
_OPTION_USERS = {
    **dict.fromkeys(("epochs", "lr", "batch_size"), FINE_TUNED + SCENE_ARCHITECTURES),
    **dict.fromkeys(("head_epochs", "stages", "multi_scale"), FINE_TUNED),
    **dict.fromkeys(("backbone", "weights", "size", "recipe"), _PHOTO + SEGMENTERS),
    **dict.fromkeys(("classifier", "model", "skip_unreadable"), _PHOTO),
    **dict.fromkeys(("bands", "legend", "steps"), SCENE_ARCHITECTURES),
    **dict.fromkeys(("dilation", "coarse_weight"), SEGMENTERS),
    **dict.fromkeys(("histograms", "stacks", "residual"), ("anglnet",)),
}


def check_options(arch: str | None, options: Iterable[str]) -> None:
    """Refuse an option that the architecture would ignore."""
    if arch not in (None, *_PHOTO, *SCENE_ARCHITECTURES):
        raise UsageError(f"there is no --arch {arch}; choose from {', '.join(_PHOTO + SCENE_ARCHITECTURES)}")
    for option in options:
        if option in _OPTION_USERS and (arch or "probe") not in _OPTION_USERS[option]:
            raise UsageError(f"--{option.replace('_', '-')} is for --arch {', '.join(_OPTION_USERS[option])}")


def encoder_spec(
    arch: str, backbones: Sequence[str], size: int | None, published: bool, weight_files: int
) -> EncoderSpec:
    if arch == "probe" and published:
        raise UsageError("--recipe paper is for the thesis's architectures; choose one with --arch")
    if arch != "probe" and len(backbones) > 1:
        raise UsageError(f"--arch {arch} takes one --backbone")
    names = list(backbones or (_PROBE_SIZES if arch == "probe" else [_THESIS_BACKBONE]))
    if weight_files not in (0, len(names)):
        raise UsageError(f"give --weights once for each backbone, in order: {', '.join(names)}")
    if arch == "probe":
        sizes = [size or (_USUAL_SIZE if backbones else _PROBE_SIZES[name]) for name in names]
        return EncoderSpec(arch, names, sizes)
    # Transformers cost more than in proportion to the area, and some take only their own size.
    default = _TUNED_SIZE if names[0].startswith(("resnet", "mobilenet")) and not published else _USUAL_SIZE
    return EncoderSpec(arch, names, [size or default], centre=224 / 256 if published else None, published=published)
