"""Pretrained timm backbones: finding their weights, and cutting them into stages."""

import argparse
import math
import re
import sys
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from matcli.errors import InputError, first_line
from matcli.io.kinds import kind_of
from matcli.io.protection import note_read

# The names that timm gives to the layers after the last feature map, and to the containers of a network's stages.
_CLASSIFIER_PARTS = frozenset({"global_pool", "head", "fc", "classifier", "flatten", "head_drop"})
_STAGE_CONTAINERS = ("stages", "blocks", "layers", "features")
_TRANSFORMER_STAGES = 4
_STATE_KEYS = ("state_dict", "model_state_dict", "model")  # Where checkpoints keep their weights.
# What training scripts save beside the weights: their arguments, and scores as numpy numbers (of numpy 1 or 2).
_NUMPY_SCALAR = np.float64().__reduce__()[0]
_HARMLESS_OBJECTS: list[Any] = [
    argparse.Namespace,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(name)) for name in ("float64", "float32", "int64", "int32", "bool")),
]


def pretrained_config(name: str) -> Any:
    """Return timm's `PretrainedCfg` for a backbone, or raise InputError if timm has no such name."""
    try:
        config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        config = None
    if config is None:
        raise InputError(f"{name}: timm has no such backbone; see timm.list_pretrained() for the names")
    return config


def load_weights(net: Any, name: str, path: Path) -> None:
    """Load a file's weights into the timm network called `name`, or raise InputError if they are another's.

    timm's own loading would leave the layers that a file lacks at random, without an error.
    """
    adapt = getattr(sys.modules[type(net).__module__], "checkpoint_filter_fn", lambda state, _: state)
    state = _read_state(path)
    try:
        missing, unexpected = net.load_state_dict(adapt(state, net), strict=False)
    except Exception as error:  # Each family's adapter fails in its own way on the layers of another.
        cause = "its layers have other sizes" if "size mismatch" in str(error) else "it has other layers"
    else:
        unexpected = [key for key in unexpected if not key.startswith(tuple(_CLASSIFIER_PARTS))]
        if not missing and not unexpected:
            return
        cause = f"it lacks {missing[0]}" if missing else f"it also has {unexpected[0]}"
    raise InputError(f"{path}: does not hold the weights of {name}: {cause}; check --weights and --backbone")


def _read_state(path: Path) -> dict[str, Tensor]:
    """Return the state dict in a safetensors file or a PyTorch checkpoint. No code in a checkpoint is run."""
    note_read([path])
    try:
        if kind_of(path) == "model":
            return load_file(path)
        with torch.serialization.safe_globals(_HARMLESS_OBJECTS):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        state = next((checkpoint[key] for key in _STATE_KEYS if key in checkpoint), checkpoint)
        return {key.removeprefix("module."): tensor for key, tensor in state.items()}
    except Exception as error:  # A damaged checkpoint fails with whatever the unpickler happens to meet.
        if pickled := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{path}: holds a pickled Python object ({pickled[1]}), which is not loaded because that could run "
                "code; save the state dict alone, with torch.save(model.state_dict(), FILE)"
            ) from error
        raise InputError(
            f"{path}: does not hold the weights: it is cut off, or is no checkpoint; check --weights"
        ) from error


class Backbone(nn.Module):
    """A timm network without its classifier, which turns RGB images on 0..1 into their last feature map.

    Args:
        name: Its name in timm.
        size: The side of its input, in pixels.
        weights: The file of its pretrained weights. Without one it is random until a state dict is loaded.

    Attributes:
        net: The timm network.
        mean: The mean of each colour in pretraining, as 1 x 3 x 1 x 1.
        std: The standard deviation of each colour, likewise.
        gives_tokens: Whether the network's features are a sequence of tokens, as a vision transformer's are.
        channels: The channels of the feature map.
    """

    net: Any
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, size: int, weights: Path | None = None) -> None:
        super().__init__()
        config = pretrained_config(name)
        options: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
        self.net = timm.create_model(name, num_classes=0, **options)
        if weights:
            load_weights(self.net, name, weights)
        self.register_buffer("mean", torch.tensor(config.mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(config.std).view(1, -1, 1, 1))
        self.eval()
        try:
            with torch.no_grad():
                features = self.net.forward_features(torch.zeros(1, 3, size, size))
        except (RuntimeError, AssertionError) as error:
            raise InputError(f"{name}: cannot take {size} px photos ({first_line(error)}); change --size") from error
        self.gives_tokens = features.ndim == 3
        self._channels_first = features.shape[1] == self.net.num_features
        self.channels: int = self.as_map(features).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        """Turn batch x 3 x height x width into a feature map of batch x channels x rows x columns."""
        return self.as_map(self.net.forward_features(self.normalise(images)))

    def normalise(self, images: Tensor) -> Tensor:
        """Standardise batch x 3 x height x width images as they were in pretraining."""
        return (images - self.mean) / self.std

    def as_map(self, features: Tensor) -> Tensor:
        """Return the network's features as batch x channels x rows x columns. Patch tokens form a single column."""
        if self.gives_tokens:
            patches = features[:, getattr(self.net, "num_prefix_tokens", 0) :]
            return patches.transpose(1, 2).unsqueeze(3)
        return features if self._channels_first else features.permute(0, 3, 1, 2)

    def as_features(self, maps: Tensor) -> Tensor:
        """Undo `as_map` for a convolutional network."""
        return maps if self._channels_first else maps.permute(0, 2, 3, 1)


class _FunctionLayer(nn.Module):
    """A method of a network, wrapped as a layer. `owner` holds the parameters that train with it, if there are any."""

    def __init__(self, function: Callable[[Tensor], Tensor], owner: nn.Module | None = None) -> None:
        super().__init__()
        self.function = function
        self.owner = owner

    def forward(self, features: Tensor) -> Tensor:
        """Call the function, whose shapes this layer has."""
        return self.function(features)


@torch.no_grad()
def cut_into_stages(backbone: Backbone, size: int) -> list[nn.Module]:
    """Return modules that, run in turn, do what the backbone does on photos of `size` pixels a side.

    They share the backbone's parameters. A convolutional network is cut where its resolution drops, and a transformer
    into quarters. A network that is not a plain chain of its children stays in one piece.
    """
    net = backbone.net
    example = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0)).to(backbone.mean.device)
    try:
        stages = _transformer_stages(net) if hasattr(net, "_pos_embed") else _stages_by_resolution(net, example)
        chained = nn.Sequential(*(layer for stage in stages for layer in stage))
        is_chain = torch.allclose(chained(example), net.forward_features(example), atol=1e-4)
    except RuntimeError, TypeError, AttributeError, AssertionError, NotImplementedError, ValueError:
        is_chain = False
    if not is_chain:
        stages = [[_FunctionLayer(net.forward_features, net)]]
    stages[0].insert(0, _FunctionLayer(backbone.normalise))
    stages[-1].append(_FunctionLayer(backbone.as_map))
    return [nn.Sequential(*stage) for stage in stages]


def _transformer_stages(net: Any) -> list[list[nn.Module]]:
    """Return the layers of a vision transformer, grouped into quarters."""
    blocks = list(net.blocks)
    per_stage = math.ceil(len(blocks) / _TRANSFORMER_STAGES)
    stages = [blocks[start : start + per_stage] for start in range(0, len(blocks), per_stage)]
    stages[0] = [net.patch_embed, _FunctionLayer(net._pos_embed), net.norm_pre, *stages[0]]
    stages[-1].append(net.norm)
    return stages


def _stages_by_resolution(net: Any, example: Tensor) -> list[list[nn.Module]]:
    """Return the layers of a convolutional network, grouped by the height of their output on the `example` image."""
    heights_and_layers: list[tuple[int, nn.Module]] = []
    features = example
    for name, child in net.named_children():
        if name in _CLASSIFIER_PARTS:
            break
        layers = child if name in _STAGE_CONTAINERS else [child]
        for layer in layers:
            features = layer(features)
            heights_and_layers.append((features.shape[2], layer))
    return [[layer for _, layer in group] for _, group in groupby(heights_and_layers, key=lambda entry: entry[0])]
