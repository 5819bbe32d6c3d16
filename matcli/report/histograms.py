"""Angular histograms by class, after thesis Figure 4.5."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from matcli.geo.segments import HistogramFile

_EXAMPLES = 12


class Group(NamedTuple):
    name: str
    colour: str | None
    segments: np.ndarray


def plot_histograms(path: Path, file: HistogramFile, groups: Sequence[Group]) -> None:
    """A row for each group: its mean histogram filled, and some of its superpixels as lines."""
    figure = Figure(figsize=(10, 0.7 + 1.5 * len(groups)), dpi=110, layout="constrained")
    axes = figure.subplots(len(groups), 2, sharex="col", squeeze=False)
    split = len(file.coarse_edges) - 1
    scales = (("coarse", file.coarse_edges, slice(split)), ("fine", file.fine_edges, slice(split, None)))
    for number, (group, pair) in enumerate(zip(groups, axes, strict=True)):
        hist, colour = file.hist[group.segments], group.colour or f"C{number}"
        for axis, (scale, edges, part) in zip(pair, scales, strict=True):
            axis.stairs(hist[:, part].mean(0), edges, fill=True, color=colour, alpha=0.8)
            for example in hist[:: -(-len(hist) // _EXAMPLES), part]:
                axis.plot((edges[1:] + edges[:-1]) / 2, example, color="0.2", alpha=0.35, linewidth=0.7)
            axis.spines[["top", "right"]].set_visible(False)
            if number == len(groups) - 1:
                axis.set_xlabel(f"luminance ({file.meta.get('units') or 'as stored'}), {scale} bins", parse_math=False)
        pair[0].set_title(f"{group.name} ({len(hist):,} superpixels)", loc="left", fontsize=10, parse_math=False)
    figure.supylabel("share of observations", fontsize=10)
    figure.savefig(path, format="png")
