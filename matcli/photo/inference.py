"""Running an encoder with ONNX Runtime or with torch, whichever suits the machine and the size of the job."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import islice
from typing import Protocol

import numpy as np

from matcli.errors import InputError
from matcli.photo.loading import Loader
from matcli.photo.model import Encoder
from matcli.photo.sessions import Session
from matcli.threads import ordered_map, thread_count
from matcli.training.hardware import Compute, cpu_has_bf16, may_have_cuda

_FEW_PHOTOS = 64  # Up to this many, loading torch takes longer than a GPU or bf16 would save.
_MAX_QUICK_PHOTOS = 4  # Up to this many, rearranging the weights for speed takes longer than it saves.
_MIN_BF16_WORK = 1.5e15  # Photos x pixels x bytes of weights: some 700 photos for ResNet-18.
_BATCH_SIZE = {"cpu": 8, "cuda": 64}


class Engine(Protocol):
    """An encoder that is loaded and ready to run."""

    def encode[Item](
        self, items: Iterable[Item], load: Loader[Item], regions: np.ndarray | None = None
    ) -> Iterator[tuple[Item, np.ndarray]]:
        """Yield each item with its float32 vector, in order, leaving out those that `load` has no picture for.

        With `regions`, which only an encoder that `pools_regions` takes, each gets regions x features.
        """


def load_engine(encoder: Encoder, count: int | None, compute: Compute) -> Engine:
    """Return the engine for a job of `count` pictures.

    None stands for a live stream: each item is then answered before the next is asked for.
    """
    if encoder.spec.coding:
        from matcli.photo.coded import CodedEngine  # It loads OpenCV, which networks do not need.

        return CodedEngine(encoder, count is None, compute)
    if _prefers_torch(encoder, count, compute):
        return _TorchEngine(encoder, count is None, compute)
    int8 = compute.precision == "int8" or (compute.precision == "auto" and encoder.prefers_int8)
    return _GraphEngine(encoder, count, int8)


def _prefers_torch(encoder: Encoder, count: int | None, compute: Compute) -> bool:
    """Return whether torch must run the job, or would be faster than ONNX Runtime."""
    if compute.precision == "int8":
        if compute.device == "cuda":
            raise InputError("--precision int8 is for networks on a CPU; leave it out")
        if "int8" not in encoder.graphs:
            raise InputError("--precision int8: this model has no int8 form; leave it out")
        return False
    if "float32" not in encoder.graphs or compute.device == "cuda" or compute.precision == "bf16":
        return True
    if (count is not None and count <= _FEW_PHOTOS) or not find_spec("torch"):
        return False
    # The single photos of a live stream gain nothing from bf16, and a CPU that has it is faster still in 8 bits.
    if compute.precision == "auto" and cpu_has_bf16() and count is not None and not encoder.prefers_int8:
        work = count * encoder.spec.size**2 * sum(array.nbytes for array in encoder.weights.values())
        if work >= _MIN_BF16_WORK:
            return True
    if compute.device == "auto" and may_have_cuda():
        from matcli.training.placement import place

        return place(compute).device.type == "cuda"
    return False


class _GraphEngine:
    """Turns pictures into feature vectors on the CPU, by running a stored graph with ONNX Runtime."""

    def __init__(self, encoder: Encoder, count: int | None, int8: bool) -> None:
        # A photo per thread keeps every core busy with no waiting; with few photos, the threads share each one.
        self._threads_share_photos = count is None or count < thread_count()
        threads = thread_count() if self._threads_share_photos else 1
        name, quick_name = ("int8", "quick_int8") if int8 else ("float32", "quick")
        is_quick = count is not None and count <= _MAX_QUICK_PHOTOS and quick_name in encoder.graphs
        graph = encoder.graphs[quick_name if is_quick else name].tobytes()
        self._session = Session(graph, encoder.int8_weights if int8 else encoder.shared_weights, threads, is_quick)

    def encode[Item](
        self, items: Iterable[Item], load: Loader[Item], regions: np.ndarray | None = None
    ) -> Iterator[tuple[Item, np.ndarray]]:
        def answer(item: Item) -> tuple[Item, np.ndarray | None]:
            picture = load(item)
            return item, None if picture is None else self._session(picture, regions)

        answers = ordered_map(answer, items, 1 if self._threads_share_photos else None, ahead=4 * thread_count())
        return ((item, vector) for item, vector in answers if vector is not None)


class _TorchEngine:
    """Turns pictures into feature vectors with the torch network, in batches. It serves GPUs and bf16."""

    def __init__(self, encoder: Encoder, is_live: bool, compute: Compute) -> None:
        import torch

        from matcli.nets.tuning import fold_batch_norm
        from matcli.photo.encoders import restore_network
        from matcli.training.placement import place

        self._placement = place(compute)
        trial_input = torch.rand(1, *encoder.spec.input_shape, generator=torch.Generator().manual_seed(0))
        self._net = self._placement.move_module(fold_batch_norm(restore_network(encoder), trial_input))
        self._is_live = is_live
        self._batch_size = 1 if is_live else max(_BATCH_SIZE[self._placement.device.type] // encoder.spec.views, 1)

    def encode[Item](
        self, items: Iterable[Item], load: Loader[Item], regions: np.ndarray | None = None
    ) -> Iterator[tuple[Item, np.ndarray]]:
        import torch

        def with_picture(item: Item) -> tuple[Item, np.ndarray | None]:
            return item, load(item)

        pairs = ordered_map(with_picture, items, 1 if self._is_live else None, ahead=2 * self._batch_size)
        loaded = ((item, picture) for item, picture in pairs if picture is not None)
        while batch := list(islice(loaded, self._batch_size)):
            batch_items, pictures = zip(*batch, strict=True)
            # A short batch is filled up, since the size of a batch affects how its sums are rounded.
            padding = [pictures[-1]] * (self._batch_size - len(batch))
            inputs = [np.stack([*pictures, *padding])] + ([] if regions is None else [regions])
            with torch.inference_mode(), self._placement.autocast():
                vectors = self._net(*(torch.from_numpy(array).to(self._placement.device) for array in inputs))
            yield from zip(batch_items, vectors.float().cpu().numpy(), strict=False)
