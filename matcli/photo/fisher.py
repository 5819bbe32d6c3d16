"""Fitting the projection and the Gaussian mixture of FV-CNN; it needs no labels."""

import warnings
from collections.abc import Iterable

import numpy as np
import torch
from sklearn.mixture import GaussianMixture

from matcli.errors import InputError
from matcli.nets.encoding import FisherVector, descriptors
from matcli.nets.photo import PhotoNet
from matcli.training.placement import Placement

PHOTOS_USED = 200
_VARIANCE_FLOOR = 1e-2  # As a share of the mean variance. It keeps a component from collapsing onto a few points.
_MIN_PRIOR = 1e-4


@torch.no_grad()
def fit_fisher(net: PhotoNet, pictures: Iterable[np.ndarray], placement: Placement, seed: int) -> None:
    """Fit the head of `net` in place to the local descriptors of `pictures`, each size x size x 3."""
    head = net.head
    assert isinstance(head, FisherVector)
    backbone = placement.move_module(net.backbone)
    maps = (backbone(placement.to_maps(picture[None])) for picture in pictures)
    local_features = torch.cat([descriptors(feature_map)[0].cpu() for feature_map in maps])
    if len(local_features) < 2 * len(head.means):
        raise InputError(f"fv-cnn: {len(local_features)} local features are too few; add photos, or raise --size")
    _fit_mixture(head, _fit_projection(head, local_features), seed)


def _fit_projection(head: FisherVector, local_features: torch.Tensor) -> np.ndarray:
    """Set the head's PCA from samples x channels, and return them projected, as float64 samples x dimensions."""
    dimensions = head.means.shape[1]
    head.centre = local_features.mean(0)
    centred = (local_features - head.centre).double()
    eigenvectors = torch.linalg.eigh(centred.T @ centred).eigenvectors
    head.projection = eigenvectors[:, -dimensions:].float().contiguous()
    return (centred @ head.projection.double()).numpy()


def _fit_mixture(head: FisherVector, projected: np.ndarray, seed: int) -> None:
    """Set the head's diagonal Gaussian mixture from samples x dimensions."""
    floor = _VARIANCE_FLOOR * projected.var(0).mean() + 1e-12
    mixture = GaussianMixture(len(head.means), covariance_type="diag", reg_covar=floor, max_iter=25, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # A mixture short of convergence encodes as well.
        mixture.fit(projected)
    head.priors = torch.from_numpy(mixture.weights_).float().clamp(min=_MIN_PRIOR)
    head.means = torch.from_numpy(mixture.means_).float()
    head.variances = torch.from_numpy(mixture.covariances_).float()
