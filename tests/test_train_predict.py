import json
import os
import shutil
import socket
import subprocess

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

from matcli.errors import InputError, UsageError
from matcli.photo import frozen_stages, recipes
from matcli.photo.loading import Augmentation
from matcli.photo.recipes import recipe_for
from matcli.stages.evaluate import evaluate
from matcli.stages.features import features
from matcli.stages.info import info
from matcli.stages.predict import predict
from matcli.stages.split import split
from matcli.stages.train import train
from matcli.training.options import train_options
from tests.support import CLASSES, COMMAND, TINY_BACKBONE, refusal, rows_of, run


def accuracy(manifest, model, tmp_path, **options):
    predict(manifest, model, tmp_path / "p.csv", split="test", **options)
    return evaluate(tmp_path / "p.csv", tmp_path / "m.json")["accuracy"]


def vectors(source, model, tmp_path, **options):
    features(source, model, tmp_path / "f.npz", **options)
    return np.load(tmp_path / "f.npz")["features"]


def rewritten(manifest, tmp_path, change):
    """A copy of the manifest, with absolute paths, in which `change` has edited each row."""
    rows = [change(row | {"path": str(manifest.parent / row["path"])}) for row in rows_of(manifest)]
    path = tmp_path / "changed.csv"
    path.write_text("\n".join(",".join(cells) for cells in [rows[0], *(row.values() for row in rows)]))
    return path


def test_whole_job_through_pipes(photos, tiny, tmp_path):
    table = run("split", photos).stdout
    options = [f"--{name}={value}" for name, value in tiny.items()]
    trained = run("train", "-", *options, stdin=table)
    assert len(trained.stderr.splitlines()) == 1
    (tmp_path / "model").write_bytes(trained.stdout)
    stored = run("features", "-", "-m", tmp_path / "model", stdin=table).stdout
    predictions = run("predict", "-", "-m", tmp_path / "model", stdin=stored).stdout
    assert predictions == run("predict", "-", "-m", tmp_path / "model", stdin=table).stdout
    metrics = json.loads(run("evaluate", "-", stdin=predictions).stdout)
    assert (metrics["n"], metrics["accuracy"]) == (9, 1)


def test_colour_and_contrast_do_not_tell_the_simulated_classes_apart(photos):
    """Otherwise a model that ignores texture would pass the tests below."""
    files = sorted(photos.glob("*/*.jpg"))
    pixels = np.array([np.asarray(Image.open(file)).reshape(-1, 3) for file in files], float)
    statistics = np.column_stack([pixels.mean(1), pixels.std(1)])
    assert cross_val_score(KNeighborsClassifier(3), statistics, [file.parent.name for file in files]).mean() < 0.5


@pytest.mark.parametrize("arch", ["cnn", "bilinear", "deepten", "dep", "fv-cnn"])
def test_every_architecture_learns(arch, manifest, tiny, tmp_path):
    train(manifest, tmp_path / "m", arch=arch, **tiny)
    assert accuracy(manifest, tmp_path / "m", tmp_path) == 1


def test_where_trains_on_the_matching_rows_only(manifest, model, tmp_path):
    """The rows of the other camera are labelled wrongly, so training on any of them would show."""
    wrong = dict(zip(CLASSES, CLASSES[1:] + CLASSES[:1], strict=True))

    def with_camera(row):
        is_spoiled = row["split"] == "train" and int(row["path"][-6:-4]) % 3 > 0
        return row | ({"camera": "old", "label": wrong[row["label"]]} if is_spoiled else {"camera": "New"})

    table = rewritten(manifest, tmp_path, with_camera)
    wanted = sum(row["camera"] == "New" and row["split"] == "train" for row in rows_of(table))
    features(table, model, tmp_path / "f.npz")
    for source in (table, tmp_path / "f.npz"):
        run("train", source, "-m", model, "--where", "camera=new,other", "-o", tmp_path / "m")
        assert info(tmp_path / "m", tmp_path / "i.json")["training"]["photos"] == wanted
        assert accuracy(table, tmp_path / "m", tmp_path) == 1
    train(table, tmp_path / "m", model=model, where={"camera": ["old"]})
    assert accuracy(table, tmp_path / "m", tmp_path) == 0
    with pytest.raises(InputError, match="no column 'lens'"):
        train(table, tmp_path / "m", model=model, where={"lens": ["a"]})


@pytest.mark.parametrize(("multi_scale", "zooms"), [(True, [1, 1.5, 2]), (None, [1])])
def test_multi_scale_training_sees_magnified_photos(multi_scale, zooms, manifest, tiny, tmp_path, monkeypatch):
    periods, load = [], Augmentation.load

    def spy(self, *arguments):
        picture = load(self, *arguments)
        columns = picture[..., 0].mean(0)
        if columns.std() > 0.8 * picture[..., 0].std():  # Only the upright bars.
            periods.append(len(columns) / np.abs(np.fft.rfft(columns - columns.mean())).argmax())
        return picture

    monkeypatch.setattr(Augmentation, "load", spy)
    train(manifest, tmp_path / "m", arch="cnn", multi_scale=multi_scale, epochs=3, **tiny)
    assert info(tmp_path / "m", tmp_path / "i.json")["training"]["recipe"]["augmentation"]["zooms"] == zooms
    assert (max(periods) / min(periods) > 1.8) == bool(multi_scale)


@pytest.mark.parametrize(
    ("surfaces", "photos_each", "options", "expected"),
    [
        (999, 1, {}, ("sgd", 2)),
        (1000, 1, {}, ("adamw", 3)),
        (12, 108, {}, ("sgd", 2)),
        (200, 100, {"epochs": 8}, ("adamw", 8)),
        (5000, 1, {"lr": 1e-3}, ("sgd", 2)),
        (5000, 1, {"recipe": "paper"}, ("sgd", 30)),
    ],
)
def test_the_default_recipe_follows_the_amount_of_data(surfaces, photos_each, options, expected):
    recipe = recipe_for(train_options("cnn", options), False, np.arange(surfaces).repeat(photos_each))
    assert (recipe.optimiser, recipe.epochs) == expected
    assert not (recipe.is_gentle and recipe.optimiser == "adamw")


def test_the_recipe_for_many_photos_trains_and_is_recorded(manifest, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(recipes, "_MIN_PHOTOS_FOR_FIRM_TRAINING", 5)
    train(manifest, tmp_path / "m", arch="cnn", **tiny)
    training = info(tmp_path / "m", tmp_path / "i.json")["training"]
    assert training["recipe"]["optimiser"] == "adamw" and len(training["losses"]) == 3
    assert accuracy(manifest, tmp_path / "m", tmp_path) > 0.8


def test_paper_recipe_trains_every_layer(manifest, tiny, tmp_path):
    train(manifest, tmp_path / "m", arch="dep", recipe="paper", epochs=4, batch_size=8, **tiny)
    training = info(tmp_path / "m", tmp_path / "i.json")["training"]
    assert training["recipe"]["augmentation"]["zooms"] == [1, 1.5, 2] and training["recipe"]["lr"] == 0.01
    assert training["losses"][-1] < training["losses"][0]
    before, after = load_file(tiny["weights"]), load_file(tmp_path / "m")
    assert not np.array_equal(before["conv1.0.weight"], after["encoder.backbone.net.conv1.0.weight"])


def test_paper_recipe_does_not_overshoot_on_pretrained_averages(real_data, tmp_path):
    photos = [path for name in ("foliage", "wood") for path in sorted((real_data / "fmd" / name).glob("*.jpg"))[:32]]
    (tmp_path / "two.csv").write_text("path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in photos))
    train(tmp_path / "two.csv", tmp_path / "m", arch="cnn", recipe="paper", epochs=1, batch_size=32, size=64)
    [loss] = info(tmp_path / "m", tmp_path / "i.json")["training"]["losses"]
    assert loss < 2 * np.log(2)  # Guessing costs log(2).


@pytest.mark.parametrize(("options", "changed"), [({}, {"layer4"}), ({"epochs": 0, "head_epochs": 2}, set())])
def test_frozen_layers_stay_frozen(options, changed, manifest, tiny, tmp_path):
    train(manifest, tmp_path / "m", arch="cnn", **tiny, **options)
    before, after = load_file(tiny["weights"]), load_file(tmp_path / "m")
    kept = {name: after[f"encoder.backbone.net.{name}"] for name in before if not name.startswith("fc.")}
    assert {name.split(".")[0] for name in kept if not np.array_equal(kept[name], before[name])} == changed


def test_training_repeats_exactly_with_or_without_the_cache(manifest, tiny, tmp_path, monkeypatch):
    train(manifest, tmp_path / "first", arch="dep", **tiny)
    train(manifest, tmp_path / "again", arch="dep", **tiny)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "again").read_bytes()
    monkeypatch.setattr(frozen_stages, "_MAX_CACHE_BYTES", 0)
    train(manifest, tmp_path / "streamed", arch="dep", **tiny)
    np.testing.assert_allclose(
        *(vectors(manifest, tmp_path / name, tmp_path) for name in ("first", "streamed")), atol=0.01
    )


@pytest.mark.parametrize("arch", ["probe", "dep"])
@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_efficientnet"])
def test_other_backbones(arch, name, manifest, random_weights, tmp_path):
    train(manifest, tmp_path / "m", arch=arch, backbone=name, weights=random_weights(name), size=64, precision="fp32")
    assert "graph.float32" in load_file(tmp_path / "m")
    assert accuracy(manifest, tmp_path / "m", tmp_path) > 0.9


def test_engines_agree(manifest, tiny, tmp_path):
    train(manifest, tmp_path / "m", arch="cnn", **(tiny | {"precision": "bf16", "epochs": 1}))
    exact = vectors(manifest, tmp_path / "m", tmp_path, precision="fp32")
    first = manifest.parent / rows_of(manifest)[0]["path"]
    np.testing.assert_allclose(vectors(first, tmp_path / "m", tmp_path)[0], exact[0], rtol=1e-3, atol=1e-5)
    for precision in ("bf16", "int8"):
        rounded = vectors(manifest, tmp_path / "m", tmp_path, precision=precision)
        assert 0 < np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)


def test_training_in_three_steps_equals_one(manifest, model, tiny, tmp_path):
    train(manifest, tmp_path / "encoder", classifier="none", **tiny)
    features(manifest, tmp_path / "encoder", tmp_path / "f.npz")
    train(tmp_path / "f.npz", tmp_path / "model", model=tmp_path / "encoder")
    train(tmp_path / "f.npz", tmp_path / "classifier")
    for name in ("model", "classifier"):
        np.testing.assert_array_equal(*(load_file(path)["classifier.weight"] for path in (model, tmp_path / name)))
    assert "no classifier" in refusal("predict", "-m", tmp_path / "encoder", manifest)


def test_foreign_feature_file_is_split_trained_and_predicted(tmp_path, photos):
    labels = np.arange(40) % 2
    np.savez(
        tmp_path / "f.npz", features=np.random.default_rng(0).normal(9 * labels[:, None], 1, (40, 3)), label=labels
    )
    split(tmp_path / "f.npz", tmp_path / "s.npz")
    train(tmp_path / "s.npz", tmp_path / "m")
    assert accuracy(tmp_path / "s.npz", tmp_path / "m", tmp_path) == 1
    assert "cannot read photos" in refusal("predict", "-m", tmp_path / "m", photos / "bars/00.jpg")


def test_features_of_another_encoder_are_refused(manifest, model, tiny, tmp_path):
    train(manifest, tmp_path / "other", classifier="none", **(tiny | {"size": 96}))
    features(manifest, tmp_path / "other", tmp_path / "f.npz")
    assert "comes from encoder" in refusal("predict", "-m", model, tmp_path / "f.npz")
    assert "comes from encoder" in refusal("train", "-m", model, tmp_path / "f.npz")


def test_test_rows_are_never_read(manifest, model, tiny, tmp_path):
    def spoil(row):
        return row | {"path": row["path"] + ".gone", "label": "other"} if row["split"] == "test" else row

    train(rewritten(manifest, tmp_path, spoil), tmp_path / "m", **tiny)
    assert (tmp_path / "m").read_bytes() == model.read_bytes()


def test_labels_in_another_case_are_one_class(manifest, tiny, tmp_path):
    changed = rewritten(
        manifest, tmp_path, lambda row: row | {"label": row["label"].upper()} if "03" in row["path"][-6:] else row
    )
    train(changed, tmp_path / "m", **tiny)
    assert info(tmp_path / "m", tmp_path / "i.json")["classes"] == ["bars", "dots", "waves"]
    assert accuracy(changed, tmp_path / "m", tmp_path) == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"sample": "one"}, "both train and test"),
        ({"label": "bars"}, "only the class 'bars'"),
        ({"label": ""}, "no label"),
        ({"split": "holdout"}, "'holdout'"),
        ({"split": "test"}, "no rows whose split is 'train'"),
    ],
)
def test_bad_manifests_are_refused(change, cause, manifest, tmp_path):
    assert cause in refusal("train", rewritten(manifest, tmp_path, lambda row: row | change), "-o", tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_unreadable_photo_is_named_or_skipped(photos, model, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "photos")
    (folder / "dots/05.jpg").write_bytes((folder / "dots/05.jpg").read_bytes()[:1200])
    assert "dots/05.jpg" in refusal("train", folder, "-o", tmp_path / "m")
    result = run("predict", "-m", model, folder, "--skip-unreadable")
    assert len(rows_of(result.stdout)) == 35 and b"skipped 1 unreadable of 36" in result.stderr


def test_unknown_label_is_refused(manifest, model, tmp_path):
    changed = rewritten(manifest, tmp_path, lambda row: row | {"label": "moss"})
    assert "'moss' is unknown" in refusal("predict", "-m", model, changed)
    assert len(rows_of(run("predict", "-m", model, changed, "--ignore-labels").stdout)) == 36


def test_bad_model_files_are_refused(manifest, model, tiny, tmp_path):
    (tmp_path / "cut").write_bytes(model.read_bytes()[:-100])
    save_file({"a": np.zeros(1)}, tmp_path / "kind", {"matcli": '{"format": 1, "kind": "manifold"}'})
    save_file({"a": np.zeros(1)}, tmp_path / "newer", {"matcli": '{"format": 3}'})
    causes = {"cut": "cut off", "kind": "is a manifold", "newer": "upgrade", "gone": "no such file"}
    for path, cause in (causes | {tiny["weights"]: "not a matcli model", manifest: "not a model"}).items():
        assert cause in refusal("predict", "-m", tmp_path / path, manifest)


def test_wrong_backbone_or_weights_are_refused(manifest, random_weights, tmp_path):
    with pytest.raises(InputError, match="no such backbone"):
        train(manifest, tmp_path / "m", backbone="resnet19")
    for weights in (random_weights("test_vit"), manifest):
        with pytest.raises(InputError, match="does not hold the weights"):
            train(manifest, tmp_path / "m", backbone=TINY_BACKBONE, weights=weights)
    with pytest.raises(UsageError, match="--epochs"):
        train(manifest, tmp_path / "m", epochs=3)


def test_weights_that_cannot_be_fetched(manifest, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        hub["MATCLI_CACHE"] = str(tmp_path)
        assert "--weights" in refusal("train", "-q", manifest, "-o", tmp_path / "m", env=os.environ | hub, timeout=120)


def test_top_k_and_other_columns(model, photos):
    table = f"path,note,pred_3\n{photos / 'dots/00.jpg'},keep me,stale\n".encode()
    [row] = rows_of(run("predict", "-m", model, "-", "--top-k", 2, stdin=table).stdout)
    assert list(row) == ["path", "note", "pred", "prob", "pred_2", "prob_2", "novel", "novelty", "model"]
    assert (row["note"], row["pred"]) == ("keep me", "dots") and float(row["prob"]) > float(row["prob_2"])


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("pred,model", "bars,earlier", {"model": "model.safetensors"}),
        ("model", "camera", {"model": "camera", "pred_model": "model.safetensors"}),
        ("model,pred,pred_model", "camera,bars,earlier", {"model": "camera", "pred_model": "model.safetensors"}),
    ],
)
def test_the_model_is_named_and_a_column_of_the_users_is_kept(columns, cells, expected, model, photos, tmp_path):
    (tmp_path / "in.csv").write_text(f"path,{columns}\n{photos / 'dots/00.jpg'},{cells}\n")
    predict(tmp_path / "in.csv", model, tmp_path / "out.csv")
    [row] = rows_of(tmp_path / "out.csv")
    assert {column: cell for column, cell in row.items() if "model" in column} == expected


def test_a_model_from_a_pipe_has_no_file_name(model, photos):
    [row] = rows_of(run("predict", "-m", "-", photos / "dots/00.jpg", stdin=model.read_bytes()).stdout)
    assert row["model"] == "piped"


def test_piped_photo_and_relative_paths(model, photos):
    [row] = rows_of(run("predict", "-m", model, "-", stdin=(photos / "waves/00.jpg").read_bytes()).stdout)
    assert (row["path"], row["pred"]) == ("-", "waves")
    [row] = rows_of(run("predict", "-m", model, "-", stdin=b"./bars/00.jpg\n", cwd=photos).stdout)
    assert row["path"] == str(photos / "bars/00.jpg")


def test_stream_answers_each_line_as_it_arrives(model, photos):
    command = [*COMMAND, "predict", "-m", model, "-", "--stream"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        for number, name in enumerate(["waves", "bars"]):
            process.stdin.write(f"{photos / name / '00.jpg'}\n")
            if not number:
                assert process.stdout.readline() == "path,pred,prob,novel,novelty,model\n"
            assert process.stdout.readline().split(",")[1] == name
    assert process.returncode == 0


def test_info_describes_each_kind(manifest, model, photos, tmp_path):
    features(manifest, model, tmp_path / "f.npz", split="test")
    described = [info(path, tmp_path / "i.json") for path in (model, tmp_path / "f.npz", manifest, photos)]
    assert [entry["kind"] for entry in described] == ["photo-model", "features", "manifest", "folder"]
    assert described[0]["fingerprint"] == described[1]["fingerprint"]
    assert (described[1]["n"], described[2]["splits"]) == (12, {"test": 12, "train": 24})
    assert info(photos / "bars/00.jpg", tmp_path / "i.json")["width"] == 96
