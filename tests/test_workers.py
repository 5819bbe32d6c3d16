"""Worker processes, and the large batches of `diffimg` that run in them."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from matcli.errors import InputError
from matcli.stages import diffimg as stage
from matcli.threads import ordered_map
from matcli.workers import Workers
from tests.test_differences import save_pair


def test_each_thread_keeps_one_process_until_the_block_ends():
    with Workers() as workers:
        ids = set(ordered_map(lambda _: workers.call(os.getpid), range(20), workers=2))
    assert len(ids) == 2
    for process_id in ids:
        with pytest.raises(ProcessLookupError):
            os.kill(process_id, 0)


def test_an_error_reaches_the_caller_and_a_killed_worker_is_named():
    with Workers() as workers:
        with pytest.raises(FileNotFoundError, match="absent"):
            workers.call(os.stat, "absent")
        with pytest.raises(InterruptedError, match="lower --threads"):
            workers.call(signal.raise_signal, signal.SIGKILL)


def test_a_script_runs_once_and_its_worker_does_not_outlive_it(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import signal\n"
        "from matcli.workers import Workers\n"
        "with Workers() as workers:\n"
        "    print(workers.call(abs, -3), flush=True)\n"
        "    signal.raise_signal(signal.SIGKILL)\n"
    )
    # The worker shares standard error, so this returns only once it has ended too.
    result = subprocess.run([sys.executable, script], capture_output=True, timeout=60, check=False)
    assert (result.stdout, result.stderr) == (b"3\n", b"")


def test_a_batch_in_processes_equals_one_on_threads(here, monkeypatch):
    first, second = save_pair(Path("one"), 0), save_pair(Path("two"), 1)
    Path("broken.png").write_text("no photo")
    lines = [first, second, (first[0], second[1]), (first[0], "broken.png")]
    Path("m.csv").write_text("path,offset\n" + "".join(f"{a},{b}\n" for a, b in lines))
    expected = stage.diffimg("m.csv", output="threads.csv", out_dir="threads", skip_unreadable=True)

    monkeypatch.setattr(stage, "_MIN_PAIRS_FOR_PROCESSES", 1)
    monkeypatch.setattr(stage, "_MIN_PAIRS_PER_PROCESS", 1)
    monkeypatch.setattr(stage, "thread_count", lambda: 2)
    monkeypatch.setattr(stage, "registered_pair", None)  # Only another process can still register a pair.
    found = stage.diffimg("m.csv", output="processes.csv", out_dir="processes", skip_unreadable=True)
    assert found == expected
    assert (len(found["pairs"]), len(found["failed"])) == (2, 2)
    files = [{path.name: path.read_bytes() for path in Path(name).iterdir()} for name in ("threads", "processes")]
    assert files[0] == files[1]
    with pytest.raises(InputError, match=r"broken\.png.*--skip-unreadable"):
        stage.diffimg("m.csv", output="refused.csv", out_dir="processes")
