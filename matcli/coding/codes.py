"""What each architecture without pretrained weights consists of. The table of architectures names these."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from matcli.architectures import ARCHITECTURES
from matcli.coding.branches import SHARP, Branch
from matcli.coding.lbp import lbp_features
from matcli.coding.patches import Scale
from matcli.coding.spec import CodingSpec

_STACKED_SCALES = (SHARP, Scale(1, 1), Scale(1, 2))
_PYRAMID = (SHARP, Scale(1.7, 2), Scale(3.9, 4))  # Blurred more than sampling needs, so that the levels differ.
_COLOUR_PATCH = 6  # The largest side of a colour patch, in pixels.


@dataclass(frozen=True)
class FixedCode:
    """Features that need no learning. `features` takes a grey photo and the `--pattern` to a vector."""

    features: Callable[[np.ndarray, str], np.ndarray]
    min_stride: int = 6


@dataclass(frozen=True)
class DictionaryCode:
    """Features that pool the codes of a learned dictionary over a photo.

    Attributes:
        method: `module:name` of the `Method` that learns and applies the dictionary. Importing it loads torch.
        codings: As in `Branch`.
        source: What is coded: `grey` patches, or the filter responses of `texton`s.
        min_stride: The smallest default stride, in pixels. Slower codes have a larger one.
    """

    method: str
    codings: tuple[tuple[Scale, ...], ...] = ((SHARP,),)
    source: str = "grey"
    min_stride: int = 6

    def branches(self, spec: CodingSpec) -> list[Branch]:
        """Return what each of the encoder's dictionaries sees of a photo."""
        branches = [Branch(self.source, spec.patch_size, self.codings)]
        if spec.colour:
            branches.append(Branch("colour", min(_COLOUR_PATCH, spec.patch_size), ((SHARP,),)))
        return branches


S3C = DictionaryCode("matcli.coding.dictionaries:SPIKE_AND_SLAB")
S4C = DictionaryCode(S3C.method, codings=tuple((scale,) for scale in _STACKED_SCALES), min_stride=8)
MS4C = DictionaryCode(S3C.method, codings=(_PYRAMID,))
KMEANS = DictionaryCode("matcli.coding.dictionaries:KMEANS")
TEXTON = DictionaryCode(KMEANS.method, source="texton", min_stride=4)
AUTOENCODER = DictionaryCode("matcli.coding.dictionaries:AUTOENCODER")
SPARSE = DictionaryCode("matcli.coding.dictionaries:LASSO", min_stride=12)
LBP = FixedCode(partial(lbp_features, multi_scale=False))
MLBP = FixedCode(partial(lbp_features, multi_scale=True))


def code_of(arch: str) -> FixedCode | DictionaryCode:
    """Return the code of an architecture without pretrained weights."""
    return ARCHITECTURES[arch].load_builder()
