"""Features from a GPU against those from the CPU. Where there is a GPU, the other tests train on it by default."""

import numpy as np
import pytest
import torch

from matcli.stages.features import features
from matcli.stages.train import train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def relative_error_on_the_gpu(manifest, model, precision):
    """The distance between the features from the GPU and those from the CPU in float32, over the latter's length."""
    features(manifest, model, "gpu.npz", device="cuda", precision=precision)
    features(manifest, model, "cpu.npz", device="cpu", precision="fp32")
    found, expected = (np.load(name)["features"] for name in ("gpu.npz", "cpu.npz"))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("arch", ["probe", "fv-cnn", "cnn", "bilinear", "deepten", "dep"])
def test_a_network_agrees_with_the_cpu(arch, manifest, tiny, here):
    train(manifest, "m", arch=arch, device="cuda", **tiny | {"precision": "auto"})
    assert relative_error_on_the_gpu(manifest, "m", "fp32") < 1e-3
    assert relative_error_on_the_gpu(manifest, "m", "bf16") < 0.1


@pytest.mark.parametrize("arch", ["s3c", "s4c", "ms4c", "fv-s3c", "kmeans", "autoencoder", "sparse", "texton", "lqp"])
def test_a_patch_code_agrees_with_the_cpu(arch, manifest, here):
    train(manifest, "m", arch=arch, atoms=32, patches=2000, device="cuda")
    assert relative_error_on_the_gpu(manifest, "m", "fp32") < 1e-2
    assert relative_error_on_the_gpu(manifest, "m", "bf16") < 0.1
