"""Everything that training needs to carry on exactly where it stopped."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


@dataclass
class TrainingState:
    net: nn.Module
    optimiser: torch.optim.Optimizer
    losses: Tensor  # Of each epoch.
    step: int = 0

    def contents(self) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        tensors = {"losses": self.losses, "random.cpu": torch.get_rng_state()}
        if self.losses.is_cuda:
            tensors["random.cuda"] = torch.cuda.get_rng_state(self.losses.device)
        tensors |= {f"net.{name}": tensor for name, tensor in self.net.state_dict().items()}
        for number, parameter in enumerate(self._parameters()):
            own = self.optimiser.state.get(parameter, {})
            tensors |= {f"optimiser.{number}.{name}": tensor for name, tensor in own.items()}
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}, {"step": self.step}

    def restore(self, arrays: dict[str, np.ndarray], meta: dict[str, Any]) -> None:
        tensors, device = {name: torch.tensor(array) for name, array in arrays.items()}, self.losses.device
        self.net.load_state_dict({name: tensors[f"net.{name}"] for name in self.net.state_dict()})
        parameters = self._parameters()
        for key, tensor in tensors.items():
            if key.startswith("optimiser."):
                _, number, name = key.split(".")
                parameter = parameters[int(number)]
                # The fused optimisers need their state laid out in memory as its parameter is.
                stored = tensor.to(device) if name == "step" else torch.empty_like(parameter).copy_(tensor)
                self.optimiser.state[parameter][name] = stored
        self.losses, self.step = tensors["losses"].to(device), meta["step"]
        torch.set_rng_state(tensors["random.cpu"])
        if device.type == "cuda" and "random.cuda" in tensors:  # The state may come from another kind of device.
            torch.cuda.set_rng_state(tensors["random.cuda"], device)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.optimiser.param_groups for parameter in group["params"]]
