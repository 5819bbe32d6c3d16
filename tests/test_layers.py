"""Imports run downwards only, and only the command line knows click."""

import ast
from pathlib import Path

import matcli

LAYERS = [
    {"__main__"},
    {"cli"},
    {"stages"},
    {"report", "simulate"},
    {"learn"},
    {"nets", "coding"},
    {"datasets"},
    {"imaging", "satellite"},
    {"io"},
    {"__init__", "errors", "kernels", "option_values", "progress", "threads", "tiles"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def test_imports_run_downwards():
    root = Path(matcli.__file__).parent
    for file in root.rglob("*.py"):
        own = file.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in (f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names):
                    package, _, rest = name.partition(".")
                    assert package != "click" or own == "cli", file
                    assert package != "matcli" or DEPTH.get(rest.partition(".")[0], 99) >= DEPTH[own], f"{file}: {name}"
