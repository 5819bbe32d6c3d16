"""Classes that are known by name: lists of them, how far names are trusted, and models that grow."""

import logging
import os
import zlib

import numpy as np
import pytest

from matcli.errors import InputError, UsageError
from matcli.photo.text_embeddings import TextEncoder, has_words, text_of
from matcli.stages.features import features
from matcli.stages.info import info
from matcli.stages.predict import predict
from matcli.stages.train import train
from matcli.tables.class_lists import read_classes
from tests.support import rows_of, run

pytestmark = pytest.mark.usefixtures("here")
SIGLIP = "google/siglip-base-patch16-224"
NAMES = np.array(["asphalt", "gravel", "mud", "sand", "snow", "turf"])
EXPECTED = {"asphalt": "", "wet sand": "dark, packed sand", "Grüne Wiese": ""}


@pytest.mark.parametrize(
    "content",
    [
        "asphalt\nwet sand: dark, packed sand\nGrüne Wiese",
        '\ufeff# ground\r\n\r\n asphalt ;;\r\n"wet sand:dark,  packed sand"\r\nGrüne Wiese\r\n\r\n',
        'name,description\nasphalt,\nwet sand,"dark, packed sand"\nGrüne Wiese,\n',
        "Our classes\n\nID;Class;Description\n1;asphalt\n;;\n2;wet sand;dark, packed sand\n3;Grüne Wiese;\n",
    ],
)
def test_a_list_is_read_however_it_was_saved(content, here):
    (here / "classes").write_text(content, newline="")
    assert read_classes("classes") == EXPECTED == read_classes(EXPECTED)


def test_a_list_on_the_command_line():
    assert read_classes(" asphalt, c01: wet sand,") == {"asphalt": "", "c01": "wet sand"}


@pytest.mark.parametrize(
    ("classes", "cause"),
    [("mud,Mud", "twice"), (", ,", "no class"), ("mud,:wet", "give it a name"), ("gone.txt", "no such file")],
)
def test_bad_lists_are_refused(classes, cause):
    with pytest.raises(InputError, match=cause):
        read_classes(classes)


def test_a_line_that_may_hold_several_classes_is_refused(here):
    (here / "list.txt").write_text("asphalt,gravel\n")
    with pytest.raises(InputError, match="cannot tell the class"):
        read_classes("list.txt")


def test_folder_names_are_read_as_words():
    assert [text_of(name) for name in ("03_dry-leaves", "RoofTiles", "7")] == ["dry leaves", "roof tiles", "7"]
    assert [has_words(text) for text in ("c01", "7", "mud", "木")] == [False, False, True, True]


def embedding(text):
    vector = np.random.default_rng(zlib.crc32(text.encode())).normal(size=768).astype(np.float32)
    return vector / np.linalg.norm(vector)


@pytest.fixture
def asked(monkeypatch, here):
    """Stands in for the text tower, and lists the texts that it is asked for."""
    texts = []

    def computed(self, missing):
        texts.extend(missing)
        return map(embedding, missing)

    monkeypatch.setattr(TextEncoder, "_computed", computed)
    monkeypatch.setenv("MATCLI_CACHE", str(here / "cache"))
    return texts


def write_features(name, classes, count, seed, labels=None):
    """Simulated embeddings, as near to their classes' names as SigLIP's are, and too noisy to learn from one photo."""
    truth = np.repeat(classes, count)
    noise = np.random.default_rng(seed).normal(0, 0.012, (len(truth), 768))
    vectors = noise + [0.05 * embedding(one) + 0.07 * embedding(f"the look of {one}") for one in NAMES[truth]]
    meta = f'{{"language_model": "{SIGLIP}"}}'
    np.savez(name, features=vectors.astype(np.float32), label=(NAMES if labels is None else labels)[truth], meta=meta)
    return name


def accuracy(model, here, labels=None):
    predict(write_features("test.npz", range(6), 60, 99, labels), model, "p.csv", ignore_labels=True)
    return np.mean([row["pred"] == row["label"] for row in rows_of(here / "p.csv")])


@pytest.mark.parametrize("count", [1, 3])
def test_fitting_names_help_and_others_do_no_harm(count, asked, here):
    train(write_features("f.npz", range(6), count, 0), "plain", no_names=True)
    assert not asked
    plain = accuracy("plain", here)
    train("f.npz", "named")
    assert accuracy("named", here) > max(plain + 0.1, 0.9)
    assert min(info("named", os.devnull)["training"]["name_trust"].values()) > 0.9
    for labels in (np.arange(6).astype(str), np.roll(NAMES, 1), np.array(["Cr", "Ps", "Sc", "In", "Pa", "Rs"])):
        train(write_features("f.npz", range(6), count, 0, labels), "m")
        assert accuracy("m", here, labels) >= plain - 0.01


def test_descriptions_give_codes_a_meaning_and_are_embedded_once(asked, here):
    codes = np.array([f"c{number}" for number in range(6)])
    described = dict(zip(codes.tolist(), NAMES.tolist(), strict=True))
    for _ in range(2):
        train(write_features("f.npz", range(6), 1, 0, codes), "m", classes=described)
    assert accuracy("m", here, codes) > 0.9
    assert sorted(asked) == sorted([*NAMES, "some material"])


def test_a_class_can_be_added_by_its_name_alone(asked, here):
    train(write_features("f.npz", range(4), 10, 0), "four")
    train(write_features("more.npz", [0], 2, 1), "six", model="four", add=True, classes="snow,turf")
    assert accuracy("six", here) > 0.9
    with pytest.raises(InputError, match="c7: a class without photos needs words"):
        train("more.npz", "m", model="four", add=True, classes=["c7"])


def probabilities(model, photos, here):
    predict(sorted(photos.glob("*/1?.jpg")), model, "p.csv", top_k=3)
    return [{key: cell for key, cell in row.items() if key.startswith("pr")} for row in rows_of(here / "p.csv")]


@pytest.fixture
def batches(photos, model, here):
    """Manifests of two classes, and of more photos with a third class. Each photo is its own sample."""
    first = sorted(photos.glob("[bd]*/0[0-4].jpg"))
    second = sorted(set(photos.glob("*/0?.jpg")) - set(first))
    for name, paths in (("first.csv", first), ("second.csv", second)):
        (here / name).write_text("path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in paths))
    train("first.csv", "first", model=model)


def test_adding_needs_no_old_photos_and_forgets_nothing(batches, photos, here, caplog):
    train("second.csv", "both", model="first", add=True)
    train("second.csv", "again", model="both", add=True)
    for name in ("both", "again"):
        described = info(name, os.devnull)
        assert (described["classes"], described["training"]["photos"]) == (["bars", "dots", "waves"], 30)
    predict(photos, "both", "p.csv")
    rows = rows_of(here / "p.csv")
    assert all(row["pred"] == row["label"] for row in rows)
    assert [row["trained_on"] == "yes" for row in rows] == ["/0" in row["path"][-7:] for row in rows]

    caplog.clear()
    train("first.csv", "m", model="both")
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == [
        "these classes of the model are dropped: waves; pass --add to keep them"
    ]


def test_a_photo_that_is_added_again_takes_its_new_label(batches, photos, here):
    (here / "fix.csv").write_text(f"path,label\n{photos}/bars/00.jpg,moss\n")
    train("fix.csv", "m", model="first", add=True)
    described = info("m", os.devnull)
    assert (described["classes"], described["training"]["photos"]) == (["bars", "dots", "moss"], 10)


def test_feature_files_and_photos_can_be_mixed(batches, model, photos, here):
    features("first.csv", model, "first.npz")
    train(["first.csv", "second.csv"], "photos", model=model)
    train(["first.npz", "second.csv"], "mixed", model=model)
    assert probabilities("mixed", photos, here) == probabilities("photos", photos, here)
    predict(["first.csv", "second.csv"], "mixed", "photos.csv")
    predict(["second.csv", "first.npz"], "mixed", "mixed.csv")
    assert rows_of(here / "mixed.csv") == rows_of(here / "photos.csv")
    with pytest.raises(InputError, match="give it with -m"):
        train(["first.npz", "second.csv"], "m")


def test_what_cannot_be_done_with_names_is_refused(manifest, model):
    with pytest.raises(InputError, match="moss: only the default encoder"):
        train(manifest, "m", model=model, classes="moss")
    with pytest.raises(UsageError, match="give it with -m"):
        train(manifest, "m", add=True)
    with pytest.raises(UsageError, match="either -m or --classes"):
        predict(manifest, model, classes="moss,mud")
    with pytest.raises(InputError, match="at least two"):
        predict(manifest, classes="moss")
    with pytest.raises(UsageError, match="--classes"):
        train([], "m")


def test_real_photos_are_named_without_training(real_data, here):
    """This downloads the default encoder."""
    paths = sorted(real_data.glob("fmd/[fgw][ola]*/*_00[12]_new.jpg"))
    classes = ",".join(sorted({path.parent.name for path in paths}))
    predict(paths, output="p.csv", classes=classes)
    rows = rows_of(here / "p.csv")
    assert len(rows) >= 12 and sum(row["pred"] == path.parent.name for row, path in zip(rows, paths, strict=True)) >= 11

    again = run("predict", paths[0], "--classes", classes, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert rows_of(again.stdout)[0]["pred"] == rows[0]["pred"] and b"torch" not in again.stderr
