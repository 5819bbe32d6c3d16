"""A small network that turns an image and the frozen features of its cells into class scores with sharp edges."""

from torch import Tensor, nn

from matcli.nets.layers import conv_block, upsample

_WIDTHS = (16, 32, 64)  # The channels at the strides 2, 4 and 8.
_CELL_WIDTH = 128  # The channels at the stride of the cells, 16.
_CELL_DROPOUT = 0.2

REACH = 96  # How far, in pixels, one pixel can affect another.


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = conv_block(width, width, 3)

    def forward(self, maps: Tensor) -> Tensor:
        """Add a 3 x 3 block's result to batch x channels x height x width."""
        return maps + self.block(maps)


class Decoder(nn.Module):
    """A U-Net whose deepest level is given: it is the cells' frozen features. Each level corrects the scores so far.

    Args:
        planes: The number of input planes at full resolution.
        features: The length of a cell's vector.
        classes: The number of classes.
    """

    def __init__(self, planes: int, features: int, classes: int) -> None:
        super().__init__()
        fine, middle, coarse = _WIDTHS
        self.down = nn.ModuleList(
            [
                conv_block(planes, fine, 3, stride=2),
                nn.Sequential(conv_block(fine, middle, 3, stride=2), _Residual(middle)),
                nn.Sequential(conv_block(middle, coarse, 3, stride=2), _Residual(coarse)),
            ]
        )
        self.cells = nn.Sequential(
            nn.Dropout2d(_CELL_DROPOUT), conv_block(features, _CELL_WIDTH), _Residual(_CELL_WIDTH)
        )
        self.cell_scores = nn.Conv2d(_CELL_WIDTH, classes, 1)
        upwards = [(_CELL_WIDTH, coarse), (coarse, middle), (middle, fine)]
        self.narrow = nn.ModuleList(nn.Conv2d(deeper, width, 1) for deeper, width in upwards)
        self.up = nn.ModuleList(conv_block(width, width, 3) for _, width in upwards)
        self.scores = nn.ModuleList(nn.Conv2d(width, classes, 1) for _, width in upwards)

    def forward(self, planes: Tensor, cells: Tensor) -> Tensor:
        """Return logits as batch x classes x (height / 2) x (width / 2).

        `planes` is batch x planes x height x width, and `cells` is batch x features x (height / 16) x (width / 16).
        """
        skips = []
        for block in self.down:
            planes = block(planes)
            skips.append(planes)
        features = self.cells(cells)
        scores = self.cell_scores(features)
        for skip, narrow, block, level_scores in zip(reversed(skips), self.narrow, self.up, self.scores, strict=True):
            features = block(skip + upsample(narrow(features), 2))
            scores = upsample(scores, 2) + level_scores(features)
        return scores
