"""Joining the answers of a scene's views for one area."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from matcli.nets import crf
from matcli.nets.filters import follow_edges
from matcli.tiles import Window

_STRIP_HEIGHT = 64  # In pixels.
_TIE_BREAK = 1e-3  # This much of a view's probabilities is added to its vote.


class Tally:
    """The sum of the views' answers for each pixel of an area.

    Attributes:
        area: The window of the scene that it covers.
        counts_votes: Whether it sums votes, and not probabilities.
        total: That sum, as height x width x classes.
        count: How many views see each pixel, as height x width.
        start: Logits of height x width x classes that are added to those of every view, if there are any.
        guide: For the CRF, the sum of those views' standardised pixels, as bands x height x width. It starts as 0.
    """

    def __init__(self, area: Window, classes: int, device: torch.device, counts_votes: bool) -> None:
        self.area = area
        self.counts_votes = counts_votes
        self.total = torch.zeros(*area.shape, classes, device=device)
        self.count = torch.zeros(area.shape, device=device)
        self.start: Tensor | None = None
        self.guide = torch.zeros((), device=device)

    def set_probabilities(self, probabilities: Tensor, seen: Tensor, guide: Tensor) -> None:
        """Take the height x width x classes answer of a model that sees all the views at once, and counts as one."""
        self.count = seen.float()
        self.total = probabilities * self.count[..., None]
        self.guide = guide * self.count

    def add_scores(self, scores: Tensor, seen: Tensor, window: Window) -> None:
        """Add one view's logits, 1 x classes x rows x columns, which cover `window` at a reduced size.

        `seen` tells which pixels of the area the view sees. The logits are upsampled in strips that stay in the cache.
        """
        stride = window.height // scores.shape[2]
        _, columns = self.area.slices(window)
        for top in range(0, self.area.height, _STRIP_HEIGHT):
            rows = slice(top, top + _STRIP_HEIGHT)
            top_in_window = self.area.top - window.top + top
            # Interpolation needs one more row of cells on each side.
            first_cell = max(top_in_window // stride - 1, 0)
            end_cell = (top_in_window + _STRIP_HEIGHT) // stride + 2
            upsampled = functional.interpolate(scores[:, :, first_cell:end_cell], scale_factor=stride, mode="bilinear")
            skipped_rows = top_in_window - first_cell * stride
            logits = upsampled[0].permute(1, 2, 0)[skipped_rows : skipped_rows + len(seen[rows]), columns]
            answers = (logits if self.start is None else logits + self.start[rows]).softmax(2)
            if self.counts_votes:
                best = answers.argmax(2, keepdim=True)
                answers.mul_(_TIE_BREAK).scatter_add_(2, best, torch.ones_like(best, dtype=answers.dtype))
            self.total[rows].addcmul_(answers, seen[rows, :, None].float())
        self.count += seen

    def follow_edges(self, guide: Tensor, steps: Sequence[int]) -> None:
        """Move the edges between the classes to those of `Planes.guide`. Pixels that no view sees have no say."""
        shares = self.total.permute(2, 0, 1) / self.count.clamp(min=1)
        filtered = follow_edges(shares.contiguous(), guide, steps)
        self.total = (filtered * (self.count / filtered.sum(0).clamp(min=1e-30))).permute(1, 2, 0)
        self.counts_votes = False  # They are no longer whole numbers.

    def refine_with_crf(self) -> None:
        """Smooth the mean probabilities within the regions of the mean image."""
        if not self.count.any():
            return
        count = self.count[..., None]
        probabilities = (self.total / count.clamp(min=1)).permute(2, 0, 1).contiguous()
        self.total = crf.refine(probabilities, self.guide / self.count).permute(1, 2, 0) * count

    def result(self) -> tuple[Tensor, Tensor]:
        """Return each pixel's best class and its share of the votes or its mean probability, as height x width.

        The classes count from 1. A pixel that no view sees has the class 0 and a share of NaN.
        """
        highest, best = self.total.max(2)
        if self.counts_votes:
            highest = highest.floor()  # Drops what was added to break ties.
        return torch.where(self.count > 0, best + 1, 0), highest / self.count
