"""Drawing a dictionary's atoms as a sheet of tiles, with an atom's scales side by side (Li and Fritz's Figure 1)."""

import math
from collections.abc import Mapping

import numpy as np
from skimage.util import montage

from matcli.coding.branches import TEXTON_BRANCH, Branch, PatchBranch
from matcli.coding.codes import DictionaryCode, code_of
from matcli.coding.lbp import ternary_squares
from matcli.coding.spec import CodingSpec
from matcli.coding.textons import mr8_filters
from matcli.report.pictures import WHITE, side_by_side

_MIN_TILE_SIDE = 32  # Pixels. Smaller atoms are enlarged by a whole factor.
_ATOM_GAP = 4  # Pixels between atoms, besides each atom's own margin.
_SCALE_GAP = 1  # Pixels between the scales of one atom, and around them.


def filter_sheet(arch: str, spec: CodingSpec, weights: Mapping[str, np.ndarray], size: int) -> np.ndarray:
    """Return a picture of as many atoms as fit in a square of `size` pixels, the most used first.

    Each of the encoder's dictionaries gets a square. For textons, the picture shows the filter bank.
    """
    code = code_of(arch)
    assert isinstance(code, DictionaryCode)
    return side_by_side([_sheet(_atom_pictures(branch, weights), size) for branch in code.branches(spec)])


def _atom_pictures(branch: Branch, weights: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return a dictionary as atoms x scales x height x width x channels, with the most used atom first."""
    if branch is TEXTON_BRANCH:
        return mr8_filters()[:, None, :, :, None]
    atoms = weights[f"{branch.name}.atoms"]
    if not isinstance(branch, PatchBranch):  # Ternary patterns.
        return ternary_squares(atoms - 0.5)[:, None, :, :, None]
    bias = weights.get(f"{branch.name}.bias", np.zeros(len(atoms)))  # The higher, the more often an atom is used.
    scales = atoms[np.argsort(-bias, kind="stable")].reshape(len(atoms), len(branch.codings[0]), -1)
    shape = (branch.size, branch.size, 3 if branch.colour else 1)
    return scales[..., : math.prod(shape)].reshape(*scales.shape[:2], *shape)  # Any levels are left out.


def _sheet(atoms: np.ndarray, size: int) -> np.ndarray:
    """Return a montage of the first of atoms x scales x height x width x channels that fit in `size` pixels."""
    height, width = _tile(atoms[0]).shape[:2]
    columns = max(min(size // (width + _ATOM_GAP), len(atoms)), 1)
    max_rows = max(size // (height + _ATOM_GAP), 1)
    tiles = [_tile(atom) for atom in atoms[: columns * max_rows]]
    rows = math.ceil(len(tiles) / columns)
    sheet = montage(tiles, fill=WHITE, grid_shape=(rows, columns), padding_width=_ATOM_GAP, channel_axis=-1)
    margin = _ATOM_GAP // 2
    return sheet[margin:-margin, margin:-margin]


def _tile(atom: np.ndarray) -> np.ndarray:
    """Return a picture of one atom of scales x height x width x channels, at full contrast with 0 as mid-grey."""
    zoom = math.ceil(_MIN_TILE_SIDE / atom.shape[1])
    levels = 127.5 * (1 + atom / np.abs(atom).max().clip(1e-12))
    scales = np.broadcast_to(levels.astype(np.uint8), (*atom.shape[:3], 3)).repeat(zoom, 1).repeat(zoom, 2)
    return montage(scales, fill=WHITE, grid_shape=(1, len(scales)), padding_width=_SCALE_GAP, channel_axis=-1)
