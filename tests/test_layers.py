"""The layout of the package: imports run downwards, and each folder holds what its name says."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import matcli
from matcli.cli.main import STAGES

ROOT = Path(matcli.__file__).parent
# A module may import from its own folder and from the layers below. Folders of one layer do not import each other.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"stages", "loading"},
    {"report", "simulate"},
    {"audit"},
    {"photo", "scene"},
    {"manifold", "evaluation"},
    {"training"},
    {"classifiers"},
    {"nets", "coding"},
    {"datasets"},
    {"satellite"},
    {"imaging"},
    {"geo"},
    {"tables", "kernels"},
    {"io"},
    {"architectures", "option_values", "tiles", "workers"},
    {"allocator", "errors", "hashing", "progress", "threads"},
    {"__init__"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in ROOT.rglob("*.py")}


def imported_names(file):
    """Every import as a dotted name, those inside functions included."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(file):
    """The modules of matcli that a file imports."""
    for name in imported_names(file):
        if name.startswith("matcli."):
            path = name.removeprefix("matcli.")
            parent = path.rpartition(".")[0]
            candidates = (path, f"{path}.__init__", parent, f"{parent}.__init__".lstrip("."))
            yield next(module for module in candidates if module in MODULES)


def folder_of(module):
    return module.partition(".")[0]


def test_every_folder_has_a_layer():
    assert set(map(folder_of, MODULES)) == set(DEPTH)


def test_imports_run_downwards():
    wrong = [
        f"{module} imports {other}"
        for module, file in MODULES.items()
        for other in own_imports(file)
        if folder_of(other) != folder_of(module) and DEPTH[folder_of(other)] <= DEPTH[folder_of(module)]
    ]
    assert wrong == []


def test_no_modules_import_each_other_in_a_circle():
    order = TopologicalSorter({module: set(own_imports(file)) for module, file in MODULES.items()}).static_order()
    assert set(order) == set(MODULES)


def test_only_the_command_line_knows_click():
    users = {module for module, file in MODULES.items() if "click" in map(folder_of, imported_names(file))}
    assert set(map(folder_of, users)) == {"cli"}


def test_stages_holds_one_module_for_each_command():
    stages = {file.stem for file in (ROOT / "stages").glob("*.py")} - {"__init__"}
    assert stages == {name.replace("-", "_") for name in STAGES}


@pytest.mark.parametrize("stage", ["train", "predict"])
def test_help_loads_nothing_heavy(stage):
    script = f"import sys, matcli.cli.{stage}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert f"matcli.cli.{stage}" in loaded and "numpy" not in loaded
