"""Finding the classes of a mask picture in the export that it is a part of."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from matcli.errors import InputError
from matcli.geo.annotations.labelme import class_name
from matcli.geo.annotations.recognition import MASK_ENDING, PIXEL_VALUE, ROBOFLOW_TABLE, VOC_MASK_FOLDERS
from matcli.geo.legends import MAX_ID, Legend, LegendEntry, read_legend
from matcli.tables.csv_tables import read_small_table, stripped_lines


def legend_of_export(mask: Path) -> Legend:
    """Return the legend that a Roboflow or Pascal VOC export has for one of its masks. It is empty for other files."""
    if mask.name.endswith(MASK_ENDING) and (table := mask.with_name(ROBOFLOW_TABLE)).is_file():
        return _read_pixel_values(table)
    for folder in mask.absolute().parents:
        if folder.name.lower() in VOC_MASK_FOLDERS:
            if (label_map := folder.with_name("labelmap.txt")).is_file():
                return _read_label_map(label_map)
            if (names := folder.with_name("class_names.txt")).is_file():
                return _numbered(filter(None, map(class_name, stripped_lines(names))))
    return {}


def _read_pixel_values(table: Path) -> Legend:
    legend = {}
    for row in read_small_table(table, (PIXEL_VALUE, "class"), (PIXEL_VALUE, "class")):
        value = row[PIXEL_VALUE]
        if not (value.isdecimal() and len(value) < 4 and int(value) <= MAX_ID):
            raise InputError(f"{table}: '{row['class']}' has the pixel value '{value}'; give one from 0 to {MAX_ID}")
        legend[int(value)] = LegendEntry(row["class"], None)
    return legend


def _read_label_map(file: Path) -> Legend:
    """Read labelmap.txt. Datumaro may leave out all its colours, and the masks then have VOC's usual ones."""
    lines = [line for line in stripped_lines(file) if not line.startswith("#")]
    if all(re.match("[^:]+::", line) for line in lines):
        legend = _numbered(line.partition(":")[0] for line in lines)
        return {number: entry._replace(colour=_voc_colour(number)) for number, entry in legend.items()}
    return read_legend(file)


def _voc_colour(number: int) -> str:
    """Return VOC's colour for an id. Its bits are dealt to red, green and blue in turn, from their top bit down."""
    channels = (sum((number >> (3 * turn + channel) & 1) << (7 - turn) for turn in range(3)) for channel in range(3))
    return "#" + bytes(channels).hex()


def _numbered(names: Iterable[str]) -> Legend:
    """Return a legend whose ids count from 0, and in which 255 marks the pixels to ignore."""
    legend = {number: LegendEntry(name, None) for number, name in enumerate(islice(names, MAX_ID))}
    return legend | {MAX_ID: LegendEntry("ignore", None)}
