import json
import logging
import os

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from matcli.errors import InputError
from matcli.io.photos import read_photo
from matcli.nets.heads import AverageHead
from matcli.photo import graph
from matcli.stages.export import export
from matcli.stages.info import info
from matcli.stages.predict import predict
from matcli.stages.train import train
from tests.support import refusal, rows_of


@pytest.mark.parametrize("options", [{"arch": "probe"}, {"arch": "dep", "recipe": "paper", "epochs": 1}])
def test_onnx_runtime_answers_as_predict_does(manifest, photos, tiny, tmp_path, options):
    train(manifest, tmp_path / "m.safetensors", **options, **tiny)
    export(tmp_path / "m.safetensors", tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert {node.domain for node in onnx.load(tmp_path / "m.onnx").graph.node} == {""}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    Image.open(photos / "dots/00.jpg").resize((400, 160)).save(tmp_path / "wide.png")
    Image.open(photos / "bars/00.jpg").resize((70, 601)).save(tmp_path / "tall.png")
    predict(
        [tmp_path / "wide.png", tmp_path / "tall.png", *photos.glob("*/01.jpg")],
        tmp_path / "m.safetensors",
        tmp_path / "p.csv",
        top_k=3,
    )
    for row in rows_of(tmp_path / "p.csv"):
        photo = read_photo(tmp_path / row["path"])
        batch = np.stack([np.full_like(photo, 128), photo, photo // 32])
        (_, probabilities, _), novelty, novel = session.run(None, {"photo": batch})
        assert novelty == pytest.approx([1, float(row["novelty"]), 1], abs=0.05)
        assert novel.tolist() == [True, novelty[1] > 0.5, True]
        for rank in ("", "_2", "_3"):
            assert probabilities[classes.index(row[f"pred{rank}"])] == pytest.approx(
                float(row[f"prob{rank}"]), abs=0.02
            )


def test_a_model_without_a_network_is_refused(manifest, tmp_path):
    train(manifest, tmp_path / "m.safetensors", arch="lbp")
    assert "only a network" in refusal("export", tmp_path / "m.safetensors", "-o", tmp_path / "m.onnx")


def warnings_in(caplog):
    return [text for name, level, text in caplog.record_tuples if name == "matcli" and level >= logging.WARNING]


def with_an_operator_that_onnx_lacks(self, maps):
    return maps.mean((2, 3)).abs().add(1).lgamma()


def with_a_type_that_the_runtime_lacks(self, maps):
    return maps.mean((2, 3)).mul(1000).short().pow(1).float()


def with_another_result_when_traced(self, maps):
    return maps.mean((2, 3)) * (1.5 if torch.jit.is_tracing() else 1)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (with_an_operator_that_onnx_lacks, "aten::lgamma"),
        (with_a_type_that_the_runtime_lacks, "ONNXRuntimeError"),
        (with_another_result_when_traced, "differs from torch by 50.00%"),
    ],
)
def test_a_failed_trace_is_reported_and_torch_runs_the_model(
    manifest, tiny, here, monkeypatch, caplog, capfd, forward, cause
):
    monkeypatch.setattr(AverageHead, "forward", forward)
    train(manifest, "m", arch="cnn", epochs=0, **tiny)
    [warning] = warnings_in(caplog)
    assert cause in warning and "through torch" in warning and "no `export`" in warning
    assert "\n" not in warning and "damaged" not in warning
    assert capfd.readouterr() == ("", "")  # The model itself may be going to standard output.
    predict(manifest, "m", "p.csv", split="train")
    assert all(row["pred"] == row["label"] for row in rows_of(here / "p.csv"))
    with pytest.raises(InputError, match="can be traced"):
        export("m", "m.onnx")


def test_an_inexact_int8_form_is_dropped_with_a_message(manifest, tiny, here, monkeypatch, caplog):
    train(manifest, "m", arch="cnn", epochs=0, **tiny)
    assert "int8" in info("m", os.devnull)["precisions"] and not warnings_in(caplog)

    monkeypatch.setattr(graph, "_MAX_INT8_ERROR", 0)
    with caplog.at_level(logging.INFO, "matcli"):
        train(manifest, "m", arch="cnn", epochs=0, **tiny)
    assert "too inexact in 8 bits" in caplog.text and "not with --precision int8" in caplog.text
    with pytest.raises(InputError, match="has no int8 form"):
        predict(manifest, "m", "p.csv", precision="int8")
    export("m", "m.onnx")
