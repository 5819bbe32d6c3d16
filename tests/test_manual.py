"""The manual is true: its links lead somewhere, its commands are valid, and its walkthroughs run."""

import json
import os
import re
import shlex
import subprocess
from importlib import import_module
from pathlib import Path

import pytest

from matcli.architectures import DEFAULT_ARCHITECTURE, DEFAULT_SCENE_ARCHITECTURE
from matcli.cli.main import STAGES, main
from matcli.option_values import given
from matcli.training.options import train_options

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}
WALKTHROUGHS = [name for name, page in PAGES.items() if "\n## Walkthrough\n" in page.read_text()]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def shell_lines(text, languages=("sh", "console")):
    """The commands in a page's shell blocks. In a console block, the lines without a prompt are output."""
    for language, block in FENCED.findall(text):
        lines = block.replace("\\\n", " ").splitlines()
        if language in languages:
            yield from lines if language == "sh" else (line[2:] for line in lines if line.startswith("$ "))


def matcli_calls(line):
    """The arguments of each call of matcli in a line of shell."""
    lexer = shlex.shlex(re.sub(r"\$\([^()]*\)|\$\{[^}]*\}", "1", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = list(lexer)
    for start, word in enumerate(words[:-1]):
        if word == "matcli" and not words[start + 1].startswith("-"):
            end = next((n for n in range(start, len(words)) if set(words[n]) <= set("|&;<>()")), len(words))
            yield words[start + 1 : end]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_a_file_and_a_heading(name):
    page = PAGES[name]
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_every_command_in_the_manual_is_valid():
    calls = [call for page in PAGES.values() for line in shell_lines(page.read_text()) for call in matcli_calls(line)]
    assert set(STAGES) - {stage for stage, *_ in calls} <= {"plan", "table"}  # Only Make calls those two.
    for stage, *arguments in calls:
        options = main.get_command(None, stage).make_context(stage, arguments).params
        if stage == "train":
            general = ("data", "output", "arch", "where", "held_out", "seed", "device", "precision", "threads", "quiet")
            own = given(**{name: value for name, value in options.items() if name not in general})
            is_for_scenes = {"labels", "legend"} & set(own)
            train_options(
                options["arch"] or (DEFAULT_SCENE_ARCHITECTURE if is_for_scenes else DEFAULT_ARCHITECTURE), own
            )


def test_the_documented_python_names_exist():
    names = set(re.findall(r"`(matcli(?:\.\w+){2,})", PAGES["stages.md"].read_text()))
    assert "matcli.imaging.slic.slic" in names
    for name in names:
        module, _, attribute = name.rpartition(".")
        assert hasattr(import_module(module), attribute) or import_module(name)


def test_every_workflow_has_a_walkthrough():
    assert WALKTHROUGHS == ["angular.md", "coding.md", "maps.md", "photos.md", "satellite.md"]


@pytest.mark.parametrize("name", WALKTHROUGHS)
def test_a_walkthrough_runs(name, photos, tiny, tmp_path, quick_matcli):
    """Simulated photos stand in for the real ones, and a tiny backbone for those that would be downloaded."""
    section = PAGES[name].read_text().split("\n## Walkthrough\n")[1].split("\n## ")[0]
    commands = list(shell_lines(section, ["console"]))
    network = " ".join(f"--{option}={value}" for option, value in tiny.items())
    extra = {"photos.md": network, "angular.md": f"{network} --epochs 0", "coding.md": "--atoms 32"}.get(name, "")
    wrapper = f'matcli() {{ [ "$1" != train ] || set -- "$@" {extra}; {quick_matcli} "$@"; }}'
    (tmp_path / "fmd").symlink_to(photos)
    settings = {
        "TRAIN_FLAGS": f"--backbone {tiny['backbone']} --weights {tiny['weights']}",
        "EXCLUDE": "20150[4-9]*",
        "MATCLI": quick_matcli,
        "MAKEFLAGS": "-j2",
    }
    script = "\n".join(["set -euo pipefail", wrapper, *commands])
    result = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=os.environ | settings, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[-2000:]
    outputs = re.findall(r"(?:-o|--report|--plot) ([^\s$;]+)(?:\s|$)", " ".join(commands))
    assert outputs and all((tmp_path / output).stat().st_size for output in outputs)
    for metrics in tmp_path.rglob("metrics.json"):
        assert json.loads(metrics.read_text())["n"] > 0
