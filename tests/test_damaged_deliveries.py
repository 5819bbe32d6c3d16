"""Damaged metadata and archives give a result or a refusal of one line. MATCLI_FUZZ_ROUNDS makes the test longer."""

import os
import random
import re
import shutil
from pathlib import Path

import pytest

from matcli.errors import InputError
from matcli.satellite.images import open_image
from matcli.satellite.vendors.lookup import why_not_calibratable
from matcli.tiles import Window
from tests.deliveries import airbus, landsat, planet, sentinel2
from tests.test_damaged_input import PIECES

ROUNDS = int(os.environ.get("MATCLI_FUZZ_ROUNDS", 20))
VALUES = [
    b"",
    b"0",
    b"-1",
    b"nan",
    b"1e308",
    b"1e-320",
    b"99999999999",
    b"a b",
    b"a\nb",
    b"..",
    b"x" * 300,
    b"0001-01-01",
]


def old_sentinel2(folder):
    return sentinel2(folder, "1C", "03.01")


def damaged(content, chance):
    """Half of the changes replace a value, so that the file still parses."""
    for _ in range(chance.randint(1, 2)):
        values = list(re.finditer(rb'(?<=>)[^<]+(?=</)|(?<== ).+|(?<==")[^"]*', content))
        if values and chance.random() < 0.5:
            start, end = chance.choice(values).span()
            piece = chance.choice(VALUES)
        else:
            piece = chance.choice([*PIECES, chance.randbytes(1)])
            start = chance.randrange(len(content) + 1)
            end = start + chance.choice([0, 1, len(piece), 9]) % 50
        content = content[:start] + piece + content[end:]
    return content


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("deliver", "pattern"),
    [
        (landsat, "*MTL.txt"),
        (old_sentinel2, "MTD_MSI*"),
        (old_sentinel2, "MTD_TL*"),
        (old_sentinel2, "*.gml"),
        (airbus, "DIM*"),
        (airbus, "RPC*"),
        (planet, "*.xml"),
        (planet, "zip"),
        (planet, "tar"),
        (planet, "gztar"),
    ],
)
def test_damage_never_gives_a_traceback(deliver, pattern, here):
    deliver("a")
    for file in [Path("a"), *Path("a").iterdir()]:  # So that an archive has the same bytes in every run.
        os.utime(file, (1e9, 1e9))
    is_archive = "*" not in pattern
    path = Path(shutil.make_archive("a", pattern, "a")) if is_archive else next(Path("a").rglob(pattern))
    whole, chance, reasons = path.read_bytes(), random.Random(0), []
    for _ in range(ROUNDS):
        path.write_bytes(damaged(whole, chance))
        try:
            with open_image(path if is_archive else "a") as raster:
                raster.read(Window(0, 0, 2, 2).clipped(raster.grid.shape))
                reasons.append(why_not_calibratable(raster))
        except InputError as error:
            reasons.append(str(error))
    assert not [reason for reason in reasons if reason and "\n" in reason]
    assert any(reasons)
