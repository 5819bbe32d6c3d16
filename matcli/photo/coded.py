"""Making and running the encoders without pretrained weights, whose patch codes are in `matcli.coding`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from matcli.allocator import reuse_freed_memory
from matcli.coding.codes import DictionaryCode, FixedCode, code_of
from matcli.coding.patches import grey
from matcli.errors import InputError
from matcli.io.models import fingerprint
from matcli.photo.loading import Loader
from matcli.photo.model import Encoder, EncoderSpec
from matcli.threads import ordered_map, single_threaded_libraries
from matcli.training.hardware import Compute

if TYPE_CHECKING:
    import torch


def coded_encoder(spec: EncoderSpec, photos: Iterable[np.ndarray], count: int, compute: Compute, seed: int) -> Encoder:
    """Return the encoder of a patch code. The `count` `photos` are read only if there is a dictionary to learn."""
    assert spec.coding
    weights = {}
    code = code_of(spec.arch)
    if isinstance(code, DictionaryCode):
        from matcli.coding.pooled_codes import learn_dictionaries

        device, dtype = _device_and_dtype(compute)
        with single_threaded_libraries():
            weights = learn_dictionaries(code, spec.coding, photos, count, device, dtype, seed)
    side = spec.coding.patch_size
    width = len(_coder(spec, weights, compute)(np.zeros((side, side, 3), np.float32)))
    # Standardising would blow up the gradients of a Fisher vector's rarely used atoms.
    keeps_scales = isinstance(code, DictionaryCode) and code.is_fisher_vector
    return Encoder(
        spec,
        fingerprint(asdict(spec), *weights.values()),
        emphasis=np.full(width, 0 if keeps_scales else 1, np.float32),
        weights=weights,
        graphs={},
        graph_weights=[],
    )


class CodedEngine:
    """Runs a patch code as an `inference.Engine`, with a photo on each thread."""

    def __init__(self, encoder: Encoder, is_live: bool, compute: Compute) -> None:
        self._code = _coder(encoder.spec, encoder.weights, compute)
        self._workers = 1 if is_live else None

    def encode[Item](
        self, items: Iterable[Item], load: Loader[Item], regions: np.ndarray | None = None
    ) -> Iterator[tuple[Item, np.ndarray]]:
        """Yield each item with the pooled patch codes of the photo that `load` gives for it, in order."""
        assert regions is None

        def answer(item: Item) -> tuple[Item, np.ndarray | None]:
            photo = load(item)
            return item, None if photo is None else self._code(photo)

        reuse_freed_memory()
        with single_threaded_libraries():
            answers = ordered_map(answer, items, self._workers)
            yield from ((item, vector) for item, vector in answers if vector is not None)


def _coder(
    spec: EncoderSpec, weights: Mapping[str, np.ndarray], compute: Compute
) -> Callable[[np.ndarray], np.ndarray]:
    """Return the function that takes a height x width x 3 photo to its vector."""
    coding = spec.coding
    assert coding
    code = code_of(spec.arch)
    if isinstance(code, FixedCode):
        return lambda photo: code.features(grey(photo), coding.pattern)
    from matcli.coding.pooled_codes import PooledCodes

    return PooledCodes(code, coding, weights, *_device_and_dtype(compute))


def _device_and_dtype(compute: Compute) -> tuple[torch.device, torch.dtype]:
    """Return the device to compute on, and the type of the matrix products."""
    import torch

    from matcli.training.placement import place

    if compute.precision == "int8":
        raise InputError("--precision int8 is for networks on a CPU; leave it out")
    placement = place(compute)
    return placement.device, torch.bfloat16 if placement.bf16 else torch.float32
