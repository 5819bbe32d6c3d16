"""The settings of the encoders that need no pretrained weights."""

from dataclasses import dataclass

FILTER_SIDE = 49


@dataclass(frozen=True)
class CodingSpec:
    """`patches` are drawn to learn from. `pooling` is the `mean` of each code, or the mean of its `root`."""

    patch_size: int
    stride: int
    atoms: int = 1600
    patches: int = 200_000
    pooling: str = "root"
    signed: bool = False
    colour: bool = False
    pattern: str = "plain"
