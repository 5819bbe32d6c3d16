"""What each dictionary of an encoder sees of a photo."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from matcli.coding.patches import Patches, Scale, grey
from matcli.coding.textons import mr8_responses

SHARP = Scale(0, 1)
_TEXTON_SAMPLING = 12


@dataclass(frozen=True)
class Branch:
    """Each of `codings` lists the scales that are joined in one patch. The dictionary learns from the first."""

    name: str
    size: int
    codings: tuple[tuple[Scale, ...], ...]

    def sample(self, photo: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
        if self.name == "texton":
            return random.choice(mr8_responses(grey(photo), _TEXTON_SAMPLING), count)
        patches = Patches(photo, self.size, self.name == "colour", self.codings[0])
        return patches.cut(patches.scattered(count, random))

    def blocks(self, photo: np.ndarray, scales: tuple[Scale, ...], stride: int, length: int) -> Iterator[np.ndarray]:
        if self.name == "texton":
            responses = mr8_responses(grey(photo), stride)
            return (responses[start : start + length] for start in range(0, len(responses), length))
        patches = Patches(photo, self.size, self.name == "colour", scales)
        centres = patches.grid(stride * min(scale.spacing for scale in scales))
        return (patches.cut(centres[start : start + length]) for start in range(0, len(centres), length))
