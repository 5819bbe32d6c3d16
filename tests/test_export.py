import json

import onnx
import onnxruntime
import pytest
from PIL import Image

from matcli.io.photos import read_photo
from matcli.stages.export import export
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
        [probabilities] = session.run(None, {"photo": read_photo(tmp_path / row["path"])})
        for rank in ("", "_2", "_3"):
            assert probabilities[classes.index(row[f"pred{rank}"])] == pytest.approx(
                float(row[f"prob{rank}"]), abs=0.02
            )


def test_a_model_without_a_network_is_refused(manifest, tmp_path):
    train(manifest, tmp_path / "m.safetensors", arch="lbp")
    assert "only a network" in refusal("export", tmp_path / "m.safetensors", "-o", tmp_path / "m.onnx")
