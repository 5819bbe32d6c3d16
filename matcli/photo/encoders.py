"""Building an encoder's torch network from its description, and packaging a finished network for a model file."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from matcli.architectures import Family, architecture_named
from matcli.io.models import fingerprint
from matcli.nets.backbones import Backbone
from matcli.nets.photo import PhotoNet, Probe
from matcli.nets.streams import TwoStreams, ViewPool
from matcli.nets.tuning import load_stored_weights
from matcli.photo.model import Encoder, EncoderSpec


def build_network(spec: EncoderSpec, weights: Sequence[Path | None]) -> Probe | PhotoNet:
    """Return the network that `spec` describes. `weights` has a file for each backbone, or None to leave it random."""
    architecture = architecture_named(spec.arch)
    builder = architecture.load_builder()
    backbones = [Backbone(*entry) for entry in zip(spec.backbones, spec.sizes, weights, strict=True)]
    if architecture.family is Family.FROZEN:
        return builder(spec, backbones).eval()
    trunk: Backbone | TwoStreams = backbones[0]
    if spec.stream:
        second = copy.deepcopy(backbones[0])
        trunk = TwoStreams(backbones[0], second, spec.size, spec.fusion, spec.combine, spec.fuse_at)
    pool = ViewPool(trunk.channels, spec.views, spec.multiview == "filter3d") if spec.pools_views else None
    head = builder(trunk.channels, spec.published)
    return PhotoNet(trunk, head, pool).eval()


def restore_network(encoder: Encoder) -> nn.Module:
    """Return the torch network of a stored encoder, with its weights."""
    net = build_network(encoder.spec, [None] * len(encoder.spec.backbones))
    load_stored_weights(net, encoder.weights)
    return net


@torch.no_grad()
def package_encoder(spec: EncoderSpec, net: nn.Module, pictures: Sequence[np.ndarray] = ()) -> Encoder:
    """Return a finished network as an encoder, with its weights and its ONNX graphs. `net` moves to the CPU.

    If some training `pictures` are given, an 8-bit graph is made as well, with its ranges set on them.
    """
    from matcli.photo.graph import float_graphs, int8_graph

    net = net.eval().to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    weights = {name: tensor.contiguous().numpy() for name, tensor in net.state_dict().items()}
    graphs, graph_weights = float_graphs(net, weights, spec.input_shape)
    if graphs and pictures and (quantised := int8_graph(net, pictures)):
        graphs["int8"] = quantised
    return Encoder(
        spec,
        fingerprint(asdict(spec), *weights.values()),
        _emphasis(net, spec.input_shape),
        weights,
        {name: np.frombuffer(graph, np.uint8) for name, graph in graphs.items()},
        graph_weights,
    )


def _emphasis(net: nn.Module, shape: tuple[int, ...]) -> np.ndarray:
    """Return `Encoder.emphasis`. A probe shares each part's weight among its features; other networks get zeros."""
    blank = torch.zeros(1, *shape)
    if not isinstance(net, Probe):
        return np.zeros(net(blank).shape[1], np.float32)
    parts = [(part.shape[1], weight) for part, weight in net.parts(blank)]
    return np.concatenate([np.full(width, np.sqrt(weight / width), np.float32) for width, weight in parts])
