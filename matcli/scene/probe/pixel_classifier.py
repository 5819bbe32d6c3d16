"""The head of the scene probe for sparse labels: a kernel classifier on each pixel's planes and its cell's features."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from matcli.nets.cell_encoder import CELL
from matcli.nets.filters import blur
from matcli.nets.layers import map_rows, upsample
from matcli.scene.planes import Planes, local_contrast

FOURIER_FEATURES = 64  # For each group. They stand in for a Gaussian kernel on its columns.
REACH = 32  # How far, in pixels, one pixel can affect the logits of another, apart from through the encoder.

# A pixel may lack a second view or a height, so there is a classifier for each case. Its number is the sum of these.
WITH_VIEWS = 1
WITH_HEIGHT = 2
CASES = 4

_FINE_SIGMA = 1  # In pixels.
_TEXTURE_SIGMAS = (3, 8)


@dataclass(frozen=True)
class Group:
    """A kind of feature, whose weight is chosen by cross-validation.

    Attributes:
        columns: The indices of its planes among those of `pixel_features`.
        needs: The sum of WITH_VIEWS and WITH_HEIGHT for what a pixel must have.
        start_level: How much it counts unless cross-validation says otherwise. See `GroupedRidge`.
    """

    columns: list[int]
    needs: int = 0
    start_level: int = 0


def pixel_features(planes: Planes) -> tuple[Tensor, dict[str, Group]]:
    """Return features x height x width, and their groups by name."""
    bands = planes.bands
    luminance = bands.mean(0, keepdim=True)
    contrasts = [local_contrast(luminance, sigma) for sigma in (_FINE_SIGMA, *_TEXTURE_SIGMAS)]
    stacks: list[Tensor] = []

    def columns(*added: Tensor) -> list[int]:
        first = sum(int(stack.shape[0]) for stack in stacks)
        stacks.extend(added)
        return list(range(first, sum(int(stack.shape[0]) for stack in stacks)))

    groups = {
        "bands": Group(columns(bands, blur(bands, _FINE_SIGMA))),
        # Wide filters reach across edges, where polygons give no examples.
        "texture": Group(columns(*(blur(bands, sigma) for sigma in _TEXTURE_SIGMAS), *contrasts), start_level=-1),
    }
    if planes.views is not None:
        groups["views"] = Group(columns(planes.views), WITH_VIEWS)
    if planes.histograms is not None:
        groups["histograms"] = Group(columns(planes.histograms), WITH_VIEWS)
    if planes.heights is not None:
        groups["height"] = Group(columns(planes.heights), WITH_HEIGHT)
        groups["bands with height"] = Group(groups["bands"].columns + groups["height"].columns, WITH_HEIGHT)
    return torch.cat(stacks), groups


def pixel_cases(planes: Planes) -> Tensor:
    """Return the number of each pixel's case, as height x width."""
    return WITH_VIEWS * planes.has_views.long() + WITH_HEIGHT * planes.has_height.long()


class PixelClassifier(nn.Module):
    """Linear classifiers on a pixel's features, on random Fourier features of those, and on the features of its cell.

    Args:
        example: Planes of the kinds that it takes.
        cell_features: The length of a cell's vector.
        classes: The number of classes.

    Attributes:
        limits: The lowest and the highest value of each pixel feature among the labelled pixels, as 2 x features.
        frequencies: Pixel features x Fourier features.
        phases: Those of the Fourier features.
        weight: Cases x (pixel features + Fourier features) x classes.
        cell_weight: Cases x cell features x classes.
        bias: Cases x classes.
    """

    limits: Tensor
    frequencies: Tensor
    phases: Tensor
    weight: Tensor
    cell_weight: Tensor
    bias: Tensor

    def __init__(self, example: Planes, cell_features: int, classes: int) -> None:
        super().__init__()
        features, self.groups = pixel_features(example)
        waves = FOURIER_FEATURES * len(self.groups)
        self.register_buffer("limits", torch.zeros(2, len(features)))
        self.register_buffer("frequencies", torch.zeros(len(features), waves))
        self.register_buffer("phases", torch.zeros(waves))
        self.register_buffer("weight", torch.zeros(CASES, len(features) + waves, classes))
        self.register_buffer("cell_weight", torch.zeros(CASES, cell_features, classes))
        self.register_buffer("bias", torch.zeros(CASES, classes))

    def forward(self, planes: Planes, cells: Tensor | None) -> Tensor:
        """Return logits as classes x height x width.

        `cells` is features x rows x columns, from the same corner as `planes`. With None their part is left out.
        """
        features, _ = pixel_features(planes)
        height, width = features.shape[1:]
        rows = features.flatten(1).T
        cases = pixel_cases(planes)
        # Nearly all pixels are of one case, which is computed for all of them without the cost of selecting.
        present, counts = cases.unique(return_counts=True)
        usual, *others = present[counts.argsort(descending=True)].tolist()
        logits = self._logits(rows, usual).T.reshape(-1, height, width)
        if cells is not None:
            logits = logits + self._cell_logits(cells, usual)[:, :height, :width]
        for case in others:
            is_case = cases == case
            logits[:, is_case] = self._logits(rows[is_case.flatten()], case).T
            if cells is not None:
                logits[:, is_case] += self._cell_logits(cells, case)[:, :height, :width][:, is_case]
        return logits

    def within_limits(self, rows: Tensor) -> Tensor:
        """Clip pixels x features to what was labelled.

        Polygons lie inside objects, so a feature such as roughness goes far beyond them at every edge. A linear
        classifier would follow it there without bound.
        """
        return torch.minimum(torch.maximum(rows, self.limits[0]), self.limits[1])

    def _logits(self, rows: Tensor, case: int) -> Tensor:
        """Return pixels x classes logits for pixels x features, by the classifier of one case and without the cells."""
        linear, periodic = self.weight[case].split([int(side) for side in self.frequencies.shape])

        def logits_of(part: Tensor) -> Tensor:
            part = self.within_limits(part)
            waves = torch.addmm(self.phases, part, self.frequencies).cos_()
            return waves @ periodic + part @ linear + self.bias[case]

        return map_rows(logits_of, rows)

    def _cell_logits(self, cells: Tensor, case: int) -> Tensor:
        """Return the cells' part of the logits, interpolated to classes x height x width."""
        return upsample(torch.tensordot(self.cell_weight[case].T, cells, 1)[None], CELL)[0]
