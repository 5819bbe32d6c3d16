"""From a scene model to its torch network, and from pixels to that network's input."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from matcli.architectures import architecture_named
from matcli.nets.segmenters import AnglNet, Fcn, pixel_net
from matcli.nets.tuning import load_stored_weights
from matcli.scene.model import SceneModel

if TYPE_CHECKING:
    from matcli.nets.trunks import Trunk

_MAX_DEVIATIONS = 12  # Keeps a glint or a stray fill value from swamping its neighbours.


def build_segmenter(model: SceneModel, pretrained: Path | None = None) -> nn.Module:
    """Return a scene model's network. It has the model's weights, or before training the `pretrained` backbone's."""
    net = architecture_named(model.spec.arch).load_builder()(model, pretrained)
    if model.weights:
        load_stored_weights(net, model.weights)
    return net


def build_trunk(model: SceneModel, pretrained: Path | None) -> "Trunk":
    """Return the backbone of a segmenter, adapted to the model's bands."""
    from matcli.nets.trunks import Trunk  # timm takes seconds to load.

    assert model.spec.backbone
    return Trunk(model.spec.backbone, model.imagery.taken, model.spec.dilated, pretrained)


def build_anglnet(model: SceneModel, pretrained: Path | None) -> AnglNet:
    """Return AngLNet."""
    spec = model.spec
    return AnglNet(build_trunk(model, pretrained), len(model.legend), model.bins, spec.stacks, spec.residual)


def build_fcn(model: SceneModel, pretrained: Path | None) -> Fcn:
    """Return the fully convolutional network."""
    return Fcn(build_trunk(model, pretrained), len(model.legend))


def build_pspnet(model: SceneModel, pretrained: Path | None) -> Fcn:
    """Return the fully convolutional network with pyramid pooling over the area of a training crop."""
    return Fcn(build_trunk(model, pretrained), len(model.legend), "pyramid", model.spec.crop)


def build_encnet(model: SceneModel, pretrained: Path | None) -> Fcn:
    """Return the fully convolutional network with context encoding over the area of a training crop."""
    return Fcn(build_trunk(model, pretrained), len(model.legend), "encoding", model.spec.crop)


def build_pixel_net(model: SceneModel, pretrained: Path | None) -> nn.Module:
    """Return the network that classifies each pixel by its spectra across the views. It has no backbone."""
    from matcli.imaging.spectra import LEVELS

    return pixel_net(len(model.mean) * len(LEVELS), len(model.legend))


def standardised(pixels: Tensor, model: SceneModel) -> tuple[Tensor, Tensor]:
    """Changes count x bands x ... in place, with 0 for nodata. Also returns where every band is valid."""
    shape = (-1,) + (1,) * (pixels.ndim - 2)
    mean, std = (torch.from_numpy(np.reshape(values, shape)).to(pixels.device) for values in (model.mean, model.std))
    seen = pixels.sum(1).isfinite()
    return pixels.sub_(mean).div_(std).nan_to_num_(0, 0, 0).clamp_(-_MAX_DEVIATIONS, _MAX_DEVIATIONS), seen
