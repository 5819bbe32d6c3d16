"""Decoding a photo's file to its stored pixels, with all that the file says about their meaning.

imageio's tifffile plugin reads grey and RGB TIFFs, and its PyAV plugin reads deep PNG and PNM. Deep JPEG 2000 goes to
the codec behind the tifffile plugin, since FFmpeg refuses some that GDAL writes. So does a colour JPEG at full size,
which takes half as long that way. Pillow reads the rest. It is called without its imageio plugin, which cannot decode
a JPEG at a reduced size and takes up to twice as long.

A deep photo has more than 8 bits in each channel, and a shallow one has 8 or fewer.
"""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from matcli.io.bands import RGB, common_name, describe_bands, holds_imagery, match_bands
from matcli.io.kinds import TIFF_SIGNATURES
from matcli.io.orientation import ORIENTATION_TAG, UPRIGHT
from matcli.io.pillow_files import check_size, open_with_pillow

_HEADER_BYTES = 1 << 16
_PNG_DEPTH_OFFSET = 24
_JPEG_END = b"\xff\xd9"
# A JPEG 2000 codestream starts with these markers, and gives its first component's precision at this offset.
_CODESTREAM_START = b"\xff\x4f\xff\x51"
_PRECISION_OFFSET = 42

# Values of TIFF's tag PhotometricInterpretation.
_MIN_IS_WHITE = 0
_MIN_IS_BLACK = 1
_TIFF_RGB = 2
_SEPARATED = 5  # CMYK.
_YCBCR = 6
# Values of the tag ExtraSamples.
_PREMULTIPLIED_ALPHA = 1
_ALPHA = 2
# A value of the tag PlanarConfiguration, and one of the tag Compression.
_SEPARATE_PLANES = 2
_JPEG_COMPRESSION = 7


@dataclass(frozen=True)
class Decoded:
    """A photo as its file holds it.

    Attributes:
        format: Pillow's name for the file format, such as `JPEG`.
        pixels: Height x width x channels, which are grey, RGB or CMYK.
        white: The value of full intensity, or None if the file says no more than its data type does.
        alpha: Height x width, from 0 (transparent) to 1, or None for an opaque photo.
        profile: The embedded ICC profile.
        orientation: The EXIF orientation that is still to be applied, from 1 to 8.
    """

    format: str
    pixels: np.ndarray
    white: float | None = None
    alpha: np.ndarray | None = None
    profile: bytes | None = None
    orientation: int = UPRIGHT


def decode(path: Path, min_side: float | None) -> Decoded:
    """Decode the first picture in a file. Raises OSError or ValueError, among others, if that cannot be done."""
    with path.open("rb") as stream:
        is_tiff = stream.read(4) in TIFF_SIGNATURES
    if is_tiff and (decoded := _decode_tiff(path)):
        return decoded
    with open_with_pillow(path) as photo:
        if (white := _deep_white(path, photo)) > 255:
            return _decode_deep(path, photo, white)
        full_size = photo.size
        if min_side and photo.format != "HEIF":  # The draft of a HEIC would be its embedded thumbnail.
            photo.draft(None, (math.ceil(min_side),) * 2)
        is_full_colour_jpeg = (photo.format, photo.mode, photo.size) == ("JPEG", "RGB", full_size)
        return (is_full_colour_jpeg and _decode_jpeg(path, photo)) or _decode_shallow(photo)


def _decode_jpeg(path: Path, photo: Image.Image) -> Decoded | None:
    """Decode a colour JPEG straight into an array, or return None if it may be cut off, which only Pillow notices."""
    import imagecodecs

    content = path.read_bytes()
    if not content.endswith(_JPEG_END):
        return None
    pixels = imagecodecs.jpeg8_decode(content, outcolorspace="RGB")
    orientation = photo.getexif().get(ORIENTATION_TAG, UPRIGHT)
    return Decoded("JPEG", pixels, profile=photo.info.get("icc_profile"), orientation=orientation)


def _decode_shallow(photo: Image.Image) -> Decoded:
    """Decode a photo of up to 8 bits with Pillow, and turn it upright."""
    format = photo.format or ""
    profile = photo.info.get("icc_profile")
    ImageOps.exif_transpose(photo, in_place=True)  # Also decodes, and so notices a cut-off file.
    if photo.has_transparency_data:
        pixels = np.asarray(photo.convert("RGBA"))
        is_grey = photo.mode in ("1", "L", "LA")
        colours = pixels[..., : 1 if is_grey else 3]
        return Decoded(format, colours, white=255, alpha=_opacity(pixels[..., 3], 255), profile=profile)
    if photo.mode not in ("L", "RGB", "CMYK", "F"):
        photo = photo.convert("RGB")
    return Decoded(format, np.atleast_3d(np.asarray(photo)), profile=profile)


def _opacity(alpha: np.ndarray, opaque: float) -> np.ndarray | None:
    """Return alpha from 0 to 1, or None if every pixel is opaque."""
    return None if alpha.min() >= opaque else np.minimum(alpha / np.float32(opaque), 1, dtype=np.float32)


def _deep_white(path: Path, photo: Image.Image) -> int:
    """Return the value of white that a PNG, PNM or JPEG 2000 header states. Pillow does not keep it."""
    if photo.format not in ("PNG", "PPM", "JPEG2000"):
        return 255
    with path.open("rb") as stream:
        header = stream.read(32 if photo.format == "PNG" else _HEADER_BYTES)
        if photo.format == "PNG":
            return 2 ** header[_PNG_DEPTH_OFFSET] - 1
        if photo.format == "PPM":
            fields = re.sub(rb"#[^\r\n]*", b" ", header).split(maxsplit=4)
            return int(fields[3]) if fields[0] in (b"P2", b"P3", b"P5", b"P6") else 255
        if _CODESTREAM_START not in header[:-_PRECISION_OFFSET]:
            header += stream.read()
    precision = header[header.index(_CODESTREAM_START) + _PRECISION_OFFSET]  # The number of bits, less one.
    if precision > 15:
        raise ValueError("its values are signed, or have more than 16 bits")
    return 2 ** (precision + 1) - 1


def _decode_deep(path: Path, photo: Image.Image, white: int) -> Decoded:
    """Decode a PNG, PNM or JPEG 2000 of more than 8 bits, whose header gives `white` as its highest value."""
    is_jpeg_2000 = photo.format == "JPEG2000"
    pixels = np.atleast_3d(_read_jpeg_2000(path) if is_jpeg_2000 else _read_with_ffmpeg(path))
    full_scale = white if is_jpeg_2000 else 65535  # FFmpeg stretches a PNM to 16 bits.
    colours = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    has_alpha = pixels.shape[2] in (2, 4) and not (is_jpeg_2000 and holds_imagery(pixels[::4, ::4, -1]))
    alpha = _opacity(pixels[..., -1], full_scale) if has_alpha else None
    if photo.format == "PNG":
        stated_white = _significant_white(path, colours)
    elif white < 65535:
        stated_white = full_scale
    else:
        stated_white = None  # A file of 16 bits may hold data of fewer.
    orientation = photo.getexif().get(ORIENTATION_TAG, UPRIGHT)
    return Decoded(photo.format or "", colours, stated_white, alpha, photo.info.get("icc_profile"), orientation)


def _read_jpeg_2000(path: Path) -> np.ndarray:
    import imagecodecs

    return imagecodecs.jpeg2k_decode(path.read_bytes())


def _read_with_ffmpeg(path: Path) -> np.ndarray:
    """Return a PNG or a PNM as uint16 grey, RGB, or either with alpha."""
    from matcli.io.ffmpeg import open_container

    with open_container(path) as container:
        container.streams.video[0].codec_context.options = {"err_detect": "explode"}
        frame = next(container.decode(video=0))
        channels = len(frame.format.components)
        pixels = frame.to_ndarray(format={1: "gray16le", 3: "rgb48le"}.get(channels, "rgba64le"))
    return pixels[..., [0, 3]] if channels == 2 else pixels


def _significant_white(path: Path, pixels: np.ndarray) -> int | None:
    """Return white by a PNG's sBIT chunk. The values should fill 16 bits, but some cameras store them unscaled."""
    with path.open("rb") as stream:
        chunk = re.search(rb"\0\0\0[\x01-\x04]sBIT([\x01-\x0f])", stream.read(_HEADER_BYTES).partition(b"IDAT")[0])
    if not chunk:
        return None
    white = 2 ** chunk[1][0] - 1
    return white if pixels.max() <= white else 65535


def _decode_tiff(path: Path) -> Decoded | None:
    """Decode a TIFF's first page. Return None for a palette, Lab, YCbCr or bilevel one, which Pillow must read."""
    import imageio.v3 as iio

    file: Any
    with path.open("rb") as stream, iio.imopen(stream, "r", plugin="tifffile") as file:
        tags = file.metadata(index=..., page=0)
        photometric = tags.get("PhotometricInterpretation", _MIN_IS_BLACK)
        bits = int(np.max(tags.get("BitsPerSample", 1)))
        is_jpeg = photometric == _YCBCR and tags.get("Compression") == _JPEG_COMPRESSION  # Its codec gives RGB.
        if bits < 8 or not (is_jpeg or photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK, _TIFF_RGB, _SEPARATED)):
            return None
        shape = tags["ImageLength"], tags["ImageWidth"], tags.get("SamplesPerPixel", 1)
        check_size(*shape)
        pixels = file.read(index=..., page=0, maxworkers=1)
    is_planar = tags["planar_configuration"] == _SEPARATE_PLANES
    pixels = np.moveaxis(pixels.reshape(-1, *shape[:2]), 0, 2) if is_planar else pixels.reshape(shape)
    decoded = _tiff_colours(pixels, tags, _tiff_white(pixels, tags, bits))
    if photometric == _MIN_IS_WHITE:
        white = decoded.white or (1 if pixels.dtype.kind == "f" else 2**bits - 1)
        decoded = replace(decoded, pixels=white - decoded.pixels, white=white)
    return replace(decoded, profile=tags.get("InterColorProfile"), orientation=int(tags.get("Orientation", UPRIGHT)))


def _tiff_white(pixels: np.ndarray, tags: dict[str, Any], bits: int) -> int | None:
    """Return the value of white that a TIFF's tags state, or None if they say no more than its data type does."""
    if pixels.dtype.kind == "f":
        return None
    if bits != 8 * pixels.itemsize:
        return 2**bits - 1
    # Some writers give the highest value that occurs. Only one less than a power of two states a depth.
    highest = int(np.max(tags.get("MaxSampleValue", 0)))
    states_depth = (highest + 1).bit_count() == 1
    return highest if states_depth and 255 <= highest < 2**bits - 1 else None


def _tiff_colours(pixels: np.ndarray, tags: dict[str, Any], white: int | None) -> Decoded:
    """Separate the colour channels of a TIFF from its alpha and from any other bands."""
    count = pixels.shape[2]
    extra = np.ravel(tags.get("ExtraSamples", ())).tolist()
    kinds = [0] * (count - len(extra)) + extra
    names = _gdal_band_names(tags.get("GDAL_METADATA", ""), count)
    alphas = [index for index in range(count) if _is_alpha(pixels[..., index], names[index], kinds[index])]
    bands = [index for index in range(count) if index not in alphas]
    colours = pixels[..., _colour_channels(bands, names, tags.get("PhotometricInterpretation", _MIN_IS_BLACK))]
    alpha = None
    if alphas:  # GDAL keeps 255 as opaque in deep files too.
        channel = pixels[..., alphas[0]]
        alpha = _opacity(channel, float(channel.max()) or 1)
        if alpha is not None and kinds[alphas[0]] == _PREMULTIPLIED_ALPHA:
            ceiling = white or (1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)
            colours = np.minimum(colours / np.maximum(alpha, 1e-6)[..., None], ceiling).astype(pixels.dtype)
    return Decoded("TIFF", colours, white, alpha)


def _is_alpha(channel: np.ndarray, name: str, kind: int) -> bool:
    """Return whether a TIFF's channel is alpha: by its name, or else by its `kind` in ExtraSamples and its values."""
    if name:
        return name == "alpha"
    return kind == _PREMULTIPLIED_ALPHA or (kind == _ALPHA and not holds_imagery(channel[::4, ::4]))


def _colour_channels(bands: list[int], names: list[str], photometric: int) -> list[int]:
    """Return which of the `bands` make up the picture: by their names, or else as the TIFF's colour model has it."""
    if photometric == _SEPARATED:
        return bands[:4]
    if len(bands) < 3:
        return bands[:1]
    band_names = [names[band] for band in bands]
    if matched := match_bands(band_names, RGB):
        return [bands[index] for index in matched]
    if len(bands) == 3 or (len(bands) == 4 and photometric != _MIN_IS_BLACK):
        return bands[:3]
    raise ValueError(f"it has {describe_bands(band_names)}, and does not say which are red, green and blue")


def _gdal_band_names(metadata: str, count: int) -> list[str]:
    """Return each band's description or colour tag, which GDAL keeps as XML in a tag of its own."""
    names = [""] * count
    for role in ("colorinterp", "description"):
        for sample, name in re.findall(rf'sample="(\d{{1,5}})" role="{role}">([^<]*)<', metadata):
            if int(sample) < count and name not in ("Undefined", "Gray"):
                names[int(sample)] = common_name(name)
    return names
