"""The ways to learn atoms from whitened patches, and to code patches with them."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from matcli.coding.blocks import strongest_rows, sum_blocks
from matcli.coding.kmeans import kmeans
from matcli.coding.spike_slab import Inference, SpikeSlab
from matcli.coding.spike_slab_learning import learn_spike_slab
from matcli.progress import track

Weights = dict[str, Tensor]
Coder = Callable[[Tensor], tuple[Tensor, Tensor]]  # Gives codes that are never negative, and codes with a sign.

L1_PENALTY = 1.0
_ADMM_STEPS = 15
_ADMM_STIFFNESS = 2.0
_SPARSE_BATCH = 4096
_AUTOENCODER_BATCH = 256


class Method(NamedTuple):
    """A pooled code is noise below `floor` times its usual size."""

    learn: Callable[[Tensor, int, torch.dtype], Weights]
    coder: Callable[[Weights, torch.dtype], Coder]
    floor: float


def _learn_spike_slab(patches: Tensor, count: int, products: torch.dtype) -> Weights:
    return learn_spike_slab(patches, count, products)._asdict()


def _spike_slab_coder(weights: Weights, products: torch.dtype) -> Coder:
    return Inference(SpikeSlab(*(weights[name] for name in SpikeSlab._fields)), products)


def _learn_kmeans(patches: Tensor, count: int, products: torch.dtype) -> Weights:
    return {"atoms": kmeans(patches, count, passes=2)}


def _kmeans_coder(weights: Weights, products: torch.dtype) -> Coder:
    atoms = weights["atoms"]
    offsets = -atoms.square().sum(1) / 2

    def code(patches: Tensor) -> tuple[Tensor, Tensor]:
        closeness = torch.addmm(offsets, patches, atoms.T)
        # On a CPU, numpy finds a maximum's place several times faster.
        best = torch.from_numpy(closeness.numpy().argmax(1)) if patches.is_cpu else closeness.argmax(1)
        chosen = closeness.zero_().scatter_(1, best[:, None], 1)
        return chosen, chosen

    return code


def _learn_autoencoder(patches: Tensor, count: int, products: torch.dtype) -> Weights:
    """Tied weights, a sigmoid code and a linear output, since whitened patches are not bounded."""
    atoms = (0.3 * strongest_rows(patches, count)).requires_grad_()
    bias, offset = (
        patches.new_full((count,), -2.0, requires_grad=True),
        patches.new_zeros(patches.shape[1], requires_grad=True),
    )
    optimiser, batches = torch.optim.Adam([atoms, bias, offset], 3e-3, fused=True), patches.split(_AUTOENCODER_BATCH)
    for batch in track(batches, "learning the dictionary", len(batches)):
        with torch.autocast(patches.device.type, torch.bfloat16, enabled=products == torch.bfloat16):
            rebuilt = functional.linear(batch, atoms, bias).sigmoid() @ atoms + offset
        optimiser.zero_grad()
        functional.mse_loss(rebuilt.float(), batch).backward()
        optimiser.step()
    return {"atoms": atoms.detach(), "bias": bias.detach()}


def _autoencoder_coder(weights: Weights, products: torch.dtype) -> Coder:
    atoms, bias = weights["atoms"].to(products), weights["bias"].to(products)

    def code(patches: Tensor) -> tuple[Tensor, Tensor]:
        hidden = functional.linear(patches.to(products), atoms, bias).float().sigmoid_()
        return hidden, hidden

    return code


def _sparse_coder(weights: Weights, products: torch.dtype) -> Coder:
    """The lasso by ADMM, whose linear system is only as large as a patch."""
    atoms, threshold = weights["atoms"], L1_PENALTY / _ADMM_STIFFNESS
    system = atoms.T @ atoms + _ADMM_STIFFNESS * torch.eye(atoms.shape[1]).to(atoms)
    analysis, synthesis = torch.linalg.solve(system, atoms.T).contiguous().to(products), atoms.to(products)

    def code(patches: Tensor) -> tuple[Tensor, Tensor]:
        patches = patches.to(products)
        total = patches @ analysis
        for _ in range(_ADMM_STEPS):
            sparse = functional.softshrink(total, threshold)
            total = torch.addmm(sparse, patches - total.lerp_(sparse, 2) @ synthesis, analysis)
        sparse = functional.softshrink(total, threshold).float()
        return sparse.abs(), sparse

    return code


def _learn_sparse(patches: Tensor, count: int, products: torch.dtype) -> Weights:
    def sums(code: Coder, atoms: Tensor, block: Tensor) -> tuple[Tensor, Tensor]:
        codes = code(block)[1]
        return codes.T @ (block - codes @ atoms), codes.square().sum(0)

    atoms, batches = strongest_rows(patches, count), patches.split(_SPARSE_BATCH)
    for batch in track(batches, "learning the dictionary", len(batches)):
        gradient, use = sum_blocks(partial(sums, _sparse_coder({"atoms": atoms}, products), atoms), batch)
        atoms = functional.normalize(atoms + 0.3 * gradient / (use + use.mean() + 1e-9)[:, None])
    return {"atoms": atoms}


SPIKE_AND_SLAB = Method(_learn_spike_slab, _spike_slab_coder, floor=0.02)
KMEANS = Method(_learn_kmeans, _kmeans_coder, floor=1.0)
AUTOENCODER = Method(_learn_autoencoder, _autoencoder_coder, floor=0.02)
LASSO = Method(_learn_sparse, _sparse_coder, floor=0.3)
