"""From photos to dictionaries, and from a photo to its pooled codes."""

from collections.abc import Iterable, Mapping
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor

from matcli.coding.blocks import BLOCK
from matcli.coding.codes import DictionaryCode
from matcli.coding.dictionaries import Method
from matcli.coding.patches import fit_whitening
from matcli.coding.spec import CodingSpec
from matcli.errors import InputError

_FLOOR_PATCHES = 1024


def learn_dictionaries(
    code: DictionaryCode,
    spec: CodingSpec,
    photos: Iterable[np.ndarray],
    count: int,
    device: torch.device,
    products: torch.dtype,
    seed: int,
) -> dict[str, np.ndarray]:
    """From `count` float32 RGB photos. The weights are named `<branch>.<name>`."""
    random = np.random.default_rng(seed)
    branches = code.branches(spec)
    method: Method = resolve_name(code.method)
    each = -(-max(spec.patches, 2 * spec.atoms) // count)
    places, samples = random.permutation(each * count).reshape(count, each), dict[str, np.ndarray]()
    for own, photo in zip(places, photos, strict=True):
        for branch in branches:
            rows = branch.sample(photo, each, random)
            if branch.name not in samples:
                samples[branch.name] = np.empty((places.size, rows.shape[1]), np.float32)
            samples[branch.name][own] = rows
    result: dict[str, np.ndarray] = {}
    for branch in branches:
        rows = samples.pop(branch.name)
        if rows[:10_000].std(0).max() < 1e-2:
            raise InputError("the photos are flat, so there is no texture to learn from; check them")
        plain = np.zeros(rows.shape[1], np.float32), np.eye(rows.shape[1], dtype=np.float32)
        mean, whitening = plain if branch.name == "texton" else fit_whitening(rows)
        for part in np.array_split(rows, 64):
            part[:] = (part - mean) @ whitening
        patches = torch.from_numpy(rows).to(device)
        weights = method.learn(patches, spec.atoms, products)
        usual = _summed(*method.coder(weights, products)(patches[:_FLOOR_PATCHES]), spec).mean() / _FLOOR_PATCHES
        weights["floor"] = (method.floor * usual).clamp(min=1e-9)
        named = {"mean": mean, "whitening": whitening} | {name: one.cpu().numpy() for name, one in weights.items()}
        result |= {f"{branch.name}.{name}": array for name, array in named.items()}
    return result


def _summed(plain: Tensor, signed: Tensor, spec: CodingSpec) -> Tensor:
    """Signed codes give their sizes, and then their positive and negative parts."""
    sizes = signed.abs() if spec.signed else plain
    sizes = sizes.sqrt_() if spec.pooling == "root" else sizes
    total = sizes.sum(0)
    if not spec.signed:
        return total
    balance = sizes.copysign_(signed).sum(0)
    return torch.cat([total, (total + balance) / 2, (total - balance) / 2]).clamp_(min=0)


class PooledCodes:
    """Takes a float32 RGB photo to its vector, a block of patches at a time. Several threads may call it at once."""

    def __init__(
        self,
        code: DictionaryCode,
        spec: CodingSpec,
        weights: Mapping[str, np.ndarray],
        device: torch.device,
        products: torch.dtype,
    ) -> None:
        self.spec, self.device, self.parts = spec, device, []
        method: Method = resolve_name(code.method)
        for branch in code.branches(spec):
            prefix = f"{branch.name}."
            own = {
                name.removeprefix(prefix): torch.tensor(array, device=device)
                for name, array in weights.items()
                if name.startswith(prefix)
            }
            self.parts.append((branch, own, method.coder(own, products)))

    @torch.inference_mode()
    def __call__(self, photo: np.ndarray) -> np.ndarray:
        vectors = []
        for branch, own, code in self.parts:
            for scales in branch.codings:
                total, count = torch.zeros((), device=self.device), 0
                for block in branch.blocks(photo, scales, self.spec.stride, BLOCK[self.device.type]):
                    patches = (torch.from_numpy(block).to(self.device) - own["mean"]) @ own["whitening"]
                    total, count = total + _summed(*code(patches), self.spec), count + len(block)
                # A logarithm evens out how much the atoms' use varies, and this one is never negative.
                vectors.append((total / (count * own["floor"])).log1p())
        return torch.cat(vectors).cpu().numpy()
