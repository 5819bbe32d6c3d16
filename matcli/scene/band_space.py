"""How a model reduces any number of bands to a few components, a luminance and a colour picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matcli.imaging.matching import QUANTILES, BandStatistics
from matcli.io.bands import RGB, match_bands

HISTOGRAM_BINS = 16

_MAX_COMPONENTS = 16
_MAX_SAMPLE = 100_000  # In pixels.
_STRETCH = (0.01, 0.99)  # These quantiles become black and white in the picture, unless the imagery has 8 bits.


@dataclass(frozen=True)
class BandSpace:
    """Linear maps from a pixel's standardised bands. Model files store the fields by name, all as float32.

    Attributes:
        components: Components x bands. It keeps few bands as they are, and takes the principal components of many.
        colours: 3 x bands, for the picture that a pretrained network sees.
        colour_offsets: Added to the colours, after which they lie on 0..1.
        bin_edges: The luminances between the bins of the angular histograms. Luminance is the mean of the
            standardised bands, and the bins are equally full in the training imagery.
    """

    components: np.ndarray
    colours: np.ndarray
    colour_offsets: np.ndarray
    bin_edges: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray, statistics: BandStatistics, names: Sequence[str], is_8_bit: bool) -> BandSpace:
        """Return the space that suits a bands x pixels sample of the training imagery, whose bands have `names`."""
        sample = sample[:, :: sample.shape[1] // _MAX_SAMPLE + 1]
        standardised = (sample - statistics.mean[:, None]) / statistics.std[:, None]
        shown = _shown_bands(names)
        black, white = np.zeros(3), np.full(3, 255)
        if not is_8_bit:
            black, white = statistics.quantiles[shown][:, np.searchsorted(QUANTILES, _STRETCH)].T
        contrast = np.where(white > black, white - black, statistics.std[shown])
        arrays = {
            "components": _components(standardised),
            "colours": np.eye(len(names))[shown] * (statistics.std[shown] / contrast)[:, None],
            "colour_offsets": (statistics.mean[shown] - black) / contrast,
            "bin_edges": np.quantile(standardised.mean(0), np.arange(1, HISTOGRAM_BINS) / HISTOGRAM_BINS),
        }
        return cls(**{name: array.astype(np.float32) for name, array in arrays.items()})


def _shown_bands(names: Sequence[str]) -> list[int]:
    """Return the bands to show as red, green and blue: those so named, the first three of few, or three far apart."""
    if named := match_bands(names, RGB):
        return named
    if len(names) in (3, 4):
        return [0, 1, 2]
    return [len(names) * sixths // 6 for sixths in (1, 3, 5)]


def _components(standardised: np.ndarray) -> np.ndarray:
    """Return components x bands for a bands x pixels sample. The components' mean variance is about 1."""
    bands = len(standardised)
    if bands <= _MAX_COMPONENTS:
        return np.eye(bands)
    _, directions = np.linalg.eigh((standardised @ standardised.T).astype(float))
    return directions.T[::-1][:_MAX_COMPONENTS] * np.sqrt(_MAX_COMPONENTS / bands)
