"""What a model reads of one scene, in training and in mapping alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from matcli.tiles import Shape, Window

WindowReader = Callable[[Window], np.ndarray]


@dataclass(frozen=True)
class Views:
    """The aligned views of one scene, with what belongs to them.

    Attributes:
        shape: The scene's height and width.
        readers: For each view, a function that returns a window as float32 bands x height x width. It is NaN for
            nodata, and outside the scene.
        read_heights: `HeightsAboveGround.read`, if the model takes heights.
        read_segments: Returns the superpixel ids of a window inside the scene, if the model takes their histograms.
        histograms: Those angular histograms, as superpixel ids x bins.
        only_view: The index of the one view that a segmenter is to score, if it is not to score them all.
    """

    shape: Shape
    readers: Sequence[WindowReader]
    read_heights: WindowReader | None = None
    read_segments: WindowReader | None = None
    histograms: np.ndarray | None = None
    only_view: int | None = None

    @property
    def scored(self) -> Sequence[WindowReader]:
        """The readers of the views that a segmenter is to score."""
        return self.readers if self.only_view is None else [self.readers[self.only_view]]
