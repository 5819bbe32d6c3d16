"""Preparing a frozen network: loading its stored weights, and making it faster without changing its results."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from matcli.errors import InputError


def load_stored_weights(net: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Give `net` the weights of a model file, without copying them."""
    try:
        net.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, assign=True)
    except RuntimeError as error:
        raise InputError("the model's weights do not fit its network; copy or train the model again") from error


@torch.no_grad()
def fold_batch_norm(net: nn.Module, *probe: Any) -> nn.Module:
    """A copy of `net` in which each batch norm that follows a convolution is part of that convolution."""
    net.eval()
    if not any(isinstance(module, nn.BatchNorm2d) for module in net.modules()):
        return net
    folded = copy.deepcopy(net)
    last: list[tuple[nn.Conv2d, Tensor]] = []
    pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]] = []

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], result: Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            last[:] = [(module, result)]
        elif isinstance(module, nn.BatchNorm2d) and last and inputs[0] is last[0][1]:
            pairs.append((last[0][0], module))

    hooks = [module.register_forward_hook(watch) for module in folded.modules()]
    expected = _first(folded(*probe))
    for hook in hooks:
        hook.remove()
    stand_ins: dict[nn.Module, nn.Module] = {}
    for convolution, norm in pairs:
        fused = fuse_conv_bn_eval(convolution, norm)
        convolution.weight, convolution.bias = fused.weight, fused.bias
        stand_ins[norm] = getattr(norm, "act", nn.Identity())  # timm keeps the activation inside some norms.
    for parent in list(folded.modules()):
        for name, child in parent.named_children():
            setattr(parent, name, stand_ins.get(child, child))
    # Folding is wrong where something else also reads the convolution's result, which hooks cannot see.
    return folded if (_first(folded(*probe)) - expected).norm() <= 1e-2 * expected.norm() else net


def _first(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    return result if isinstance(result, Tensor) else result[0]
