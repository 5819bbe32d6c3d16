"""The table of architectures and the options dataclasses: they agree, and are all that a new one needs."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

from matcli.architectures import ARCHITECTURES, Family
from matcli.cli.train import command
from matcli.errors import UsageError
from matcli.nets.heads import Head
from matcli.nets.segmenters import Scores, Segmenter
from matcli.scene.segmenters import build_trunk
from matcli.stages.evaluate import evaluate
from matcli.stages.info import info
from matcli.stages.predict import predict
from matcli.stages.train import train
from matcli.training.options import architectures_taking, options_class, train_options
from tests.scenes import UTM, read, write
from tests.support import rows_of, run


class MaxHead(Head):
    def __init__(self, channels, published):
        super().__init__(published)
        self.reduce = nn.Linear(channels, 32)
        self.width = 32

    def forward(self, maps):
        return self.reduce(maps.amax((2, 3)))


class LinearSegmenter(Segmenter):
    def __init__(self, trunk, classes):
        super().__init__(trunk)
        self.classifier = nn.Conv2d(trunk.width, classes, 1)

    def forward(self, images, histograms=(), views=1):
        return Scores(self.classifier(self.trunk(images)[2]), [])


def build_linear_segmenter(model, pretrained):
    return LinearSegmenter(build_trunk(model, pretrained), len(model.legend))


@pytest.fixture
def add_row(monkeypatch):
    def add(name, like, builder):
        monkeypatch.setitem(ARCHITECTURES, name, replace(ARCHITECTURES[like], builder=f"{__name__}:{builder}"))
        architectures_taking.cache_clear()

    yield add
    architectures_taking.cache_clear()


def test_a_new_pooling_head_needs_only_a_row(add_row, manifest, tiny, tmp_path):
    add_row("max", "cnn", "MaxHead")
    train(manifest, tmp_path / "m", arch="max", **tiny)
    predict(manifest, tmp_path / "m", tmp_path / "p.csv", split="test")
    assert evaluate(tmp_path / "p.csv", tmp_path / "m.json")["accuracy"] == 1


def test_a_new_segmenter_needs_only_a_row(add_row, tiny, here):
    add_row("linear", "fcn", "build_linear_segmenter")
    classes = torch.arange(128).ge(64).expand(128, 128).numpy().astype("uint8") + 1
    write("view.tif", 100 * classes[None].repeat(3, 0), **UTM)
    write("labels.tif", classes, **UTM)
    (here / "scene.csv").write_text("path,mask\nview.tif,labels.tif\n")
    train("scene.csv", "m", arch="linear", plain=True, steps=30, lr=1e-3, batch_size=4, **tiny)
    predict("view.tif", "m", "map.tif")
    assert (read("map.tif") == classes).mean() > 0.9


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_row_fits_its_family(name):
    row = ARCHITECTURES[name]
    assert row.load_builder() is not None
    assert {*row.options, *row.defaults} <= set(options_class(row.family).declared())
    options = train_options(name, {})
    assert all(getattr(options, option) == value for option, value in row.defaults.items())


def test_the_command_has_every_option_and_architecture():
    declared = {name for family in Family for name in options_class(family).declared()}
    assert declared < {parameter.name for parameter in command.params}
    lines = run("train", "--help").stdout.decode().splitlines()
    assert set(ARCHITECTURES) < {line.split()[0] for line in lines if line.strip()}
    headings = [line for line in lines if line.endswith(":") and not line.startswith(" ")]
    assert headings[:2] == ["Options:", "Photo models:"] and "Scene models:" in headings


@pytest.mark.parametrize(
    ("arch", "options", "message"),
    [
        ("probe", {"epochs": 3}, "--epochs is for --arch cnn, bilinear"),
        ("tean", {"fusion": "final"}, "--fusion is for --arch dain$"),
        ("dain", {"fusion": "final", "combine": "max"}, "combines no maps"),
        ("dep", {"batch_size": 1}, "--batch-size takes a whole number from 2"),
        ("dep", {"backbone": ["a", "b"]}, "takes one --backbone"),
        ("probe", {"weights": "one"}, "--weights once for each backbone"),
        ("s3c", {"patch_size": 40}, "3 to 32"),
        ("fcn", {"size": 100}, "64, 96, 128"),
        ("anglnet", {"stacks": 0}, "--stacks takes a whole number from 1 to 3"),
        ("vit", {}, "there is no --arch vit"),
    ],
)
def test_wrong_options_are_refused_before_any_input_is_read(arch, options, message):
    with pytest.raises(UsageError, match=message):
        train("no such folder", "m", arch=arch, **options)


def test_a_misspelt_keyword_is_not_ignored():
    with pytest.raises(TypeError, match="epoch"):
        train("no such folder", "m", arch="dep", epoch=3)


def test_a_given_option_wins_over_the_architectures_default(manifest, tmp_path):
    assert train_options("anglnet", {}).histograms and not train_options("anglnet", {"histograms": False}).histograms
    run("train", manifest, "--arch", "lbp", "--pattern", "Uniform", "-o", tmp_path / "m")
    description = info(tmp_path / "m", tmp_path / "i.json")
    assert description["settings"]["pattern"] == description["encoder"]["coding"]["pattern"] == "uniform"


def test_a_piped_photo_is_named_by_a_dash(model, photos):
    [row] = rows_of(run("predict", "-m", model, "-", stdin=(photos / "dots/00.jpg").read_bytes()).stdout)
    assert list(row) == ["path", "pred", "prob", "novel", "novelty", "model"]
    assert (row["path"], row["pred"]) == ("-", "dots")


def test_importing_matcli_leaves_the_environment_alone():
    script = "import os; before = dict(os.environ); import matcli.photo.sessions; assert os.environ == before"
    clean = {"PATH": "/usr/bin", "PYTHONPATH": ":".join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script], env=clean).returncode == 0
