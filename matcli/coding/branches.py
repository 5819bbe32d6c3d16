"""What each dictionary of an encoder sees of a photo. A photo is height x width x 3, with float32 RGB on 0..1."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from matcli.coding.lbp import ternary_patterns
from matcli.coding.patches import Patches, Scale, grey
from matcli.coding.textons import mr8_responses

SHARP = Scale(0, 1)  # The photo as it is.
_SAMPLING_STRIDE = 12  # Pixels between the filter responses or patterns that a dictionary may learn from.

type Blocks = Iterator[np.ndarray]  # The descriptors that are pooled together, in blocks of descriptors x features.


@dataclass(frozen=True)
class PatchBranch:
    """The input of a dictionary of patches.

    Attributes:
        name: What a model file calls the dictionary.
        size: The side of a patch, in pixels.
        codings: Each item lists the scales that are joined in one patch, and gives one part of the feature vector.
            The dictionary learns from the first.
        colour: Whether the patches are in colour.
        with_levels: Whether a patch also tells its mean colour and its contrast, as in `Patches`.
        mirrored: Whether the patches of the photo's mirror image are pooled with its own.
        keeps_stride: Whether the stride is in the photo's pixels, and not in those of a part's finest scale.
    """

    is_whitened: ClassVar[bool] = True
    name: str
    size: int
    codings: tuple[tuple[Scale, ...], ...] = ((SHARP,),)
    colour: bool = False
    with_levels: bool = False
    mirrored: bool = False
    keeps_stride: bool = False

    def sample(self, photo: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """Return `count` x features patches from random places in a photo."""
        patches = self._patches(photo, self.codings[0])
        return patches.cut(patches.scattered(count, random))

    def parts(self, photo: np.ndarray, stride: int, length: int) -> list[Blocks]:
        """Return the patches for each part of the feature vector, on a grid, in blocks of up to `length`."""
        return [self._blocks(photo, scales, stride, length) for scales in self.codings]

    def _blocks(self, photo: np.ndarray, scales: tuple[Scale, ...], stride: int, length: int) -> Blocks:
        spacing = 1 if self.keeps_stride else min(scale.spacing for scale in scales)
        for view in (photo, photo[:, ::-1]) if self.mirrored else (photo,):
            patches = self._patches(view, scales)
            yield from map(patches.cut, _in_blocks(patches.grid(stride * spacing), length))

    def _patches(self, photo: np.ndarray, scales: tuple[Scale, ...]) -> Patches:
        return Patches(photo, self.size, self.colour, scales, self.with_levels)


@dataclass(frozen=True)
class PixelBranch:
    """The input of a dictionary of hand-crafted descriptors, each of which belongs to one pixel.

    Attributes:
        name: What a model file calls the dictionary.
        describe: Takes a grey photo and a stride, and returns pixels x features for each part of the feature vector.
    """

    is_whitened: ClassVar[bool] = False
    name: str
    describe: Callable[[np.ndarray, int], Sequence[np.ndarray]]

    def sample(self, photo: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """Return `count` x features descriptors, of all the parts, from random places in a photo."""
        return random.choice(np.concatenate(self.describe(grey(photo), _SAMPLING_STRIDE)), count)

    def parts(self, photo: np.ndarray, stride: int, length: int) -> list[Blocks]:
        """Return the descriptors for each part of the feature vector, on a grid, in blocks of up to `length`."""
        return [_in_blocks(part, length) for part in self.describe(grey(photo), stride)]


TEXTON_BRANCH = PixelBranch("texton", lambda photo, stride: [mr8_responses(photo, stride)])
TERNARY_BRANCH = PixelBranch("ternary", ternary_patterns)

type Branch = PatchBranch | PixelBranch


def _in_blocks(rows: np.ndarray, length: int) -> Blocks:
    return (rows[start : start + length] for start in range(0, len(rows), length))
