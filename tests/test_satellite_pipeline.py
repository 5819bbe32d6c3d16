"""satellite.mk, on a small simulated town and on real deliveries."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from matcli.errors import InputError
from matcli.satellite.vendors.maxar.constants import BUILT_IN
from matcli.simulate.deliveries import write_deliveries
from matcli.stages.example import PIPELINES, example
from matcli.stages.index import index
from matcli.stages.orthorectify import orthorectify
from tests.scenes import convert_vectors, imd, linear_rpc, read, texture, write
from tests.support import make, rows_of

DATA = "my $data's #1"


def workflow(folder, data, *settings):
    common = ("-j2", "-f", PIPELINES / "satellite.mk", f"MATCLI={sys.executable} -m matcli", "GEOID=none", "OUT=out")
    return lambda *more, **options: make(
        folder, *common, f"DATA={str(data).replace('$', '$$')}", *settings, *more, **options
    )


def test_make_rebuilds_only_what_a_change_affects(tmp_path):
    write_deliveries(tmp_path / DATA, seed=0, blocks=4, views=3)
    views, spare = tmp_path / DATA / "north/views", tmp_path / "spare"
    spare.mkdir()
    for file in views.glob("20150412*"):
        shutil.move(file, spare)
    run = workflow(tmp_path, DATA, "ARCH=pixelnet", "TRAIN_FLAGS=--steps 100", "TEST=south")
    assert [stage for stage, _ in run()].count("orthorectify") == 5  # The cloudy views are left out.
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["pixel_accuracy"] > 0.6 and metrics["simulated"]
    assert "simulated" in (tmp_path / "out/report.html").read_text()
    assert run() == [] and run("-q") == []
    for file in spare.iterdir():
        shutil.move(file, views)
    assert sorted(stage for stage, _ in run("stack")) == sorted(
        ["plan", "orthorectify", "align", *["superpixel", "anghist"] * 2]
    )
    os.utime(views / "20150324-M1BS.IMD", (1e9, 1e9))
    assert all("20150324" in file or stage in ("plan", "superpixel", "anghist") for stage, file in run("stack"))
    assert {stage for stage, _ in run("stack", "HIST_FLAGS=--bins 8")} == {"anghist"}
    assert {stage for stage, _ in run("stack", "EXCLUDE=north/*0412*")} == {"plan", "superpixel", "anghist"}
    shutil.copy(tmp_path / "out/model.safetensors", tmp_path / "kept.safetensors")
    assert {stage for stage, _ in run("MODEL=kept.safetensors")} == {"plan", "predict"}
    run("TEST=nowhere", code=2)


def test_one_region_holds_out_polygons_before_pixelnet_sees_them(tmp_path, tiny):
    write_deliveries(tmp_path / "data", seed=0, blocks=4, views=2)
    polygons = tmp_path / "data/north/labels.geojson"
    convert_vectors(polygons, polygons.with_suffix(".gpkg"))
    polygons.unlink()
    flags = f"TRAIN_FLAGS=--steps 5 --backbone {tiny['backbone']} --weights {tiny['weights']}"
    workflow(tmp_path, "data/north", "DENSE=yes", flags)()
    ids, use = read(tmp_path / "out/training/all/north-dense.tif")
    assert (ids > 0).mean() > 0.95 and set(np.unique(use)) == {1, 2, 3}
    assert 0.9 < json.loads((tmp_path / "out/metrics.json").read_text())["n"] / (use == 2).sum() <= 1


def test_make_notices_the_sources_of_a_vrt_and_files_in_flags(tmp_path):
    write_deliveries(tmp_path / "all", seed=0, blocks=4, views=1)
    dsm = shutil.move(tmp_path / "all/north/dsm.tif", tmp_path / "elsewhere.tif")
    rasterio.shutil.copy(dsm, tmp_path / "all/north/dsm.vrt", driver="VRT")
    table = shutil.copy(BUILT_IN, tmp_path / "my constants.csv")
    run = workflow(tmp_path, "all/north", "CALIB_FLAGS=--table 'my constants.csv'", "stack")
    assert run() and run() == []
    for changed in (dsm, table):
        os.utime(changed, (1e9, 1e9))
        assert "orthorectify" in [stage for stage, _ in run()]
    assert run() == []


def test_pleiades_goes_through_the_geometric_stages(real_data, tmp_path):
    (tmp_path / "data/views").mkdir(parents=True)
    for file in (real_data / "pleiades-triplet").iterdir():
        (tmp_path / "data" / ("" if file.stem == "dsm" else "views") / file.name).symlink_to(file)
    stages = workflow(tmp_path, "data", "CALIBRATE=no", "HIST_FLAGS=--range 0 4096")()
    assert {stage for stage, _ in stages} == {"plan", "grid", "orthorectify", "align", "superpixel", "anghist"}
    first, second = (read(tmp_path / f"out/scenes/data/aligned/img_0{n}.tif") for n in (1, 2))
    both = (first > 0) & (second > 0)
    assert np.corrcoef(first[both], second[both])[0, 1] > 0.97


def test_tiles_are_joined_and_pan_is_left_out(tmp_path):
    views, pixels = tmp_path / "scene/views", texture((4, 64, 64)).astype(np.uint16)
    views.mkdir(parents=True)
    (tmp_path / "scene/dsm.tif").touch()
    write(views / "A-P1BS-1.TIF", pixels[0], rpcs=linear_rpc())
    whole = write(tmp_path / "A-M1BS-1.TIF", pixels, rpcs=linear_rpc(), rpb="YES")
    shutil.copy(whole.with_suffix(".RPB"), views)
    (views / "A-M1BS-1.IMD").write_text(imd(numRows=64, numColumns=64))
    listing = "numTiles = 2;\n"
    for row in (0, 1):
        name = f"A-M1BS_R{row + 1}C1-1.TIF"
        write(views / name, pixels[:, 32 * row :][:, :32])
        listing += f'BEGIN_GROUP = TILE_{row + 1}\nfilename = "{name}";\nULColOffset = 0;\nULRowOffset = {32 * row};\n'
        listing += f"LRColOffset = 63;\nLRRowOffset = {32 * row + 31};\nEND_GROUP = TILE_{row + 1}\n"
    with pytest.raises(InputError, match=r"\.TIL"):
        index(tmp_path, tmp_path / "views.csv")
    (views / "A-M1BS-1.TIL").write_text(listing + "END;\n")
    index(tmp_path, tmp_path / "views.csv")
    [row] = rows_of(tmp_path / "views.csv")
    for source, target in ((tmp_path / row["path"], "joined.tif"), (whole, "whole.tif")):
        orthorectify(source, tmp_path / target, height=0)
    assert (read(tmp_path / "joined.tif") == read(tmp_path / "whole.tif")).all()
    with rasterio.open(tmp_path / "joined.tif") as file:
        assert file.descriptions == ("blue", "green", "red", "nir")


def test_example_keeps_out_of_a_folder_in_use(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        example("satellite", tmp_path)
    assert (tmp_path / "Makefile").read_text() == "mine"
