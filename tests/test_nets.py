"""The torch modules of photo models, checked against their equations and other libraries."""

import numpy as np
import pytest
import torch
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture
from torch.utils._python_dispatch import TorchDispatchMode

from matcli.nets.backbones import Backbone, cut_into_stages
from matcli.nets.encoding import Encoding, FisherVector
from matcli.nets.heads import DeepTenHead, DepHead
from matcli.nets.tuning import fold_batch_norm
from matcli.photo.warm_start import warm_start
from matcli.training.schedule import Schedule


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("published", [True, False])
def test_encoding_and_its_gradients_follow_equations_3_1_and_3_3(published):
    layer, maps = Encoding(6, 4, published).double(), torch.randn(2, 6, 3, 5, dtype=torch.double, requires_grad=True)
    residuals = maps.flatten(2).transpose(1, 2)[:, :, None] - layer.codewords
    weights = torch.softmax(-layer.unit * layer.smoothing * residuals.square().sum(3), dim=2)
    expected, result = (weights[..., None] * residuals).sum(1), layer(maps)
    torch.testing.assert_close(result, expected)
    inputs = [maps, *layer.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(value.sin().sum(), inputs) for value in (result, expected)))


def test_encoding_never_builds_the_residual_tensor():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    layer, maps = Encoding(64, 8), torch.randn(2, 64, 7, 7, requires_grad=True)
    with Watch():
        layer(maps).sum().backward()
    assert max(sizes) == maps.numel()


def test_fisher_vector_agrees_with_scikit_image():
    rows = np.random.default_rng(0).normal(size=(300, 5))
    mixture = GaussianMixture(3, covariance_type="diag", random_state=0).fit(rows)
    layer = FisherVector(5, 5, 3).double()
    layer.projection = torch.eye(5).double()
    layer.priors, layer.means, layer.variances = map(
        torch.tensor, (mixture.weights_, mixture.means_, mixture.covariances_)
    )
    result = layer(torch.tensor(rows[:40]).T[None, :, :, None])[0].reshape(3, 2, 5).numpy()
    by_mean, by_variance = fisher_vector(rows[:40], mixture)[3:].reshape(2, 3, 5)
    expected = np.stack([by_mean, -by_variance], axis=1)  # scikit-image flips the sign of the second part.
    expected = np.sign(expected) * np.sqrt(np.abs(expected))
    np.testing.assert_allclose(result, expected / np.linalg.norm(expected), atol=1e-4)


def test_dep_has_the_sizes_of_table_3_1():
    head = DepHead(512, True).eval()
    shapes = [tuple(layer.weight.shape) for layer in (head.texture, head.spatial[0], head.joint)]
    assert shapes == [(64, 4096), (64, 512), (128, 4096)]
    torch.testing.assert_close(head(torch.rand(2, 512, 7, 7)).norm(dim=1), torch.ones(2))
    assert DepHead(2048, True).reduce.weight.shape == (512, 2048, 1, 1)


@pytest.mark.parametrize(
    ("name", "count"),
    [("resnet18", 5), ("mobilenetv2_050", 5), ("test_convnext", 4), ("test_vit", 3), ("test_byobnet", 5)],
)
@torch.no_grad()
def test_stages_and_folding_keep_the_result(name, count):
    backbone, images = Backbone(name, 64), torch.rand(4, 3, 64, 64)
    for parameter in backbone.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    backbone.train()(images)  # Gives the batch norms statistics.
    expected = backbone.eval()(images)
    stages = cut_into_stages(backbone, 64)
    assert len(stages) == count
    torch.testing.assert_close(torch.nn.Sequential(*stages)(images), expected)
    folded = fold_batch_norm(backbone, images)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(images), expected, atol=1e-3, rtol=1e-3)


def test_folding_leaves_a_shared_convolution_alone():
    class Shared(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = torch.nn.Conv2d(3, 3, 1), torch.nn.BatchNorm2d(3)
            self.norm.running_var.fill_(9)

        def forward(self, images):
            features = self.convolution(images)
            return self.norm(features) + features

    net = Shared()
    assert fold_batch_norm(net, torch.rand(1, 3, 4, 4)) is net


@torch.no_grad()
def test_warm_start_of_the_resnet_50_form_generalises():
    labels = np.arange(80) % 4
    maps = 0.3 * torch.randn(4, 2048, 1, 1)[labels] + torch.randn(80, 2048, 2, 2)
    head, classifier = DepHead(2048, False), torch.nn.Linear(128, 4)
    warm_start(head, classifier, maps[:40], labels[:40], np.arange(40) // 8)
    assert classifier(head(maps[40:])).softmax(1)[np.arange(40), labels[40:]].min() > 0.5


def test_published_rate_drops_tenfold_every_ten_epochs():
    schedule = Schedule("step", 30, 7)
    assert [schedule.rate_factor(step) for step in (0, 69, 70, 140)] == pytest.approx([1, 1, 0.1, 0.01])


def test_the_closed_form_start_can_be_validated_on_two_samples_a_class():
    """The samples of a class differ, but less than the classes do, so each should be known from the other."""
    labels, folds = np.repeat(np.arange(4), 40), np.tile(np.repeat([0, 1], 20), 4)
    centres = torch.randn(4, 1, 128) + 0.5 * torch.randn(4, 2, 128)
    maps = centres[labels, folds][..., None, None] + 0.6 * torch.randn(160, 128, 4, 4)
    head = DeepTenHead(128, False)
    classifier = torch.nn.Linear(head.width, 4)
    optimism = warm_start(head, classifier, maps, labels, folds)
    held_out = classifier(head(maps)).detach().numpy() - optimism
    assert np.mean(held_out.argmax(1) == labels) > 0.8
