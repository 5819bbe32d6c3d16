"""satellite.mk, on a small simulated town and on real deliveries."""

import json
import os
import shutil

import numpy as np
import pytest
import rasterio
import rasterio.shutil

from matcli.errors import InputError
from matcli.geo.rasters import open_raster
from matcli.satellite.vendors.maxar.constants import BUILT_IN
from matcli.simulate.deliveries import write_deliveries
from matcli.stages.evaluate import evaluate
from matcli.stages.example import PIPELINES, example
from matcli.stages.index import index
from matcli.stages.info import info
from matcli.stages.labels import labels
from matcli.stages.orthorectify import orthorectify
from tests.scenes import convert_vectors, imd, linear_rpc, read, texture, write
from tests.support import make, rows_of

DATA = "my $data's #1"


@pytest.fixture
def workflow(tmp_path, quick_matcli):
    """Takes DATA and other settings, and returns a function that runs Make with those and more."""

    def prepare(data, *settings):
        common = ("-j2", "-f", PIPELINES / "satellite.mk", f"MATCLI={quick_matcli}", "GEOID=none", "OUT=out")
        data = f"DATA={str(data).replace('$', '$$')}"
        return lambda *more, **options: make(tmp_path, *common, data, *settings, *more, **options)

    return prepare


def metrics_in(folder):
    return json.loads((folder / "out/metrics.json").read_text())


def test_make_rebuilds_only_what_a_change_affects(tmp_path, workflow):
    write_deliveries(tmp_path / DATA, seed=0, blocks=4, views=3)
    views, spare = tmp_path / DATA / "north/views", tmp_path / "spare"
    spare.mkdir()
    for file in views.glob("20150412*"):
        shutil.move(file, spare)
    run = workflow(DATA, "ARCH=pixelnet", "TRAIN_FLAGS=--steps 100", "TEST=south")
    assert [stage for stage, _ in run()].count("orthorectify") == 5  # The cloudy views are left out.
    metrics = metrics_in(tmp_path)
    assert metrics["pixel_accuracy"] > 0.6 and metrics["simulated"]
    assert metrics["n"] > 0.9 * read(tmp_path / "out/maps/south.tif").size  # The truth is dense, unlike the labels.
    assert "simulated" in (tmp_path / "out/report.html").read_text()
    assert run() == [] and run("-q") == []
    for file in spare.iterdir():
        shutil.move(file, views)
    assert sorted(stage for stage, _ in run("stack")) == sorted(
        ["plan", "orthorectify", "align", "mask", *["superpixel", "anghist"] * 2]
    )
    os.utime(views / "20150324-M1BS.IMD", (1e9, 1e9))
    assert all("20150324" in file or stage in ("plan", "mask", "superpixel", "anghist") for stage, file in run("stack"))
    assert {stage for stage, _ in run("stack", "HIST_FLAGS=--bins 8")} == {"anghist"}
    assert {stage for stage, _ in run("stack", "EXCLUDE=north/*0412*")} == {"plan", "superpixel", "anghist"}
    shutil.copy(tmp_path / "out/model.safetensors", tmp_path / "kept.safetensors")
    assert {stage for stage, _ in run("MODEL=kept.safetensors")} == {"plan", "predict", "areas"}
    run("TEST=nowhere", code=2)


def test_one_region_holds_out_polygons_before_pixelnet_sees_them(tmp_path, tiny, workflow, quick_matcli):
    write_deliveries(tmp_path / "data", seed=0, blocks=4, views=2)
    polygons = tmp_path / "data/north/labels.geojson"
    convert_vectors(polygons, polygons.with_suffix(".gpkg"))
    polygons.unlink()
    flags = f"TRAIN_FLAGS=--steps 5 --backbone {tiny['backbone']} --weights {tiny['weights']}"
    short = tmp_path / "matcli"  # No setting shortens the training of the pixelnet that fills in the labels.
    short.write_text(f'[[ $* != *pixelnet\\ * ]] || set -- "$@" --steps 50\nexec {quick_matcli} "$@"\n')
    run = workflow("data/north", "DENSE=yes", "ARCH=anglnet", flags, f"MATCLI=bash {short}")
    run()  # The scene has a truth, but a model that learns from every pixel could not be scored on it.
    ids, use = read(tmp_path / "out/training/split/north-dense.tif")
    assert (ids > 0).mean() > 0.95 and set(np.unique(use)) == {1, 2, 3}
    assert 0.9 < metrics_in(tmp_path)["n"] / (use == 2).sum() <= 1
    assert set(np.unique(read(tmp_path / "out/training/all/north-dense.tif")[1])) == {1, 3}
    assert "../../scenes/north/split.tif" in (tmp_path / "out/training/split/north-sparse.csv").read_text()
    (tmp_path / "data/north/truth.tif").unlink()
    assert [stage for stage, _ in run()] == ["plan", "evaluate"]
    assert 0.9 < metrics_in(tmp_path)["n"] / (use == 2).sum() <= 1


def test_what_is_held_out_follows_the_labels_and_the_truth(tmp_path, workflow):
    write_deliveries(tmp_path / "all", seed=0, blocks=4, views=1)
    (tmp_path / "data").mkdir()
    north = shutil.move(tmp_path / "all/north", tmp_path / "data/north")
    out = tmp_path / "out"
    labels(north / "labels.geojson", north / "labels.tif", like=north / "dsm.tif")
    (north / "labels.geojson").unlink()
    truth = shutil.move(north / "truth.tif", tmp_path)
    run = workflow("data", "ARCH=pixelnet", "TRAIN_FLAGS=--steps 20")

    def written(*settings):
        return {file.removeprefix("out/") for _, file in run(*settings)} - {"plan.mk", "metrics.json", "areas.csv"}

    # One scene with a label raster: blocks are scored, and the final model learns from them too.
    run()
    ids, use = read(out / "scenes/north/split.tif")
    assert metrics_in(tmp_path)["n"] == (use[ids > 0] == 2).sum() and metrics_in(tmp_path)["trained_on"] == 0
    with pytest.raises(InputError, match="was trained on"):
        evaluate(out / "maps/north.tif", os.devnull, truth=out / "scenes/north/split.tif")
    assert run() == []
    assert written("TEST_FRACTION=0.4") == {
        "scenes/north/split.tif",
        "held-out/split.safetensors",
        "held-out/north.tif",
    }

    # With a truth, the final map is scored on all that it did not learn from.
    shutil.move(truth, north)
    assert written() == {"scenes/north/truth.tif"}
    assert (metrics_in(tmp_path)["n"], metrics_in(tmp_path)["trained_on"]) == ((ids == 0).sum(), (ids > 0).sum())

    # A scene with a truth and no labels is the test scene, even if the truth is polygons.
    south = shutil.move(tmp_path / "all/south", tmp_path / "data/south")
    (south / "truth.tif").unlink()
    (south / "labels.geojson").rename(south / "truth.geojson")
    assert all("south" in file for file in written())
    assert metrics_in(tmp_path)["n"] == (read(out / "scenes/south/truth.tif") > 0).sum()
    assert written("TEST=south") == set()
    run("TEST=north", code=2)

    # Two labelled scenes are held out in turn, and each is scored against its truth if it has one.
    (south / "truth.geojson").rename(south / "labels.geojson")
    run()
    assert [one["n"] for one in metrics_in(tmp_path)["runs"]] == [
        ids.size,
        (read(out / "scenes/south/labels.tif") > 0).sum(),
    ]

    # The map of the last run must not be scored in place of that of the older model of the split.
    shutil.rmtree(south)
    (north / "truth.tif").unlink()
    assert "held-out/north.tif" in written("TEST_FRACTION=0.4")


def test_the_simulated_truth_is_dense_and_agrees_with_the_polygons(tmp_path):
    write_deliveries(tmp_path, seed=1, blocks=4, views=1)
    scene = tmp_path / "south"
    with open_raster(scene / "truth.tif", as_classes=True) as truth, open_raster(scene / "dsm.tif") as dsm:
        assert truth.grid == dsm.grid and truth.is_simulated
    assert read(scene / "truth.tif").all() and len(info(scene / "truth.tif", os.devnull)["classes"]) == 10
    labels(scene / "labels.geojson", tmp_path / "drawn.tif", like=scene / "dsm.tif")
    assert evaluate(tmp_path / "drawn.tif", os.devnull, truth=scene / "truth.tif")["pixel_accuracy"] == 1


def test_make_notices_the_sources_of_a_vrt_and_files_in_flags(tmp_path, workflow):
    write_deliveries(tmp_path / "all", seed=0, blocks=4, views=1)
    dsm = shutil.move(tmp_path / "all/north/dsm.tif", tmp_path / "elsewhere.tif")
    rasterio.shutil.copy(dsm, tmp_path / "all/north/dsm.vrt", driver="VRT")
    table = shutil.copy(BUILT_IN, tmp_path / "my constants.csv")
    run = workflow("all/north", "CALIB_FLAGS=--table 'my constants.csv'", "stack")
    assert run() and run() == []
    for changed in (dsm, table):
        os.utime(changed, (1e9, 1e9))
        assert "orthorectify" in [stage for stage, _ in run()]
    assert run() == []


def test_pleiades_goes_through_the_geometric_stages(real_data, tmp_path, workflow):
    (tmp_path / "data/views").mkdir(parents=True)
    for file in (real_data / "pleiades-triplet").iterdir():
        (tmp_path / "data" / ("" if file.stem == "dsm" else "views") / file.name).symlink_to(file)
    stages = workflow("data")()
    assert {stage for stage, _ in stages} == {"plan", "grid", "orthorectify", "align", "mask", "superpixel", "anghist"}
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
