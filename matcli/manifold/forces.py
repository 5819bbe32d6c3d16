"""The two parts of t-SNE's gradient: the attraction between neighbours, and the repulsion between all points.

The repulsion is found by the particle-mesh method. The points are spread over the nodes of a grid, one convolution
gives the force at every node, and each point reads its own from the four nodes around it.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import fft, sparse

from matcli.kernels import summing_kernel

_SPACINGS_PER_OCTAVE = 8  # The grid's spacing grows in steps, so that the kernels' spectra can be used again.
_MIN_EXTENT = 1e-6
_MAX_SPACING = 0.6  # Between nodes, roughly. t-SNE's similarity falls to a half at a distance of 1.
_NODE_STEP = 64  # The number of nodes along a side is a multiple of this, which suits the Fourier transform.
_MAX_NODES = 640


def attraction(affinities: sparse.csr_array, x: np.ndarray, y: np.ndarray, rows: slice) -> np.ndarray:
    """Return the pull of their neighbours on some `rows` of the points at float32 `x` and `y`, as rows x 2."""
    start, stop, _ = rows.indices(len(x))
    forces = np.empty((stop - start, 2), np.float32)
    # Unsigned indices spare the kernel its checks for negative ones.
    neighbours = affinities.indices.astype(np.int32, copy=False).view(np.uint32)
    _attract(affinities.indptr, neighbours, affinities.data, x, y, start, forces)
    return forces


def repulsion(positions: np.ndarray) -> np.ndarray:
    """Return the push of all the others on each of float32 points x 2."""
    shifted = positions - np.array([positions[:, 0].min(), positions[:, 1].min()])
    extent = max(float(shifted.max()), _MIN_EXTENT)
    nodes = min(math.ceil(extent / _MAX_SPACING / _NODE_STEP) * _NODE_STEP, _MAX_NODES)
    least_spacing = extent / (nodes - 2)
    spacing = 2 ** (math.ceil(math.log2(least_spacing) * _SPACINGS_PER_OCTAVE) / _SPACINGS_PER_OCTAVE)
    on_grid = shifted / np.float32(spacing)
    density = np.zeros((nodes, nodes), np.float32)
    self_similarity = _spread(on_grid, spacing, density)

    size = 2 * nodes  # The padding keeps the convolution from wrapping round.
    spectrum = fft.fft(fft.rfft(density, size), size, axis=0)
    similarity_spectrum, force_spectra = _kernel_spectra(size, spacing)
    total_similarity = np.sum(np.abs(spectrum) ** 2 * similarity_spectrum, dtype=np.float64) - self_similarity
    field = fft.irfft(fft.ifft(spectrum * force_spectra, axis=1, overwrite_x=True)[:, :nodes], size)
    forces = np.empty_like(positions)
    _interpolate(field, on_grid, forces)
    return forces / np.float32(total_similarity)


@lru_cache(maxsize=2)
def _kernel_spectra(size: int, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the half spectra of t-SNE's similarity, and of the force along each axis, on a square grid.

    The first is weighted so that its product with a power spectrum sums to the similarity of all pairs (Parseval).
    """
    steps = (fft.fftfreq(size) * size * spacing).astype(np.float32)
    offsets = np.array(np.meshgrid(steps, steps, indexing="ij"))
    similarity = 1 / (1 + np.square(offsets).sum(0))
    similarity_spectrum = fft.rfft2(similarity).real / size**2
    similarity_spectrum[:, 1:-1] *= 2  # These columns also stand for the half that is left out.
    # Spreading the points and reading the forces each blur by this much, which the force's kernel makes up for.
    blur = np.outer(np.sinc(fft.fftfreq(size)), np.sinc(fft.rfftfreq(size))).astype(np.float32) ** 2
    return similarity_spectrum, fft.rfft2(offsets * similarity**2) / blur**2


@summing_kernel
def _attract(
    starts: np.ndarray,
    neighbours: np.ndarray,
    weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    first: int,
    forces: np.ndarray,
) -> None:
    """Fill `forces` for the points from `first` on. The first three arguments are a sparse matrix's rows."""
    for row in range(len(forces)):
        point = first + row
        force_x = np.float32(0)
        force_y = np.float32(0)
        for edge in range(np.uint64(starts[point]), np.uint64(starts[point + 1])):
            dx = x[neighbours[edge]] - x[point]
            dy = y[neighbours[edge]] - y[point]
            pull = weights[edge] / (np.float32(1) + dx * dx + dy * dy)
            force_x += pull * dx
            force_y += pull * dy
        forces[row, 0] = force_x
        forces[row, 1] = force_y


@summing_kernel
def _spread(on_grid: np.ndarray, spacing: float, density: np.ndarray) -> float:
    """Add each point to its four nodes, and return the total similarity that the grid gives points to themselves."""
    along_side = 1 / (1 + spacing * spacing)
    along_diagonal = 1 / (1 + 2 * spacing * spacing)
    self_similarity = 0.0
    for point in range(len(on_grid)):
        i = int(on_grid[point, 0])
        j = int(on_grid[point, 1])
        u = on_grid[point, 0] - i
        v = on_grid[point, 1] - j
        density[i, j] += (1 - u) * (1 - v)
        density[i, j + 1] += (1 - u) * v
        density[i + 1, j] += u * (1 - v)
        density[i + 1, j + 1] += u * v
        # The chances that two of the point's shares lie on different rows, and on different columns.
        p = 2 * u * (1 - u)
        q = 2 * v * (1 - v)
        self_similarity += (1 - p) * (1 - q) + (p + q - 2 * p * q) * along_side + p * q * along_diagonal
    return self_similarity


@summing_kernel
def _interpolate(field: np.ndarray, on_grid: np.ndarray, forces: np.ndarray) -> None:
    """Fill points x 2 `forces` from a `field` of 2 x rows x columns, bilinearly."""
    for point in range(len(on_grid)):
        i = int(on_grid[point, 0])
        j = int(on_grid[point, 1])
        u = on_grid[point, 0] - i
        v = on_grid[point, 1] - j
        for axis in range(2):
            upper = (1 - v) * field[axis, i, j] + v * field[axis, i, j + 1]
            lower = (1 - v) * field[axis, i + 1, j] + v * field[axis, i + 1, j + 1]
            forces[point, axis] = (1 - u) * upper + u * lower
