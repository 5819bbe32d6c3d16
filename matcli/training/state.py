"""Everything that training needs to resume exactly where it stopped."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@dataclass
class TrainingState:
    """A network in training, with its optimiser and its progress.

    Attributes:
        net: The network, whose whole state dict is saved.
        optimiser: Its optimiser.
        losses: The mean loss of each epoch, on the device that trains.
        step: The number of steps done.
    """

    net: nn.Module
    optimiser: torch.optim.Optimizer
    losses: Tensor
    step: int = 0

    def contents(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        """Return the arrays and the JSON description for a checkpoint. They include torch's random state."""
        tensors = {"losses": self.losses, "random.cpu": torch.get_rng_state()}
        if self.losses.is_cuda:
            tensors["random.cuda"] = torch.cuda.get_rng_state(self.losses.device)
        tensors |= {f"net.{name}": tensor for name, tensor in self.net.state_dict().items()}
        for number, parameter in enumerate(self._parameters()):
            parameter_state = self.optimiser.state.get(parameter, {})
            tensors |= {f"optimiser.{number}.{name}": tensor for name, tensor in parameter_state.items()}
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, {"step": self.step}

    def restore(self, arrays: dict[str, np.ndarray], meta: dict[str, Any]) -> None:
        """Take on a state that `contents` gave."""
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        device = self.losses.device
        self.net.load_state_dict({name: tensors[f"net.{name}"] for name in self.net.state_dict()})
        parameters = self._parameters()
        for key, tensor in tensors.items():
            if key.startswith("optimiser."):
                _, number, name = key.split(".")
                parameter = parameters[int(number)]
                # The fused optimisers need their state laid out in memory as its parameter is.
                stored = tensor.to(device) if name == "step" else torch.empty_like(parameter).copy_(tensor)
                self.optimiser.state[parameter][name] = stored
        self.losses = tensors["losses"].to(device)
        self.step = meta["step"]
        torch.set_rng_state(tensors["random.cpu"])
        if device.type == "cuda" and "random.cuda" in tensors:  # The state may come from another kind of device.
            torch.cuda.set_rng_state(tensors["random.cuda"], device)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
