"""The layouts that the manifold's network learns: t-SNE's coordinates, or its neighbour probabilities."""

import numpy as np
from openTSNE import TSNEEmbedding, affinity, initialization
from openTSNE.nearest_neighbors import PrecomputedNeighbors

from matcli.classifiers.neighbour_index import NeighbourIndex
from matcli.threads import thread_count

COMPONENTS = 50
LANDMARKS = 24_000
_FFT_FROM = 10_000  # Points; below it, Barnes-Hut is faster.


def affinities(points: np.ndarray, perplexity: float) -> affinity.PerplexityBasedNN:
    perplexity = min(perplexity, (len(points) - 1) / 3)
    numbers, distances = NeighbourIndex(points).nearest(points, int(3 * perplexity) + 1)
    # Among identical points, a point need not be its own first neighbour.
    is_own = numbers == np.arange(len(points))[:, None]
    is_own[~is_own.any(1), -1] = True
    index = PrecomputedNeighbors(*(part[~is_own].reshape(len(points), -1) for part in (numbers, distances)))
    return affinity.PerplexityBasedNN(knn_index=index, perplexity=perplexity, n_jobs=thread_count())


def tsne_layout(points: np.ndarray, perplexity: float, seed: int) -> np.ndarray:
    """t-SNE of the first points, which come in random order. Each of the rest goes where its nearest of those is."""
    points = np.ascontiguousarray(points[:, :COMPONENTS])
    landmarks, rest = points[:LANDMARKS], points[LANDMARKS:]
    start = np.pad(landmarks[:, :2].astype(np.float64), ((0, 0), (0, max(2 - points.shape[1], 0))))
    layout = TSNEEmbedding(
        initialization.jitter(initialization.rescale(start), random_state=seed),
        affinities(landmarks, perplexity),
        negative_gradient_method="fft" if len(landmarks) >= _FFT_FROM else "bh",
        ints_in_interval=2,  # A grid twice as coarse as the library's, which lays out as well in 40% of the time.
        n_jobs=thread_count(),
        random_state=seed,
    )
    layout.optimize(125, exaggeration=12, momentum=0.8, inplace=True)
    layout.optimize(375, momentum=0.8, inplace=True)
    positions = np.array(layout, np.float32)
    placed = positions[NeighbourIndex(landmarks).nearest(rest, 1)[0][:, 0]]
    return np.concatenate([positions, placed])
