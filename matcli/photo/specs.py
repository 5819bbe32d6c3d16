"""Turning the options of `train` into the description of the encoder that they ask for."""

from matcli.architectures import DEFAULT_ARCHITECTURE, SIGLIP
from matcli.coding.spec import CodingSpec
from matcli.photo.model import EncoderSpec
from matcli.photo.options import DEFAULT_VIEWS, FineTunedOptions, FrozenOptions, NetworkOptions, PatchCodeOptions
from matcli.training.options import takes

# Input sizes, in pixels.
_USUAL_SIZE = 224
_CHEAP_NETWORK_SIZE = 288
_PATCH_CODE_SIZE = 512

_PAPER_CENTRE = 224 / 256  # The thesis resizes a photo to 256 pixels and crops the central 224.
_AUTO_PATCH_SIZES = (6, 12, 24)
_MIN_PHOTO_SIDE = 7  # It stands in for the patch size of a code that has no patches.


def prepared_specs() -> dict[str, EncoderSpec]:
    """Return the encoders that are kept in the cache: the default for `photos`, and that for `names` without photos."""
    backbones = {"photos": (), "names": (SIGLIP,)}
    return {
        purpose: network_spec(FrozenOptions(arch=DEFAULT_ARCHITECTURE, backbone=names))
        for purpose, names in backbones.items()
    }


def prepared_purpose(spec: EncoderSpec) -> str | None:
    """Return the key of a description in `prepared_specs`, if it is among them."""
    return next((purpose for purpose, prepared in prepared_specs().items() if prepared == spec), None)


def network_spec(options: NetworkOptions) -> EncoderSpec:
    """Return the description of a frozen or a fine-tuned network."""
    joins_views = bool(options.views or options.multiview)
    fusion = {}
    if isinstance(options, FineTunedOptions):
        fusion = {name: getattr(options, name) for name in ("fusion", "combine", "fuse_at")}
    return EncoderSpec(
        options.arch,
        options.backbones,
        _input_sizes(options, is_costly=joins_views or bool(options.stream)),
        centre=_PAPER_CENTRE if options.follows_paper else None,
        published=options.follows_paper,
        stream=options.stream,
        multiview=(options.multiview or "pooling") if joins_views else None,
        views=(options.views or DEFAULT_VIEWS) if joins_views else 1,
        **fusion,
    )


def _input_sizes(options: NetworkOptions, is_costly: bool) -> list[int]:
    """Return the input size of each backbone. A network `is_costly` if it takes several pictures for one answer."""
    count = len(options.backbones)
    if options.size:
        return [options.size] * count
    if options.architecture.sizes:
        return [_USUAL_SIZE] * count if options.backbone else list(options.architecture.sizes)
    # Transformers cost more than in proportion to the area, and some take only their own size.
    is_cheap = options.backbones[0].startswith(("resnet", "mobilenet")) and not is_costly
    return [_CHEAP_NETWORK_SIZE if is_cheap and not options.follows_paper else _USUAL_SIZE]


def patch_code_specs(options: PatchCodeOptions) -> list[EncoderSpec]:
    """Return the description of a patch code, or with `--patch-size auto` one for each size to choose from."""
    from matcli.coding.codes import code_of  # It loads OpenCV, which prediction with a network does not need.

    if not takes(options.arch, "patch_size"):
        sides = [_MIN_PHOTO_SIDE]
    elif options.patch_size == "auto":
        sides = list(_AUTO_PATCH_SIZES)
    else:
        sides = [int(options.patch_size)]

    def coding(side: int) -> CodingSpec:
        return CodingSpec(
            patch_size=side,
            stride=options.stride or max(side // 2, code_of(options.arch).min_stride),
            atoms=options.atoms,
            patches=options.patches,
            pooling=options.pooling,
            signed=options.signed,
            colour=options.colour,
            pattern=options.pattern,
        )

    return [EncoderSpec(options.arch, [], [options.size or _PATCH_CODE_SIZE], coding=coding(side)) for side in sides]
