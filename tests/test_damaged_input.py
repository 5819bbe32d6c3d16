"""Randomly damaged files are read or refused, and oversized ones are refused at once in little memory."""

import json
import os
import random
import resource
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from matcli.errors import InputError
from matcli.geo.legends import read_legend
from matcli.geo.vectors import read_outlines
from matcli.satellite.vendors.lookup import read_product
from matcli.stages.table import table
from matcli.tables.features import read_features
from matcli.tables.manifests import read_manifest
from matcli.tables.shards import join_shards
from tests.scenes import imd
from tests.support import refusal

ROUNDS = int(os.environ.get("MATCLI_FUZZ_ROUNDS", 300))
PIECES = [
    b"",
    b'"',
    b",",
    b";",
    b"\n",
    b"\0",
    b"\xff",
    b"-",
    b"[",
    b"{}",
    b"[]",
    b"null",
    b"1e999",
    b"<",
    b"=",
    b"9" * 5000,
]
SQUARE = {"type": "Polygon", "coordinates": [[[0, 0], [1, 0], [1, 1], [0, 0]]]}
FEATURES = [{"type": "Feature", "properties": {"class": "a"}, "geometry": SQUARE}]
XML = "<isd><IMD><BAND_B><ABSCALFACTOR>0.01</ABSCALFACTOR></BAND_B><IMAGE><SATID>WV03</SATID></IMAGE></IMD></isd>"


def described(path):
    product = read_product(path, "")
    return product.band_names, product.angles(), product.cloud_cover


PARSERS = {
    "m.csv": (
        "path,label,shard_0_of_1_0123456789abcdef\na.jpg,b,0\n",
        lambda path: list(join_shards([read_manifest(path, path)])),
    ),
    "legend.csv": ("id,name,color\n1,roof,#FF0000\n2,lake,#0000FF\n", read_legend),
    "a.geojson": (
        json.dumps({"type": "FeatureCollection", "features": FEATURES}),
        lambda path: read_outlines(path, path),
    ),
    "a.IMD": (imd(), described),
    "a.XML": (XML, described),
    "a.x.json": ('{"accuracy": 0.5, "accuracy_std": 0.1}', lambda path: table(path, path.with_name("t.md"))),
    "f.npz": (None, lambda path: list(read_features(path, path).manifest)),
}


@pytest.mark.parametrize("name", PARSERS)
def test_damage_never_gives_a_traceback(name, tmp_path):
    (text, parse), path, chance = PARSERS[name], tmp_path / name, random.Random(0)
    if text:
        path.write_text(text)
    else:
        np.savez_compressed(path, features=np.ones((2, 2)), label=["a", "b"], meta="{}")
    parse(path)
    whole, accepted = path.read_bytes(), 0
    for _ in range(ROUNDS):
        content = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            at, piece = chance.randrange(len(content) + 1), chance.choice([*PIECES, chance.randbytes(1)])
            content[at : at + chance.choice([0, 1, len(piece), 9]) % 50] = piece
        path.write_bytes(content)
        with suppress(InputError):
            parse(path)
            accepted += 1
    assert accepted < ROUNDS


def test_input_past_a_limit_is_refused_under_a_memory_cap(tmp_path):
    (tmp_path / "long.csv").write_bytes(b"path\n" + b"a\n" * 10_000_001)
    (tmp_path / "wide.csv").write_bytes(b"path," * 4_000_000)
    with (tmp_path / "big.json").open("wb") as file:
        file.write(b"{")
        file.truncate(2 << 30)
    with zipfile.ZipFile(tmp_path / "f.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("meta.npy", bytes(70 << 20))
    capped = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (400 << 20,) * 2), "timeout": 60}
    for name in ("long.csv", "wide.csv", "big.json", "f.npz"):
        assert "past the limit" in refusal("info", "--threads", 1, tmp_path / name, **capped)
