"""t-SNE (t-distributed stochastic neighbour embedding), which makes the layout that the manifold's network learns."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from operator import call

import numpy as np
from scipy import sparse

from matcli.manifold.affinities import NEIGHBOURS_PER_PERPLEXITY, affinities
from matcli.manifold.forces import attraction, repulsion
from matcli.progress import track
from matcli.threads import ordered_map, thread_count

_MAX_LANDMARKS = 100_000
_MAX_AFFINITIES = 20_000_000  # Points x neighbours. With a high perplexity, fewer points are laid out.
_EARLY_STEPS = 100
_EARLY_EXAGGERATION = 12
_LATE_STEPS = 400
_MOMENTUM = 0.8
_MAX_MOVE = 5  # In one step.
_START_STD = 1e-4
_MIN_POINTS_PER_THREAD = 5000


def landmarks(points: np.ndarray, perplexity: float) -> np.ndarray:
    """Return the first points, as many as t-SNE should lay out. The network places the rest, as it does new ones."""
    return points[: min(_MAX_LANDMARKS, int(_MAX_AFFINITIES / (NEIGHBOURS_PER_PERPLEXITY * perplexity)))]


def tsne_layout(points: np.ndarray, perplexity: float, seed: int) -> np.ndarray:
    """Return float32 points x 2 coordinates, of mean 0 and variance 1, for points x principal components."""
    probabilities = affinities(points, perplexity)
    # The layout starts from the first two components. The noise parts identical points, and stands in for a second
    # component if there is only one.
    positions = np.random.default_rng(seed).normal(0, _START_STD / 100, (len(points), 2)).astype(np.float32)
    leading = points[:, :2]
    positions[:, : leading.shape[1]] += leading * (_START_STD / (leading.std() or 1))
    _descend(positions, probabilities, _EARLY_EXAGGERATION, _EARLY_STEPS, "forming clusters")
    _descend(positions, probabilities, 1, _LATE_STEPS, "laying out")
    positions -= positions.mean(0)
    return positions / positions.std()


def _descend(positions: np.ndarray, probabilities: sparse.csr_array, exaggeration: int, steps: int, label: str) -> None:
    """Move `positions` by gradient descent with momentum, in which each coordinate has a gain of its own."""
    rate = len(positions) / exaggeration
    velocity = np.zeros_like(positions)
    gains = np.ones_like(positions)
    for _ in track(range(steps), label, steps):
        force = _force(positions, probabilities, exaggeration)
        gains = np.where(force * velocity > 0, gains + 0.2, gains * 0.8 + 0.01)
        velocity = _MOMENTUM * velocity + rate * gains * force
        velocity.clip(-_MAX_MOVE, _MAX_MOVE, out=velocity)
        positions += velocity


def _force(positions: np.ndarray, probabilities: sparse.csr_array, exaggeration: int) -> np.ndarray:
    """Return a quarter of the negative gradient of t-SNE's loss, with the attraction exaggerated."""
    workers = min(thread_count(), len(positions) // _MIN_POINTS_PER_THREAD + 1)
    # One thread starts with the repulsion, so the attraction comes in enough parts for the others to make up for it.
    bounds = np.linspace(0, len(positions), 2 * workers + 1, dtype=int).tolist()
    jobs: list[Callable[[], np.ndarray]] = [partial(repulsion, positions)]
    x, y = np.ascontiguousarray(positions.T)
    jobs += [partial(attraction, probabilities, x, y, slice(*pair)) for pair in pairwise(bounds)]
    push, *pulls = ordered_map(call, jobs, workers, ahead=len(jobs))
    return push + exaggeration * np.concatenate(pulls)
