"""Labels from a raster of ids, palette indices or colours. The same picture gives the same labels in every format.

Each pixel has a code: its stored number, or its colour as 0xRRGGBB. The codes that occur decide how the file is read.
"""

from dataclasses import dataclass

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.legends import MAX_ID, UNLABELLED, Legend, classes_of, legend_from_json, rgb
from matcli.geo.masks import LABELS, MAP, MODEL_MADE, TRAIN, Mask
from matcli.geo.rasters import Raster, reading_size
from matcli.progress import log
from matcli.tiles import Window, map_tiles

_MISSING, _FRACTION = -1, -2  # The codes of a transparent or nodata pixel, and of a float that is no whole number.
_BLACK, _WHITE = 0, 0xFFFFFF  # The canvas that masks are painted on.
_GREY = 0x010101
_VOC_VOID = 0xE0E0C0  # Pascal VOC's colour for index 255, the outlines that it leaves unlabelled.
_COLOUR_TOLERANCE = 12  # In each channel; enough for a colour profile or JPEG's noise.
_MAX_STRAY_SHARE = 0.05  # Of the pixels, in one colour that the legend lacks.


@dataclass(frozen=True)
class _Census:
    """The codes that occur, in order, with their pixel counts. `numbers` and `colours` are what each code means as a
    class id and as a colour, with a negative value where it has no such meaning."""

    codes: np.ndarray
    counts: np.ndarray
    numbers: np.ndarray
    colours: np.ndarray


def mask_of_raster(raster: Raster, legend: Legend, zero_is_class: bool = False, is_map: bool = False) -> Mask:
    """Return the labels in a raster that was opened `as_classes`.

    0 is a class if `legend` names it, or with `zero_is_class`. Ids outside a legend are unlabelled, except in a map,
    where they are answers and count against it.
    """
    if raster.meta.get("kind") in (LABELS, MAP) and raster.dtype == np.uint8 and len(raster.bands) <= 2:
        return _own_mask(raster, legend)
    if len(raster.bands) not in (1, 3):
        raise InputError(f"{raster.name}: has {len(raster.bands)} bands; give one band of class ids, or a colour mask")
    census = _census(raster)
    colour_ids = _ids_by_colour(census.colours, legend)
    palette = {}
    if _is_read_by_colour(raster, census, colour_ids, legend):
        ids, outside = _colour_ids(raster, census, colour_ids, legend)
    else:
        ids, outside = _number_ids(raster, census, legend, zero_is_class, is_map)
        if raster.palette is not None:
            palette = {int(one): f"#{colour:06x}" for one, colour in zip(ids, census.colours, strict=True)}
            palette.pop(UNLABELLED, None)
    table = np.array([ids, np.full(len(ids), TRAIN)], np.uint16)

    def read(window: Window) -> np.ndarray:
        codes, lengths = _runs(raster, window)
        return table[:, np.searchsorted(census.codes, codes)].repeat(lengths, axis=1).reshape(2, *window.shape)

    return Mask(raster.name, classes_of(legend), read, raster=raster, outside_legend=outside, palette=palette)


def _own_mask(raster: Raster, legend: Legend) -> Mask:
    """Return the labels or the map that matcli wrote. Its own names come before those of `legend`."""
    try:
        own = legend_from_json(raster.meta.get("classes", []))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{raster.name}: its list of classes is damaged; make the file again") from error
    is_map = raster.meta["kind"] == MAP
    named = {number: entry for number, entry in own.items() if entry.name}
    classes = (own if is_map or not legend else {}) | classes_of(legend) | named
    table = np.arange(MAX_ID + 1, dtype=np.uint16)
    if legend and not is_map:
        table[~np.isin(table, list(classes))] = UNLABELLED
    table[(table == raster.nodata) | ((table == 0) & (0 not in own))] = UNLABELLED

    def read(window: Window) -> np.ndarray:
        stored = raster.read(window)
        result = np.empty((2, *window.shape), np.uint16)
        if stored.dtype.kind == "f":  # It was given an alpha band or a mask since.
            result[0] = np.where(np.isnan(stored[0]), UNLABELLED, table[np.nan_to_num(stored[0]).astype(np.uint8)])
        else:
            table.take(stored[0], out=result[0])
        result[1] = np.nan_to_num(stored[1]) if len(stored) > 1 else MODEL_MADE if is_map else TRAIN
        return result

    return Mask(raster.name, classes, read, bool(raster.meta.get("is_split")), raster)


def _runs(raster: Raster, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes of a window in reading order, as runs: each run's code, and its length."""
    stored = raster.read(window).reshape(len(raster.bands), -1)
    if stored.dtype.kind == "f":
        stored = np.nan_to_num(stored, nan=_MISSING)
    starts = np.flatnonzero(np.concatenate([[True], (stored[:, 1:] != stored[:, :-1]).any(0)]))
    values = stored[:, starts].astype(float)
    if len(values) == 3 and raster.dtype == np.uint16 and values.max() > MAX_ID:
        values = np.where(values < 0, values, np.rint(values / 257))
    whole = np.rint(values.clip(_MISSING, 2**31)).astype(np.int64)
    codes = whole[0] if len(whole) == 1 else whole[0] << 16 | whole[1] << 8 | whole[2]
    codes[(np.abs(values - whole) > 1e-3).any(0)] = _FRACTION
    codes[((values < 0) | (values == raster.nodata)).all(0)] = _MISSING
    return codes, np.diff(starts, append=stored.shape[1])


def _census(raster: Raster) -> _Census:
    def tally(codes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        present, places = np.unique(codes, return_inverse=True)
        return present, np.bincount(places, counts).astype(np.int64)

    tiles = map_tiles(lambda tile: tally(*_runs(raster, tile)), raster.grid.shape, "reading", reading_size([raster]))
    codes, counts = tally(*map(np.concatenate, zip(*(found for _, found in tiles), strict=True)))
    if len(raster.bands) == 3:  # Ids are sometimes saved as grey colours.
        is_grey = (codes < 0) | (codes % _GREY == 0)
        numbers = np.where(codes < 0, codes, codes // _GREY) if is_grey.all() else np.full(len(codes), _MISSING)
        return _Census(codes, counts, numbers, codes)
    if raster.palette is None:
        return _Census(codes, counts, codes, np.where((codes >= 0) & (codes <= MAX_ID), codes * _GREY, _MISSING))
    red, green, blue, alpha = raster.palette.T.astype(np.int64).take(codes, axis=1, mode="clip")
    is_visible = (codes >= 0) & (alpha > 0)
    colours = np.where(is_visible, red << 16 | green << 8 | blue, _MISSING)
    return _Census(codes, counts, np.where(is_visible, codes, _MISSING), colours)


def _ids_by_colour(colours: np.ndarray, legend: Legend) -> np.ndarray:
    """Return the id of the legend's nearest colour for each of `colours`, or -1 where none is near."""
    ids = np.full(len(colours), -1)
    least = np.full(len(colours), _COLOUR_TOLERANCE + 1)
    channels = colours[:, None] >> [16, 8, 0] & 255
    for number, entry in legend.items():
        if entry.colour:
            distances = np.abs(channels - rgb(entry.colour)).max(1)
            is_nearer = (colours >= 0) & (distances < least)
            ids[is_nearer], least[is_nearer] = number, distances[is_nearer]
    return ids


def _is_read_by_colour(raster: Raster, census: _Census, colour_ids: np.ndarray, legend: Legend) -> bool:
    """Return whether the classes are the pixels' colours rather than their numbers."""
    if len(raster.bands) == 3 and (census.numbers < 0).all() and (census.colours >= 0).any():
        return True
    by_colour = colour_ids >= 0
    by_number = np.isin(census.numbers, list(legend))
    if raster.palette is None:
        # Grey levels are ids, unless the legend's colours account for more of them. Low ids would all pass for black.
        as_colours = census.counts[by_colour & (census.numbers > _COLOUR_TOLERANCE)].sum()
        return bool(as_colours > census.counts[by_number & (census.numbers > 0)].sum())
    # Programs order a palette as they please, so its colours come first wherever the legend has them.
    is_painted = (census.colours >= 0) & ~np.isin(census.colours, (_BLACK, _WHITE))
    if not is_painted.any():
        return any(entry.colour for entry in legend.values())
    matched = is_painted & by_colour
    indices_agree = (colour_ids == census.numbers)[matched].all() and by_number[is_painted].all()
    return bool(matched.any() and (by_colour[is_painted].all() or not indices_agree))


def _colour_ids(raster: Raster, census: _Census, colour_ids: np.ndarray, legend: Legend) -> tuple[np.ndarray, int]:
    """Return each code's class id by its colour, and the number of pixels in colours that the legend lacks."""
    colours = [entry.colour for entry in legend.values() if entry.colour]
    if not colours:
        raise InputError(f"{raster.name}: is a colour mask; give --legend with id,name,color")
    if len(set(colours)) < len(colours):
        raise InputError(f"{raster.name}: two classes of --legend have the same colour; give each its own")
    is_stray = (colour_ids < 0) & (census.colours >= 0) & ~np.isin(census.colours, (_BLACK, _WHITE, _VOC_VOID))
    strays = census.counts * is_stray
    if strays.any():
        commonest, share = f"#{census.colours[strays.argmax()]:06x}", strays.max() / census.counts.sum()
        if share > _MAX_STRAY_SHARE or strays.sum() > 0.5 * census.counts.sum():
            raise InputError(
                f"{raster.name}: {strays.sum() / census.counts.sum():.0%} of it has colours that --legend lacks, such "
                f"as {commonest}; add that class, or list the colour under id 0 as unlabelled"
            )
        log.warning(
            f"{raster.name}: {strays.sum():,} pixels have colours that --legend lacks, such as {commonest}, "
            "and are left unlabelled"
        )
    return np.where(np.isin(colour_ids, list(classes_of(legend))), colour_ids, UNLABELLED), int(strays.sum())


def _number_ids(
    raster: Raster, census: _Census, legend: Legend, zero_is_class: bool, is_map: bool
) -> tuple[np.ndarray, int]:
    """Return each code's class id by its number, and the number of pixels with ids that the legend lacks."""
    numbers, classes = census.numbers, classes_of(legend)
    is_transparent = raster.palette is not None and raster.nodata >= 0 and not raster.palette[int(raster.nodata), 3]
    if raster.nodata in classes and not is_transparent:
        raise InputError(
            f"{raster.name}: declares {raster.nodata:g} as nodata, but --legend makes it the class "
            f"'{classes[int(raster.nodata)].name}'; remove that row, or run `gdal_edit.py -unsetnodata` on it"
        )
    is_marked = (numbers > 0) | (numbers == _FRACTION) | ((numbers == 0) & (0 in classes or zero_is_class))
    is_void = (numbers == MAX_ID) & (census.colours == _VOC_VOID)
    if legend and not is_map:
        is_class = is_marked & (np.isin(numbers, list(classes)) | (numbers == 0))
    else:
        is_class = is_marked & ~is_void & ((numbers != MAX_ID) | (not legend) | (MAX_ID in classes))
        if (numbers[is_class] == _FRACTION).any() or numbers.max() > MAX_ID:
            found = f"the id {numbers.max()}" if numbers.max() > MAX_ID else "values that are not whole numbers"
            raise InputError(f"{raster.name}: has {found}; give class ids up to {MAX_ID}, or name them with --legend")
    is_outside = is_marked & ~is_class & ~np.isin(numbers, list(legend))
    outside = int(census.counts[is_outside].sum())
    if outside and legend:
        found = listing("fractions" if number == _FRACTION else number for number in numbers[is_outside])
        log.warning(
            f"{raster.name}: {outside:,} pixels have ids that --legend lacks ({found}), and are left unlabelled"
        )
    return np.where(is_class, numbers, UNLABELLED), outside
