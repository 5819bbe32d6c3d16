"""Turning SLIC's choice of seed for each pixel into connected, numbered segments.

The pixels of one seed fall into connected pieces. A seed's largest piece, and any piece of `min_size` pixels, is a
segment. The others are strays, which join a neighbour. The work is done on runs of equal pixels in a row, of which
there are several times fewer than pixels.
"""

import numpy as np

from matcli.kernels import kernel

NO_SEED = 255  # The code of a pixel with nodata.
# A piece spans at most three cells, and its fate depends on its neighbours, which span three more.
HALO_CELLS = 6


@kernel
def seed_code(row: int, column: int) -> int:
    """Return one byte for the seed of a cell: the cell's row and its column, each modulo 4.

    That tells apart the seeds that two touching pixels can have, since those lie within four cells.
    """
    return (row & 3) << 2 | column & 3


@kernel
def _runs(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run-length encode height x width codes.

    Return each run's end (its last column plus one), each run's code, and the index of each row's first run, followed
    by the number of runs.
    """
    height, width = codes.shape
    total = height
    for row in range(height):
        line = codes[row]
        following = codes[row, 1:]
        for column in range(width - 1):
            total += line[column] != following[column]
    ends = np.empty(total, np.uint32)
    run_codes = np.empty(total, np.uint8)
    row_starts = np.empty(height + 1, np.uint32)
    count = np.uint64(0)
    for row in range(height):
        row_starts[row] = count
        line = codes[row]
        following = codes[row, 1:]
        for column in range(width - 1):  # Writing every time is faster than a branch that cannot be predicted.
            ends[count] = column + 1
            run_codes[count] = line[column]
            count += np.uint64(line[column] != following[column])
        ends[count] = width
        run_codes[count] = line[width - 1]
        count += np.uint64(1)
    row_starts[height] = count
    return ends, run_codes, row_starts


@kernel
def _root(parents: np.ndarray, run: np.uint32) -> np.uint32:
    """Return the root of a run in the union-find forest `parents`, halving the path on the way."""
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _pieces(ends: np.ndarray, run_codes: np.ndarray, row_starts: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each run's 4-connected piece, numbered in order of first appearance, and the number of pieces."""
    parents = np.arange(len(ends), dtype=np.uint32)
    one = np.uint32(1)
    for row in range(1, len(row_starts) - 1):
        upper, lower = row_starts[row - 1], row_starts[row]
        while lower < row_starts[row + 1]:
            if run_codes[upper] == run_codes[lower]:
                a, b = _root(parents, upper), _root(parents, lower)
                parents[max(a, b)] = min(a, b)
            upper_end, lower_end = ends[upper], ends[lower]
            # The run that ends first is passed, without a branch that could not be predicted.
            upper = np.uint32(upper + one * (upper_end <= lower_end))
            lower = np.uint32(lower + one * (lower_end <= upper_end))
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
    min_size: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Find the pieces in some rows of cells, and the segment that each belongs to.

    Args:
        codes: Each pixel's `seed_code`, as height x width for the whole image.
        first_cell: The first row of cells.
        last_cell: The row of cells after the last.
        tops: The edges of all the cells down the image, in pixels.
        lefts: The edges across it.
        seeds: Cell rows x cell columns x features.
        min_size: The area in pixels from which a piece is always a segment.

    Returns:
        What `paint` takes: each run's end, each row's first run, each run's piece, and the piece that each piece
        joins, which is itself for a segment and -1 for nodata.
    """
    ends, run_codes, row_starts = _runs(codes[tops[first_cell] : tops[last_cell]])
    pieces, count = _pieces(ends, run_codes, row_starts)
    cell_columns = len(lefts) - 1
    column_cells = np.repeat(np.arange(cell_columns), np.diff(lefts))
    sizes = np.zeros(count, np.int32)
    piece_seeds = np.full(count, -1, np.int32)
    seen = 0
    for i in range(first_cell, last_cell):
        for row in range(tops[i] - tops[first_cell], tops[i + 1] - tops[first_cell]):
            start = np.int64(0)
            for run in range(row_starts[row], row_starts[row + 1]):
                piece = pieces[run]
                sizes[piece] += ends[run] - start
                if piece == seen:  # This is the piece's first run.
                    seen += 1
                    if run_codes[run] != NO_SEED:
                        j = column_cells[start]
                        # Of the cells around this one, the seed's is the one whose row and column fit its code.
                        m = i - 1 + (((run_codes[run] >> 2) - i + 1) & 3)
                        n = j - 1 + ((np.int64(run_codes[run]) - j + 1) & 3)
                        piece_seeds[piece] = m * cell_columns + n
                start = np.int64(ends[run])
    first_seed = max(first_cell - 1, 0) * cell_columns
    largest = np.full((last_cell + 1) * cell_columns - first_seed, -1, np.int32)
    for piece in range(count):
        slot = piece_seeds[piece] - first_seed
        if piece_seeds[piece] >= 0 and (largest[slot] < 0 or sizes[piece] > sizes[largest[slot]]):
            largest[slot] = piece
    is_stray = np.empty(count, np.bool_)
    for piece in range(count):
        seed = piece_seeds[piece]
        is_stray[piece] = seed >= 0 and sizes[piece] < min_size and largest[seed - first_seed] != piece
    targets = _merge_strays(ends, row_starts, pieces, piece_seeds, is_stray, seeds.reshape(-1, seeds.shape[2]))
    return ends, row_starts, pieces, targets


@kernel
def _merge_strays(
    ends: np.ndarray,
    row_starts: np.ndarray,
    pieces: np.ndarray,
    piece_seeds: np.ndarray,
    is_stray: np.ndarray,
    seeds: np.ndarray,
) -> np.ndarray:
    """Return the piece that each piece joins: itself if it is a segment, and -1 if it is nodata.

    A stray joins the touching segment whose seed is most like its own, or else a touching stray that begins before it.
    """
    targets = np.where(piece_seeds >= 0, np.arange(len(piece_seeds)), -1)
    costs = np.full(len(piece_seeds), np.inf, np.float32)

    def consider(stray: np.uint32, other: np.uint32) -> None:
        if other != stray and piece_seeds[other] >= 0 and (other < stray or not is_stray[other]):
            cost = np.float32(0)
            for feature in range(2, seeds.shape[1]):
                cost += (seeds[piece_seeds[stray], feature] - seeds[piece_seeds[other], feature]) ** 2
            cost = np.float32(1e30) if is_stray[other] or cost != cost else cost
            if cost < costs[stray]:
                costs[stray] = cost
                targets[stray] = other

    rows = len(row_starts) - 1
    for row in range(rows):
        beside = np.array([row_starts[max(row - 1, 0)], row_starts[min(row + 1, rows - 1)]])  # Cursors above and below.
        for run in range(row_starts[row], row_starts[row + 1]):
            stray = pieces[run]
            if not is_stray[stray]:
                continue
            start = ends[run - 1] if run > row_starts[row] else 0
            if run > row_starts[row]:
                consider(stray, pieces[run - 1])
            if run + 1 < row_starts[row + 1]:
                consider(stray, pieces[run + 1])
            for side in range(2):
                other = np.int64(beside[side])
                while ends[other] <= start:
                    other += 1
                consider(stray, pieces[other])
                while ends[other] < ends[run]:
                    other += 1
                    consider(stray, pieces[other])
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
    """Fill `ids` with segment ids, and return the highest id so far.

    Args:
        connected: The result of `connect`.
        top: The row of `connected` at which `ids` begins.
        above: The ids of the row before, which its segments keep. It is empty at the top of the image.
        count: The highest id so far. New segments are numbered after it.
        ids: The rows x width result.
    """
    ends, row_starts, pieces, targets = connected
    numbers = np.where(targets < 0, 0, -1)  # Each piece's id, or -1 until it has one.
    if len(above):
        for run in range(row_starts[top - 1], row_starts[top]):
            piece = np.int64(pieces[run])
            while numbers[piece] < 0:
                numbers[piece] = above[ends[run] - 1]
                piece = targets[piece]
    height, width = ids.shape
    line = np.empty(width + 16, np.uint32)
    for row in range(height):
        start = np.uint64(0)
        for run in range(row_starts[top + row], row_starts[top + row + 1]):
            piece = pieces[run]
            if numbers[piece] < 0:
                root = np.int64(piece)
                while numbers[root] < 0 and targets[root] != root:
                    root = targets[root]
                if numbers[root] < 0:
                    count += 1
                    numbers[root] = count
                numbers[piece] = numbers[root]
            number = np.uint32(numbers[piece])
            end = np.uint64(ends[run])
            while start < end:  # In blocks of a fixed length; the next run overwrites the excess.
                for step in range(16):
                    line[start + np.uint64(step)] = number
                start += np.uint64(16)
            start = end
        for column in range(width):
            ids[row, column] = line[column]
    return count
