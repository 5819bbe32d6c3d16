"""The boundary F-score, the area ratio, and telling a truth of interiors from a dense one."""

import os
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage
from skimage.segmentation import find_boundaries

from matcli.evaluation import map_comparison
from matcli.geo.class_rasters import write_classes
from matcli.geo.footprints import Footprint
from matcli.geo.legends import UNLABELLED, LegendEntry
from matcli.geo.masks import MODEL_MADE, TEST, TRAIN
from matcli.geo.rasters import open_raster
from matcli.stages.evaluate import evaluate
from matcli.tiles import Window, map_tiles
from tests.scenes import STRIPES, UTM, polygons, write
from tests.support import run

NAMES = {1: "asphalt", 2: "grass", 3: "water"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def patches(seed, shape=(60, 70), noise=0.0):
    """Blobs of the ids 1 to 3. With `noise`, their edges wander from those of the same seed."""
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(3, *shape)), (0, 5, 5))
    fields += noise * ndimage.gaussian_filter(np.random.default_rng(99).normal(size=(3, *shape)), (0, 2, 2))
    return (fields.argmax(0) + 1).astype(np.uint8)


def named(path, ids, names=NAMES, kind="map", uses=None, trained=None):
    """A class raster as matcli writes it, in which 0 has no class."""
    legend = {number: LegendEntry(name, None) for number, name in names.items()}
    planes = np.array([np.where(ids == 0, UNLABELLED, ids.astype(int)), *([] if uses is None else [uses])])
    meta = {"kind": kind, "is_split": uses is not None}
    with open_raster(write("grid.tif", ids, **UTM)) as like:
        if trained is not None:
            stored = vars(Footprint.of(np.where(trained, 1, UNLABELLED), like.grid, []))
            meta["footprints"] = [stored]
        tiles = [(Window(0, 0, *ids.shape), planes)]
        write_classes(Path(path), like, legend, meta, tiles, None, ("class", "use")[: len(planes)])
    return path


def scores(mapped, truth, **options):
    return evaluate(write("map.tif", mapped, **UTM), os.devnull, truth=write("truth.tif", truth, **UTM), **options)


def by_class(metrics, key="boundary_f1"):
    return [figures[key] for figures in metrics["per_class"].values()]


def f_score(true, mapped):
    """Of two sets of boundary pixels, by distance transforms."""
    precision = np.mean(ndimage.distance_transform_edt(~true)[mapped] <= 2)
    recall = np.mean(ndimage.distance_transform_edt(~mapped)[true] <= 2)
    return 2 * precision * recall / (precision + recall)


def walked_boundaries(ids, scored, unlabelled):
    """Walk from each scored pixel in four directions, over up to four unlabelled pixels."""
    found = np.zeros(ids.shape, bool)
    for start in np.argwhere(scored):
        for direction in ((0, 1), (0, -1), (1, 0), (-1, 0)):
            path = [tuple(start + np.multiply(direction, step)) for step in range(1, 6)]
            inside = [(y, x) for y, x in path if 0 <= y < ids.shape[0] and 0 <= x < ids.shape[1]]
            end = next((place for place in inside if not unlabelled[place]), None)
            if end and scored[end] and ids[end] != ids[tuple(start)]:
                found[tuple(start)] = True
    return found


def test_dense_scores_agree_with_scikit_image_across_tiles():
    truth, mapped = patches(0, (530, 600)), patches(0, (530, 600), noise=0.5)
    metrics = scores(mapped, truth)
    expected = [f_score(*(find_boundaries(ids == n, mode="inner") for ids in (truth, mapped))) for n in NAMES]
    assert by_class(metrics) == pytest.approx(expected) and 0.3 < min(expected) < 0.95
    assert metrics["boundary_f1"] == pytest.approx(np.mean(expected)) and metrics["interiors_only"] is False
    assert by_class(metrics, "area_ratio") == pytest.approx([(mapped == n).sum() / (truth == n).sum() for n in NAMES])


@pytest.mark.parametrize("tile", [(512, 512), (13, 9), (1, 70)])
def test_any_tiling_agrees_with_brute_force_around_pixels_that_are_not_scored(tile, monkeypatch):
    monkeypatch.setattr(map_comparison, "map_tiles", partial(map_tiles, size=tile))
    truth, mapped = patches(1), patches(1, noise=0.5)
    random = np.random.default_rng(1)
    holes = [ndimage.binary_dilation(random.random(truth.shape) < 0.004, iterations=n) for n in (1, 2, 3, 2, 1)]
    truth[holes[0] | holes[1] | holes[2]] = 0
    mapped[holes[3]] = 0
    trained = holes[4]
    metrics = evaluate(named("m.tif", mapped, trained=trained), os.devnull, truth=write("t.tif", truth, **UTM))
    scored = (truth > 0) & (mapped > 0) & ~trained
    edges = [np.where(walked_boundaries(ids, scored, truth == 0), ids, 0) for ids in (truth, mapped)]
    assert by_class(metrics) == pytest.approx([f_score(edges[0] == n, edges[1] == n) for n in NAMES])
    ratios = [np.sum(mapped[scored] == n) / np.sum(truth[scored] == n) for n in NAMES]
    assert by_class(metrics, "area_ratio") == pytest.approx(ratios)


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (2, 1), (3, 0)])
def test_an_edge_may_be_two_pixels_out(shift, expected):
    assert scores(STRIPES[:, 5 + shift : 55 + shift], STRIPES[:, 5:55])["boundary_f1"] == expected


@pytest.mark.parametrize("seam_id", [0, 255])
def test_an_edge_may_lie_anywhere_in_a_thin_seam(seam_id):
    truth = STRIPES.copy()
    truth[:, 20:24] = truth[:, 36:40] = seam_id
    metrics = evaluate(named("m.tif", STRIPES), os.devnull, truth=write("t.tif", truth, **UTM))
    assert by_class(metrics) == [1, 1, 1]
    truth[:, 24] = truth[:, 35] = seam_id
    assert evaluate("m.tif", os.devnull, truth=write("t.tif", truth, **UTM))["interiors_only"]


def test_classes_are_matched_by_name_and_not_by_id():
    truth, mapped = patches(2), patches(2, noise=0.5)
    expected = by_class(scores(mapped, truth))
    other_ids = named("m.tif", mapped % 3 + 1, {2: "Asphalt", 3: "grass", 1: "water"})
    metrics = evaluate(other_ids, os.devnull, truth=named("t.tif", truth, kind="labels"))
    assert [metrics["per_class"][name]["boundary_f1"] for name in ("Asphalt", "grass", "water")] == expected


def test_two_ids_of_one_class_have_no_boundary_between_them():
    Path("legend.csv").write_text("id,name\n1,road\n2,road\n3,water\n")
    assert by_class(scores(np.where(STRIPES == 2, 1, STRIPES), STRIPES, legend="legend.csv")) == [1, 1]


def test_a_class_that_only_the_map_has():
    mapped = STRIPES.copy()
    mapped[5:10, 5:10] = 4
    figures = scores(mapped, STRIPES)["per_class"]["class 4"]
    assert figures["boundary_f1"] == 0 and figures["area_ratio"] is None


def test_a_truth_of_one_row_or_one_class():
    assert scores(STRIPES[:1], STRIPES[:1])["boundary_f1"] == 1
    assert scores(STRIPES, np.ones_like(STRIPES))["interiors_only"]


def test_scattered_polygons_cover_interiors_only_even_if_some_touch():
    boxes = [((x, y, x + 6, y + 6), {"class": NAMES[x // 20 + 1]}) for x in (3, 27, 50) for y in (5, 25)]
    touching = [((14, 45, 20, 51), {"class": "asphalt"}), ((20, 45, 26, 51), {"class": "grass"})]
    truth = polygons(Path("p.geojson"), *boxes, *touching)
    result = run("evaluate", named("m.tif", STRIPES), "--truth", truth, "--report", "r.html")
    assert b'"boundary_f1": null' in result.stdout and b'"interiors_only": true' in result.stdout
    assert result.stderr.count(b"interiors only") == 1 and b"boundary F1" not in result.stderr
    assert "scores flatter the map" in Path("r.html").read_text()


def test_small_blocks_held_out_of_a_dense_truth_are_dense():
    rows, columns = np.indices(STRIPES.shape)
    held_out = (rows // 6 % 2 == 0) & (columns // 7 % 2 == 0)
    split = named("t.tif", STRIPES, kind="labels", uses=np.where(held_out, TEST, TRAIN))
    assert evaluate(named("m.tif", STRIPES), os.devnull, truth=split)["boundary_f1"] == 1
    remembering = named("m.tif", STRIPES, trained=~held_out)
    assert evaluate(remembering, os.devnull, truth=write("t.tif", STRIPES, **UTM))["boundary_f1"] == 1
    filled = named("t.tif", STRIPES, kind="labels", uses=np.where(held_out, TEST, MODEL_MADE))
    assert evaluate(named("m.tif", STRIPES), os.devnull, truth=filled)["interiors_only"]


def test_runs_are_averaged_without_those_that_test_no_edges(caplog):
    caplog.set_level("INFO", "matcli")
    truth = patches(3)
    maps = [write(f"{n}.tif", patches(3, noise=noise), **UTM) for n, noise in enumerate((0.3, 0.9, 0.5))]
    dense = write("dense.tif", truth, **UTM)
    cores = write("cores.tif", truth * ~ndimage.binary_dilation(find_boundaries(truth), iterations=3), **UTM)
    alone = [evaluate(path, os.devnull, truth=dense)["boundary_f1"] for path in maps[:2]]
    metrics = evaluate(maps, os.devnull, truth=[dense, dense, cores], report="r.html")
    assert [run["boundary_f1"] for run in metrics["runs"]] == [*alone, None] and not metrics["interiors_only"]
    assert metrics["boundary_f1"] == pytest.approx(np.mean(alone))
    assert metrics["boundary_f1_std"] == pytest.approx(statistics.stdev(alone))
    assert f"boundary F1 {np.mean(alone):.1%} (mean of 3 runs)" in caplog.text
    assert "1 of the 3 runs" in caplog.text and "1 of the 3 runs" in Path("r.html").read_text()
    metrics = evaluate(maps[::2], os.devnull, truth=[dense, cores])
    assert metrics["boundary_f1"] == alone[0] and "boundary_f1_std" not in metrics
    metrics = evaluate(maps, os.devnull, truth=cores)
    assert metrics["interiors_only"] and metrics["boundary_f1"] is None and by_class(metrics) == [None] * 3


def test_the_maps_of_one_run_are_judged_together():
    write("stripes.tif", STRIPES, **UTM), write("plain.tif", np.ones_like(STRIPES), **UTM)
    Path("maps.csv").write_text("path,mask\nstripes.tif,stripes.tif\nplain.tif,plain.tif\n")
    metrics = evaluate("maps.csv", os.devnull)
    assert metrics["boundary_f1"] == 1 and not metrics["interiors_only"]
