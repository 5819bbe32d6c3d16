"""The `mask` stage, which turns clouds and their shadows into nodata."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from matcli.errors import InputError, UsageError
from matcli.geo.geotiffs import Layout, fill_value, raster_output, write_raster
from matcli.geo.hiding import Marks, grown
from matcli.geo.rasters import Raster
from matcli.geo.stored_numbers import keep_off_nodata
from matcli.imaging.clouds import MIN_VIEWS
from matcli.io.locations import Location, as_list, display_name, is_plain_file
from matcli.io.metadata import Provenance, provenance
from matcli.io.protection import note_read
from matcli.progress import log
from matcli.satellite.cloud_search import find_covers
from matcli.satellite.descriptions import carried_over
from matcli.satellite.images import open_image
from matcli.satellite.user_masks import mask_band, open_user_mask
from matcli.stages import stage_function
from matcli.tiles import Window, map_tiles

_TIFF_SUFFIXES = (".tif", ".tiff", ".gtif", ".gtiff")


@stage_function
def mask(
    images: Location | Sequence[Location],
    output: Location | None = None,
    *,
    mask: Location | None = None,
    values: Sequence[int] | None = None,
    grow: int = 0,
    shadows: bool = True,
    out_dir: Location | None = None,
    co: Mapping[str, str] | None = None,
) -> list[float]:
    """Turn clouds and their shadows into nodata, by a mask or by comparing three or more aligned views.

    Args:
        images: The images to mask.
        output: The GeoTIFF to write, for one image. None is standard output.
        mask: A raster, a vector file of polygons, or the name or number of a band of each image, which is then
            dropped. Without it, several images are compared, and a single one must have a band that is a mask.
        values: The mask's numbers that mark a pixel. By default its name and content tell which do.
        grow: Also mask the pixels within this many pixels of a masked one.
        shadows: Whether a comparison also masks the shadows of the clouds that it finds.
        out_dir: The folder to write to. Each image keeps its name, with the suffix .tif unless it is a TIFF.
        co: GeoTIFF creation options, such as {"COMPRESS": "ZSTD"}.

    Returns:
        For each image, the share of its valid pixels that were masked.
    """
    images = as_list(images)
    compares = mask is None and len(images) > 1
    _check_options(images, mask, compares, has_values=bool(values), shadows=shadows)
    targets = _targets(images, output, out_dir)
    note_read(images)  # So that no image's output replaces one that is yet to be read.
    covers = find_covers(images, shadows) if compares else []
    settings = {"shadows": shadows} if compares else {"values": list(values) if values else None}
    made_by = provenance("mask", grow=grow, **settings)
    shares = []
    for index, (image, target) in enumerate(zip(images, targets, strict=True)):
        with ExitStack() as stack:
            raster = stack.enter_context(open_image(image))
            scratch = stack.enter_context(raster_output(target))
            if compares and not covers[index].cells.any() and not co and _is_self_contained(raster):
                shutil.copyfile(raster.path, scratch)
                share = 0.0
            else:
                marks = covers[index].marks() if compares else _user_marks(stack, raster, mask, values)
                share = _write(scratch, raster, grown(marks, grow, raster.grid.shape) if grow else marks, made_by, co)
        shares.append(share)
        log.info(f"{display_name(image)}: {share:.1%} masked")
        if share == 1:
            cause = "it seems to be overcast; leave it out" if compares else "check --mask and --values"
            log.warning(f"{display_name(image)}: no valid pixel is left; {cause}")
    return shares


def _check_options(
    images: list[Location], mask: Location | None, compares: bool, has_values: bool, shadows: bool
) -> None:
    """Raise UsageError for options that do not go together."""
    if compares and has_values:
        raise UsageError("--values says how to read a mask; give --mask too")
    if compares and len(images) < MIN_VIEWS:
        raise UsageError(f"finding clouds takes at least {MIN_VIEWS} aligned views; give more, or give --mask")
    if not compares and not shadows:
        raise UsageError("--no-shadows is for comparing views; with a mask, list the values to hide in --values")
    if len(images) > 1 and mask is not None and not is_plain_file(mask):
        raise UsageError("a pipe can be read only once; give --mask a file, or mask one image at a time")


def _targets(images: list[Location], output: Location | None, out_dir: Location | None) -> Sequence[Location | None]:
    """Return the output of each image."""
    if out_dir is None and len(images) == 1:
        return [output]
    if out_dir is None or output is not None:
        raise UsageError("give -o for one image, or --out-dir for several")
    targets: dict[str, Path] = {}
    for image in images:
        if not is_plain_file(image):
            raise UsageError(f"{display_name(image)}: is a pipe, and has no name to keep in --out-dir; give files")
        path = Path(image)
        name = path.name if path.suffix.lower() in _TIFF_SUFFIXES else f"{path.stem}.tif"
        if name.lower() in targets:
            raise InputError(f"{Path(out_dir, name)}: two images would get this name; rename one")
        targets[name.lower()] = Path(out_dir, name)
    return list(targets.values())


def _user_marks(stack: ExitStack, raster: Raster, mask: Location | None, values: Sequence[int] | None) -> Marks:
    """Return the pixels that `mask` marks, or by default those that the image's own mask band does."""
    mask = mask or mask_band(raster)
    if mask is None:
        raise InputError(
            f"{raster.name}: has no band that is a cloud mask; give --mask, or {MIN_VIEWS} or more aligned views"
        )
    return open_user_mask(stack, raster, mask, values)


def _is_self_contained(raster: Raster) -> bool:
    """Return whether a copy of the raster's file says all that a newly written one would."""
    return raster.dataset.driver == "GTiff" and bool(raster.meta) and len(raster.files) == 1 and raster.path.is_file()


def _write(path: Path, raster: Raster, marks: Marks, made_by: Provenance, co: Mapping[str, str] | None) -> float:
    """Write a raster with nodata in the marked pixels, and return their share of the valid ones."""
    fill = fill_value(raster.dtype, raster)
    counts: list[np.ndarray] = []

    def masked(tile: Window) -> np.ndarray:
        stored = raster.read(tile)
        is_missing = np.isnan(stored) | (stored == raster.nodata)
        is_valid = ~is_missing.all(0)
        is_marked = marks(tile)
        counts.append(np.array([np.count_nonzero(is_valid & is_marked), np.count_nonzero(is_valid)]))
        with np.errstate(invalid="ignore"):  # What NaN becomes is overwritten.
            pixels = stored.astype(raster.dtype, copy=False)
        keep_off_nodata(pixels, fill)
        np.copyto(pixels, raster.dtype.type(fill), where=is_missing | is_marked)
        return pixels

    bands, meta = carried_over(raster)
    meta |= {"kind": "raster", **made_by}
    layout = Layout(raster.grid, raster.dtype, bands, fill, meta, like=raster, tags_from=raster, keeps_scale=True)
    write_raster(path, layout, map_tiles(masked, raster.grid.shape, "masking"), co)
    marked, valid = np.sum(counts, axis=0).tolist()
    return marked / max(valid, 1)
