"""Labels from a raster of ids, palette indices or colours. The same picture gives the same labels in every format.

Another program's mask does not say how its classes are stored, so it is read in three steps:

1. Each pixel gets a *code*: its stored number, or for three bands its colour as 0xRRGGBB. One pass over the file
   counts the codes that occur (`_count_codes`).
2. Those codes and the legend decide whether the classes are given by colour or by number (`_is_read_by_colour`).
3. Each code gets a class id, and windows are then read through that lookup table.
"""

from dataclasses import dataclass

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.legends import MAX_ID, UNLABELLED, Legend, classes_of, legend_from_json, rgb
from matcli.geo.masks import LABELS, MAP, MODEL_MADE, TRAIN, Mask
from matcli.geo.rasters import Raster
from matcli.geo.view_sets import reading_size
from matcli.progress import log
from matcli.tiles import Window, map_tiles

_MISSING = -1  # The code of a transparent or nodata pixel.
_FRACTION = -2  # The code of a float that is no whole number.
_NO_MATCH = -1  # In place of a class id, for a colour that the legend lacks.

_CANVAS_COLOURS = (0x000000, 0xFFFFFF)  # Masks are painted on black or on white.
_GREY_STEP = 0x010101  # The grey level n has n times this code.
_VOC_VOID = 0xE0E0C0  # Pascal VOC's colour for index 255, the outlines that it leaves unlabelled.
_COLOUR_TOLERANCE = 12  # In each channel; enough for a colour profile or JPEG's noise.
_WHOLE_NUMBER_TOLERANCE = 1e-3

# A colour mask is refused if more than these shares of its pixels have colours that the legend lacks.
_MAX_SHARE_OF_ONE_STRAY = 0.05
_MAX_SHARE_OF_ALL_STRAYS = 0.5


@dataclass(frozen=True)
class _CodeCounts:
    """The codes that occur in a raster. Each array has one entry for each code.

    Attributes:
        codes: The codes, in ascending order.
        counts: The number of pixels with each.
        numbers: What each means as a class id. It is negative where the code has no such meaning.
        colours: What each means as a colour, 0xRRGGBB. It is negative where the code has no such meaning.
    """

    codes: np.ndarray
    counts: np.ndarray
    numbers: np.ndarray
    colours: np.ndarray


def mask_of_raster(raster: Raster, legend: Legend, zero_is_class: bool = False, is_map: bool = False) -> Mask:
    """Return the labels in a raster.

    Args:
        raster: A raster that was opened `as_classes`.
        legend: The user's legend, which may be empty. Ids and colours outside it are unlabelled.
        zero_is_class: Take the id 0 as a class even if `legend` does not name it.
        is_map: The raster holds a model's answers. Its ids outside the legend are kept, so that they count as errors.
    """
    if raster.meta.get("kind") in (LABELS, MAP) and raster.dtype == np.uint8 and len(raster.bands) <= 2:
        return _mask_written_by_matcli(raster, legend)
    if len(raster.bands) not in (1, 3):
        raise InputError(f"{raster.name}: has {len(raster.bands)} bands; give one band of class ids, or a colour mask")
    found = _count_codes(raster)
    matched_ids = _match_colours(found.colours, legend)
    palette = {}
    if _is_read_by_colour(raster, found, matched_ids, legend):
        ids, outside_legend = _ids_by_colour(raster, found, matched_ids, legend)
    else:
        ids, outside_legend = _ids_by_number(raster, found, legend, zero_is_class, is_map)
        if raster.palette is not None:
            palette = {int(class_id): f"#{colour:06x}" for class_id, colour in zip(ids, found.colours, strict=True)}
            palette.pop(UNLABELLED, None)
    ids_and_uses = np.array([ids, np.full(len(ids), TRAIN)], np.uint16)

    def read(window: Window) -> np.ndarray:
        codes, lengths = _code_runs(raster, window)
        runs = ids_and_uses[:, np.searchsorted(found.codes, codes)]
        return runs.repeat(lengths, axis=1).reshape(2, *window.shape)

    return Mask(raster.name, classes_of(legend), read, raster=raster, outside_legend=outside_legend, palette=palette)


def _mask_written_by_matcli(raster: Raster, legend: Legend) -> Mask:
    """Return the labels or the map in a file that lists its own classes. Its names come before those of `legend`."""
    try:
        file_legend = legend_from_json(raster.meta.get("classes", []))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{raster.name}: its list of classes is damaged; make the file again") from error
    is_map = raster.meta["kind"] == MAP
    named = {class_id: entry for class_id, entry in file_legend.items() if entry.name}
    classes = classes_of(legend) | named
    id_of_number = np.arange(MAX_ID + 1, dtype=np.uint16)
    if legend and not is_map:
        id_of_number[~np.isin(id_of_number, list(classes))] = UNLABELLED
    else:
        classes = file_legend | classes
    id_of_number[id_of_number == raster.nodata] = UNLABELLED
    if 0 not in file_legend:
        id_of_number[0] = UNLABELLED
    default_use = MODEL_MADE if is_map else TRAIN

    def read(window: Window) -> np.ndarray:
        stored = raster.read(window)
        result = np.empty((2, *window.shape), np.uint16)
        if stored.dtype.kind == "f":  # Another program has added an alpha band or a mask, so there are NaNs.
            numbers = np.nan_to_num(stored[0]).astype(np.uint8)
            result[0] = np.where(np.isnan(stored[0]), UNLABELLED, id_of_number[numbers])
        else:
            id_of_number.take(stored[0], out=result[0])
        result[1] = np.nan_to_num(stored[1]) if len(stored) > 1 else default_use
        return result

    return Mask(raster.name, classes, read, bool(raster.meta.get("is_split")), raster)


def _code_runs(raster: Raster, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return a window's codes in reading order, run-length encoded: each run's code, and each run's length.

    Masks have long runs of one class, so working on runs is much faster than working on pixels.
    """
    stored = raster.read(window).reshape(len(raster.bands), -1)
    if stored.dtype.kind == "f":
        stored = np.nan_to_num(stored, nan=_MISSING)
    differs_from_previous = (stored[:, 1:] != stored[:, :-1]).any(0)
    starts = np.flatnonzero(np.concatenate([[True], differs_from_previous]))
    values = stored[:, starts].astype(float)
    if len(values) == 3 and raster.dtype == np.uint16 and values.max() > MAX_ID:
        values = np.where(values < 0, values, np.rint(values / 257))  # From 16-bit colours to 8-bit ones.
    whole = np.rint(values.clip(_MISSING, 2**31)).astype(np.int64)
    codes = whole[0] if len(whole) == 1 else _packed_colour(*whole)
    codes[(np.abs(values - whole) > _WHOLE_NUMBER_TOLERANCE).any(0)] = _FRACTION
    codes[((values < 0) | (values == raster.nodata)).all(0)] = _MISSING
    return codes, np.diff(starts, append=stored.shape[1])


def _packed_colour(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    """Return integer channels from 0 to 255 as 0xRRGGBB."""
    return red << 16 | green << 8 | blue


def _count_codes(raster: Raster) -> _CodeCounts:
    """Read the whole raster, and return the codes that occur in it."""

    def count(tile: Window) -> tuple[np.ndarray, np.ndarray]:
        return _sum_by_code(*_code_runs(raster, tile))

    tiles = map_tiles(count, raster.grid.shape, "reading", reading_size([raster]))
    tile_codes, tile_counts = zip(*(counted for _, counted in tiles), strict=True)
    codes, counts = _sum_by_code(np.concatenate(tile_codes), np.concatenate(tile_counts))
    return _CodeCounts(codes, counts, *_numbers_and_colours(raster, codes))


def _sum_by_code(codes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct codes in ascending order, and the sum of the counts of each."""
    distinct, indices = np.unique(codes, return_inverse=True)
    return distinct, np.bincount(indices, counts).astype(np.int64)


def _numbers_and_colours(raster: Raster, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what each code means as a class id and as a colour. See `_CodeCounts`."""
    if len(raster.bands) == 3:
        is_grey = (codes < 0) | (codes % _GREY_STEP == 0)
        if is_grey.all():  # Ids are sometimes saved as grey colours.
            return np.where(codes < 0, codes, codes // _GREY_STEP), codes
        return np.full(len(codes), _MISSING), codes
    if raster.palette is None:
        is_grey_level = (codes >= 0) & (codes <= MAX_ID)
        return codes, np.where(is_grey_level, codes * _GREY_STEP, _MISSING)
    red, green, blue, alpha = raster.palette.T.astype(np.int64).take(codes, axis=1, mode="clip")
    is_visible = (codes >= 0) & (alpha > 0)
    return np.where(is_visible, codes, _MISSING), np.where(is_visible, _packed_colour(red, green, blue), _MISSING)


def _match_colours(colours: np.ndarray, legend: Legend) -> np.ndarray:
    """Return the id of the legend's nearest colour for each of `colours`, or _NO_MATCH where none is near."""
    ids = np.full(len(colours), _NO_MATCH)
    min_distances = np.full(len(colours), _COLOUR_TOLERANCE + 1)
    channels = (colours[:, None] >> [16, 8, 0]) & 255
    for class_id, entry in legend.items():
        if entry.colour:
            distances = np.abs(channels - rgb(entry.colour)).max(1)
            is_nearer = (colours >= 0) & (distances < min_distances)
            ids[is_nearer] = class_id
            min_distances[is_nearer] = distances[is_nearer]
    return ids


def _is_read_by_colour(raster: Raster, found: _CodeCounts, matched_ids: np.ndarray, legend: Legend) -> bool:
    """Return whether the classes are the pixels' colours rather than their numbers."""
    has_only_colours = len(raster.bands) == 3 and (found.numbers < 0).all() and (found.colours >= 0).any()
    if has_only_colours:
        return True
    colour_is_known = matched_ids != _NO_MATCH
    number_is_known = np.isin(found.numbers, list(legend))
    if raster.palette is None:
        # Grey levels are ids, unless the legend's colours account for more of them. Low ids would all pass for black.
        pixels_by_colour = found.counts[colour_is_known & (found.numbers > _COLOUR_TOLERANCE)].sum()
        pixels_by_number = found.counts[number_is_known & (found.numbers > 0)].sum()
        return bool(pixels_by_colour > pixels_by_number)
    # Programs order a palette as they please, so its colours come first wherever the legend has them.
    is_painted = (found.colours >= 0) & ~np.isin(found.colours, _CANVAS_COLOURS)
    if not is_painted.any():
        return any(entry.colour for entry in legend.values())
    is_matched = is_painted & colour_is_known
    indices_agree = (matched_ids == found.numbers)[is_matched].all() and number_is_known[is_painted].all()
    return bool(is_matched.any() and (colour_is_known[is_painted].all() or not indices_agree))


def _ids_by_colour(
    raster: Raster, found: _CodeCounts, matched_ids: np.ndarray, legend: Legend
) -> tuple[np.ndarray, int]:
    """Return each code's class id by its colour, and the number of pixels in colours that the legend lacks."""
    colours = [entry.colour for entry in legend.values() if entry.colour]
    if not colours:
        raise InputError(f"{raster.name}: is a colour mask; give --legend with id,name,color")
    if len(set(colours)) < len(colours):
        raise InputError(f"{raster.name}: two classes of --legend have the same colour; give each its own")
    is_background = (found.colours < 0) | np.isin(found.colours, (*_CANVAS_COLOURS, _VOC_VOID))
    stray_counts = np.where((matched_ids == _NO_MATCH) & ~is_background, found.counts, 0)
    if stray_counts.any():
        _report_stray_colours(raster.name, found, stray_counts)
    is_class = np.isin(matched_ids, list(classes_of(legend)))
    return np.where(is_class, matched_ids, UNLABELLED), int(stray_counts.sum())


def _report_stray_colours(name: str, found: _CodeCounts, stray_counts: np.ndarray) -> None:
    """Warn of pixels in colours that the legend lacks, or raise InputError if there are many."""
    commonest = f"#{found.colours[stray_counts.argmax()]:06x}"
    total = found.counts.sum()
    share = stray_counts.sum() / total
    if stray_counts.max() / total > _MAX_SHARE_OF_ONE_STRAY or share > _MAX_SHARE_OF_ALL_STRAYS:
        raise InputError(
            f"{name}: {share:.0%} of it has colours that --legend lacks, such as {commonest}; "
            "add that class, or list the colour under id 0 as unlabelled"
        )
    log.warning(
        f"{name}: {stray_counts.sum():,} pixels have colours that --legend lacks, such as {commonest}, "
        "and are left unlabelled"
    )


def _ids_by_number(
    raster: Raster, found: _CodeCounts, legend: Legend, zero_is_class: bool, is_map: bool
) -> tuple[np.ndarray, int]:
    """Return each code's class id by its number, and the number of pixels with ids that the legend lacks."""
    numbers = found.numbers
    classes = classes_of(legend)
    _refuse_nodata_as_class(raster, classes)
    is_marked = (numbers > 0) | (numbers == _FRACTION)
    if 0 in classes or zero_is_class:
        is_marked |= numbers == 0
    if legend and not is_map:
        is_class = is_marked & np.isin(numbers, [0, *classes])
    else:
        # 255 customarily marks pixels to ignore. It does so here in VOC's colour, or if a legend has no such class.
        is_ignored = numbers == MAX_ID
        if not legend or MAX_ID in classes:
            is_ignored &= found.colours == _VOC_VOID
        is_class = is_marked & ~is_ignored
        if numbers.max() > MAX_ID or (numbers[is_class] == _FRACTION).any():
            problem = f"the id {numbers.max()}" if numbers.max() > MAX_ID else "values that are not whole numbers"
            raise InputError(f"{raster.name}: has {problem}; give class ids up to {MAX_ID}, or name them with --legend")
    is_outside = is_marked & ~is_class & ~np.isin(numbers, list(legend))
    outside_legend = int(found.counts[is_outside].sum())
    if outside_legend and legend:
        strays = listing("fractions" if number == _FRACTION else number for number in numbers[is_outside])
        log.warning(
            f"{raster.name}: {outside_legend:,} pixels have ids that --legend lacks ({strays}), and are left unlabelled"
        )
    return np.where(is_class, numbers, UNLABELLED), outside_legend


def _refuse_nodata_as_class(raster: Raster, classes: Legend) -> None:
    """Raise InputError if the file's nodata value is a class, unless its palette shows that index as transparent."""
    is_transparent = raster.palette is not None and raster.nodata >= 0 and not raster.palette[int(raster.nodata), 3]
    if raster.nodata in classes and not is_transparent:
        raise InputError(
            f"{raster.name}: declares {raster.nodata:g} as nodata, but --legend makes it the class "
            f"'{classes[int(raster.nodata)].name}'; remove that row, or run `gdal_edit.py -unsetnodata` on it"
        )
