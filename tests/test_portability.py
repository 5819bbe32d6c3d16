"""What matcli does without /proc and the GNU tools. Their absence is simulated; none of this runs on macOS itself."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from matcli.stages.example import PIPELINES
from tests.support import rows_of, touch

WITHOUT_PROC = """
import os, sys

def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(("/proc/", "/sys/")):
        print("refused", arguments[0])
        raise FileNotFoundError(2, "No such file or directory", arguments[0])

sys.addaudithook(refuse)
vars(os).pop("sched_getaffinity", None)
from matcli.cli.main import main
main()
"""

COMMON_TOOLS = ["bash", "cat", "cksum", "echo", "getconf", "make", "mkdir", "perl", "rm", "sleep", "sort", "touch"]
GNU_OPTIONS = {"find": "-printf", "stat": "-c"}


def test_a_stage_writes_its_output_without_proc(photos, tmp_path):
    command = [sys.executable, "-c", WITHOUT_PROC, "index", photos, "-o", tmp_path / "photos.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "refused /proc/" in result.stdout
    assert len(rows_of(tmp_path / "photos.csv")) == 36
    assert [path.name for path in tmp_path.iterdir()] == ["photos.csv"]


@pytest.fixture(params=["installed tools", "no GNU tools"])
def make(request, here, tmp_path_factory):
    """A function that runs some rules after common.mk, and returns the output."""
    environment = {name: value for name, value in os.environ.items() if name != "SLURM_CPUS_PER_TASK"}
    if request.param == "no GNU tools":
        if not shutil.which("perl"):
            pytest.skip("needs Perl")
        folder = tmp_path_factory.mktemp("bin")
        for tool in COMMON_TOOLS:
            (folder / tool).symlink_to(shutil.which(tool))
        for tool, option in GNU_OPTIONS.items():
            script = f'#!/bin/sh\ncase " $* " in *" {option} "*) exit 1 ;; esac\nexec {shutil.which(tool)} "$@"\n'
            (folder / tool).write_text(script)
            (folder / tool).chmod(0o755)
        environment["PATH"] = str(folder)

    def run(rules, *arguments):
        Path("Makefile").write_text(f"include {PIPELINES / 'common.mk'}\n{rules}")
        command = ["make", "-s", "DATA=my data", "OUT=my-out", *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0 and result.stderr == "", result.stderr
        return result.stdout

    return run


def test_a_folder_state_follows_its_files(make):
    touch(Path(), "my data/a/1.jpg", "my data/a/2.jpg", "my data/out/old.csv")
    Path("my-out").symlink_to("my data/out")
    os.utime("my data/a/1.jpg", (1e9, 1e9))
    rules = "all: ; echo $(call state_of,$(data))"
    first = make(rules)
    touch(Path(), "my data/.DS_Store", "my data/out/new.csv")
    assert make(rules) == first
    os.utime("my data/a/1.jpg", (1e9, 1e9 + 0.25))
    second = make(rules)
    Path("my data/a/2.jpg").rename("my data/a/3.jpg")
    assert len({first, second, make(rules)}) == 3


def test_the_state_of_flags_follows_their_input_files(make):
    touch(Path(), "my labels.SHP", "my labels.dbf", "report.html")
    os.utime("my labels.dbf", (1e9, 1e9))
    rules = "all: ; echo $(call files_state,--aoi='my labels.SHP' --report report.html)"
    first = make(rules)
    Path("report.html").write_text("new")
    assert make(rules) == first
    os.utime("my labels.dbf", (1e9, 1e9 + 0.25))
    assert make(rules) != first


def test_heavy_recipes_take_turns_and_light_ones_do_not(make):
    Path("my-out/.settings").mkdir(parents=True)
    Path("alone.sh").write_text("set -e; mkdir busy; sleep 0.2; rm -r busy; echo $OMP_NUM_THREADS")
    Path("together.sh").write_text("touch $1; for _ in {1..200}; do [ -e $2 ] && exit; sleep 0.05; done; exit 1")
    cores = make("all: a b\na b: ; $(heavy) alone.sh", "-j2", "MATCLI=bash").split()
    assert len(cores) == 2 and int(cores[0]) >= 1
    make("all: a b\na: ; $(light) together.sh x y\nb: ; $(light) together.sh y x", "-j2", "MATCLI=bash")
