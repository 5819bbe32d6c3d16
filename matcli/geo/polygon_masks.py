"""Labels from polygons."""

from collections.abc import Sequence

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.class_fields import checked_by_person, class_field, field_texts
from matcli.geo.legends import MAX_ID, UNLABELLED, Legend, LegendEntry, classes_of
from matcli.geo.masks import MODEL_MADE, TEST, TRAIN, Mask
from matcli.geo.polygons import PixelPolygons, held_out_polygons
from matcli.geo.rasters import Raster
from matcli.geo.vectors import Outlines
from matcli.progress import log
from matcli.tables.labels import class_key, class_names


def mask_of_polygons(
    file: Outlines, like: Raster, legend: Legend, field: str | None, test: float | None, seed: int
) -> Mask:
    """Return the polygons' classes on the grid of `like`, with about the share `test` of them held out."""
    placed = PixelPolygons(file, like)
    field = class_field(file.name, file.fields, len(file.polygons), field, legend)
    log.info(f"{file.name}: the classes come from its field '{field}'")
    texts = field_texts(file.fields, field, len(file.polygons))
    legend, ids = _numbered(file.name, texts, legend)
    use = np.where(checked_by_person(file.fields, texts), TRAIN, MODEL_MADE)
    if test:
        own = np.intersect1d(placed.inside, np.flatnonzero((use == TRAIN) & (ids != UNLABELLED)))
        if len(own):
            use[own[held_out_polygons(placed.boxes[own], ids[own], test, seed)]] = TEST
        if not (use == TEST).any():
            raise InputError(f"{file.name}: has too few polygons to hold some out; draw several of each class, apart")
    if left_out := file.others + texts.count(""):
        log.warning(f"{file.name}: left out {left_out} features that have no {field} or are not polygons")
    table = np.concatenate([[[UNLABELLED], [0]], [ids, use]], axis=1).astype(np.uint16)
    return Mask(file.name, legend, lambda window: table.take(placed.burn(window), axis=1), bool(test))


def _numbered(name: str, texts: Sequence[str], legend: Legend) -> tuple[Legend, np.ndarray]:
    """Return the classes, and each polygon's id or UNLABELLED. A polygon gives its class by name or by id."""
    names = class_names(filter(None, texts), name)
    classes = classes_of(legend)
    if not legend:
        are_ids = all(text.isdecimal() and len(text) < 9 and int(text) <= MAX_ID for text in names)
        if len(names) > MAX_ID:
            raise InputError(f"{name}: has {len(names)} classes, past the limit of {MAX_ID}; check --field")
        entries = ((int(text), "") for text in names) if are_ids else enumerate(names, 1)
        legend = classes = {number: LegendEntry(text, None) for number, text in sorted(entries)}
    known = {str(number): number for number in legend}
    known |= {class_key(entry.name): number for number, entry in legend.items()} | {"": UNLABELLED}
    keys = [
        key if (key := class_key(text)) in known or not key.isdecimal() else key.lstrip("0") or "0" for text in texts
    ]
    if unknown := sorted(set(keys) - set(known)):
        raise InputError(f"{name}: has classes that --legend lacks: {listing(unknown)}; add or correct them")
    return classes, np.array([known[key] if known[key] in classes else UNLABELLED for key in keys])
