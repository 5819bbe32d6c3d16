"""The architectures, the options that each takes, and the backbones and input sizes of the photo models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from matcli.coding.spec import CODED, DICTIONARIES, PATCH_CODES, PATCH_SIZES, SPIKE_SLAB, CodingSpec
from matcli.errors import UsageError
from matcli.photo.model import EncoderSpec
from matcli.tables.captures import DEFAULT_VIEWS

TWO_STREAMS = ("dain", "tean")
FINE_TUNED = ("cnn", "bilinear", "deepten", "dep", *TWO_STREAMS)
FROZEN = ("probe", "fv-cnn")
SEGMENTERS = ("anglnet", "fcn", "pspnet", "encnet", "mvcnet")
SCENE_ARCHITECTURES = (*SEGMENTERS, "pixelnet")

_PROBE_SIZES = {"convnext_tiny.fb_in22k": 224, "vit_base_patch14_dinov2.lvd142m": 168}
_THESIS_BACKBONE = "resnet18.tv_in1k"
_TEAN_BACKBONE = "mobilenetv2_100.ra_in1k"
_USUAL_SIZE = 224
_TUNED_SIZE = 288

_CODED_SIZE = 512

_PHOTO = FROZEN + FINE_TUNED + CODED
_OPTION_USERS = {
    **dict.fromkeys(("epochs", "lr", "batch_size"), FINE_TUNED + SCENE_ARCHITECTURES),
    **dict.fromkeys(("head_epochs", "stages", "multi_scale"), FINE_TUNED),
    **dict.fromkeys(("backbone", "weights", "recipe"), FROZEN + FINE_TUNED + SEGMENTERS),
    **dict.fromkeys(("model", "bits", "skip_unreadable"), _PHOTO),
    **dict.fromkeys(("classifier", "neighbours"), FROZEN + CODED),
    **dict.fromkeys(("patch_size", "colour"), PATCH_CODES),
    **dict.fromkeys(("pooling", "signed"), (*SPIKE_SLAB, "sparse")),
    **dict.fromkeys(("stride", "atoms", "patches"), DICTIONARIES),
    "pattern": ("lbp",),
    "size": _PHOTO + SEGMENTERS,
    **dict.fromkeys(("views", "multiview"), ("probe", *FINE_TUNED)),
    **dict.fromkeys(("combine", "fuse_at"), TWO_STREAMS),
    "stream": ("probe", *TWO_STREAMS),
    "fusion": ("dain",),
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


def coded_specs(arch: str, size: int | None, patch_size: int | str | None = None, **options: Any) -> list[EncoderSpec]:
    """One, or with the patch size `auto` one for each size to choose from."""
    patch_size = patch_size or (8 if arch == "ms4c" else 12)
    if patch_size != "auto" and not (str(patch_size).isdecimal() and 3 <= int(patch_size) <= 32):
        raise UsageError("--patch-size takes auto, or 3 to 32 pixels")
    # The hand-crafted features have no patch; for them it is the smallest photo.
    sides = PATCH_SIZES if patch_size == "auto" else [int(patch_size) if arch in PATCH_CODES else 7]
    options = {"pattern": "uniform" if arch == "mlbp" else "plain"} | options
    specs = []
    for side in sides:
        stride = max(side // 2, {"sparse": 12, "s4c": 8, "texton": 4}.get(arch, 6))
        coding = replace(CodingSpec(side, stride, pooling="root" if arch in SPIKE_SLAB else "mean"), **options)
        specs.append(EncoderSpec(arch, [], [size or _CODED_SIZE], coding=coding))
    return specs


def encoder_spec(
    arch: str, backbones: Sequence[str], size: int | None, published: bool, weight_files: int, **angular: Any
) -> EncoderSpec:
    """`angular` holds the options for a second stream and for several views."""
    if "views" in angular or "multiview" in angular:
        angular = {"views": DEFAULT_VIEWS, "multiview": "pooling"} | angular
    if arch in TWO_STREAMS:
        angular = {"stream": "diff"} | angular
    if arch == "probe" and angular.get("multiview") == "filter3d":
        raise UsageError("--multiview filter3d is learned, so it needs a fine-tuned --arch; use pooling")
    if angular.get("fusion") == "final" and angular.keys() & {"combine", "fuse_at"}:
        raise UsageError("--fusion final combines no maps; leave out --combine and --fuse-at")
    if arch == "probe" and published:
        raise UsageError("--recipe paper is for the thesis's architectures; choose one with --arch")
    if arch != "probe" and len(backbones) > 1:
        raise UsageError(f"--arch {arch} takes one --backbone")
    names = list(
        backbones or (_PROBE_SIZES if arch == "probe" else [_TEAN_BACKBONE if arch == "tean" else _THESIS_BACKBONE])
    )
    if weight_files not in (0, len(names)):
        raise UsageError(f"give --weights once for each backbone, in order: {', '.join(names)}")
    if arch == "probe":
        sizes = [size or (_USUAL_SIZE if backbones else _PROBE_SIZES[name]) for name in names]
        return EncoderSpec(arch, names, sizes, **angular)
    # Transformers cost more than in proportion to the area, and some take only their own size.
    default = (
        _TUNED_SIZE if names[0].startswith(("resnet", "mobilenet")) and not (published or angular) else _USUAL_SIZE
    )
    return EncoderSpec(
        arch, names, [size or default], centre=224 / 256 if published else None, published=published, **angular
    )
