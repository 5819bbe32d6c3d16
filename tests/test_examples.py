"""The scripts in examples/, the examples in --help, and shell completion."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from matcli.cli.main import STAGES, main

EXAMPLES = Path(__file__).parents[1] / "examples"
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@pytest.mark.parametrize("name", ["shards.sh", "sparse_labels.sh", "python_api.py"])
def test_a_script_runs_to_its_metrics(name, tmp_path):
    interpreter = "bash" if name.endswith(".sh") else sys.executable
    subprocess.run([interpreter, EXAMPLES / name, tmp_path / "work"], check=True, env=ENVIRONMENT)
    assert json.loads((tmp_path / "work/metrics.json").read_text())["accuracy"] > 0.6


@pytest.mark.parametrize("stage", STAGES)
def test_help_has_an_example(stage):
    assert f"matcli {stage} " in main.get_command(None, stage).help.partition("Example")[2]


def test_the_shell_completes_stages_and_choices():
    for words, expected in (("matcli embed", "embed-manifold"), ("matcli train --classifier ex", "exp-chi2")):
        request = {"_MATCLI_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert subprocess.check_output(["matcli"], env=ENVIRONMENT | request, text=True).split() == [
            f"plain,{expected}"
        ]
