"""The architectures of photo models, and the backbones and input sizes that they start from."""

from collections.abc import Sequence

from matcli.errors import UsageError
from matcli.learn.model import EncoderSpec

FINE_TUNED = ("cnn", "bilinear", "deepten", "dep")
FROZEN = ("probe", "fv-cnn")

_PROBE_SIZES = {"convnext_tiny.fb_in22k": 224, "vit_base_patch14_dinov2.lvd142m": 168}
_THESIS_BACKBONE = "resnet18.tv_in1k"
_USUAL_SIZE = 224
_TUNED_SIZE = 288


def encoder_spec(
    arch: str, backbones: Sequence[str], size: int | None, published: bool, weight_files: int
) -> EncoderSpec:
    if arch not in FINE_TUNED + FROZEN:
        raise UsageError(f"there is no --arch {arch}; choose from {', '.join(FROZEN + FINE_TUNED)}")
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
