"""A dictionary's atoms as a sheet of tiles, with a joint atom's scales side by side (Li and Fritz's Figure 1)."""

import math
from collections.abc import Mapping

import numpy as np

from matcli.coding.codes import DictionaryCode, code_of
from matcli.coding.spec import CodingSpec
from matcli.coding.textons import mr8_filters
from matcli.report.pictures import side_by_side

_SMALLEST_TILE = 32


def filter_sheet(arch: str, spec: CodingSpec, weights: Mapping[str, np.ndarray], size: int) -> np.ndarray:
    """As many as fit in `size` pixels, the most used first. For textons, the filter bank."""
    code = code_of(arch)
    assert isinstance(code, DictionaryCode)
    if code.source == "texton":
        return _sheet(mr8_filters()[:, None, :, :, None], size)
    sheets = []
    for branch in code.branches(spec):
        atoms = weights[f"{branch.name}.atoms"]
        atoms = atoms[np.argsort(-weights.get(f"{branch.name}.bias", np.zeros(len(atoms))), kind="stable")]
        sheets.append(_sheet(atoms.reshape(len(atoms), len(branch.codings[0]), branch.size, branch.size, -1), size))
    return side_by_side(sheets)


def _sheet(atoms: np.ndarray, size: int) -> np.ndarray:
    """From atoms x scales x height x width x channels."""
    zoom = math.ceil(_SMALLEST_TILE / atoms.shape[2])
    atoms = atoms / np.abs(atoms).max((1, 2, 3, 4), keepdims=True).clip(1e-12)
    height, width = atoms.shape[2] * zoom + 6, atoms.shape[1] * (atoms.shape[3] * zoom + 1) + 5
    across = max(min(size // width, len(atoms)), 1)
    atoms = atoms[: across * max(size // height, 1)].repeat(zoom, 2).repeat(zoom, 3)
    sheet = np.full((math.ceil(len(atoms) / across) * height, across * width, 3), 255, np.uint8)
    for number, scales in enumerate(atoms):
        for place, tile in enumerate(scales):
            top, left = number // across * height + 3, number % across * width + 3 + place * (tile.shape[1] + 1)
            sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = 127.5 * (1 + tile)
    return sheet
