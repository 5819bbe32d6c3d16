"""The settings of the encoders that need no pretrained weights."""

from dataclasses import dataclass

FILTER_SIDE = 49  # Of the MR8 filters, in pixels.


@dataclass(frozen=True)
class CodingSpec:
    """How an encoder without pretrained weights codes a photo. Model files store these fields by name.

    Attributes:
        patch_size: The side of a patch, in pixels.
        stride: The distance between the patches that are coded, in pixels.
        atoms: The number of filters in a dictionary.
        patches: The number of patches that a dictionary learns from.
        pooling: `mean` averages each code over the photo, and `root` averages its square root.
        signed: Also pool the positive and the negative parts of the codes.
        colour: Add a second dictionary, of small colour patches.
        pattern: Which local binary patterns share a bin: `plain`, `uniform`, `rotation` or `both`.
    """

    patch_size: int
    stride: int
    atoms: int = 1600
    patches: int = 200_000
    pooling: str = "root"
    signed: bool = False
    colour: bool = False
    pattern: str = "plain"
