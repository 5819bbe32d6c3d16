"""Turning SLIC's choice of seed for each pixel into connected, numbered segments.

The pixels of one seed fall into pieces. A seed's largest piece, and any piece of `least` pixels, is a segment; the
others join a neighbour. Work is done on runs of equal pixels, of which there are several times fewer.
"""

import numpy as np

from matcli.kernels import kernel

NO_SEED = 255
# A piece spans at most three cells, and its fate depends on its neighbours, which span three more.
HALO_CELLS = 6


@kernel
def seed_code(row: int, column: int) -> int:
    """One byte tells apart the seeds that two touching pixels can have, since those lie within four cells."""
    return (row & 3) << 2 | column & 3


@kernel
def _runs(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's last column plus one and its code, and where each row's runs begin."""
    height, width = codes.shape
    total = height
    for row in range(height):
        line, following = codes[row], codes[row, 1:]
        for column in range(width - 1):
            total += line[column] != following[column]
    ends, kinds, firsts = np.empty(total, np.uint32), np.empty(total, np.uint8), np.empty(height + 1, np.uint32)
    count = np.uint64(0)
    for row in range(height):
        firsts[row] = count
        line, following = codes[row], codes[row, 1:]
        for column in range(width - 1):  # Writing every time is faster than a branch that cannot be predicted.
            ends[count], kinds[count] = column + 1, line[column]
            count += np.uint64(line[column] != following[column])
        ends[count], kinds[count] = width, line[width - 1]
        count += np.uint64(1)
    firsts[height] = count
    return ends, kinds, firsts


@kernel
def _root(parents: np.ndarray, run: np.uint32) -> np.uint32:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _pieces(ends: np.ndarray, kinds: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, int]:
    """Each run's piece, numbered in order of first appearance, and the number of pieces."""
    parents, one = np.arange(len(ends), dtype=np.uint32), np.uint32(1)
    for row in range(1, len(firsts) - 1):
        upper, lower = firsts[row - 1], firsts[row]
        while lower < firsts[row + 1]:
            if kinds[upper] == kinds[lower]:
                a, b = _root(parents, upper), _root(parents, lower)
                parents[max(a, b)] = min(a, b)
            upper_end, lower_end = ends[upper], ends[lower]
            upper, lower = (
                np.uint32(upper + one * (upper_end <= lower_end)),
                np.uint32(lower + one * (lower_end <= upper_end)),
            )
    count = 0
    for run in range(len(parents)):  # A parent comes before its children, so it is numbered first.
        is_root = parents[run] == run
        parents[run] = count if is_root else parents[parents[run]]
        count += is_root
    return parents, count


@kernel
def connect(
    codes: np.ndarray,
    first_cell: int,
    last_cell: int,
    tops: np.ndarray,
    lefts: np.ndarray,
    seeds: np.ndarray,
    least: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For those rows of cells: the runs' ends, each row's first run, each run's piece, and the piece that each piece
    joins (itself if it is a segment, -1 if it is nodata)."""
    ends, kinds, firsts = _runs(codes[tops[first_cell] : tops[last_cell]])
    pieces, count = _pieces(ends, kinds, firsts)
    cell_columns = len(lefts) - 1
    column_cells = np.repeat(np.arange(cell_columns), np.diff(lefts))
    sizes, owners = np.zeros(count, np.int32), np.full(count, -1, np.int32)
    seen = 0
    for i in range(first_cell, last_cell):
        for row in range(tops[i] - tops[first_cell], tops[i + 1] - tops[first_cell]):
            start = np.int64(0)
            for run in range(firsts[row], firsts[row + 1]):
                piece = pieces[run]
                sizes[piece] += ends[run] - start
                if piece == seen:
                    seen += 1
                    if kinds[run] != NO_SEED:
                        j = column_cells[start]
                        m, n = i - 1 + ((kinds[run] >> 2) - i + 1 & 3), j - 1 + (np.int64(kinds[run]) - j + 1 & 3)
                        owners[piece] = m * cell_columns + n
                start = np.int64(ends[run])
    base = max(first_cell - 1, 0) * cell_columns
    largest = np.full((last_cell + 1) * cell_columns - base, -1, np.int32)
    for piece in range(count):
        slot = owners[piece] - base
        if owners[piece] >= 0 and (largest[slot] < 0 or sizes[piece] > sizes[largest[slot]]):
            largest[slot] = piece
    is_stray = np.empty(count, np.bool_)
    for piece in range(count):
        is_stray[piece] = owners[piece] >= 0 and sizes[piece] < least and largest[owners[piece] - base] != piece
    targets = _adopt(ends, firsts, pieces, owners, is_stray, seeds.reshape(-1, seeds.shape[2]))
    return ends, firsts, pieces, targets


@kernel
def _adopt(
    ends: np.ndarray,
    firsts: np.ndarray,
    pieces: np.ndarray,
    owners: np.ndarray,
    is_stray: np.ndarray,
    seeds: np.ndarray,
) -> np.ndarray:
    """A stray joins the touching segment most like it, or failing that a touching stray that begins before it."""
    targets = np.where(owners >= 0, np.arange(len(owners)), -1)
    costs = np.full(len(owners), np.inf, np.float32)

    def offer(stray: np.uint32, other: np.uint32) -> None:
        if other != stray and owners[other] >= 0 and (other < stray or not is_stray[other]):
            cost = np.float32(0)
            for feature in range(2, seeds.shape[1]):
                cost += (seeds[owners[stray], feature] - seeds[owners[other], feature]) ** 2
            cost = np.float32(1e30) if is_stray[other] or cost != cost else cost
            if cost < costs[stray]:
                costs[stray], targets[stray] = cost, other

    rows = len(firsts) - 1
    for row in range(rows):
        beside = np.array([firsts[max(row - 1, 0)], firsts[min(row + 1, rows - 1)]])  # Cursors above and below.
        for run in range(firsts[row], firsts[row + 1]):
            stray = pieces[run]
            if not is_stray[stray]:
                continue
            start = ends[run - 1] if run > firsts[row] else 0
            if run > firsts[row]:
                offer(stray, pieces[run - 1])
            if run + 1 < firsts[row + 1]:
                offer(stray, pieces[run + 1])
            for side in range(2):
                other = np.int64(beside[side])
                while ends[other] <= start:
                    other += 1
                offer(stray, pieces[other])
                while ends[other] < ends[run]:
                    other += 1
                    offer(stray, pieces[other])
                beside[side] = other
    return targets


@kernel
def paint(
    connected: tuple[np.ndarray, ...],
    top: int,
    above: np.ndarray,
    count: int,
    ids: np.ndarray,
) -> int:
    """Fill `ids` from row `top` of the runs on. Segments keep the ids that they have in `above`, the row before, and
    new ones are numbered from `count` + 1. Returns the new count."""
    ends, firsts, pieces, targets = connected
    numbers = np.where(targets < 0, 0, -1)
    if len(above):
        for run in range(firsts[top - 1], firsts[top]):
            piece = np.int64(pieces[run])
            while numbers[piece] < 0:
                numbers[piece], piece = above[ends[run] - 1], targets[piece]
    height, width = ids.shape
    line = np.empty(width + 16, np.uint32)
    for row in range(height):
        start = np.uint64(0)
        for run in range(firsts[top + row], firsts[top + row + 1]):
            piece = pieces[run]
            if numbers[piece] < 0:
                root = np.int64(piece)
                while numbers[root] < 0 and targets[root] != root:
                    root = targets[root]
                if numbers[root] < 0:
                    count += 1
                    numbers[root] = count
                numbers[piece] = numbers[root]
            number, end = np.uint32(numbers[piece]), np.uint64(ends[run])
            while start < end:  # In blocks of a fixed length; the next run overwrites the excess.
                for step in range(16):
                    line[start + np.uint64(step)] = number
                start += np.uint64(16)
            start = end
        for column in range(width):
            ids[row, column] = line[column]
    return count
