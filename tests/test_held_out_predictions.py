"""`train --held-out` writes what each photo was taken for while the classifier had not seen it."""

import json
from pathlib import Path

import numpy as np
import pytest

from matcli.classifiers import cross_validation
from matcli.errors import InputError, UsageError
from matcli.io.models import read_model
from matcli.stages.train import train
from tests.support import rows_of, run

pytestmark = pytest.mark.usefixtures("here")


def save_features(name, labels, separation=1.0, **columns):
    """More features than rows, so that a classifier is right on every row that it has seen."""
    random = np.random.default_rng(len(labels))
    vectors = np.abs(random.normal(size=(len(labels), 200)))
    for vector, label in zip(vectors, labels, strict=True):
        vector[20 * "abc".index(label) :][:20] += separation
    np.savez(name, features=vectors, label=labels, path=[f"{name}{n}.jpg" for n in range(len(labels))], **columns)


def accuracy_of(path):
    return np.mean([row["label"] == row["pred"] for row in rows_of(Path(path))])


@pytest.mark.parametrize("classifier", ["linear", "knn"])
def test_the_table_gives_the_accuracy_that_the_model_records_and_leaves_the_model_alone(classifier):
    save_features("f", list("abc" * 20), separation=0.3, split=["train"] * 54 + ["test"] * 6)
    train("f.npz", "with", held_out="held.csv", classifier=classifier)
    train("f.npz", "without", classifier=classifier)
    rows = rows_of(Path("held.csv"))
    assert [row["path"] for row in rows] == [f"f{number}.jpg" for number in range(54)]
    assert list(rows[0]) == ["label", "path", "split", "pred", "prob", "model"]
    assert 0.4 < accuracy_of("held.csv") == read_model(Path("with"), "").meta["training"]["validation_accuracy"] < 1
    assert Path("with").read_bytes() == Path("without").read_bytes()


@pytest.mark.parametrize(("separation", "low", "high"), [(0, 0, 0.6), (2, 0.95, 1)])
def test_rows_that_the_choice_of_settings_skips_are_held_out_too(monkeypatch, separation, low, high):
    monkeypatch.setattr(cross_validation, "MAX_SCORES", 45)
    save_features("f", list("abc" * 30), separation)
    train("f.npz", "model", held_out="held.csv")
    assert len(rows_of(Path("held.csv"))) == 90
    assert low <= accuracy_of("held.csv") <= high


def test_added_rows_keep_their_own_names_and_the_old_ones_are_not_listed():
    save_features("old", list("ab" * 10), separation=2)
    save_features("new", list("c" * 6), separation=2, sample=list("xxyyzz"))
    train("old.npz", "first")
    train("new.npz", "second", model="first", add=True, held_out="held.csv")
    assert [(row["sample"], row["pred"]) for row in rows_of(Path("held.csv"))] == [(name, "c") for name in "xxyyzz"]


def test_a_class_with_one_sample_is_left_out_with_a_warning(caplog):
    save_features("f", [*"ab" * 10, "c"])
    train("f.npz", "model", held_out="held.csv")
    assert len(rows_of(Path("held.csv"))) == 20
    assert "leaves out 1 photos" in caplog.text


def test_cross_validation_is_one_pipe(photos):
    table = run("train", photos, "--arch", "lbp", "--classifier", "linear", "--held-out", "-", "-o", "model").stdout
    metrics = json.loads(run("evaluate", "-", stdin=table).stdout)
    assert (metrics["n"], metrics["trained_on"]) == (36, 0)
    assert metrics["accuracy"] == read_model(Path("model"), "").meta["training"]["validation_accuracy"]


def test_what_cannot_be_held_out_is_refused(photos):
    with pytest.raises(UsageError, match="split --folds"):
        train(photos, "model", arch="dep", held_out="held.csv")
    with pytest.raises(UsageError, match="same output"):
        train(photos, held_out="-")
    for labels in (list("ab"), list("ab" * 9)):
        save_features("f", labels, sample=labels)
        with pytest.raises(InputError, match="no photo can be held out"):
            train("f.npz", "model", held_out="held.csv")
    assert not Path("held.csv").exists()
