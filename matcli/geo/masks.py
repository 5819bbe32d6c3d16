"""The labels of a scene in one form, whatever file they came from, and the merging of their legends.

`mask_files.open_mask` makes a `Mask` of a raster or a vector file. Each pixel of it has a class id and a *use*, which
says whether the label may be trained on or scored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from matcli.errors import InputError
from matcli.geo.legends import ID_COUNT, MAX_ID, UNLABELLED, Legend, LegendEntry
from matcli.geo.rasters import Raster
from matcli.tables.labels import class_key
from matcli.tiles import Window

# The `kind` in the description of a class raster that matcli wrote.
LABELS = "labels"
MAP = "map"

# The uses of a label, as the second band of a label raster stores them.
TRAIN = 1  # A person's label. It is trained on, and scored unless the mask has test labels.
TEST = 2  # A person's label that is held out. It is scored and never trained on.
MODEL_MADE = 3  # A model's answer that nobody has checked. It is trained on and never scored.


@dataclass(frozen=True)
class Mask:
    """The labels of a scene, or the classes of a map, to be read by window.

    Attributes:
        name: What messages call its file.
        legend: Its classes. Ids that have no name may be missing from it.
        read: Returns a window as 2 x height x width uint16: each pixel's class id or UNLABELLED, and its use.
        is_split: Whether some labels are held out with the use TEST.
        raster: The raster that it is read from, or None for a vector file.
        outside_legend: The number of pixels that are unlabelled because the legend lacks their id or colour.
        palette: The file's own colour for each id, as #rrggbb, if its ids are a palette's indices.
    """

    name: str
    legend: Legend
    read: Callable[[Window], np.ndarray]
    is_split: bool = False
    raster: Raster | None = None
    outside_legend: int = 0
    palette: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LabelOptions:
    """How to make a `Mask` of a file. The first three are for vector files only.

    Attributes:
        layer: The only layer to read. It is needed if several have labels of the same kind, such as polygons.
        field: The attribute that holds the classes. By default it is found by its name.
        buffer: The distance in metres by which points and lines are widened on every side.
        test: The fraction of each class to hold out for testing: of its features, or of a raster's pixels.
        seed: The seed for choosing what is held out.
    """

    layer: str | None = None
    field: str | None = None
    buffer: float | None = None
    test: float | None = None
    seed: int = 0


def merged_legends(legends: Sequence[Legend]) -> tuple[Legend, list[np.ndarray]]:
    """Merge several legends into one, and return it with a lookup table for each of them.

    A table has ID_COUNT uint16 entries, and gives the merged id (or UNLABELLED) for each id of its legend. Classes are
    matched by name, or by id if they have none. Ids are kept, unless two legends use one for different classes. Then
    all the classes are numbered from 1 in alphabetical order.
    """
    # A class without a name takes the name that another legend has for its id.
    names = {class_id: entry.name for legend in legends for class_id, entry in legend.items() if entry.name}
    classes: dict[str, tuple[int, LegendEntry]] = {}  # By class key, the id and entry that it was first seen with.
    keys_by_legend = []
    for legend in legends:
        keys = {}
        for class_id, entry in legend.items():
            name = entry.name or names.get(class_id, "")
            keys[class_id] = key = class_key(name or f"#{class_id:03}")
            classes.setdefault(key, (class_id, entry._replace(name=name)))
        keys_by_legend.append(keys)
    if len(classes) > MAX_ID:
        raise InputError(f"the labels have {len(classes)} classes in all, past the limit of {MAX_ID}; check them")

    merged_ids = {key: class_id for key, (class_id, _) in classes.items()}
    if len(set(merged_ids.values())) < len(classes):
        merged_ids = {key: class_id for class_id, key in enumerate(sorted(classes), 1)}
    tables = []
    for keys in keys_by_legend:
        table = np.full(ID_COUNT, UNLABELLED, np.uint16)
        table[list(keys)] = [merged_ids[key] for key in keys.values()]
        tables.append(table)
    merged = {merged_ids[key]: entry for key, (_, entry) in classes.items()}
    return dict(sorted(merged.items())), tables


def present_classes(legend: Legend, counts: np.ndarray) -> Legend:
    """Return the classes that have pixels, given a pixel count for each id. An id that `legend` lacks gets no name."""
    present = np.flatnonzero(counts[:UNLABELLED]).tolist()
    return {class_id: legend.get(class_id, LegendEntry("", None)) for class_id in present}
