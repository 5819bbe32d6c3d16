"""What each dictionary of an encoder sees of a photo."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from matcli.coding.patches import Patches, Scale, grey
from matcli.coding.textons import mr8_responses

SHARP = Scale(0, 1)  # The photo as it is.
_TEXTON_SAMPLING_STRIDE = 12  # Pixels between the filter responses that a dictionary may learn from.


@dataclass(frozen=True)
class Branch:
    """The input of one dictionary.

    Attributes:
        name: `grey` or `colour` for patches, or `texton` for filter responses.
        size: The side of a patch, in pixels.
        codings: Each item lists the scales that are joined in one patch, and gives one part of the feature vector.
            The dictionary learns from the first.
    """

    name: str
    size: int
    codings: tuple[tuple[Scale, ...], ...]

    def sample(self, photo: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        """Return `count` x features patches from random places in a float32 RGB photo."""
        if self.name == "texton":
            return random.choice(mr8_responses(grey(photo), _TEXTON_SAMPLING_STRIDE), count)
        patches = Patches(photo, self.size, self.name == "colour", self.codings[0])
        return patches.cut(patches.scattered(count, random))

    def blocks(self, photo: np.ndarray, scales: tuple[Scale, ...], stride: int, length: int) -> Iterator[np.ndarray]:
        """Yield a photo's patches on a grid, in blocks of up to `length` x features.

        The grid's spacing is `stride` pixels of the finest of the `scales`.
        """
        if self.name == "texton":
            responses = mr8_responses(grey(photo), stride)
            return (responses[start : start + length] for start in range(0, len(responses), length))
        patches = Patches(photo, self.size, self.name == "colour", scales)
        centres = patches.grid(stride * min(scale.spacing for scale in scales))
        return (patches.cut(centres[start : start + length]) for start in range(0, len(centres), length))
