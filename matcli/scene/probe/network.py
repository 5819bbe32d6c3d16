"""The network of the default scene model: a frozen pretrained encoder, and a head that scores each pixel."""

from pathlib import Path

from torch import Tensor, nn

from matcli.nets import decoder
from matcli.nets.cell_encoder import CellEncoder, in_whole_cells
from matcli.nets.layers import upsample
from matcli.scene.model import SceneModel
from matcli.scene.planes import Planes, blank_planes
from matcli.scene.probe import pixel_classifier

# How many of a transformer's blocks give features. With few labels, the last alone is the most accurate.
_CLASSIFIER_DEPTHS = 1
_DECODER_DEPTHS = 4


class SceneProbe(nn.Module):
    """A frozen encoder and a head. This is the builder of `--arch scene-probe`.

    Args:
        model: The model, whose spec says which head it has.
        pretrained: The file of the encoder's weights, or None if the model's own are loaded afterwards.

    Attributes:
        reach: How far, in pixels, one pixel can affect the logits of another, apart from through the encoder.
    """

    head: decoder.Decoder | pixel_classifier.PixelClassifier

    def __init__(self, model: SceneModel, pretrained: Path | None) -> None:
        super().__init__()
        spec = model.spec
        assert spec.backbone
        depths = _DECODER_DEPTHS if spec.decoder else _CLASSIFIER_DEPTHS
        self.encoder = CellEncoder(spec.backbone, depths, averages_turns=not spec.decoder, weights=pretrained)
        example = blank_planes(model)
        if spec.decoder:
            self.head = decoder.Decoder(len(example.stacked()), self.encoder.width, len(model.legend))
            self.reach = decoder.REACH
        else:
            self.head = pixel_classifier.PixelClassifier(example, self.encoder.width, len(model.legend))
            self.reach = pixel_classifier.REACH

    def forward(self, planes: Planes, cells: Tensor) -> Tensor:
        """Return logits as classes x height x width, given the encoder's features of the cells that cover `planes`."""
        if isinstance(self.head, pixel_classifier.PixelClassifier):
            return self.head(planes, cells)
        height, width = (int(side) for side in planes.count.shape)
        return upsample(self.head(in_whole_cells(planes.stacked())[None], cells[None]), 2)[0, :, :height, :width]
