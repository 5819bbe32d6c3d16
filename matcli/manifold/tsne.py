"""What the manifold's network learns from t-SNE (t-distributed stochastic neighbour embedding).

That is either t-SNE's coordinates, or for parametric t-SNE its neighbour probabilities.
"""

import numpy as np
from openTSNE import TSNEEmbedding, affinity, initialization
from openTSNE.nearest_neighbors import PrecomputedNeighbors

from matcli.classifiers.neighbour_index import NeighbourIndex
from matcli.threads import thread_count

COMPONENTS = 50  # The number of leading principal components that t-SNE sees.
MAX_LANDMARKS = 24_000  # The number of points that t-SNE lays out itself.
_MIN_FFT_POINTS = 10_000  # With fewer, Barnes-Hut is faster.


def affinities(points: np.ndarray, perplexity: float) -> affinity.PerplexityBasedNN:
    """Return t-SNE's neighbour probabilities among points x features. With few points, the perplexity is lowered."""
    count = len(points)
    perplexity = min(perplexity, (count - 1) / 3)
    indices, distances = NeighbourIndex(points).nearest(points, int(3 * perplexity) + 1)
    # Each point is dropped from its own neighbours. Among identical points it may not be there, and the last one goes.
    is_dropped = indices == np.arange(count)[:, None]
    is_dropped[~is_dropped.any(1), -1] = True
    index = PrecomputedNeighbors(indices[~is_dropped].reshape(count, -1), distances[~is_dropped].reshape(count, -1))
    return affinity.PerplexityBasedNN(knn_index=index, perplexity=perplexity, n_jobs=thread_count())


def tsne_layout(points: np.ndarray, perplexity: float, seed: int) -> np.ndarray:
    """Return float32 points x 2 coordinates for points x principal components, which must be in random order.

    t-SNE lays out the first `MAX_LANDMARKS` points. Each of the rest takes the place of its nearest landmark.
    """
    points = np.ascontiguousarray(points[:, :COMPONENTS])
    landmarks, rest = points[:MAX_LANDMARKS], points[MAX_LANDMARKS:]
    # The layout starts from the first two principal components. If there is only one, the second is zero.
    missing_axes = max(2 - points.shape[1], 0)
    start = np.pad(landmarks[:, :2].astype(np.float64), ((0, 0), (0, missing_axes)))
    layout = TSNEEmbedding(
        initialization.jitter(initialization.rescale(start), random_state=seed),
        affinities(landmarks, perplexity),
        negative_gradient_method="fft" if len(landmarks) >= _MIN_FFT_POINTS else "bh",
        ints_in_interval=2,  # A grid twice as coarse as the library's, which lays out as well in 40% of the time.
        n_jobs=thread_count(),
        random_state=seed,
    )
    layout.optimize(125, exaggeration=12, momentum=0.8, inplace=True)  # Early exaggeration.
    layout.optimize(375, momentum=0.8, inplace=True)
    positions = np.array(layout, np.float32)
    nearest_landmarks, _ = NeighbourIndex(landmarks).nearest(rest, 1)
    return np.concatenate([positions, positions[nearest_landmarks[:, 0]]])
