"""Saving vectors as they are computed, so that a stopped stage computes only the rest."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

import numpy as np

from matcli.io.checkpoints import Checkpoint
from matcli.progress import log

type Numbered[Item] = tuple[int, Item]

_MAX_UNSAVED_BYTES = 64 << 20


def journalled[Item](
    items: Iterable[Item],
    encode: Callable[[Iterable[Numbered[Item]]], Iterable[tuple[Numbered[Item], np.ndarray]]],
    checkpoint: Checkpoint,
    may_save: Callable[[], bool] = lambda: True,
    unit: str = "rows",
) -> Iterator[tuple[Item, np.ndarray]]:
    """Yield each item with its vector: first those that `checkpoint` has saved, and then the rest.

    Args:
        items: The items, in the same order in every run.
        encode: A function that yields numbered items with their vectors, in order. It may leave items out. A resumed
            run gives those to it again, so that they are reported again.
        checkpoint: Where the vectors are saved, from time to time and when a signal stops the run.
        may_save: A function that returns False while saved vectors would not be enough to resume from.
        unit: What messages call the items.
    """
    journal = _Journal(checkpoint, may_save)
    remaining = enumerate(items)
    left_out: list[Numbered[Item]] = []
    items_read = 0
    for number, vector in journal.saved_vectors():
        *passed_over, (_, item) = islice(remaining, number + 1 - items_read)
        left_out += passed_over
        items_read = number + 1
        yield item, vector
    if items_read:
        log.info(f"carrying on after {items_read:,} {unit}")
    try:
        for (number, item), vector in encode(chain(left_out, remaining)):
            journal.add(number, vector)
            yield item, vector
    except SystemExit, KeyboardInterrupt:
        journal.save()
        raise


class _Journal:
    """Numbered vectors in the parts of a checkpoint. Each part records the item number at which it starts."""

    def __init__(self, checkpoint: Checkpoint, may_save: Callable[[], bool]) -> None:
        self._checkpoint = checkpoint
        self._may_save = may_save
        self._next_part = 0
        self._next_number = 0
        self._unsaved: list[tuple[int, np.ndarray]] = []

    def saved_vectors(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield the item numbers and the vectors of earlier runs. New parts will follow on from these."""
        while saved := self._checkpoint.load(self._next_part):
            arrays, meta = saved
            if meta["start"] != self._next_number:  # An earlier part failed to be saved.
                return
            numbers = arrays["numbers"].tolist()
            yield from zip(numbers, arrays["vectors"], strict=True)
            self._next_number = numbers[-1] + 1
            self._next_part += 1

    def add(self, number: int, vector: np.ndarray) -> None:
        """Record a new vector, and save a part if it is time to."""
        if not self._checkpoint.prefix:
            return
        self._unsaved.append((number, vector))
        if self._checkpoint.age >= 1 or len(self._unsaved) * vector.nbytes > _MAX_UNSAVED_BYTES:
            self.save()
            self._next_part += 1

    def save(self) -> None:
        """Write the unsaved vectors as the next part."""
        if self._unsaved and self._may_save():
            numbers, vectors = map(np.array, zip(*self._unsaved, strict=True))
            arrays = {"numbers": numbers, "vectors": vectors}
            self._checkpoint.save(arrays, {"start": self._next_number}, self._next_part)
            self._next_number = int(numbers[-1]) + 1
        self._unsaved.clear()
