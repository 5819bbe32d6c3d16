"""The labels of a scene in one form, whatever file they came from, and the merging of their legends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from matcli.errors import InputError
from matcli.geo.legends import ID_COUNT, MAX_ID, UNLABELLED, Legend, LegendEntry
from matcli.geo.rasters import Raster
from matcli.tables.labels import class_key
from matcli.tiles import Window

LABELS, MAP = "labels", "map"
# What a label may be used for; the second band of a label raster.
TRAIN, TEST, MODEL_MADE = 1, 2, 3


@dataclass(frozen=True)
class Mask:
    """`read` gives 2 x height x width uint16: each pixel's class id or UNLABELLED, and its use.

    `legend` may lack ids that have no name. `outside_legend` counts the pixels that are unlabelled because the legend
    lacks their id or colour. `palette` has the file's own colour for each id, if its ids are a palette's indices.
    """

    name: str
    legend: Legend
    read: Callable[[Window], np.ndarray]
    is_split: bool = False
    raster: Raster | None = None
    outside_legend: int = 0
    palette: dict[int, str] = field(default_factory=dict)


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
    if len(classes) > MAX_ID:
        raise InputError(f"the labels have {len(classes)} classes in all, past the limit of {MAX_ID}; check them")
    if len({number for number, _ in classes.values()}) < len(classes):
        classes = {key: (number, classes[key][1]) for number, key in enumerate(sorted(classes), 1)}
    tables = [np.full(ID_COUNT, UNLABELLED, np.uint16) for _ in legends]
    for table, own in zip(tables, keys, strict=True):
        table[list(own)] = [classes[key][0] for key in own.values()]
    return dict(sorted(classes.values())), tables


def with_unnamed(legend: Legend, counts: np.ndarray) -> Legend:
    """The classes that have pixels, by a count for each id."""
    present = np.flatnonzero(counts[:UNLABELLED]).tolist()
    return {number: legend.get(number, LegendEntry("", None)) for number in present}
