"""Images that are resampled onto a map grid as they are read, and joining several of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from matcli.geo.rasters import Raster
from matcli.imaging.remapping import RemapSampler
from matcli.imaging.warping import Sampler
from matcli.satellite.reprojection import Reprojector
from matcli.satellite.tracing import Tracer
from matcli.tiles import Window


@dataclass(frozen=True)
class Rendered:
    """One tile of a map grid.

    Attributes:
        pixels: Bands x height x width.
        valid: The number of cells that have a value in some band.
        hidden: The number that the satellite could not see.
        voids: The number without a height.
    """

    pixels: np.ndarray
    valid: int
    hidden: int
    voids: int


class PlacedImage:
    """An image with the way from a map grid's cells to its pixels. The result has `dtype`, and `fill` as nodata."""

    def __init__(self, raster: Raster, tracer: Tracer, resampling: str, dtype: np.dtype, fill: float) -> None:
        self.tracer = tracer
        self.fill = fill
        shape = raster.grid.shape
        sampler_class = Sampler
        if isinstance(tracer, Reprojector):
            sampler_class = RemapSampler
            resampling = "bilinear" if tracer.shares_lattice else resampling  # All give the same, and this is quickest.
        self._sampler = sampler_class(
            raster.read, shape, len(raster.bands), raster.nodata, dtype, fill, resampling, tracer.pixels_per_cell
        )

    def render(self, tile: Window) -> Rendered:
        """Return a tile of the grid, whose sides are at most the tracer's `tile`."""
        traced = self.tracer.trace(tile)
        return Rendered(*self._sampler.sample(traced.positions, traced.origin), traced.hidden, traced.voids)


def render_mosaic(parts: Sequence[PlacedImage], tile: Window) -> Rendered:
    """Return a tile in which each cell comes from the first of `parts` that has a value there."""
    first, *others = parts
    result = first.render(tile)
    for part in others:
        if result.valid == tile.area:
            break
        pixels = np.where(_is_empty(result.pixels, first.fill), part.render(tile).pixels, result.pixels)
        result = replace(result, pixels=pixels, valid=tile.area - int(_is_empty(pixels, first.fill).sum()))
    return result


def _is_empty(pixels: np.ndarray, fill: float) -> np.ndarray:
    """Return which cells are nodata in every band."""
    return (np.isnan(pixels) if np.isnan(fill) else pixels == fill).all(0)
