"""Building an encoder's torch network from its description, and packaging a finished network for a model file."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import nn

from matcli.architectures import LANGUAGE_IMAGE_MODELS, Family, architecture_named
from matcli.io.models import fingerprint
from matcli.nets.backbones import Backbone
from matcli.nets.photo import PhotoNet, Probe
from matcli.nets.siglip import ImageTower
from matcli.nets.streams import TwoStreams, ViewPool
from matcli.nets.tuning import load_stored_weights
from matcli.photo.model import Encoder, EncoderSpec


def build_network(spec: EncoderSpec, weights: Sequence[Path | None]) -> Probe | PhotoNet:
    """Return the network that `spec` describes. `weights` has a file for each backbone, or None to leave it random."""
    architecture = architecture_named(spec.arch)
    builder = architecture.load_builder()
    backbones = [
        (ImageTower if name in LANGUAGE_IMAGE_MODELS else Backbone)(name, size, file)
        for name, size, file in zip(spec.backbones, spec.sizes, weights, strict=True)
    ]
    if architecture.family is Family.FROZEN:
        return builder(spec, backbones).eval()
    [backbone] = backbones
    assert isinstance(backbone, Backbone)
    trunk: Backbone | TwoStreams = backbone
    if spec.stream:
        second = copy.deepcopy(backbone)
        trunk = TwoStreams(backbone, second, spec.size, spec.fusion, spec.combine, spec.fuse_at)
    pool = ViewPool(trunk.channels, spec.views, spec.multiview == "filter3d") if spec.pools_views else None
    head = builder(trunk.channels, spec.published)
    return PhotoNet(trunk, head, pool).eval()


def restore_network(encoder: Encoder) -> nn.Module:
    """Return the torch network of a stored encoder, with its weights."""
    net = build_network(encoder.spec, [None] * len(encoder.spec.backbones))
    load_stored_weights(net, encoder.weights)
    return net


@torch.no_grad()
def package_encoder(
    spec: EncoderSpec, net: nn.Module, pictures: Sequence[np.ndarray] | None = (), may_prefer_int8: bool = True
) -> Encoder:
    """Return a finished network as an encoder, with its weights and its ONNX graphs. `net` moves to the CPU.

    Unless `pictures` is empty, an 8-bit graph is made as well, as in `int8_form`.
    """
    from matcli.photo.graph import float_graphs, int8_form, pools_regions

    net = net.eval().to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    weights = {name: tensor.contiguous().numpy() for name, tensor in net.state_dict().items()}
    with_regions = pools_regions(net, spec.input_shape)
    graphs, graph_weights = float_graphs(net, weights, spec.input_shape, with_regions)
    quantised = None
    if graphs and (pictures is None or pictures):
        shared = {name: weights[name] for name in graph_weights}
        if quantised := int8_form(net, graphs["quick"], shared, pictures, with_regions):
            graphs |= quantised.graphs
    return Encoder(
        spec,
        fingerprint(asdict(spec), *weights.values()),
        _emphasis(net, spec.input_shape),
        weights,
        {name: np.frombuffer(graph, np.uint8) for name, graph in graphs.items()},
        graph_weights,
        int8_weights=quantised.weights if quantised else {},
        pools_regions=with_regions,
        prefers_int8=bool(quantised and quantised.is_default and may_prefer_int8),
    )


def _emphasis(net: nn.Module, shape: tuple[int, ...]) -> np.ndarray:
    """Return `Encoder.emphasis`. A probe shares each part's weight among its features; other networks get zeros."""
    blank = torch.zeros(1, *shape)
    if not isinstance(net, Probe):
        return np.zeros(net(blank).shape[1], np.float32)
    parts = [(part.shape[2], weight) for part, weight in net.parts(blank)]
    return np.concatenate([np.full(width, np.sqrt(weight / width), np.float32) for width, weight in parts])
