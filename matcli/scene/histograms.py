"""Opening the parts of a scene, and checking that they belong together."""

from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.rasters import Raster, open_raster, require_same_grid
from matcli.geo.segments import ids_fingerprint, read_histograms, read_ids, tile_checksum
from matcli.io.bands import common_name, match_bands
from matcli.io.locations import display_name
from matcli.io.metadata import HistogramBins
from matcli.io.streams import seekable
from matcli.scene.scenes import Scene
from matcli.tiles import Window, map_tiles


@dataclass(frozen=True)
class SceneHistograms:
    """`bins` is what a model remembers of them."""

    name: str
    segments: Raster
    table: np.ndarray
    bins: HistogramBins


def open_histograms(stack: ExitStack, scene: Scene, view: Raster) -> SceneHistograms:
    if not (scene.superpixels and scene.anghist):
        raise InputError(
            f"{scene.name}: AngLNet needs its superpixels and anghist; make them with the stages of those names, "
            "or train with --no-histograms"
        )
    segments, name = stack.enter_context(open_raster(scene.superpixels, as_classes=True)), display_name(scene.anghist)
    require_same_grid(segments, view)
    file = read_histograms(stack.enter_context(seekable(scene.anghist)), name)

    def census(tile: Window) -> tuple[int, int]:
        ids = read_ids(segments, tile)
        return tile_checksum(ids, tile), int(ids.max())

    checksums, highest = zip(*(found for _, found in map_tiles(census, view.grid.shape, "checking")), strict=True)
    if file.meta.get("superpixels") not in (None, ids_fingerprint(checksums)) or max(highest) >= len(file.hist):
        raise InputError(f"{name}: was counted on other superpixels than {segments.name}; run `matcli anghist` again")
    if not (file.hist.min() >= 0 and file.hist.max() <= 1):
        raise InputError(f"{name}: its histograms are not shares from 0 to 1; run `matcli anghist` again")
    bins = file.bins
    bins["bands"] = sorted(map(common_name, bins["bands"]))
    return SceneHistograms(name, segments, file.hist.astype(np.float32, copy=False), bins)


def require_same_bins(histograms: SceneHistograms, expected: HistogramBins, owner: str) -> None:
    """Raise InputError unless the histograms have the `expected` bins, which belong to `owner`."""
    own = histograms.bins
    edges = ((own["coarse_edges"], expected["coarse_edges"]), (own["fine_edges"], expected["fine_edges"]))
    other_edges = not all(len(ours) == len(theirs) and np.allclose(ours, theirs) for ours, theirs in edges)
    other_units = own["units"] and expected["units"] and own["units"] != expected["units"]
    bands = own["bands"], expected["bands"]
    other_bands = all(bands) and (len(bands[0]) != len(bands[1]) or match_bands(*bands) is None)
    if other_edges or other_units or other_bands:
        raise InputError(
            f"{histograms.name}: has {_described(histograms.bins)}, but {owner} has {_described(expected)}; "
            "run `matcli anghist` again with --like"
        )


def _described(bins: HistogramBins) -> str:
    coarse, fine = (f"{len(e) - 1} bins on {e[0]:g}..{e[-1]:g}" for e in (bins["coarse_edges"], bins["fine_edges"]))
    bands = f" of {listing(bins['bands'])}" if any(bins["bands"]) else ""
    return f"{coarse} and {fine} in {bins['units'] or 'unknown units'}{bands}"
