"""Two streams and several views, on simulated pairs whose classes differ only between the views."""

import subprocess

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from matcli.errors import InputError
from matcli.io.arrays import read_arrays
from matcli.photo.recipes import recipe_for
from matcli.stages.diffimg import diffimg
from matcli.stages.evaluate import evaluate
from matcli.stages.features import features
from matcli.stages.predict import predict
from matcli.stages.train import train
from matcli.training.options import train_options
from tests.support import CLASSES, COMMAND, rows_of, run, simulated_photo, textured_photo


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Base views are alike in both classes. On `glossy` surfaces, glints appear in the offset view."""
    root, random, lines = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0), []
    for sample in range(24):
        for view in range(2 if sample == 23 else 3):
            texture = 110 + 120 * ndimage.gaussian_filter(random.normal(size=(70, 70)), 1.2)
            glints = ndimage.maximum_filter(random.random((64, 64)) > 0.99, 3) * 50 * (sample % 2)
            name = f"{sample}-{view}"
            for suffix, pixels in (("", texture[:64, :64]), ("o", texture[2:66, 1:65] + glints)):
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / f"{name}{suffix}.png")
            label, side = ("matte", "glossy")[sample % 2], "test" if sample >= 12 else "train"
            lines.append(f"{name}.png,{name}o.png,{label},s{sample},{view},{side}\n")
    (root / "views.csv").write_text("path,offset,label,sample,view,split\n" + "".join(lines))
    diffimg(root / "views.csv", None, root / "pairs.csv", out_dir=root / "diffs")
    return root / "pairs.csv"


def answers(manifest, model, **options):
    predict(manifest, model, model.with_suffix(".csv"), split="test", **options)
    return rows_of(model.with_suffix(".csv")), evaluate(model.with_suffix(".csv"), model.with_suffix(".json"))[
        "accuracy"
    ]


@pytest.fixture(scope="module")
def tean(pairs, tiny):
    train(pairs, pairs.with_name("tean.safetensors"), arch="tean", **tiny)
    return pairs.with_name("tean.safetensors")


@pytest.mark.parametrize(
    "options",
    [
        {"arch": "dain"},
        {"arch": "dain", "fusion": "final"},
        {"arch": "dain", "fusion": "intermediate", "combine": "max", "fuse_at": 3},
        {"arch": "dain", "multiview": "filter3d", "views": 3},
        {"arch": "tean", "multiview": "pooling", "views": 2},
        {"arch": "probe", "stream": "diff", "views": 3},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_a_second_stream_sees_what_one_view_cannot(pairs, tiny, tmp_path, options):
    train(pairs, tmp_path / "m.safetensors", **options, **tiny)
    rows, accuracy = answers(pairs, tmp_path / "m.safetensors")
    assert accuracy >= 0.9
    if "views" in options:
        assert [row["views"] for row in rows] == ["3"] * 11 + ["2"]


def test_a_probe_says_how_to_use_the_differences_that_it_leaves_out(pairs, tiny, tmp_path, caplog):
    caplog.set_level("INFO", "matcli")
    train(pairs.with_name("views.csv"), tmp_path / "m", classifier="none", **tiny)
    assert "--stream diff" not in caplog.text
    train(pairs, tmp_path / "m", classifier="none", **tiny)
    assert "pass --stream diff" in caplog.text


def test_tean_succeeds_where_cnn_cannot(pairs, tean, tiny, tmp_path):
    train(pairs, tmp_path / "cnn.safetensors", arch="cnn", **tiny)
    assert answers(pairs, tmp_path / "cnn.safetensors")[1] < 0.72
    assert answers(pairs, tean)[1] >= 0.9


def test_the_published_recipe_lowers_its_loss(pairs, tiny, tmp_path):
    from matcli.stages.info import info

    options = {"recipe": "paper", "epochs": 2, "head_epochs": 2, "batch_size": 12, "stream": "offset"}
    train(pairs, tmp_path / "m.safetensors", arch="dain", **options, **tiny)
    losses = info(tmp_path / "m.safetensors", tmp_path / "info.json")["training"]["losses"]
    assert len(losses) == 4 and min(losses[1:]) < losses[0]


@pytest.mark.parametrize(
    ("arch", "backbone", "has_pairs", "expected"),
    [  # The learning rate, whether each stream first learns alone, the scales, and whether photos are turned over.
        ("dain", "resnet50", True, (1e-3, True, 1, False)),  # Thesis 2.5.1.
        ("dain", "mobilenetv2_100", True, (0.01, False, 1, True)),  # 3.6.
        ("tean", "mobilenetv2_100", True, (0.01, False, 1, True)),
        ("dep", "resnet18", True, (0.01, False, 1, True)),  # 3.6.2.
        ("cnn", "mobilenetv2_100", False, (0.01, False, 1, True)),
        ("dep", "resnet18", False, (0.01, False, 3, False)),  # 3.4.2.
    ],
)
def test_the_published_recipe_is_that_of_the_matching_experiment(arch, backbone, has_pairs, expected):
    recipe = recipe_for(train_options(arch, {"recipe": "paper", "backbone": backbone}), has_pairs, np.arange(5000))
    crops = recipe.augmentation
    assert (recipe.lr, recipe.streams_alone, len(crops.zooms), crops.upside_down) == expected


def test_one_stream_learns_from_both_photos_of_a_pair_under_the_published_recipe(pairs, tiny, tmp_path):
    from matcli.stages.info import info

    train(pairs, tmp_path / "m", arch="cnn", recipe="paper", epochs=1, batch_size=12, **tiny)
    rows = [row for row in rows_of(pairs) if row["split"] == "train"]
    photos = {row[column] for row in rows for column in ("path", "offset") if row[column]}
    training = info(tmp_path / "m", tmp_path / "info.json")["training"]
    assert training["photos"] == len(photos) > len(rows)
    assert training["recipe"]["augmentation"]["zooms"] == [1]


def test_votes_are_the_majority_of_single_answers(pairs, tean):
    single = answers(pairs, tean)[0]
    for row in answers(pairs, tean, multiview="voting")[0]:
        votes = [one["pred"] for one in single if one["sample"] == row["sample"]]
        assert float(row["prob"]) == pytest.approx(votes.count(row["pred"]) / len(votes), abs=1e-3)
        assert float(row["prob"]) >= 0.5


def test_differences_are_computed_when_missing_and_refused_when_of_another_kind(pairs, tean, tmp_path):
    for name in ("views", "pairs"):
        features(pairs.with_name(f"{name}.csv"), tean, tmp_path / f"{name}.npz", split="test")
    assert np.allclose(*(read_arrays(tmp_path / f"{name}.npz", "")[0]["features"] for name in ("views", "pairs")))
    diffimg(pairs.with_name("views.csv"), None, tmp_path / "plain.csv", out_dir=tmp_path, motion="none")
    with pytest.raises(InputError, match=r"--motion none.*--motion affine"):
        predict(tmp_path / "plain.csv", tean, tmp_path / "p.csv")


def test_a_live_pipe_answers_every_pair_even_a_failed_one(pairs, tean):
    command = [*COMMAND, "predict", "-q", "-m", tean, "--stream", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=pairs.parent) as live:

        def ask(line):
            print(line, file=live.stdin, flush=True)
            return live.stdout.readline().strip().split(",")[2:5:2]

        assert ask("path,offset") == ["pred", "colour_only"]
        lines = ("13-0.png,13-0o.png", "13-0.png,14-0o.png", "14-0.png,14-0o.png")
        first, failed, last = map(ask, lines)
        assert (first, last) == (["glossy", "no"], ["matte", "no"]) and failed[0] and failed[1] == "yes"


def test_a_loaded_model_takes_pairs_and_captures(pairs, tean, tiny, tmp_path):
    import matcli

    rows = answers(pairs, tean)[0][:4]
    images, offsets = ([pairs.parent / row[column] for row in rows] for column in ("path", "offset"))
    loaded = matcli.load(tean)
    assert loaded.predict(images, offsets).max(1) == pytest.approx([float(row["prob"]) for row in rows], abs=0.01)
    assert np.array_equal(loaded.predict(images), loaded.predict(images, [None] * 4))

    train(pairs, tmp_path / "pooled", views=2, **tiny)
    pooled = matcli.load(tmp_path / "pooled")
    forwards, backwards, repeated, alone = pooled.predict([images[:2], images[1::-1], images[:1] * 2, images[0]])
    assert forwards == pytest.approx(backwards, abs=1e-4) and repeated == pytest.approx(alone, abs=1e-4)
    assert pooled.segment(images[0]).ndim == 2


def test_export_takes_the_difference(pairs, tean, tmp_path):
    import onnxruntime
    import tifffile

    from matcli.io.photos import read_photo
    from matcli.stages.export import export

    export(tean, tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    for row in answers(pairs, tean)[0][:6]:
        inputs = {"photo": read_photo(pairs.parent / row["path"]), "diff": tifffile.imread(pairs.parent / row["diff"])}
        batch = {name: np.stack([array, array[::-1], array]) for name, array in inputs.items()}
        assert session.run(None, batch)[0][[0, 2]].max(1) == pytest.approx(float(row["prob"]), abs=2e-3)


def test_shards_of_diffimg_join_to_the_single_run(pairs, tean, tmp_path):
    parts = [tmp_path / f"{number}.csv" for number in range(3)]
    for number, part in enumerate(parts):
        diffimg(pairs.with_name("views.csv"), None, part, out_dir=tmp_path / "diffs", shard=f"{number}/3")
    samples = [{row["sample"] for row in rows_of(part)} for part in parts]
    assert [len(own) for own in samples] == [8, 8, 8] and len(set.union(*samples)) == 24
    made, expected = (
        {file.name: file.read_bytes() for file in (root / "diffs").iterdir()} for root in (tmp_path, pairs.parent)
    )
    assert made == expected
    predict(parts[::-1], tean, tmp_path / "joined.csv")
    predict(pairs, tean, tmp_path / "single.csv")
    joined, single = (
        [(row["path"], row["prob"]) for row in rows_of(tmp_path / name)] for name in ("joined.csv", "single.csv")
    )
    assert joined == single
    with pytest.raises(InputError, match="shard 0 of its 3 is missing"):
        predict(parts[1:], tean, tmp_path / "joined.csv")


def test_stored_differences_of_gtos_are_the_second_stream(tiny, tmp_path):
    """The colour views are noise, so only the data set's own differences can give the classes."""
    random, lists = np.random.default_rng(0), {"train": [], "test": []}
    for surface in range(12):
        capture, label = f"n_sample{surface:03}_01", CLASSES[surface % 2]
        lists["train" if surface < 8 else "test"].append(f"{label}/{capture} {surface % 2}")
        for folder in ("color_imgs", "diff_imgs"):
            (tmp_path / folder / capture).mkdir(parents=True)
        for view in range(3):
            textured_photo(3 * surface + view).save(tmp_path / f"color_imgs/{capture}/v_i{view}.jpg")
            simulated_photo(label, random, (64, 64)).save(tmp_path / f"diff_imgs/{capture}/v_i{view}.jpg")
    (tmp_path / "labels").mkdir()
    for side, lines in lists.items():
        (tmp_path / f"labels/{side}1.txt").write_text("\n".join(lines))
    run("index", tmp_path, "--fold", 1, "--stored-diffs", "-o", tmp_path / "stored.csv")
    rows = rows_of(tmp_path / "stored.csv")
    assert len(rows) == 36 and all(row["diff"] == row["path"].replace("color_imgs", "diff_imgs") for row in rows)
    train(tmp_path / "stored.csv", tmp_path / "m", stream="diff", **tiny)
    assert answers(tmp_path / "stored.csv", tmp_path / "m")[1] == 1
    run("index", tmp_path, "--fold", 1, "-o", tmp_path / "computed.csv")
    with pytest.raises(InputError, match="the model takes a difference made elsewhere"):
        answers(tmp_path / "computed.csv", tmp_path / "m")
