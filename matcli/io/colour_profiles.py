"""Converting a photo's colours to sRGB, which is what pretrained networks have seen."""

import io
from contextlib import suppress
from functools import lru_cache

import numpy as np

_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}  # By the number of channels.
# Little CMS's numbers for a rendering intent and for a flag.
_RELATIVE_COLORIMETRIC = 1
_BLACK_POINT_COMPENSATION = 0x2000


def to_srgb(pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
    """Convert height x width x channels (grey, RGB or CMYK) to RGB of the same type, through an ICC profile.

    Without a profile, or with one that is damaged or belongs to another colour model, the colours are taken as sRGB.
    """
    channels = pixels.shape[2]
    if profile and not _is_srgb(profile):
        import imagecodecs

        with suppress(imagecodecs.CmsError, ValueError):
            converted = imagecodecs.cms_transform(
                np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels),
                profile,
                imagecodecs.cms_profile("srgb"),
                colorspace=_SPACES[channels],
                outcolorspace="rgb",
                intent=_RELATIVE_COLORIMETRIC,
                flags=_BLACK_POINT_COMPENSATION,
            )
            return converted.clip(0, 1) if converted.dtype.kind == "f" else converted
    if channels == 4:
        return _cmyk_to_rgb(pixels)
    return pixels if channels == 3 else np.dstack([pixels] * 3)


def _cmyk_to_rgb(pixels: np.ndarray) -> np.ndarray:
    """Convert height x width x CMYK to RGB of the same type, as if the inks were ideal."""
    is_float = pixels.dtype.kind == "f"
    white = np.float32(1 if is_float else np.iinfo(pixels.dtype).max)
    rgb = (white - pixels[..., :3]) * ((white - pixels[..., 3:]) / white)
    return (rgb if is_float else np.rint(rgb)).astype(pixels.dtype)


@lru_cache(maxsize=16)
def _is_srgb(profile: bytes) -> bool:
    """Return whether a profile is sRGB, so that there is nothing to convert. Most photos' profiles are."""
    from PIL import ImageCms

    with suppress(OSError):
        description = (ImageCms.ImageCmsProfile(io.BytesIO(profile)).profile.profile_description or "").lower()
        return description.startswith("srgb") and not any(word in description for word in ("linear", "g10"))
    return False
