"""Plotting angular histograms by class, after thesis Figure 4.5."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from matcli.geo.segments import HistogramFile

_MAX_EXAMPLES = 12  # Superpixels of a group that are drawn as lines.


class Group(NamedTuple):
    """Superpixels that are plotted together. `colour` is `#rrggbb`, and `segments` holds their ids."""

    name: str
    colour: str
    segments: np.ndarray


def plot_histograms(path: Path, file: HistogramFile, groups: Sequence[Group]) -> None:
    """Write a PNG with a row for each group: its mean histogram filled, and some of its superpixels as lines."""
    figure = Figure(figsize=(10, 0.7 + 1.5 * len(groups)), dpi=110, layout="constrained")
    axes = figure.subplots(len(groups), 2, sharex="col", squeeze=False)
    first_fine = len(file.coarse_edges) - 1
    scales = (("coarse", file.coarse_edges, slice(first_fine)), ("fine", file.fine_edges, slice(first_fine, None)))
    for number, (group, pair) in enumerate(zip(groups, axes, strict=True)):
        hist = file.hist[group.segments]
        examples = hist[:: math.ceil(len(hist) / _MAX_EXAMPLES)]
        for axis, (scale, edges, part) in zip(pair, scales, strict=True):
            axis.stairs(hist[:, part].mean(0), edges, fill=True, color=group.colour, alpha=0.8)
            for example in examples[:, part]:
                axis.plot((edges[1:] + edges[:-1]) / 2, example, color="0.2", alpha=0.35, linewidth=0.7)
            axis.spines[["top", "right"]].set_visible(False)
            if number == len(groups) - 1:
                axis.set_xlabel(f"luminance ({file.meta.get('units') or 'as stored'}), {scale} bins", parse_math=False)
        pair[0].set_title(f"{group.name} ({len(hist):,} superpixels)", loc="left", fontsize=10, parse_math=False)
    figure.supylabel("share of observations", fontsize=10)
    figure.savefig(path, format="png")
