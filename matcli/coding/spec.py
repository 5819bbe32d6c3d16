"""The settings of the encoders that need no pretrained weights."""

from dataclasses import dataclass

SPIKE_SLAB = ("s3c", "s4c", "ms4c")
PATCH_CODES = (*SPIKE_SLAB, "kmeans", "autoencoder", "sparse")
DICTIONARIES = (*PATCH_CODES, "texton")
CODED = (*DICTIONARIES, "lbp", "mlbp")
PATCH_SIZES = (6, 12, 24)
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
