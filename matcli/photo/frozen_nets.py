"""The builders of the frozen networks."""

from collections.abc import Sequence

from matcli.nets.backbones import Backbone
from matcli.nets.encoding import FisherVector
from matcli.nets.photo import PhotoNet, Probe
from matcli.nets.siglip import ImageTower
from matcli.photo.model import EncoderSpec


def build_probe(spec: EncoderSpec, backbones: Sequence[Backbone | ImageTower]) -> Probe:
    """Return the backbones side by side, each with its summary and its texture statistics."""
    return Probe(backbones, spec.sizes, has_stream=spec.stream is not None)


def build_fisher_net(spec: EncoderSpec, backbones: Sequence[Backbone]) -> PhotoNet:
    """Return FV-CNN. Its projection and its Gaussian mixture are still to be fitted."""
    [backbone] = backbones
    dimensions = 512 if spec.published else 256
    components = 64 if spec.published else 16
    return PhotoNet(backbone, FisherVector(backbone.channels, min(backbone.channels, dimensions), components))
