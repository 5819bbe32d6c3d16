"""The default scene model, and what the networks share with it, on simulated scenes."""

import json
import logging

import numpy as np
import onnxruntime
import pytest
import rasterio
from PIL import Image

import matcli
from matcli.errors import InputError, UsageError
from matcli.io import checkpoints
from matcli.progress import set_display
from matcli.scene import label_density
from matcli.scene.mapping import Mapper
from matcli.stages.evaluate import evaluate
from matcli.stages.export import export
from matcli.stages.info import info
from matcli.stages.predict import predict
from matcli.stages.train import train
from tests.scenes import UTM, polygons, read, shifted, write
from tests.support import rows_of, run

SIDE, PLOT = 200, 25  # Plots do not line up with the encoder's cells.
GRASS, PAVING, ROOF, GLASS = 1, 2, 3, 4
NAMES = {GRASS: "1 grass", PAVING: "2 paving", ROOF: "3 roof", GLASS: "4 glass"}
COLOURS = np.float32([[0, 0, 0], [60, 130, 50], [130, 125, 120], [130, 125, 120], [130, 125, 120]])
TINY_TRANSFORMER = "test_vit.r160_in1k"


def town(seed=0):
    """Only height tells a roof from paving, and only its glints tell glass from paving."""
    random = np.random.default_rng(seed)
    plots = random.permutation(np.resize(list(NAMES), (SIDE // PLOT) ** 2)).reshape(SIDE // PLOT, -1)
    truth = np.kron(plots, np.ones((PLOT, PLOT), int)).astype(np.uint8)
    views = [
        np.moveaxis(COLOURS[truth], 2, 0) + glint * (truth == GLASS) + random.normal(0, 4, (3, SIDE, SIDE))
        for glint in (-40, 0, 40)
    ]
    heights = 100 + np.linspace(0, 6, SIDE) + 5.0 * (truth == ROOF)
    return plots, truth, [view.astype(np.uint8) for view in views], heights.astype(np.float32)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """A town with five small squares of each class, each in the middle of a plot."""
    folder = tmp_path_factory.mktemp("town")
    plots, truth, views, heights = town()
    for number, view in enumerate(views):
        write(folder / f"view{number}.tif", view, **UTM)
    write(folder / "dsm.tif", heights, **UTM)
    write(folder / "truth.tif", truth, **UTM)
    squares = [
        ((PLOT * column + 9, PLOT * row + 9, PLOT * column + 16, PLOT * row + 16), {"class": name})
        for number, name in NAMES.items()
        for row, column in np.argwhere(plots == number)[::3][:5].tolist()
    ]
    polygons(folder / "labels.geojson", *squares)
    return folder


@pytest.fixture(scope="module")
def frozen(tiny):
    return {name: value for name, value in tiny.items() if name != "size"}


def views_of(scene):
    return sorted(scene.glob("view?.tif"))


@pytest.fixture(scope="module")
def probe(scene, frozen):
    train(views_of(scene), scene / "model", labels=scene / "labels.geojson", dsm=scene / "dsm.tif", **frozen)
    return scene / "model"


def mapped(views, model, folder, **options):
    predict(views, model, folder / "map.tif", confidence=folder / "confidence.tif", precision="fp32", **options)
    return read(folder / "map.tif")


def test_a_few_squares_give_a_map_that_is_right_at_the_edges(scene, probe, tmp_path):
    truth = read(scene / "truth.tif")
    result = mapped(views_of(scene), probe, tmp_path, dsm=scene / "dsm.tif")
    assert np.mean(result == truth) > 0.96
    np.testing.assert_allclose(np.bincount(result.ravel())[1:], np.bincount(truth.ravel())[1:], rtol=0.1)
    description = info(probe, tmp_path / "info.json")
    assert description["arch"] == "scene-probe" and min(description["training"]["class_accuracy"].values()) > 0.95


def test_cross_validation_names_the_classes_that_cannot_be_told_apart(scene, frozen, tmp_path, caplog):
    """Pixels of one square look alike to the encoder, so a split by pixels would hide the confusion."""
    with caplog.at_level(logging.INFO):
        train(scene / "view0.tif", tmp_path / "m", labels=scene / "labels.geojson", **frozen)
    accuracy = info(tmp_path / "m", tmp_path / "info.json")["training"]["class_accuracy"]
    assert accuracy["1 grass"] > 0.95 and accuracy["2 paving"] + accuracy["3 roof"] < 1.6
    assert "most often taken for 3 roof" in caplog.text or "most often taken for 2 paving" in caplog.text


def test_pixels_without_a_second_view_or_a_height_are_still_mapped(scene, probe, tmp_path):
    truth, heights = read(scene / "truth.tif"), read(scene / "dsm.tif")
    heights[:, 100:] = np.nan
    result = mapped(scene / "view1.tif", probe, tmp_path, dsm=write(tmp_path / "dsm.tif", heights, **UTM))
    assert np.mean(result[truth == GRASS] == GRASS) > 0.95 and np.mean(result[truth != GRASS] == GRASS) < 0.03
    assert np.mean(result[:175, :70][truth[:175, :70] == ROOF] == ROOF) > 0.9


def test_confidence_falls_under_a_cloud(scene, probe, tmp_path):
    views = views_of(scene)
    clouded = read(views[0])
    clouded[:, 40:90, 40:90] = 255
    mapped([write(tmp_path / "cloud.tif", clouded, **UTM), *views[1:]], probe, tmp_path, dsm=scene / "dsm.tif")
    confidence = read(tmp_path / "confidence.tif")
    assert confidence[45:85, 45:85].mean() < 0.3 and confidence[110:].mean() > 0.7


@pytest.mark.parametrize("steps", [None, 10])
def test_tiles_change_nothing(steps, scene, random_weights, tmp_path):
    network = {"backbone": TINY_TRANSFORMER, "weights": random_weights(TINY_TRANSFORMER), "precision": "fp32"}
    train(
        views_of(scene), tmp_path / "m", labels=scene / "labels.geojson", dsm=scene / "dsm.tif", steps=steps, **network
    )
    wide = [
        write(tmp_path / file.name, np.tile(read(file), 4)[..., :90, :701], **UTM)
        for file in [*views_of(scene), scene / "dsm.tif"]
    ]
    confidences = []
    for tile in (128, 1024):
        mapped(wide[:-1], tmp_path / "m", tmp_path, dsm=wide[-1], tile=tile)
        confidences.append(read(tmp_path / "confidence.tif"))
    assert np.ptp(confidences[0]) > 0.05
    np.testing.assert_allclose(*confidences, atol=2e-3)


def test_many_bands_and_point_labels(frozen, here):
    _, truth, _, _ = town()
    random = np.random.default_rng(0)
    spectra = 0.3 + 0.02 * random.standard_normal((5, 200)).cumsum(1) / 10
    write(
        "cube.tif",
        np.moveaxis(spectra[truth[:100]] + random.normal(0, 0.02, (100, SIDE, 200)), 2, 0).astype("f4"),
        **UTM,
    )
    points = np.zeros_like(truth[:100])
    points[12::PLOT, 12::PLOT] = truth[12:100:PLOT, 12::PLOT]
    train("cube.tif", "m", labels=write("points.tif", points, **UTM), **frozen)
    assert np.mean(mapped("cube.tif", "m", here) == truth[:100]) > 0.95


def test_heights_must_fit_and_be_given(scene, probe, frozen, tmp_path):
    with pytest.raises(InputError, match=r"trained with heights.*--dsm"):
        mapped(views_of(scene), probe, tmp_path)
    elsewhere = write(tmp_path / "far.tif", read(scene / "dsm.tif"), **shifted(5000))
    with pytest.raises(InputError, match=r"far\.tif: has no heights under"):
        mapped(views_of(scene), probe, tmp_path, dsm=elsewhere)
    with pytest.raises(InputError, match="has 3 bands; give a surface model"):
        train(views_of(scene), tmp_path / "m", labels=scene / "labels.geojson", dsm=scene / "view0.tif", **frozen)
    with pytest.raises(UsageError, match="take no heights"):
        train(views_of(scene), tmp_path / "m", arch="pixelnet", labels=scene / "truth.tif", dsm=scene / "dsm.tif")
    with pytest.raises(UsageError, match=r"name the map \.tif"):
        predict(views_of(scene), probe, tmp_path / "map.png", dsm=scene / "dsm.tif")
    assert [path.name for path in tmp_path.iterdir()] == ["far.tif"]


def test_the_inputs_may_come_through_a_pipe_and_are_never_replaced(scene, frozen, tmp_path):
    flags = [f"--{name}={value}" for name, value in frozen.items()]
    model = run(
        "train", "-", "--labels", scene / "labels.geojson", *flags, stdin=(scene / "view0.tif").read_bytes()
    ).stdout
    (tmp_path / "m").write_bytes(model)
    assert (
        np.mean(
            (mapped(scene / "view0.tif", tmp_path / "m", tmp_path) == GRASS) == (read(scene / "truth.tif") == GRASS)
        )
        > 0.97
    )
    with pytest.raises((InputError, UsageError), match="input"):
        train(views_of(scene), scene / "dsm.tif", labels=scene / "labels.geojson", dsm=scene / "dsm.tif", **frozen)


def test_a_network_gets_the_heights_and_makes_its_own_histograms(scene, tiny, tmp_path):
    labelled = {"labels": scene / "labels.geojson", "dsm": scene / "dsm.tif"}
    train(views_of(scene), tmp_path / "m", arch="anglnet", steps=20, batch_size=4, **labelled, **tiny)
    result = mapped(views_of(scene), tmp_path / "m", tmp_path, dsm=scene / "dsm.tif")
    assert np.mean(result == read(scene / "truth.tif")) > 0.93
    run("superpixel", *views_of(scene), "-o", tmp_path / "segments.tif")
    run("anghist", *views_of(scene), "--superpixels", tmp_path / "segments.tif", "-o", tmp_path / "hist.npz")
    confidence = read(tmp_path / "confidence.tif")
    companions = {"superpixels": tmp_path / "segments.tif", "anghist": tmp_path / "hist.npz"}
    mapped(views_of(scene), tmp_path / "m", tmp_path, dsm=scene / "dsm.tif", **companions)
    np.testing.assert_array_equal(read(tmp_path / "confidence.tif"), confidence)


def test_a_truth_with_other_ids_than_the_numbered_names_is_refused(scene, probe, tmp_path):
    mapped(views_of(scene), probe, tmp_path, dsm=scene / "dsm.tif")
    truth = write(tmp_path / "truth.tif", read(scene / "truth.tif") + 1, **UTM)
    with pytest.raises(InputError, match="--legend"):
        evaluate(tmp_path / "map.tif", tmp_path / "metrics.json", truth=truth)


def street(random):
    """A photo with thin bright lines (class 2) on a dark road (1) beside a verge (0)."""
    classes = np.ones((90, 140), np.uint8)
    classes[:, : random.integers(20, 60)] = 0
    for row in random.integers(5, 85, 2):
        classes[row : row + 4, 70:] = 2
    colours = np.array([[70, 140, 60], [70, 70, 75], [220, 220, 210]])[classes]
    return (colours + random.normal(0, 8, colours.shape)).clip(0, 255).astype(np.uint8), classes


@pytest.fixture(scope="module")
def streets(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("streets"), np.random.default_rng(0)
    for side, count in {"train": 12, "new": 3}.items():
        for number in range(count):
            for kind, pixels in zip(("images", "masks"), street(random), strict=True):
                (root / side / kind).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(root / side / kind / f"{number}.png")
    (root / "legend.csv").write_text("id,name\n0,verge\n1,road\n2,line\n")
    return root


@pytest.mark.parametrize("is_dense", [True, False])
def test_photos_with_masks_go_to_png_maps_and_to_onnx(is_dense, streets, random_weights, monkeypatch, here):
    if is_dense:
        monkeypatch.setattr(label_density, "_MIN_DENSE_PIXELS", 100_000)
        monkeypatch.setattr("matcli.scene.recipes._MIN_DECODER_STEPS", 50)
        monkeypatch.setattr("matcli.scene.recipes._MAX_DECODER_STEPS", 50)
    network = {"backbone": TINY_TRANSFORMER, "weights": random_weights(TINY_TRANSFORMER), "precision": "fp32"}
    train(streets / "train", "m", legend=streets / "legend.csv", **network)
    description = info("m", "info.json")
    assert description["network"]["decoder"] == is_dense and description["training"]["class_accuracy"]["line"] > 0.7

    photos = sorted(streets.glob("new/images/*"))
    with pytest.raises(UsageError, match="3 scenes; give --out-dir"):
        predict(photos, "m", "map.tif")
    predict(photos, "m", "maps.csv", out_dir="maps", format="png", confidence="confidence", precision="fp32")
    assert [row["path"] for row in rows_of(here / "maps.csv")] == [f"maps/{number}.png" for number in range(3)]
    classes = np.array(Image.open("maps/0.png"))
    expected = np.mean(classes == np.array(Image.open(streets / "new/masks/0.png")))
    metrics = evaluate("maps/0.png", "metrics.json", truth=streets / "new/masks/0.png")
    assert metrics["classes"] == ["verge", "road", "line"] and metrics["pixel_accuracy"] == pytest.approx(expected)
    assert metrics["miou"] > 0.8
    predict(streets / "train/images/0.png", "m", "seen.png")
    with pytest.raises(InputError, match="was trained on"):
        evaluate("seen.png", "metrics.json", truth=streets / "train/masks/0.png")

    export("m", "m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    photo = np.array(Image.open(photos[0]))
    probabilities, ids, confidence = (
        batch[1] for batch in session.run(None, {"photo": np.stack([photo[::-1], photo])})
    )
    loaded = matcli.load("m")
    assert np.array_equal(loaded.segment(photo), classes)
    assert loaded.predict([photo, photos[0]])[:, 1] == pytest.approx(np.mean(classes == 1))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["verge", "road", "line"]
    assert np.mean(ids == classes) > 0.999 and (probabilities.argmax(0) == ids).all()
    with rasterio.open("confidence/0.tif") as file:
        np.testing.assert_allclose(confidence, file.read(1), atol=2e-3)


def test_scattered_polygons_are_not_dense_however_large(scene, frozen, monkeypatch, tmp_path):
    monkeypatch.setattr(label_density, "_MIN_DENSE_PIXELS", 100)
    train(scene / "view0.tif", tmp_path / "m", labels=scene / "labels.geojson", **frozen)
    assert not info(tmp_path / "m", tmp_path / "info.json")["network"]["decoder"]


def test_a_model_with_heights_is_not_exported(probe, tmp_path):
    with pytest.raises(InputError, match="single views without --dsm"):
        export(probe, tmp_path / "m.onnx")


@pytest.fixture
def tiles_mapped(monkeypatch):
    """The tiles that the model runs on from now on. Each is saved as soon as it is done."""
    tiles = []
    map_tile = Mapper._map_tile

    def recorded(mapper, views, tile, cells):
        tiles.append(tile)
        return map_tile(mapper, views, tile, cells)

    monkeypatch.setattr(Mapper, "_map_tile", recorded)
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 1e-9)
    return tiles


@pytest.fixture
def strip(scene, tmp_path):
    """The views and the DSM of a scene of several tiles."""
    files = [*views_of(scene), scene / "dsm.tif"]
    return [write(tmp_path / file.name, np.tile(read(file), 3)[..., :70, :530], **UTM) for file in files]


@pytest.mark.parametrize("changes", [False, True])
def test_a_stopped_map_resumes_unless_an_input_has_changed(changes, strip, probe, tmp_path, stop_at, tiles_mapped):
    *views, dsm = strip
    folder = tmp_path / "resumed"
    stop_at("mapping", 1)
    with pytest.raises(SystemExit):
        mapped(views, probe, folder, dsm=dsm, tile=128)
    set_display(None)
    if changes:
        write(dsm, read(dsm)[..., ::-1], **UTM)
    tiles_mapped.clear()
    mapped(views, probe, tmp_path / "whole", dsm=dsm, tile=128)
    all_tiles = tiles_mapped.copy()
    tiles_mapped.clear()
    mapped(views, probe, folder, dsm=dsm, tile=128)
    assert len(all_tiles) > 2 and tiles_mapped == all_tiles[0 if changes else 2 :]
    for name in ("map.tif", "confidence.tif"):
        assert (folder / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert not list(folder.glob(".*"))


def test_finished_scenes_are_not_mapped_again_after_a_failure(scene, probe, tmp_path, tiles_mapped):
    late = tmp_path / "late.tif"
    views = {"a": scene / "view0.tif", "b": scene / "view1.tif", "c": scene / "view2.tif", "d": late}
    (tmp_path / "scenes.csv").write_text("path,sample\n" + "".join(f"{path},{name}\n" for name, path in views.items()))
    options = {"out_dir": tmp_path / "maps", "dsm": scene / "dsm.tif"}
    with pytest.raises(InputError, match="late"):
        predict(tmp_path / "scenes.csv", probe, tmp_path / "maps.csv", **options)
    late.symlink_to(views["a"])
    (tmp_path / "maps/b.tif").write_bytes(b"damaged")
    tiles_mapped.clear()
    predict(tmp_path / "scenes.csv", probe, tmp_path / "maps.csv", **options)
    assert len(tiles_mapped) == 2  # One each for b and d.
    assert [read(tmp_path / row["path"]).shape for row in rows_of(tmp_path / "maps.csv")] == [(SIDE, SIDE)] * 4
    assert not list((tmp_path / "maps").glob(".*"))
