"""Preparing a frozen network: loading its stored weights, and making it faster without changing its results."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from matcli.errors import InputError

_MAX_FOLDING_ERROR = 1e-2  # Relative to the norm of the network's output.


def load_stored_weights(net: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Give `net` the weights of a model file, without copying them."""
    try:
        net.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, assign=True)
    except RuntimeError as error:
        raise InputError("the model's weights do not fit its network; copy or train the model again") from error


@torch.no_grad()
def fold_batch_norm(net: nn.Module, *example_inputs: Any) -> nn.Module:
    """Return a copy of `net` in which each batch norm that follows a convolution is part of that convolution.

    `net` itself is put in eval mode. It is returned instead of a copy if it has no batch norm, or if folding would
    change its output on the `example_inputs`.
    """
    net.eval()
    if not any(isinstance(module, nn.BatchNorm2d) for module in net.modules()):
        return net
    folded = copy.deepcopy(net)
    pairs, expected = _foldable_pairs(folded, example_inputs)
    replacements: dict[nn.Module, nn.Module] = {}
    for convolution, norm in pairs:
        fused = fuse_conv_bn_eval(convolution, norm)
        convolution.weight, convolution.bias = fused.weight, fused.bias
        replacements[norm] = getattr(norm, "act", nn.Identity())  # timm keeps the activation inside some norms.
    for parent in list(folded.modules()):
        for name, child in parent.named_children():
            setattr(parent, name, replacements.get(child, child))
    # Folding is wrong where something else also reads the convolution's result, which hooks cannot see.
    error = (_main_output(folded(*example_inputs)) - expected).norm()
    return folded if error <= _MAX_FOLDING_ERROR * expected.norm() else net


def _foldable_pairs(
    net: nn.Module, example_inputs: tuple[Any, ...]
) -> tuple[list[tuple[nn.Conv2d, nn.BatchNorm2d]], Tensor]:
    """Run `net` once. Return each convolution whose result goes straight into a batch norm, and the output."""
    pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]] = []
    last_convolution: nn.Conv2d | None = None
    last_result: Tensor | None = None

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], result: Tensor) -> None:
        nonlocal last_convolution, last_result
        if isinstance(module, nn.Conv2d):
            last_convolution = module
            last_result = result
        elif isinstance(module, nn.BatchNorm2d) and last_convolution is not None and inputs[0] is last_result:
            pairs.append((last_convolution, module))

    hooks = [module.register_forward_hook(watch) for module in net.modules()]
    output = _main_output(net(*example_inputs))
    for hook in hooks:
        hook.remove()
    return pairs, output


def _main_output(result: Tensor | tuple[Tensor, ...]) -> Tensor:
    """Return a network's output, or the first of several."""
    return result if isinstance(result, Tensor) else result[0]
