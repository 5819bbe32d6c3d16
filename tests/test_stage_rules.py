"""The rules that every stage keeps: pipes, whole outputs, exit codes, threads, light start-up."""

import os
import pty
import signal
import subprocess
import threading
import time

import pytest

from matcli.cli.main import STAGES
from matcli.errors import InputError
from matcli.io import streams
from matcli.threads import allotted_cpus, cgroup_cpu_limits, ordered_map
from tests.support import COMMAND, modules_loaded_by, refusal, rows_of, run, touch


@pytest.mark.parametrize("stage", [None, *STAGES])
def test_help_loads_nothing_heavy(stage):
    arguments = [stage, "--help"] if stage else ["--help"]
    assert not {"numpy", "torch", "rasterio", "tqdm"} & modules_loaded_by(*arguments)
    assert b"Example" in run(*arguments).stdout


def test_prediction_needs_neither_torch_nor_rasterio(model, photos):
    loaded = modules_loaded_by("predict", "-m", model, photos / "bars/00.jpg")
    assert "onnxruntime" in loaded
    assert not {"torch", "timm", "rasterio", "sklearn"} & loaded


def test_bad_usage_exits_with_2(photos):
    assert b"--fold" in run("split", photos, "--folds", "3", code=2).stderr
    run("no-such-stage", code=2)


def test_ranges_are_put_in_words(photos):
    text = " ".join(run("split", "--help").stdout.decode().split())
    assert "[above 0 and below 1]" in text and "[at least 2]" in text and "[1 to 4096]" in text and "<" not in text
    for seed in (-1, 2**32, "x"):
        assert b"a whole number from 0 to 4294967295" in run("split", photos, "--seed", seed, code=2).stderr


def test_failure_keeps_the_old_output_and_leaves_nothing(tmp_path):
    target = tmp_path / "out.txt"
    target.write_text("old")
    with pytest.raises(RuntimeError), streams.output(target) as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_output_makes_folders_and_keeps_permissions_and_links(tmp_path):
    target, link = tmp_path / "a/b/out.txt", tmp_path / "link"
    with streams.output(target) as scratch:
        scratch.write_text("first")
    target.chmod(0o600)
    link.symlink_to(target)
    with streams.output(link) as scratch:
        scratch.write_text("second")
    assert link.is_symlink() and target.read_text() == "second" and target.stat().st_mode & 0o777 == 0o600


def test_named_pipe_is_written_not_replaced(photos, tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()))
    reader.start()
    run("index", photos, "-o", pipe)
    reader.join()
    assert pipe.is_fifo() and len(rows_of(received[0])) == 36


def test_output_never_replaces_an_input(manifest, model, photos):
    for victim in (manifest, model, photos / "bars/00.jpg"):
        before = victim.read_bytes()
        assert "also an input" in refusal("predict", "-m", model, manifest, "-o", victim)
        assert victim.read_bytes() == before


def test_redirected_standard_input_is_protected_too(manifest):
    with manifest.open() as stdin:
        result = subprocess.run([*COMMAND, "split", "-", "--resplit", "-o", manifest], stdin=stdin, capture_output=True)
    assert result.returncode == 1 and b"also an input" in result.stderr


def test_folder_as_output_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder"), streams.output(tmp_path):
        pass


def test_binary_is_refused_on_a_terminal(model, photos):
    controller, terminal = pty.openpty()
    result = subprocess.run([*COMMAND, "features", photos, "-m", model], stdout=terminal, stderr=subprocess.PIPE)
    os.close(controller), os.close(terminal)
    assert result.returncode == 2 and b"binary" in result.stderr


def test_closed_pipe_ends_quietly(photos):
    process = subprocess.Popen([*COMMAND, "index", photos], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert process.stderr.read() == b""
    assert process.wait() == 128 + signal.SIGPIPE


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs /dev/full")
def test_full_disk_is_one_line(photos):
    assert "No space left" in refusal("index", photos, "-o", "/dev/full")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_cleans_up(number, model, photos, tmp_path):
    paths = tmp_path / "paths.txt"
    paths.write_text(f"{photos / 'bars/00.jpg'}\n" * 50_000)
    process = subprocess.Popen(
        [*COMMAND, "predict", "-m", model, paths, "-o", tmp_path / "out/p.csv"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    while not list(tmp_path.glob("out/.*")):
        assert process.poll() is None
        time.sleep(0.01)
    time.sleep(0.1)
    process.send_signal(number)
    assert process.communicate()[1] == b""
    assert process.returncode == 128 + number and not list((tmp_path / "out").iterdir())


def test_failed_stage_sends_no_half_table(model, photos, tmp_path):
    touch(tmp_path, "empty.jpg")
    assert "empty.jpg" in refusal("predict", "-m", model, photos / "bars/00.jpg", tmp_path / "empty.jpg")


def test_quiet_silences_messages(tmp_path):
    table = b"label,pred\na,a\n"
    assert b"accuracy" in run("evaluate", "-", stdin=table).stderr
    assert run("evaluate", "-", "-q", stdin=table).stderr == b""


def test_quiet_training_prints_nothing_as_its_libraries_unload(photos, tiny, tmp_path):
    options = [f"--{name}={value}" for name, value in tiny.items()]
    assert run("train", photos, *options, "-q", "-o", tmp_path / "model.safetensors").stderr == b""


def test_scheduler_allocation_is_respected(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert allotted_cpus() == 1


V1_QUOTA = {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "limits"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, (2,)),
        ("0::/job/step", {"job/cpu.max": "400000 100000\n", "job/step/cpu.max": "max 100000\n"}, (4,)),
        ("0::/job", {"other/cpu.max": "100000 100000\n"}, ()),
        ("5:cpuset:/x\n4:cpu,cpuacct:/docker/a:b\n0::/", V1_QUOTA, (3,)),
        ("4:cpu:/job", {name.replace("/", "/job/"): text for name, text in V1_QUOTA.items()}, (3,)),
        ("4:cpu:/", V1_QUOTA | {"cpu/cpu.cfs_quota_us": "-1\n"}, ()),
    ],
)
def test_cpu_quotas_of_both_cgroup_versions(membership, files, limits, tmp_path):
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_cpu_limits(tmp_path) == limits


def test_ordered_map_keeps_order_and_reads_little_ahead():
    taken = []
    results = ordered_map(lambda number: -number, (taken.append(n) or n for n in range(1000)), workers=2, ahead=4)
    assert [next(results) for _ in range(10)] == [-number for number in range(10)]
    assert len(taken) <= 15


def test_prediction_leaves_no_telemetry_behind(model, photos, tmp_path):
    environment = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    assert b"bars" in run("predict", "-m", model, photos / "bars/00.jpg", env=environment).stdout
    assert list(tmp_path.iterdir()) == []
