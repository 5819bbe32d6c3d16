"""From a scene model to its torch network, and from pixels to that network's input."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from matcli.nets.layers import DEEP_STRIDE
from matcli.nets.segmenters import AnglNet, Fcn, pixel_net
from matcli.nets.tuning import load_stored_weights
from matcli.scene.model import SceneModel

_MOST_DEVIATIONS = 12  # Keeps a glint or a stray fill value from swamping its neighbours.


def build_segmenter(model: SceneModel, pretrained: Path | None = None) -> nn.Module:
    """With the model's weights, if it has any yet."""
    spec, classes = model.spec, len(model.legend)
    net: nn.Module
    if spec.backbone is None:
        from matcli.imaging.spectra import LEVELS

        net = pixel_net(len(model.mean) * len(LEVELS), classes)
    else:
        from matcli.nets.trunks import Trunk  # timm takes seconds to load.

        trunk = Trunk(spec.backbone, model.imagery.taken, spec.dilated, pretrained)
        if spec.arch == "anglnet":
            net = AnglNet(trunk, classes, model.bins, spec.stacks, spec.residual)
        else:
            net = Fcn(trunk, classes, spec.arch, spec.crop // DEEP_STRIDE)
    if model.weights:
        load_stored_weights(net, model.weights)
    return net


def standardised(pixels: Tensor, model: SceneModel) -> tuple[Tensor, Tensor]:
    """Changes count x bands x ... in place, with 0 for nodata. Also returns where every band is valid."""
    shape = (-1,) + (1,) * (pixels.ndim - 2)
    mean, std = (torch.from_numpy(np.reshape(values, shape)).to(pixels.device) for values in (model.mean, model.std))
    seen = pixels.sum(1).isfinite()
    return pixels.sub_(mean).div_(std).nan_to_num_(0, 0, 0).clamp_(-_MOST_DEVIATIONS, _MOST_DEVIATIONS), seen
