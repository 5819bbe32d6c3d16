"""Labels from polygons, lines and points, which are rasterised window by window as they are read."""

from collections.abc import Sequence

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.class_fields import checked_by_person, field_texts
from matcli.geo.held_out import held_out_polygons
from matcli.geo.legends import MAX_ID, UNLABELLED, Legend, LegendEntry, classes_of
from matcli.geo.masks import MODEL_MADE, TEST, TRAIN, LabelOptions, Mask
from matcli.geo.polygons import PixelShapes
from matcli.geo.rasters import Raster
from matcli.geo.vectors import Features
from matcli.progress import log
from matcli.tables.labels import class_key, class_names


def mask_of_features(
    layers: Sequence[Features], field: str, like: Raster, legend: Legend, options: LabelOptions
) -> Mask:
    """Return the classes of some features on the grid of `like`. `layers` and `field` come from `read_labels`."""
    name = layers[0].name
    shapes = PixelShapes(layers, like, options.buffer)
    log.info(f"{name}: the classes come from its field '{field}'")
    texts: list[str] = []
    is_by_person: list[bool] = []
    for layer in layers:
        layer_texts = field_texts(layer.fields, field, len(layer.shapes))
        texts += layer_texts
        is_by_person += checked_by_person(layer.fields, layer_texts)
    classes, ids = class_ids(name, texts, legend)
    uses = np.where(is_by_person, TRAIN, MODEL_MADE)
    if options.test:
        eligible = np.intersect1d(shapes.inside, np.flatnonzero((uses == TRAIN) & (ids != UNLABELLED)))
        if len(eligible):
            is_held_out = held_out_polygons(shapes.boxes[eligible], ids[eligible], options.test, options.seed)
            uses[eligible[is_held_out]] = TEST
        if not (uses == TEST).any():
            raise InputError(f"{name}: has too few features to hold some out; draw several of each class, apart")
    feature_count = sum({layer.layer: layer.layer_size for layer in layers}.values())
    if left_out := feature_count - len(texts) + texts.count(""):
        log.warning(f"{name}: left out {left_out} features that have no shape, or no class in the field '{field}'")
    # `burn` numbers the features from 1, so column 0 is for the pixels outside all of them.
    ids_and_uses = np.concatenate([[[UNLABELLED], [0]], [ids, uses]], axis=1).astype(np.uint16)
    return Mask(name, classes, lambda window: ids_and_uses.take(shapes.burn(window), axis=1), bool(options.test))


def class_ids(file: str, texts: Sequence[str], legend: Legend) -> tuple[Legend, np.ndarray]:
    """Return the classes, and each feature's id or UNLABELLED. Each of `texts` gives a class by name or by id."""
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
    """Return the legend for features that come without one. Names are numbered from 1, unless they all are ids."""
    if len(names) > MAX_ID:
        raise InputError(f"{file}: has {len(names)} classes, past the limit of {MAX_ID}; check where they come from")
    if all(name.isdecimal() and len(name) < 9 and int(name) <= MAX_ID for name in names):
        return {class_id: LegendEntry("", None) for class_id in sorted(map(int, names))}
    return {class_id: LegendEntry(name, None) for class_id, name in enumerate(names, 1)}
