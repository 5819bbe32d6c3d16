"""Label rasters, the scoring of maps, and matching band statistics."""

import json

import numpy as np
import pytest
import rasterio
from PIL import Image
from skimage.exposure import match_histograms
from sklearn.metrics import accuracy_score, jaccard_score

from matcli.errors import InputError
from matcli.stages.evaluate import evaluate
from matcli.stages.info import info
from matcli.stages.labels import labels
from matcli.stages.match import match
from matcli.stages.show import show
from tests.scenes import UTM, polygons, read, texture, write
from tests.support import modules_loaded_by


@pytest.fixture
def grid(tmp_path):
    return write(tmp_path / "grid.tif", np.zeros((600, 600), np.uint8), **UTM)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "EPSG:32631"])
def test_polygons_in_any_crs_land_on_their_pixels(crs, grid, tmp_path):
    items = [((505, 25, 515, 35), {"Class": "solar panel"}), ((490, 20, 530, 40), {"Class": " Metal"})]
    labels(
        polygons(tmp_path / "p.geojson", *items, ((0, 0, 4, 4), {"class": "metal"}), crs=crs),
        tmp_path / "l.tif",
        like=grid,
    )
    expected = np.zeros((600, 600))
    expected[20:40, 490:530], expected[25:35, 505:515], expected[:4, :4] = 1, 2, 1
    assert (read(tmp_path / "l.tif") == expected).all()
    assert [entry["name"] for entry in info(tmp_path / "l.tif", tmp_path / "i")["classes"]] == ["Metal", "solar panel"]
    with rasterio.open(tmp_path / "l.tif") as file:
        assert file.nodata == 0 and file.colormap(1)[1] != file.colormap(1)[2]
    assert "solar panel" in (tmp_path / "l.tif.aux.xml").read_text()


def test_bad_polygons_are_named(grid, tmp_path):
    with pytest.raises(InputError, match=r"it has: kind"):
        labels(polygons(tmp_path / "p.geojson", ((0, 0, 9, 9), {"kind": "a"})), tmp_path / "l.tif", like=grid)
    with pytest.raises(InputError, match="lies outside"):
        labels(polygons(tmp_path / "p.geojson", ((-90, 0, -9, 9), {"class": "a"})), tmp_path / "l.tif", like=grid)


def test_held_out_polygons_are_whole_and_alone_are_scored(grid, tmp_path):
    boxes = [(x, y, x + 20, y + 20) for x in range(0, 600, 50) for y in range(0, 600, 50)]
    file = polygons(tmp_path / "p.geojson", *((box, {"class": "abc"[n % 7 % 3]}) for n, box in enumerate(boxes)))
    labels(file, tmp_path / "l.tif", like=grid, test=0.25)
    ids, use = read(tmp_path / "l.tif")
    assert all(np.ptp(use[top:bottom, left:right]) == 0 for left, top, right, bottom in boxes)
    assert all(0.15 < np.mean(use[ids == number] == 2) < 0.35 for number in (1, 2, 3))
    only_test_right = write(tmp_path / "map.tif", np.where(use == 2, ids, ids % 3 + 1), **UTM)
    metrics = evaluate(only_test_right, tmp_path / "m.json", truth=tmp_path / "l.tif")
    assert metrics["n"] == (use == 2).sum() and metrics["miou"] == 1
    show(tmp_path / "l.tif", tmp_path / "l.png")
    assert "torch" not in modules_loaded_by("labels", file, "--like", grid, "-o", tmp_path / "again.tif")


def test_a_models_own_labels_are_never_scored(grid, tmp_path):
    ids = np.ones((600, 600), np.uint8)
    ids[:, 10:] = 2
    mapped = write(tmp_path / "map.tif", ids, **UTM)
    outlines = polygons(
        tmp_path / "o.geojson", ((0, 0, 40, 10), {"osm": 7}), ((0, 50, 8, 60), {}), ((0, 90, 5, 95), {})
    )
    labels(outlines, tmp_path / "classified.geojson", from_map=mapped)
    document = json.loads((tmp_path / "classified.geojson").read_text())
    first, second, _ = (feature["properties"] for feature in document["features"])
    assert (first["osm"], first["class"], first["share"], second["class"]) == (7, "2", 0.75, "1")
    with pytest.raises(InputError, match="label by a person"):
        evaluate(mapped, tmp_path / "m.json", truth=tmp_path / "classified.geojson")
    first["checked"], second["class"] = True, "2"
    (tmp_path / "corrected.geojson").write_text(json.dumps(document))
    labels(tmp_path / "corrected.geojson", tmp_path / "dense.tif", fill=mapped)
    assert read(tmp_path / "dense.tif")[0].all()
    metrics = evaluate(mapped, tmp_path / "m.json", truth=tmp_path / "dense.tif")
    assert (metrics["n"], metrics["pixel_accuracy"]) == (480, 300 / 480)


@pytest.mark.parametrize("mode", ["RGB", "P", "RGBA"])
def test_colour_masks_follow_the_legend(mode, tmp_path):
    ids = np.random.default_rng(0).integers(0, 3, (40, 50))
    picture = Image.fromarray(np.array([(0, 0, 0), (255, 0, 0), (0, 51, 255)], np.uint8)[ids])
    picture.convert(mode).save(tmp_path / "mask.png")
    (tmp_path / "legend.csv").write_text("ID;Name;Color\n4;roof;#FF0000\n9;lake;0033ff\n")
    labels(tmp_path / "mask.png", tmp_path / "l.tif", legend=tmp_path / "legend.csv")
    assert (read(tmp_path / "l.tif") == np.array([0, 4, 9])[ids]).all()
    (tmp_path / "legend.csv").write_text("id,name,color\n4,roof,#FF0000\n")
    with pytest.raises(InputError, match="#0033ff"):
        labels(tmp_path / "mask.png", tmp_path / "short.tif", legend=tmp_path / "legend.csv")
    assert not (tmp_path / "short.tif").exists()


def test_map_metrics_agree_with_scikit_learn(tmp_path):
    random = np.random.default_rng(1)
    truth = random.choice([0, 2, 3, 7], (530, 90)).astype(np.uint8)
    mapped = np.where(random.random(truth.shape) < 0.6, truth, random.choice([0, 2, 5], truth.shape)).astype(np.uint8)
    (tmp_path / "legend.csv").write_text("id,name\n2,<b>roof</b>\n3,road\n7,lake\n")
    files = write(tmp_path / "map.tif", mapped, **UTM), write(tmp_path / "truth.tif", truth, **UTM)
    metrics = evaluate(
        files[0], tmp_path / "m.json", truth=files[1], legend=tmp_path / "legend.csv", report=tmp_path / "r.html"
    )
    scored = (truth > 0) & (mapped > 0)
    assert metrics["pixel_accuracy"] == pytest.approx(accuracy_score(truth[scored], mapped[scored]))
    assert metrics["miou"] == pytest.approx(jaccard_score(truth[scored], mapped[scored], average="macro"))
    assert metrics["unmapped"] == pytest.approx(np.mean(mapped[truth > 0] == 0))
    assert metrics["per_class"]["class 5"]["area"] == pytest.approx((mapped == 5).sum(), rel=2e-3)
    assert "<b>roof" not in (page := (tmp_path / "r.html").read_text()) and "&lt;b&gt;roof" in page


def test_classes_are_compared_by_name(grid, tmp_path):
    wet, dry = ((0, 0, 9, 9), {"class": "water"}), ((20, 0, 29, 9), {"class": "asphalt"})
    labels(polygons(tmp_path / "a.geojson", wet, dry), tmp_path / "map.tif", like=grid)
    truth = polygons(tmp_path / "b.geojson", wet)
    assert evaluate(tmp_path / "map.tif", tmp_path / "m.json", truth=truth)["pixel_accuracy"] == 1


def test_match_uses_one_mapping_for_the_whole_set(tmp_path):
    frames = np.stack([texture((3, 80, 90), seed) * gain for seed, gain in ((0, 1), (1, 1.5))])
    frames[0, :, :5] = np.nan
    wanted = np.exp(texture((3, 70, 70), 2) / 1000)
    files = [write(tmp_path / f"{n}.tif", frame) for n, frame in enumerate(frames)]
    reference = write(tmp_path / "ref.tif", wanted)
    match(files, reference, out_dir=tmp_path / "moments")
    mean, std = (measure(frames, (0, 2, 3), keepdims=True) for measure in (np.nanmean, np.nanstd))
    expected = (frames - mean) / std * wanted.std((1, 2), keepdims=True) + wanted.mean((1, 2), keepdims=True)
    np.testing.assert_allclose([read(tmp_path / f"moments/{n}.tif") for n in (0, 1)], expected, rtol=1e-4)
    match(files[1], reference, tmp_path / "ranks.tif", method="histogram")
    assert np.abs(read(tmp_path / "ranks.tif") - match_histograms(frames[1], wanted, channel_axis=0)).mean() < 1e-3
    with pytest.raises(InputError, match="also an input"):
        match(files, reference, out_dir=tmp_path)
