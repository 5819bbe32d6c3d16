"""Checking that outlines were drawn on a photo of the size that it has now."""

from pathlib import Path

from matcli.errors import InputError
from matcli.geo.annotations.records import Annotation
from matcli.io.orientation import NOT_UPRIGHT, ORIENTATION_TAG, SIDEWAYS, UPRIGHT
from matcli.io.pillow_files import open_with_pillow
from matcli.tiles import Shape


def shape_and_orientation(path: Path) -> tuple[Shape, int]:
    """Return a photo's upright height and width, and its EXIF orientation, without decoding its pixels."""
    with open_with_pillow(path) as photo:
        shape = photo.height, photo.width
        # Pillow gives the upright size of other formats by itself.
        has_tag = photo.format in ("JPEG", "MPO", "PNG", "WEBP") and "exif" in photo.info
        orientation = photo.getexif().get(ORIENTATION_TAG, UPRIGHT) if has_tag else UPRIGHT
    if orientation not in NOT_UPRIGHT:
        return shape, UPRIGHT
    return (shape[::-1] if orientation in SIDEWAYS else shape), orientation


def is_sideways(annotation: Annotation, shape: Shape, orientation: int, export: str) -> bool:
    """Return whether an annotation has the size of its photo as that is stored, and not as it is shown.

    `shape` is that of the upright photo, and `orientation` its EXIF orientation. Raises InputError if the annotation
    has neither size.
    """
    if annotation.shape is None or annotation.shape == shape:
        return False
    if annotation.shape == shape[::-1] and (orientation in SIDEWAYS or annotation.is_stretched):
        return True
    height, width = annotation.shape
    raise InputError(
        f"{export}: {annotation.name} was labelled at {width} x {height} pixels, but has {shape[1]} x {shape[0]}; "
        "use the photo as it was labelled, neither resized nor turned"
    )
