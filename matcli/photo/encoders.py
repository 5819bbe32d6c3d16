"""From the description of an encoder to its torch network, and from a finished network to what a model stores."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from matcli.io.models import fingerprint
from matcli.nets.backbones import Backbone
from matcli.nets.encoding import FisherVector
from matcli.nets.heads import HEADS
from matcli.nets.photo import PhotoNet, Probe
from matcli.nets.streams import TwoStreams, ViewPool
from matcli.nets.tuning import load_stored_weights
from matcli.photo.model import Encoder, EncoderSpec


def build(spec: EncoderSpec, weights: Sequence[Path | None]) -> Probe | PhotoNet:
    """`weights` has a file for each backbone, or None to leave it untrained."""
    backbones = [Backbone(*entry) for entry in zip(spec.backbones, spec.sizes, weights, strict=True)]
    if spec.arch == "probe":
        return Probe(backbones, spec.sizes, spec.stream is not None).eval()
    channels = backbones[0].channels
    if spec.arch == "fv-cnn":
        dimensions, components = (min(channels, 512), 64) if spec.published else (min(channels, 256), 16)
        return PhotoNet(backbones[0], FisherVector(channels, dimensions, components)).eval()
    trunk: Backbone | TwoStreams = backbones[0]
    if spec.stream:
        second = copy.deepcopy(backbones[0])
        trunk = TwoStreams(backbones[0], second, spec.size, spec.fusion, spec.combine, spec.fuse_at)
    pool = ViewPool(trunk.channels, spec.views, spec.multiview == "filter3d") if spec.pools_views else None
    return PhotoNet(trunk, HEADS[spec.arch](trunk.channels, spec.published), pool).eval()


def restore(encoder: Encoder) -> nn.Module:
    net = build(encoder.spec, [None] * len(encoder.spec.backbones))
    load_stored_weights(net, encoder.weights)
    return net


@torch.no_grad()
def package(spec: EncoderSpec, net: nn.Module, pictures: Sequence[np.ndarray] = ()) -> Encoder:
    """With some training `pictures` to set its ranges on, an 8-bit graph is made as well."""
    from matcli.photo.graph import float_graphs, int8_graph

    net = net.eval().to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    weights = {name: tensor.contiguous().numpy() for name, tensor in net.state_dict().items()}
    graphs, graph_weights = float_graphs(net, weights, spec.input_shape)
    if graphs and pictures and (rounded := int8_graph(net, pictures)):
        graphs["int8"] = rounded
    return Encoder(
        spec,
        fingerprint(asdict(spec), *weights.values()),
        _emphasis(net, spec.input_shape),
        weights,
        {name: np.frombuffer(graph, np.uint8) for name, graph in graphs.items()},
        graph_weights,
    )


def _emphasis(net: nn.Module, shape: tuple[int, ...]) -> np.ndarray:
    blank = torch.zeros(1, *shape)
    if not isinstance(net, Probe):
        return np.zeros(net(blank).shape[1], np.float32)
    parts = [(part.shape[1], weight) for part, weight in net.parts(blank)]
    return np.concatenate([np.full(width, np.sqrt(weight / width), np.float32) for width, weight in parts])
