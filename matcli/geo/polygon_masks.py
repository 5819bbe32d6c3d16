"""Labels from polygons, which are rasterised window by window as they are read."""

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
    """Return the polygons' classes on the grid of `like`. `field`, `test` and `seed` are as in `PolygonOptions`."""
    polygons = PixelPolygons(file, like)
    field = class_field(file.name, file.fields, len(file.polygons), field, legend)
    log.info(f"{file.name}: the classes come from its field '{field}'")
    texts = field_texts(file.fields, field, len(file.polygons))
    classes, ids = _class_ids(file.name, texts, legend)
    uses = np.where(checked_by_person(file.fields, texts), TRAIN, MODEL_MADE)
    if test:
        eligible = np.intersect1d(polygons.inside, np.flatnonzero((uses == TRAIN) & (ids != UNLABELLED)))
        if len(eligible):
            is_held_out = held_out_polygons(polygons.boxes[eligible], ids[eligible], test, seed)
            uses[eligible[is_held_out]] = TEST
        if not (uses == TEST).any():
            raise InputError(f"{file.name}: has too few polygons to hold some out; draw several of each class, apart")
    if left_out := file.others + texts.count(""):
        log.warning(f"{file.name}: left out {left_out} features that have no {field} or are not polygons")
    # `burn` numbers the polygons from 1, so column 0 is for the pixels outside all of them.
    ids_and_uses = np.concatenate([[[UNLABELLED], [0]], [ids, uses]], axis=1).astype(np.uint16)
    return Mask(file.name, classes, lambda window: ids_and_uses.take(polygons.burn(window), axis=1), bool(test))


def _class_ids(file: str, texts: Sequence[str], legend: Legend) -> tuple[Legend, np.ndarray]:
    """Return the classes, and each polygon's id or UNLABELLED. Each of `texts` gives a class by name or by id."""
    names = class_names(filter(None, texts), file)
    if legend:
        classes = classes_of(legend)
    else:
        classes = legend = _default_legend(file, names)
    id_of_key = {str(class_id): class_id for class_id in legend}
    id_of_key |= {class_key(entry.name): class_id for class_id, entry in legend.items()}
    id_of_key[""] = UNLABELLED

    def key_of(text: str) -> str:
        key = class_key(text)
        if key.isdecimal() and key not in id_of_key:
            return key.lstrip("0") or "0"  # 007 is the id 7.
        return key

    keys = [key_of(text) for text in texts]
    if unknown := sorted(set(keys) - set(id_of_key)):
        raise InputError(f"{file}: has classes that --legend lacks: {listing(unknown)}; add or correct them")
    ids = (id_of_key[key] for key in keys)
    return classes, np.array([class_id if class_id in classes else UNLABELLED for class_id in ids])


def _default_legend(file: str, names: Sequence[str]) -> Legend:
    """Return the legend for polygons that come without one. Names are numbered from 1, unless they all are ids."""
    if len(names) > MAX_ID:
        raise InputError(f"{file}: has {len(names)} classes, past the limit of {MAX_ID}; check --field")
    if all(name.isdecimal() and len(name) < 9 and int(name) <= MAX_ID for name in names):
        return {class_id: LegendEntry("", None) for class_id in sorted(map(int, names))}
    return {class_id: LegendEntry(name, None) for class_id, name in enumerate(names, 1)}
