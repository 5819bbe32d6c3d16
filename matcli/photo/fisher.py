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


@torch.no_grad()
def fit_fisher(net: PhotoNet, pictures: Iterable[np.ndarray], placement: Placement, seed: int) -> None:
    head = net.head
    assert isinstance(head, FisherVector)
    backbone = placement.module(net.backbone)
    local = torch.cat([descriptors(backbone(placement.maps(picture[None])))[0].cpu() for picture in pictures])
    components, dimensions = head.means.shape
    if len(local) < 2 * components:
        raise InputError(f"fv-cnn: {len(local)} local features are too few; add photos, or raise --size")
    head.centre = local.mean(0)
    centred = (local - head.centre).double()
    head.projection = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -dimensions:].float().contiguous()
    projected = (centred @ head.projection.double()).numpy()
    floor = 1e-2 * projected.var(0).mean() + 1e-12
    with warnings.catch_warnings(action="ignore"):  # A mixture short of convergence encodes as well.
        mixture = GaussianMixture(components, covariance_type="diag", reg_covar=floor, max_iter=25, random_state=seed)
        mixture.fit(projected)
    head.priors = torch.from_numpy(mixture.weights_).float().clamp(min=1e-4)
    head.means, head.variances = (torch.from_numpy(fit).float() for fit in (mixture.means_, mixture.covariances_))
