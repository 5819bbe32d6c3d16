"""Legends: a CSV of `id,name,color` for the classes of a label raster."""

import re
from pathlib import Path
from typing import NamedTuple

from matcli.errors import InputError
from matcli.io.manifests import decoded_lines, open_text
from matcli.io.tables import read_table


class LegendEntry(NamedTuple):
    name: str
    colour: str | None  # As #rrggbb.


def read_legend(path: Path, name: str) -> dict[int, LegendEntry]:
    legend: dict[int, LegendEntry] = {}
    with open_text(path) as stream:
        for row in read_table(decoded_lines(stream, name), name, ("id", "name"), ("id", "name", "color", "colour"))[1]:
            number, colour = re.fullmatch(r"(\d{1,9})([.,]0*)?", row["id"]), row.get("color") or row.get("colour")
            if not number or (colour and not re.fullmatch("#?[0-9a-fA-F]{6}", colour)):
                raise InputError(
                    f"{name}: the row of '{row['name']}' needs a whole id and a color like #3C1098; correct it"
                )
            entry = LegendEntry(row["name"], "#" + colour.lstrip("#").lower() if colour else None)
            if legend.setdefault(int(number[1]), entry) != entry:
                raise InputError(f"{name}: has the id {number[1]} twice; keep one")
    return legend
