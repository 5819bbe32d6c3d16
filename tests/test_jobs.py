"""Shards, stopping and carrying on, and several processes."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from matcli.errors import InputError
from matcli.io import checkpoints
from matcli.io.arrays import read_arrays
from matcli.photo import encoding
from matcli.progress import set_display
from matcli.stages.evaluate import evaluate
from matcli.stages.features import features
from matcli.stages.predict import predict
from matcli.stages.split import split
from matcli.stages.train import train
from tests.support import COMMAND, refusal, run


def test_shards_join_to_the_single_run(manifest, model, tmp_path):
    def joined(files):
        split(files, tmp_path / "joined.npz", resplit=True)
        return (tmp_path / "joined.npz").read_bytes()

    features(manifest, model, tmp_path / "all.npz", split="test")
    predict(manifest, model, tmp_path / "all.csv", split="test")
    for total in (3, 13):  # The last of 13 is empty.
        parts = [tmp_path / f"{number}.npz" for number in range(total)]
        for number, part in enumerate(parts):
            features(manifest, model, part, split="test", shard=f"{number}/{total}")
            predict(part, model, part.with_suffix(".csv"), shard=f"{number}/{total}")
        assert joined(parts[::-1]) == joined(tmp_path / "all.npz")
        tables = [part.with_suffix(".csv") for part in parts]
        assert evaluate(tables, tmp_path / "a.json") == evaluate(tmp_path / "all.csv", tmp_path / "b.json")
    assert "shard 0 of its 13 is missing" in refusal("evaluate", *tables[1:])
    with pytest.raises(InputError, match="twice"):
        joined([*parts, parts[0]])
    features(manifest, model, parts[0], shard="0/13")
    with pytest.raises(InputError, match="other inputs or settings"):
        joined(parts)


def test_training_carries_on_to_the_same_weights(manifest, tiny, tmp_path, stop_at, caplog):
    options = {"arch": "dep", "recipe": "paper", "head_epochs": 1, "epochs": 2, "batch_size": 8, **tiny}
    train(manifest, tmp_path / "whole.safetensors", **options)
    caplog.set_level("INFO", "matcli")
    for label, step, seed in (("fine-tuning", 1, 5), ("training the head", 4, 0), ("fine-tuning", 10, 0)):
        stop_at(label, step)
        with pytest.raises(SystemExit):
            train(manifest, tmp_path / "m.safetensors", seed=seed, **options)
    set_display(None)
    train(manifest, tmp_path / "m.safetensors", **options)
    assert "fine-tuning: carrying on from step 11 of 18" in caplog.text and "from step 2 of" not in caplog.text
    assert (tmp_path / "m.safetensors").read_bytes() == (tmp_path / "whole.safetensors").read_bytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.safetensors", "whole.safetensors"]


def test_features_encodes_only_the_rest(manifest, model, tmp_path, stop_at, monkeypatch):
    features(manifest, model, tmp_path / "whole.npz")
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN_SAVES", 1e-9)
    stop_at("encoding photos", 20)
    with pytest.raises(SystemExit):
        features(manifest, model, tmp_path / "f.npz")
    set_display(None)
    loads, load = [], encoding.load_picture
    monkeypatch.setattr(encoding, "load_picture", lambda *given: loads.append(1) or load(*given))
    features(manifest, model, tmp_path / "f.npz")
    assert len(loads) == 36 - 21
    assert np.array_equal(*(read_arrays(tmp_path / name, "")[0]["features"] for name in ("f.npz", "whole.npz")))
    assert len(list(tmp_path.iterdir())) == 2


def test_the_next_run_clears_what_a_killed_one_left_but_not_a_live_one(manifest, model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("out", "temporary"):
        (tmp_path / name).mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "temporary")}

    def left():
        run("info", "-", "-o", tmp_path / "out/other.json", stdin=manifest.read_bytes(), env=environment)
        return [path.parent.name for path in tmp_path.glob("*/.*")]

    with subprocess.Popen(
        [*COMMAND, "info", tmp_path / "pipe", "-o", tmp_path / "out/a.json"], env=environment
    ) as stuck:
        while len(list(tmp_path.glob("*/.*/files"))) < 2:
            time.sleep(0.05)
        while_alive = left()
        stuck.kill()
    assert sorted(while_alive) == ["out", "temporary"] and left() == []


@pytest.mark.parametrize("nodes", [1, 2])
def test_two_processes_match_one_at_the_same_total_batch(nodes, manifest, tiny, tmp_path):
    options = {"arch": "cnn", "epochs": 3, "stages": 2, "lr": 0.01, "batch_size": 7, **tiny}
    train(manifest, tmp_path / "one.safetensors", **options)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--nproc-per-node={2 // nodes}"]
    # The nodes meet as they do under distributed.sbatch, but on the loopback address.
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{20000 + os.getpid() % 9000 + nodes}"]
    command = [*launcher, *meeting, "--rdzv-id=1", "--local-addr=127.0.0.1", "-m", "matcli", "train", manifest, *flags]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    jobs = [subprocess.Popen([*command, "-o", tmp_path / "two.safetensors"], env=environment) for _ in range(nodes)]
    try:
        assert [job.wait(timeout=240) for job in jobs] == [0] * nodes
    finally:
        for job in jobs:
            job.terminate()
    one, two, start = map(load_file, (tmp_path / "one.safetensors", tmp_path / "two.safetensors", tiny["weights"]))
    name = "layer4.0.conv1.weight"
    trained = [model[f"encoder.backbone.net.{name}"] for model in (one, two)]
    assert np.linalg.norm(trained[0] - trained[1]) < 0.01 * np.linalg.norm(trained[0] - start[name])
