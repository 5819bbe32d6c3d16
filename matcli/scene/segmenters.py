"""The builders of the scene architectures.

A builder takes the `SceneModel` and the file of pretrained weights, which is None when the model has its own. It
returns a `matcli.nets.segmenters.Segmenter`, whose docstring says what training and mapping expect. An architecture
without a backbone instead returns a network from pixels x features to pixels x classes, as `build_pixel_net` does.
The scene probe is of a third kind, and has a package of its own.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn

from matcli.architectures import architecture_named
from matcli.nets.segmenters import AnglNet, Fcn, pixel_net
from matcli.nets.tuning import load_stored_weights
from matcli.scene.model import SceneModel

if TYPE_CHECKING:
    from matcli.nets.trunks import Trunk


def build_segmenter(model: SceneModel, pretrained: Path | None = None) -> nn.Module:
    """Return a scene model's network. It has the model's weights, or before training the `pretrained` backbone's."""
    net = architecture_named(model.spec.arch).load_builder()(model, pretrained)
    if model.weights:
        load_stored_weights(net, model.weights)
    return net


def build_trunk(model: SceneModel, pretrained: Path | None) -> Trunk:
    """Return the backbone of a segmenter, adapted to the model's bands."""
    from matcli.nets.trunks import Trunk  # timm takes seconds to load.

    assert model.spec.backbone
    return Trunk(model.spec.backbone, model.imagery.used_bands, model.spec.dilated, pretrained)


def build_anglnet(model: SceneModel, pretrained: Path | None) -> AnglNet:
    """Return AngLNet, the Angular Luminance Network."""
    spec = model.spec
    return AnglNet(build_trunk(model, pretrained), len(model.legend), model.bin_count, spec.stacks, spec.residual)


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
    from matcli.imaging.spectra import QUANTILES

    return pixel_net(len(model.mean) * len(QUANTILES), len(model.legend))
