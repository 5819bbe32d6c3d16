"""Vectors that are kept as they come, so that a stopped stage encodes only the rest."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

import numpy as np

from matcli.io.checkpoints import Checkpoint
from matcli.progress import log

Item = TypeVar("Item")
Numbered = tuple[int, Item]

_MAX_WAITING_BYTES = 64 << 20


def journalled(
    items: Iterable[Item],
    encode: Callable[[Iterable[Numbered[Item]]], Iterable[tuple[Numbered[Item], np.ndarray]]],
    checkpoint: Checkpoint,
    is_repeatable: Callable[[], bool] = lambda: True,
) -> Iterator[tuple[Item, np.ndarray]]:
    """Each item with its vector. An item that `encode` left out before is given to it again, to be left out again."""
    numbered = enumerate(items)
    part = done = 0
    left_out: list[Numbered[Item]] = []
    while (saved := checkpoint.load(part)) and saved[1]["start"] == done:  # A part may have failed to be saved.
        for number, vector in zip(saved[0]["numbers"].tolist(), saved[0]["vectors"], strict=True):
            *passed, (_, item) = islice(numbered, number + 1 - done)
            left_out += passed
            done = number + 1
            yield item, vector
        part += 1
    if done:
        log.info(f"carrying on after {done:,} rows")
    waiting: list[tuple[int, np.ndarray]] = []

    def save() -> None:
        nonlocal done
        if waiting and is_repeatable():
            numbers, vectors = map(np.array, zip(*waiting, strict=True))
            checkpoint.save({"numbers": numbers, "vectors": vectors}, {"start": done}, part)
            done = int(numbers[-1]) + 1
        waiting.clear()

    try:
        for (number, item), vector in encode(entry for entries in (left_out, numbered) for entry in entries):
            if checkpoint.prefix:
                waiting.append((number, vector))
                if checkpoint.age >= 1 or len(waiting) * vector.nbytes > _MAX_WAITING_BYTES:
                    save()
                    part += 1
            yield item, vector
    except (SystemExit, KeyboardInterrupt):
        save()
        raise
