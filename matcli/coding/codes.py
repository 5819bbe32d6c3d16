"""What each architecture without pretrained weights consists of. The table of architectures names these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from matcli.architectures import ARCHITECTURES
from matcli.coding.branches import SHARP, TERNARY_BRANCH, TEXTON_BRANCH, Branch, PatchBranch
from matcli.coding.lbp import lbp_features
from matcli.coding.patches import Scale
from matcli.coding.spec import CodingSpec

_STACKED_SCALES = ((SHARP,), (Scale(1, 1),), (Scale(1, 2),))
_PYRAMID = (SHARP, Scale(1.7, 2), Scale(3.9, 4))  # Blurred more than sampling needs, so that the levels differ.
_COLOUR_PATCH = 6  # The largest side of a colour patch, in pixels.
_HALF_SIZE = ((Scale(1, 2),),)
_fisher_branch = partial(PatchBranch, mirrored=True, keeps_stride=True)
_FISHER_BRANCHES = (
    _fisher_branch("grey", 8),
    _fisher_branch("colour", 4, colour=True, with_levels=True),
    _fisher_branch("half-grey", 6, _HALF_SIZE, with_levels=True),
    _fisher_branch("half-colour", 4, _HALF_SIZE, colour=True, with_levels=True),
)


@dataclass(frozen=True)
class FixedCode:
    """Features that need no learning. `features` takes a grey photo and the `--pattern` to a vector."""

    features: Callable[[np.ndarray, str], np.ndarray]
    min_stride: int = 6


def _patch_branches(spec: CodingSpec, codings: tuple[tuple[Scale, ...], ...] = ((SHARP,),)) -> list[Branch]:
    """Return the branch of grey patches with these `codings`, and that of colour patches if it is asked for."""
    branches: list[Branch] = [PatchBranch("grey", spec.patch_size, codings)]
    if spec.colour:
        branches.append(PatchBranch("colour", min(_COLOUR_PATCH, spec.patch_size), colour=True))
    return branches


@dataclass(frozen=True)
class DictionaryCode:
    """Features that pool the codes of learned dictionaries over a photo.

    Attributes:
        method: `module:name` of the `Method` that learns and applies a dictionary. Importing it loads torch.
        branches: Returns what each of the encoder's dictionaries sees of a photo.
        min_stride: The smallest default stride, in pixels. Slower codes have a larger one.
        is_fisher_vector: Whether the features tell how the atoms fail to explain the photo, as in `fisher_vector`, and
            not how much they are used.
    """

    method: str
    branches: Callable[[CodingSpec], Sequence[Branch]] = _patch_branches
    min_stride: int = 6
    is_fisher_vector: bool = False


S3C = DictionaryCode("matcli.coding.dictionaries:POSITIVE_SPIKE_AND_SLAB")
S4C = DictionaryCode(S3C.method, partial(_patch_branches, codings=_STACKED_SCALES), min_stride=8)
MS4C = DictionaryCode(S3C.method, partial(_patch_branches, codings=(_PYRAMID,)))
FV_S3C = DictionaryCode(
    "matcli.coding.dictionaries:SPIKE_AND_SLAB", lambda spec: _FISHER_BRANCHES, is_fisher_vector=True
)
KMEANS = DictionaryCode("matcli.coding.dictionaries:KMEANS")
TEXTON = DictionaryCode(KMEANS.method, lambda spec: [TEXTON_BRANCH], min_stride=4)
LQP = DictionaryCode(KMEANS.method, lambda spec: [TERNARY_BRANCH], min_stride=3)
AUTOENCODER = DictionaryCode("matcli.coding.dictionaries:AUTOENCODER")
SPARSE = DictionaryCode("matcli.coding.dictionaries:LASSO", min_stride=12)
LBP = FixedCode(partial(lbp_features, multi_scale=False))
MLBP = FixedCode(partial(lbp_features, multi_scale=True))


def code_of(arch: str) -> FixedCode | DictionaryCode:
    """Return the code of an architecture without pretrained weights."""
    return ARCHITECTURES[arch].load_builder()
