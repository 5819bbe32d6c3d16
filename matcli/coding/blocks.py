"""What the dictionaries share: working through patches in blocks, and drawing first atoms from them."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from matcli.threads import ordered_map

Result = TypeVar("Result")

BLOCK = {"cpu": 256, "cuda": 16384}  # On a CPU, a block's codes stay in the cache.


def map_blocks(function: Callable[[Tensor], Result], patches: Tensor) -> Iterator[Result]:
    return ordered_map(function, patches.split(BLOCK[patches.device.type]), None if patches.is_cpu else 1)


def sum_blocks(function: Callable[[Tensor], tuple[Tensor, ...]], patches: Tensor) -> list[Tensor]:
    return [torch.stack(parts).sum(0) for parts in zip(*map_blocks(function, patches), strict=True)]


def strongest_rows(rows: Tensor, count: int) -> Tensor:
    """Unit vectors from the longest of the first rows. A little noise keeps them apart where rows repeat."""
    some = rows[: max(2 * count, 256)]
    chosen = some[some.norm(dim=1).argsort(descending=True, stable=True)[torch.arange(count) % len(some)]]
    noise = torch.randn(chosen.shape, generator=torch.Generator().manual_seed(count)).to(chosen)
    return functional.normalize(functional.normalize(chosen) + 0.1 * functional.normalize(noise))
