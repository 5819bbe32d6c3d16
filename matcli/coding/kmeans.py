"""k-means clustering, for dictionaries and for the first codewords of an encoding layer."""

import warnings

import torch
from torch import Tensor

_BATCH = 4096


def kmeans(rows: Tensor, count: int, passes: int) -> Tensor:
    """Return `count` x features cluster centres of rows x features, which must be in random order.

    The number of `passes` over the rows is fixed, since the library's test for convergence stops far too early.
    """
    from sklearn.cluster import MiniBatchKMeans

    points = rows.cpu().numpy()
    clustering = MiniBatchKMeans(
        count,
        init=points[:count],
        batch_size=_BATCH,
        max_iter=passes,
        max_no_improvement=None,
        compute_labels=False,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore"):  # It warns of duplicate points, which do no harm.
        return torch.from_numpy(clustering.fit(points).cluster_centers_).to(rows)
