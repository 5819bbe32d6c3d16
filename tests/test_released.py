"""Files that released versions wrote (see released/write.py) open whole and give the results that they gave."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest

from matcli.errors import InputError
from matcli.stages.anghist import anghist
from matcli.stages.embed_manifold import embed_manifold
from matcli.stages.evaluate import evaluate
from matcli.stages.export import export
from matcli.stages.features import features
from matcli.stages.info import info
from matcli.stages.labels import labels
from matcli.stages.predict import predict
from matcli.stages.train import train
from tests.scenes import read
from tests.support import rows_of

PHOTO_MODELS = [
    *(f"{version}/{name}" for version in ("0.1.0", "0.2.0") for name in ("probe", "deepten")),
    *(f"0.2.0/{name}" for name in ("dain", "s3c", "lbp")),
    *(f"0.3.0/{name}" for name in ("probe", "dain")),
    *(f"0.7.0/{name}" for name in ("probe", "s3c", "fv-s3c", "lqp")),
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A copy with new dates, as after a move to another machine."""
    root = tmp_path_factory.mktemp("released") / "files"
    shutil.copytree(Path(__file__).with_name("released"), root, copy_function=shutil.copyfile)
    for path in root.glob("*/*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    return root


def assert_same_answers(table, recorded, tolerance=1e-3):
    ours, theirs = rows_of(table), rows_of(recorded)
    assert [row["pred"] for row in ours] == [row["pred"] for row in theirs] != []
    assert [float(row["prob"]) for row in ours] == pytest.approx([float(row["prob"]) for row in theirs], abs=tolerance)


def views(released, name="view"):
    return [released / f"inputs/{name}{number}.tif" for number in range(2)]


@pytest.mark.parametrize("name", PHOTO_MODELS)
def test_photo_models_answer_as_they_did(name, released, tmp_path):
    model, recorded = released / f"{name}.safetensors", released / f"{name}.csv"
    photos = model.with_name("pairs.csv") if "dain" in name else released / "inputs/photos.csv"
    predict(photos, model, tmp_path / "p.csv", split="test", precision="fp32")
    assert_same_answers(tmp_path / "p.csv", recorded)
    predict(photos, model, tmp_path / "torch.csv", split="test", precision="bf16")  # From the weights, not the graph.
    assert_same_answers(tmp_path / "torch.csv", recorded, tolerance=0.05)
    assert evaluate(recorded, tmp_path / "m.json")["n"] == 6


@pytest.mark.parametrize("version", ["0.2.0", "0.3.0"])
def test_old_differences_are_made_again_only_where_a_photo_changed(version, released, tmp_path, caplog):
    root = shutil.copytree(released, tmp_path / "files")
    shutil.copyfile(root / "inputs/photos/bars5b.png", root / "inputs/photos/bars4b.png")
    predict(root / version / "pairs.csv", root / version / "dain.safetensors", tmp_path / "p.csv", split="test")
    stale = [message for message in caplog.messages if "made from other photos" in message]
    assert len(stale) == 1 and "bars4a" in stale[0]


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", "0.3.0"])
def test_feature_files_fit_their_model_and_can_be_trained_on(version, released, tmp_path):
    folder = released / version
    model, stored = folder / "probe.safetensors", folder / "features.npz"
    predict(stored, model, tmp_path / "p.csv", split="test")
    assert_same_answers(tmp_path / "p.csv", folder / "probe.csv")
    features(released / "inputs/photos.csv", model, tmp_path / "f.npz")
    np.testing.assert_allclose(np.load(tmp_path / "f.npz")["features"], np.load(stored)["features"], 1e-3, 1e-5)
    train(stored, tmp_path / "again.safetensors", model=model)
    predict(released / "inputs/photos.csv", tmp_path / "again.safetensors", tmp_path / "q.csv", split="test")
    assert_same_answers(tmp_path / "q.csv", folder / "probe.csv", tolerance=0.01)
    export(model, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="keeps no features"):
        train(stored, tmp_path / "more.safetensors", model=model, add=True)


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_histograms_and_segments_still_belong_together(version, released, tmp_path):
    folder = released / version
    anghist(views(released), folder / "segments.tif", tmp_path / "h.npz", like=folder / "hist.npz")
    ours, theirs = np.load(tmp_path / "h.npz"), np.load(folder / "hist.npz")
    assert (ours["hist"] == theirs["hist"]).all()
    assert json.loads(str(ours["meta"]))["superpixels"] == json.loads(str(theirs["meta"]))["superpixels"]
    assert info(folder / "reflectance.tif", tmp_path / "i.json")["units"] == "reflectance"


def test_a_probe_of_0_7_is_extended_from_the_examples_that_it_kept(released, tmp_path):
    folder = released / "0.7.0"
    (tmp_path / "more.csv").write_text(f"path,label\n{released / 'inputs/photos/bars0b.png'},stripes\n")
    train(tmp_path / "more.csv", tmp_path / "m", model=folder / "probe.safetensors", add=True)
    described = info(tmp_path / "m", tmp_path / "i.json")
    assert sorted(described["classes"]) == ["bars", "dots", "stripes", "waves"]
    assert described["training"]["photos"] == 13


@pytest.mark.parametrize("version", ["0.2.0", "0.7.0"])
def test_the_manifold_places_its_points_where_it_did(version, released, tmp_path):
    folder = released / version
    embed_manifold(folder / "features.npz", tmp_path / "p.csv", model=folder / "manifold.safetensors")
    ours, theirs = (
        [(float(row["x"]), float(row["y"])) for row in rows_of(table)]
        for table in (tmp_path / "p.csv", folder / "manifold.csv")
    )
    np.testing.assert_allclose(ours, theirs, atol=2e-3)


@pytest.mark.parametrize("name", ["view", "scaled"])
def test_scene_models_map_as_they_did(name, released, tmp_path):
    """Version 0.2.0 ignored a band's scale, so its models and bins are in the stored numbers."""
    folder, stack = released / "0.2.0", views(released, name)
    predict(stack, folder / "pixelnet.safetensors", tmp_path / "map.tif", precision="fp32")
    assert (read(tmp_path / "map.tif") == read(folder / "pixelnet.tif")).all()
    anghist(stack, folder / "segments.tif", tmp_path / "h.npz", like=folder / "anglnet.safetensors")
    for histograms in (folder / "hist.npz", tmp_path / "h.npz"):
        options = {"superpixels": folder / "segments.tif", "anghist": histograms, "multiview": "average"}
        options |= {"confidence": tmp_path / "c.tif", "precision": "fp32"}
        predict(stack, folder / "anglnet.safetensors", tmp_path / "map.tif", **options)
        np.testing.assert_allclose(read(tmp_path / "c.tif"), read(folder / "anglnet-confidence.tif"), atol=1e-3)
        assert np.mean(read(tmp_path / "map.tif") == read(folder / "anglnet.tif")) > 0.995


def test_labels_and_maps_keep_their_classes_split_and_memory(released, tmp_path):
    folder = released / "0.2.0"
    recorded = json.loads((folder / "pixelnet.json").read_text())
    metrics = evaluate(folder / "pixelnet.tif", tmp_path / "m.json", truth=folder / "labels.tif")
    assert all(metrics[key] == recorded[key] for key in ("n", "classes", "confusion", "miou"))
    roof = recorded["per_class"]["roof"]
    assert {key: metrics["per_class"]["roof"][key] for key in roof} == pytest.approx(roof)
    labels(folder / "labels.tif", tmp_path / "copy.tif")
    assert (read(tmp_path / "copy.tif") == read(folder / "labels.tif")).all()
    predict(views(released), folder / "pixelnet.safetensors", tmp_path / "map.tif")
    for mapped in (folder / "pixelnet.tif", tmp_path / "map.tif"):
        with pytest.raises(InputError, match="was trained on"):
            evaluate(mapped, tmp_path / "m.json", truth=released / "inputs/polygons.geojson")


@pytest.mark.parametrize("name", ["scene-probe", "heights", "decoder", "fcn"])
def test_scene_models_of_0_3_map_as_they_did(name, released, tmp_path):
    folder = released / "0.3.0"
    dsm = released / "inputs/dsm.tif" if name in ("heights", "decoder") else None
    options = {"dsm": dsm, "confidence": tmp_path / "c.tif", "precision": "fp32"}
    predict(views(released), folder / f"{name}.safetensors", tmp_path / "map.tif", **options)
    recorded = read(folder / f"{name}.tif")
    assert set(recorded.flat) == {1, 2} and np.mean(read(tmp_path / "map.tif") == recorded) > 0.995
    np.testing.assert_allclose(read(tmp_path / "c.tif"), read(folder / f"{name}-confidence.tif"), atol=1e-3)


def test_models_and_maps_of_0_3_remember_what_they_learned_from(released, tmp_path):
    folder = released / "0.3.0"
    recorded = json.loads((folder / "scene-probe.json").read_text())
    predict(views(released), folder / "scene-probe.safetensors", tmp_path / "map.tif", precision="fp32")
    for mapped in (folder / "scene-probe.tif", tmp_path / "map.tif"):
        metrics = evaluate(mapped, tmp_path / "m.json", truth=released / "inputs/polygons.geojson")
        assert all(metrics[key] == recorded[key] for key in ("n", "trained_on", "classes", "confusion"))
        assert metrics["per_class"]["roof"]["area"] == pytest.approx(recorded["per_class"]["roof"]["area"], rel=1e-3)
    assert evaluate(folder / "scene-probe.tif", tmp_path / "m.json", truth=folder / "labels.tif")["n"] == recorded["n"]
    predict(released / "inputs/photos.csv", folder / "probe.safetensors", tmp_path / "p.csv")
    assert all((row["trained_on"] == "yes") == (row["split"] == "train") for row in rows_of(tmp_path / "p.csv"))
