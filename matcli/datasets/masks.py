"""The labels of a scene, from a label raster, a colour mask or GeoJSON polygons."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from matcli.datasets.labels import class_key, class_names
from matcli.datasets.polygons import PixelPolygons, held_out_polygons
from matcli.errors import InputError, listing
from matcli.io.geojson import Outlines, read_outlines
from matcli.io.kinds import kind_of
from matcli.io.legends import MOST_ID, Legend, LegendEntry, legend_from_json, rgb
from matcli.io.rasters import Raster, open_raster, require_same_grid
from matcli.io.segments import read_ids
from matcli.io.streams import Location, display_name, seekable
from matcli.progress import log
from matcli.tiles import Window

LABELS, MAP = "labels", "map"
# What a label may be used for; the second band of a label raster.
TRAIN, TEST, MODEL_MADE = 1, 2, 3

_CLASS_FIELDS = ("class", "label", "material", "name")
_COLOUR_TOLERANCE = 12  # In each channel; enough for a colour profile or JPEG's noise.
_MOST_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Mask:
    """`read` gives class ids (0 is unlabelled) and their use, both uint8. `legend` may lack ids that have no name."""

    name: str
    legend: Legend
    read: Callable[[Window], tuple[np.ndarray, np.ndarray]]
    is_split: bool = False
    raster: Raster | None = None


@dataclass(frozen=True)
class PolygonOptions:
    field: str | None = None
    test: float | None = None
    seed: int = 0


def open_mask(
    stack: ExitStack, source: Location, like: Raster | None, legend: Legend, options: PolygonOptions | None = None
) -> Mask:
    """The labels on the grid of `like`, which polygons need."""
    path, name, options = stack.enter_context(seekable(source)), display_name(source), options or PolygonOptions()
    if max(legend, default=0) > MOST_ID:
        raise InputError(f"--legend: has the id {max(legend)}, but maps hold ids up to {MOST_ID}; renumber it")
    if kind_of(path) == "json":
        if like is None:
            raise InputError(f"{name}: polygons have no grid of their own; give one with --like")
        return _from_polygons(read_outlines(path, name), like, legend, options)
    if options.test:
        raise InputError(f"{name}: --test holds out whole polygons, and this is a raster; give GeoJSON")
    raster = stack.enter_context(open_raster(source, path))
    if like and (raster.grid.shape != like.grid.shape or (raster.grid.crs and like.grid.crs)):
        require_same_grid(raster, like)
    return _from_colours(stack, raster, legend) if len(raster.bands) == 3 else from_ids(raster, legend)


def from_ids(raster: Raster, legend: Legend) -> Mask:
    kind = raster.meta.get("kind")
    try:
        own = legend_from_json(raster.meta.get("classes", []))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{raster.name}: its list of classes is damaged; make the file again") from error

    def read(window: Window) -> tuple[np.ndarray, np.ndarray]:
        if kind == LABELS and len(raster.bands) == 2:
            ids, use = raster.read(window)
            return ids, use
        ids = read_ids(raster, window)
        if ids.max() > MOST_ID:
            raise InputError(f"{raster.name}: has the id {ids.max()}; number its classes from 1 to {MOST_ID}")
        return ids.astype(np.uint8), np.full(ids.shape, MODEL_MADE if kind == MAP else TRAIN, np.uint8)

    named = {number: entry for number, entry in own.items() if entry.name}
    return Mask(raster.name, _classes(own | legend | named), read, bool(raster.meta.get("is_split")), raster)


def _classes(legend: Legend) -> Legend:
    return {number: entry for number, entry in legend.items() if number}


def _from_colours(stack: ExitStack, raster: Raster, legend: Legend) -> Mask:
    coloured = {number: rgb(entry.colour) for number, entry in legend.items() if entry.colour}
    if not coloured or raster.dtype != np.uint8:
        raise InputError(f"{raster.name}: is a colour mask; save it in 8 bits, and give --legend with id,name,color")
    if len(set(coloured.values())) < len(coloured):
        raise InputError(f"{raster.name}: two classes of --legend have the same colour; give each its own")
    numbers, colours = np.array(list(coloured), np.uint8), np.array(list(coloured.values()))
    strays: list[Counter[int]] = []

    def read(window: Window) -> tuple[np.ndarray, np.ndarray]:
        red, green, blue = np.nan_to_num(raster.read(window)).astype(np.int32).reshape(3, -1)
        codes = red << 16 | green << 8 | blue
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        lengths = np.diff(starts, append=len(codes))
        present, places = np.unique(codes[starts], return_inverse=True)
        distances = np.abs((present[:, None] >> [16, 8, 0] & 255)[:, None] - colours).max(2)
        is_known = distances.min(1) <= _COLOUR_TOLERANCE
        is_stray = ~is_known & (present != 0) & (present != 0xFFFFFF)  # Black and white are the canvas.
        counts = np.bincount(places, lengths)[is_stray]
        strays.append(Counter(dict(zip(present[is_stray].tolist(), counts.tolist(), strict=True))))
        ids = np.repeat((numbers[distances.argmin(1)] * is_known)[places], lengths).reshape(window.shape)
        return ids, np.full(ids.shape, TRAIN, np.uint8)

    def check_strays(failure: type | None, *_: object) -> None:
        for code, count in sum(strays, Counter[int]()).most_common(0 if failure else 1):
            share = count / np.prod(raster.grid.shape)
            if share > _MOST_STRAY_SHARE:
                raise InputError(
                    f"{raster.name}: {share:.0%} of it is #{code:06x}, which --legend lacks; "
                    "add that class, or list the colour under id 0 as unlabelled"
                )
            log.warning(f"{raster.name}: colours that --legend lacks, such as #{code:06x}, are left unlabelled")

    stack.push(check_strays)
    return Mask(raster.name, _classes(legend), read, raster=raster)


def _from_polygons(file: Outlines, like: Raster, legend: Legend, options: PolygonOptions) -> Mask:
    placed = PixelPolygons(file, like)
    rows = [{str(key).strip().lower(): value for key, value in one.properties.items()} for one in file.outlines]
    field = _class_field(file.name, rows, options.field)
    texts = [_text(row.get(field)) for row in rows]
    legend, numbers = _numbered(file.name, texts, legend)
    use = np.array([TRAIN if is_checked(row, field) else MODEL_MADE for row in rows])
    if options.test:
        own = np.intersect1d(placed.inside, np.flatnonzero((use == TRAIN) & (numbers > 0)))
        if len(own):
            use[own[held_out_polygons(placed.boxes[own], numbers[own], options.test, options.seed)]] = TEST
        if not (use == TEST).any():
            raise InputError(f"{file.name}: has too few polygons to hold some out; draw several of each class, apart")
    if left_out := file.others + texts.count(""):
        log.warning(f"{file.name}: left out {left_out} features that have no {field} or are not polygons")
    table = np.concatenate([[[0], [0]], [numbers, use]], axis=1).astype(np.uint8)

    def read(window: Window) -> tuple[np.ndarray, np.ndarray]:
        ids, uses = table[:, placed.burn(window)]
        return ids, uses

    return Mask(file.name, legend, read, bool(options.test))


def _text(value: Any) -> str:
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value).strip()


def is_checked(row: dict[str, Any], field: str = "class") -> bool:
    """False while an outline has the class that `labels --from` gave it, and nobody has confirmed that."""
    is_confirmed = _text(row.get("checked")).lower() in ("true", "1", "yes")
    return is_confirmed or class_key(_text(row.get("predicted"))) != class_key(_text(row.get(field)))


def _class_field(name: str, rows: Sequence[dict[str, Any]], given: str | None) -> str:
    filled = list(dict.fromkeys(key for row in rows for key, value in row.items() if _text(value)))
    field = next((key for key in ([given.strip().lower()] if given else _CLASS_FIELDS) if key in filled), None)
    if field is None:
        raise InputError(
            f"{name}: has no filled field named {given or ' or '.join(_CLASS_FIELDS)} (it has: "
            f"{listing(filled) or 'none'}); name the one that holds the classes with `matcli labels --field`"
        )
    return field


def _numbered(name: str, texts: Sequence[str], legend: Legend) -> tuple[Legend, np.ndarray]:
    """The classes and each polygon's id. A polygon gives its class by name or by id."""
    names = class_names(filter(None, texts), name)
    if not legend:
        are_ids = all(text.isdecimal() and int(text) <= MOST_ID for text in names)
        if len(names) > MOST_ID:
            raise InputError(f"{name}: has {len(names)} classes, past the limit of {MOST_ID}; check --field")
        entries = ((int(text), "") for text in names) if are_ids else enumerate(names, 1)
        legend = {number: LegendEntry(text, None) for number, text in sorted(entries)}
    known = {str(number): number for number in legend}
    known |= {class_key(entry.name): number for number, entry in legend.items()} | {"": 0}
    keys = [key if (key := class_key(text)) in known or not key.isdecimal() else str(int(key)) for text in texts]
    if unknown := sorted(set(keys) - set(known)):
        raise InputError(f"{name}: has classes that --legend lacks: {listing(unknown)}; add or correct them")
    return _classes(legend), np.array([known[key] for key in keys])


def merged_legends(legends: Sequence[Legend]) -> tuple[Legend, list[np.ndarray]]:
    """One legend for several, and for each a table from its ids to the merged ones.

    Classes are matched by name, or by id if they have none. Ids are kept unless two legends use one differently.
    """
    names = {number: entry.name for legend in legends for number, entry in legend.items() if entry.name}
    keys = [
        {number: class_key(entry.name or names.get(number, f"#{number:03}")) for number, entry in legend.items()}
        for legend in legends
    ]
    classes: dict[str, tuple[int, LegendEntry]] = {}
    for legend, own in zip(legends, keys, strict=True):
        for number, entry in legend.items():
            classes.setdefault(own[number], (number, entry._replace(name=entry.name or names.get(number, ""))))
    if len(classes) > MOST_ID:
        raise InputError(f"the labels have {len(classes)} classes in all, past the limit of {MOST_ID}; check them")
    if len({number for number, _ in classes.values()}) < len(classes):
        classes = {key: (number, classes[key][1]) for number, key in enumerate(sorted(classes), 1)}
    tables = [np.zeros(MOST_ID + 1, np.uint8) for _ in legends]
    for table, own in zip(tables, keys, strict=True):
        table[list(own)] = [classes[key][0] for key in own.values()]
    return dict(sorted(classes.values())), tables


def with_unnamed(legend: Legend, counts: np.ndarray) -> Legend:
    """The classes that have pixels, by a count for each id."""
    return {number: legend.get(number, LegendEntry("", None)) for number in np.flatnonzero(counts).tolist() if number}
