"""Joining rows into groups. SciPy has this too, but takes longer to import than `split` takes to run."""


class DisjointSets:
    """A union-find forest of the numbers from 0 to `count` - 1."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def root(self, number: int) -> int:
        """Return the lowest number of the group that `number` is in."""
        parents = self._parents
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    def roots(self) -> list[int]:
        """Return, for each number in order, the lowest number of its group. It serves as the group's id."""
        return [self.root(number) for number in range(len(self._parents))]

    def join(self, first: int, second: int) -> bool:
        """Put two numbers in one group, and return whether they were apart."""
        low, high = sorted((self.root(first), self.root(second)))
        self._parents[high] = low
        return low != high
