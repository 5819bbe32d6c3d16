"""The metrics and the report of `evaluate`."""

import json

import numpy as np
import pytest
from sklearn import metrics as reference

from matcli.evaluation import metric_types
from matcli.evaluation.metrics import calibration_error, confused_classes_order
from matcli.stages.evaluate import evaluate
from tests.scenes import STRIPES, UTM, write
from tests.support import refusal, run


def test_metrics_agree_with_scikit_learn(tmp_path):
    random = np.random.default_rng(0)
    truth = random.choice(list("abcd"), 200, p=[0.5, 0.3, 0.1, 0.1])
    predicted = np.where(random.random(200) < 0.6, truth, random.choice(list("abcd"), 200))
    (tmp_path / "p.csv").write_text(
        "label,pred\n" + "".join(f"{a},{b}\n" for a, b in zip(truth, predicted, strict=True))
    )
    metrics = evaluate(tmp_path / "p.csv", tmp_path / "m.json")
    assert metrics == json.loads((tmp_path / "m.json").read_text())
    assert metrics["accuracy"] == pytest.approx(reference.accuracy_score(truth, predicted))
    assert metrics["mean_class_accuracy"] == pytest.approx(reference.balanced_accuracy_score(truth, predicted))
    assert metrics["confusion"] == reference.confusion_matrix(truth, predicted).tolist()
    scores = [figures["f1"] for figures in metrics["per_class"].values()]
    assert scores == pytest.approx(reference.f1_score(truth, predicted, average=None))


def test_only_test_rows_count_and_runs_are_averaged(tmp_path):
    (tmp_path / "1.csv").write_text("label,pred,split\na,a,test\nb,a,test\nb,b,train\n")
    (tmp_path / "2.csv").write_text("Label;Pred;Prob\na;A;0,9\n")
    metrics = evaluate([tmp_path / "1.csv", tmp_path / "2.csv"], tmp_path / "m.json")
    assert (metrics["n"], metrics["accuracy"]) == (3, 0.75)
    assert metrics["accuracy_std"] == pytest.approx(0.5 / np.sqrt(2))


@pytest.mark.parametrize("runs", [1, 2])
def test_the_metrics_have_the_keys_that_their_types_declare(runs, tmp_path):
    (tmp_path / "p.csv").write_text("label,pred\na,a\nb,a\n")
    mapped = write(tmp_path / "map.tif", STRIPES, **UTM)
    photos = evaluate([tmp_path / "p.csv"] * runs, tmp_path / "m.json")
    maps = evaluate([mapped] * runs, tmp_path / "m.json", truth=mapped)
    for metrics, whole, per_class, each_run in (
        (photos, metric_types.PhotoMetricsFile, metric_types.ClassMetrics, metric_types.PhotoRun),
        (maps, metric_types.MapMetricsFile, metric_types.MapClassMetrics, metric_types.MapRun),
    ):
        assert set(metrics) == (set(whole.__annotations__) - {"comparison"} if runs > 1 else whole.__required_keys__)
        assert all(set(figures) == per_class.__required_keys__ for figures in metrics["per_class"].values())
        assert all(set(figures) == each_run.__required_keys__ for figures in metrics.get("runs", []))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (b"path,pred\na.jpg,x\n", "'label' and 'pred'"),
        (b"label,pred,split\na,a,train\n", "split is 'test'"),
        (b"label,pred\n,a\n", "label column is empty"),
        (b"label,pred,prob\na,a,high\n", "'high'"),
        (b"label,pred,sample,split\na,a,s,train\na,a,s,test\n", "both train and test"),
        (b"", "is empty"),
    ],
)
def test_bad_predictions_are_refused(table, cause):
    assert cause in refusal("evaluate", "-", stdin=table)


def test_calibration_error_by_hand():
    assert calibration_error(np.array([0.95, 0.95, 0.55, 1.0]), np.array([1, 0, 1, 1])) == pytest.approx(
        (0.9 + 0.45) / 4
    )


def test_confused_classes_become_neighbours():
    chain = [3, 0, 4, 1, 5, 2]
    confusion = 50 * np.eye(6, dtype=int)
    confusion[chain[:-1], chain[1:]] = [5, 9, 3, 8, 4]
    confusion[3, 2] = 1
    assert confused_classes_order(confusion) in (chain, chain[::-1])


@pytest.mark.parametrize(
    ("table", "models"),
    [
        ("label,pred,model\na,a,m1\na,a,m2\na,a,m1\n", ["m1", "m2"]),
        ("label,model,pred\na,camera,a\n", []),
        ("label,model,pred,pred_model\na,camera,a,m1\n", ["m1"]),
    ],
)
def test_the_metrics_name_the_model_and_not_the_camera(table, models, tmp_path):
    (tmp_path / "p.csv").write_text(table)
    assert evaluate(tmp_path / "p.csv", tmp_path / "m.json")["models"] == models


def test_report_and_metrics_need_their_own_outputs():
    assert b"same output" in run("evaluate", "-", "--report", "-", stdin=b"label,pred\na,a\n", code=2).stderr
