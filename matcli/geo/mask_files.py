"""Opening a file of labels, be it a raster, a vector file or a labelling tool's export, on the grid of an image."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from matcli.errors import InputError
from matcli.geo.annotations.mask_legends import legend_of_export
from matcli.geo.annotations.recognition import foreign_columns, is_drawn_export
from matcli.geo.annotations.references import Reference
from matcli.geo.gdal_datasets import is_raster
from matcli.geo.legends import UNLABELLED, Legend
from matcli.geo.masks import LabelOptions, Mask
from matcli.geo.raster_masks import mask_of_raster
from matcli.geo.rasters import Raster, open_raster
from matcli.geo.regridding import regridded, window_in
from matcli.io.kinds import Kind, kind_of
from matcli.io.locations import Location, display_name
from matcli.io.orientation import SIDEWAYS, UPRIGHT
from matcli.io.streams import seekable
from matcli.progress import log


def open_mask(
    stack: ExitStack,
    source: Location,
    like: Raster | None,
    legend: Legend,
    options: LabelOptions | None = None,
    zero_is_class: bool = False,
) -> Mask:
    """Open a raster or a vector file of labels, or one photo's outlines in an export.

    Args:
        stack: Keeps the file open. The mask can be read until it closes.
        source: The file of labels.
        like: The image on whose grid the labels are wanted. Vectors need one; a raster can keep its own grid.
        legend: The user's legend, which may be empty.
        options: How to read the file, and what to hold out.
        zero_is_class: Take a raster's id 0 as a class even if `legend` does not name it.
    """
    reference = Reference.parse(source)
    path = stack.enter_context(seekable(reference.file))
    name = display_name(reference.file)
    kind = kind_of(path)
    options = options or LabelOptions()
    if reference.file != os.fspath(source) or _is_export(path, kind):
        from matcli.geo.annotations.drawing import mask_of_outlines

        if like is None:
            raise InputError(f"{name}: outlines have no grid of their own; give their photo with --like")
        return _with_held_out(mask_of_outlines(reference, path, name, like, legend), like, options)
    if not is_raster(source, path, kind):
        from matcli.geo.label_layers import read_labels
        from matcli.geo.polygon_masks import mask_of_features

        layers, field = read_labels(path, source, options.layer, options.field, legend)
        if like is None:
            raise InputError(f"{name}: vector labels have no grid of their own; give one with --like")
        return mask_of_features(layers, field, like, legend, options)
    if options.buffer:
        log.warning(f"{name}: is a raster, and --buffer widens only points and lines")
    raster = stack.enter_context(open_raster(source, path, as_classes=True))
    if like and _was_drawn_on_stored_pixels(raster, like):
        raster.turn(like.orientation)
    mask = mask_of_raster(raster, legend or legend_of_export(path), zero_is_class)
    return _with_held_out(on_grid_of(like, mask) if like else mask, like or raster, options)


def _is_export(path: Path, kind: Kind) -> bool:
    """Return whether a file of labels comes from a labelling tool, and is not for GDAL to read."""
    return kind in ("json", "table") and (is_drawn_export(path) or "annotation_id" in foreign_columns(path))


def _with_held_out(mask: Mask, like: Raster, options: LabelOptions) -> Mask:
    """Return the mask with the share of its pixels that `options` asks for held out."""
    if not options.test:
        return mask
    if mask.is_split:
        raise InputError(
            f"{mask.name}: already has held-out labels; use it as it is, or split the labels it was made from"
        )
    from matcli.geo.held_out_pixels import with_held_out_blocks

    return with_held_out_blocks(mask, like.grid.shape, options.test, options.seed)


def _was_drawn_on_stored_pixels(raster: Raster, like: Raster) -> bool:
    """Return whether a mask fits its photo only as that is stored, before the photo's EXIF orientation is applied."""
    is_sideways = raster.grid.shape != like.grid.shape and raster.grid.shape == like.grid.shape[::-1]
    photo_was_turned = like.orientation in SIDEWAYS
    return raster.is_photo and raster.orientation == UPRIGHT and photo_was_turned and is_sideways


def on_grid_of(like: Raster, mask: Mask) -> Mask:
    """Return the labels of a raster on the grid of `like`.

    If both are on a map, each pixel takes the nearest label. Otherwise they must already have the same pixels.
    """
    raster = mask.raster
    assert raster
    if raster.grid.transform.is_identity or like.grid.transform.is_identity:
        if not _have_same_pixels(raster, like):
            raise InputError(
                f"{mask.name}: is on another grid ({raster.grid}) than {like.name} ({like.grid}), and they are not "
                "both on a map; draw the labels on that image, or put both on a map"
            )
        return mask
    if raster.grid.matches(like.grid):
        return mask
    if not window_in(like.grid, raster.grid).area:
        raise InputError(f"{mask.name}: lies outside {like.name} ({raster.grid} against {like.grid}); check its CRS")
    log.info(f"{mask.name}: moved onto the grid of {like.name}, by the nearest pixel")
    no_label = np.array([UNLABELLED, 0], np.uint16)
    return replace(mask, read=regridded(mask.read, raster.grid, like.grid, no_label))


def _have_same_pixels(raster: Raster, like: Raster) -> bool:
    """Return whether two rasters that are not both on a map can be taken to line up pixel for pixel."""
    if raster.grid.shape != like.grid.shape:
        return False
    if raster.is_photo or like.is_photo:  # An image with no position at all may be a plain copy of the other.
        return True
    # An image with RPCs has a geometry of its own, which only another raw image with the same RPCs shares.
    are_both_raw = raster.grid.transform.is_identity and like.grid.transform.is_identity
    return are_both_raw and raster.dataset.tags(ns="RPC") == like.dataset.tags(ns="RPC")
