"""gtos.mk and s3c.mk, on simulated surfaces."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from matcli.simulate.surfaces import write_gtos, write_photos
from matcli.stages.example import PIPELINES
from matcli.stages.table import table
from tests.support import make, rows_of


def workflow(name, folder, *settings):
    common = ("-j2", "-f", PIPELINES / f"{name}.mk", f"MATCLI={sys.executable} -m matcli", "DATA=my data", "OUT=out")
    return lambda *more: [stage for stage, _ in make(folder, *common, *settings, *more)]


def test_gtos(tmp_path, tiny, quick_matcli):
    write_gtos(tmp_path / "my data", 0, surfaces=2)
    shutil.copy(tiny["weights"], tmp_path / "weights.safetensors")
    network = f"BACKBONE={tiny['backbone']}", "SIZE=64", "TRAIN_FLAGS=--weights=weights.safetensors --epochs 0"
    run = workflow("gtos", tmp_path, "MODELS=dain-final", "MULTIVIEW=single", f"MATCLI={quick_matcli}", *network)
    assert set(run()) == {"index", "diffimg", "train", "predict", "evaluate", "features", "embed-manifold", "table"}
    assert run() == [] and run("-q") == []
    assert run("MULTIVIEW=single voting") == ["predict", "evaluate", "table"]
    assert json.loads((tmp_path / "out/metrics/dain-final.voting.json").read_text())["n"] == 6
    assert "| DAIN, final fusion |" in (text := (tmp_path / "out/table.md").read_text())
    assert "simulated" in text and "ublished" not in text
    assert "simulated" in (tmp_path / "out/reports/dain-final.single.html").read_text()
    os.utime(tmp_path / "weights.safetensors", (1e9, 1e9))
    assert run("out/fold1/dain-final.single.safetensors") == ["train"]
    next((tmp_path / "my data").rglob("*i00n.jpg")).unlink()
    assert run("out/fold1/pairs.csv") == ["index", "diffimg"]


def planned_training(name, folder, *settings):
    """The options of each `train` that a workflow would run."""
    command = ["make", "-n", "-f", PIPELINES / f"{name}.mk", "DATA=.", "OUT=out", *settings]
    recipes = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return re.findall(r"matcli train \S+ (.*?) +--seed", recipes)


def test_a_probe_keeps_the_default_encoder_unless_a_backbone_is_given(tmp_path):
    settings = "MODELS=probe-diff fv-cnn", "MULTIVIEW=single", "MANIFOLD="
    probe, fisher = map(str.split, planned_training("gtos", tmp_path, *settings))
    assert probe == ["--arch", "probe", "--stream", "diff"]
    assert fisher == ["--arch", "fv-cnn", "--backbone", "mobilenetv2_100.ra_in1k"]
    given = planned_training("gtos", tmp_path, *settings, "BACKBONE=resnet18")
    assert [run.split()[-2:] for run in given] == [["--backbone", "resnet18"]] * 2


def test_fisher_vectors_get_no_chi_squared_classifier(tmp_path):
    runs = planned_training("s3c", tmp_path, "METHODS=fv-s3c-4", "SPLITS=0")
    assert runs == ["--arch fv-s3c --patch-size 4", "--classifier linear"]


def test_s3c(tmp_path):
    write_photos(tmp_path / "my data", 0, surfaces=8)
    small = "PATCH_SIZES=6", "ATOMS=32", "CODING_FLAGS=--patches 3000", "CLASSIFIERS=linear", "SPLITS=0 1"
    run = workflow("s3c", tmp_path, "METHODS=lbp s3c", "DICTIONARY=shared", "SHARDS=2", "PUBLISHED=fmd", *small)
    assert run().count("features") == 4
    assert run() == [] and run("-q") == []
    learned = {row["path"] for row in rows_of(tmp_path / "out/photos/shared.csv") if row["split"] == "train"}
    tested = {row["path"] for file in tmp_path.glob("out/predictions/*") for row in rows_of(file)}
    assert learned and not learned & tested
    assert json.loads((tmp_path / "out/metrics/s3c-6.linear.json").read_text())["accuracy"] > 0.4  # Chance is 0.17.
    assert "42.6" not in (text := (tmp_path / "out/table.md").read_text()) and "simulated" in text
    assert run("METHODS=lbp") == ["table"]
    os.utime(next((tmp_path / "my data").rglob("*.jpg")), (1e9, 1e9))
    assert run("out/photos/0.csv") == ["index", "split"]


def test_table_keeps_titles_as_text(tmp_path):
    (tmp_path / "a.x.json").write_text('{"accuracy": 0.5, "accuracy_std": 0.012}')
    (tmp_path / "paper.csv").write_text("Row;Title;x\na;<b>|[c](d);7\n")
    table(tmp_path / "a.x.json", tmp_path / "t.md", published=tmp_path / "paper.csv")
    assert (tmp_path / "t.md").read_text().splitlines()[2] == r"| \<b\>\|\[c\](d) | 50.0 ± 1.2 | 7 |"


FMD = ["fabric", "foliage", "glass", "leather", "metal", "paper", "plastic", "stone", "water", "wood"]


@pytest.mark.parametrize(
    ("results", "is_quoted"),
    [
        ({"classes": [name.title() for name in FMD]}, True),
        ({"classes": FMD, "simulated": True}, False),
        ({"classes": FMD[:6]}, False),
        ({"classes": [*FMD[1:], "gravel"]}, False),
    ],
)
def test_published_figures_stand_only_beside_their_own_data_set(results, is_quoted, tmp_path):
    (tmp_path / "s3c-6.linear.json").write_text(json.dumps({"accuracy": 0.5, **results}))
    table(tmp_path / "s3c-6.linear.json", tmp_path / "t.md", published=PIPELINES / "s3c-fmd.csv")
    text = (tmp_path / "t.md").read_text()
    assert "| S3C, 6 px | 50.0 |" in text and ("42.6" in text) == is_quoted


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (".FEATURES=target-specific", "GNU Make 4.3 or later"),
        ("OUT=my out", "a space"),
        *((f"OUT=run{character}1", f"with {character} in its name") for character in ":%#;=,*(&'\\"),
        ("OUT=run$$1", "with $ in its name"),
    ],
)
def test_make_names_what_it_cannot_work_with(setting, cause, tmp_path):
    command = ["make", "-f", PIPELINES / "s3c.mk", "DATA=photos", setting]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and cause in result.stderr and not list(tmp_path.iterdir())
