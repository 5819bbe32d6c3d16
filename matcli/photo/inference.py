"""Running an encoder with ONNX Runtime or with torch, whichever suits the machine and the size of the job."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from matcli.errors import InputError
from matcli.photo.loading import Loader
from matcli.photo.model import Encoder
from matcli.threads import ordered_map, thread_count
from matcli.training.hardware import Compute, cpu_has_bf16, may_have_cuda

_FEW_PHOTOS = 64  # Up to this many, loading torch takes longer than a GPU or bf16 would save.
_MAX_QUICK_PHOTOS = 4  # Up to this many, rearranging the weights for speed takes longer than it saves.
_MIN_BF16_WORK = 1.5e15  # Photos x pixels x bytes of weights: some 700 photos for ResNet-18.
_BATCH_SIZE = {"cpu": 8, "cuda": 64}


def encode[Item](
    encoder: Encoder, items: Iterable[Item], load: Loader[Item], count: int | None, compute: Compute
) -> Iterator[tuple[Item, np.ndarray]]:
    """Yield each item with its float32 vector, in order, leaving out those that `load` has no picture for.

    `count` is the size of the job. None stands for a live stream: each item is answered before the next is asked for.
    """
    if encoder.spec.coding:
        from matcli.photo.coded import encode_coded  # It loads OpenCV, which networks do not need.

        return encode_coded(encoder, items, load, count is None, compute)
    if _prefers_torch(encoder, count, compute):
        return _with_torch(encoder, items, load, count is None, compute)
    return _with_graph(encoder, items, load, count, compute.precision == "int8")


def _prefers_torch(encoder: Encoder, count: int | None, compute: Compute) -> bool:
    """Return whether torch must run the job, or would be faster than ONNX Runtime."""
    if compute.precision == "int8":
        if compute.device == "cuda":
            raise InputError("--precision int8 is for fine-tuned convolutional models on a CPU; leave it out")
        if "int8" not in encoder.graphs:
            raise InputError(
                "--precision int8 is for fine-tuned convolutional models on a CPU, and this model has no int8 form; "
                "leave it out"
            )
        return False
    if "float32" not in encoder.graphs or compute.device == "cuda" or compute.precision == "bf16":
        return True
    if count is not None and count <= _FEW_PHOTOS:
        return False
    # The single photos of a live stream gain nothing from bf16.
    if compute.precision == "auto" and cpu_has_bf16() and count is not None:
        work = count * encoder.spec.size**2 * sum(array.nbytes for array in encoder.weights.values())
        if work >= _MIN_BF16_WORK:
            return True
    if compute.device == "auto" and may_have_cuda():
        from matcli.training.placement import place

        return place(compute).device.type == "cuda"
    return False


def _with_graph[Item](
    encoder: Encoder, items: Iterable[Item], load: Loader[Item], count: int | None, int8: bool
) -> Iterator[tuple[Item, np.ndarray]]:
    """Encode with ONNX Runtime, on the CPU."""
    from matcli.photo.sessions import Session

    # A photo per thread keeps every core busy with no waiting; with few photos, the threads share each one.
    threads_share_photos = count is None or count < thread_count()
    threads = thread_count() if threads_share_photos else 1
    if int8:
        session = Session(encoder.graphs["int8"].tobytes(), {}, threads)
    else:
        is_quick = count is not None and count <= _MAX_QUICK_PHOTOS
        graph = encoder.graphs["quick" if is_quick else "float32"]
        session = Session(graph.tobytes(), encoder.shared_weights, threads, as_inputs=is_quick)

    def answer(item: Item) -> tuple[Item, np.ndarray | None]:
        picture = load(item)
        return item, None if picture is None else session(picture)

    answers = map(answer, items) if threads_share_photos else ordered_map(answer, items, ahead=4 * thread_count())
    return ((item, vector) for item, vector in answers if vector is not None)


def _with_torch[Item](
    encoder: Encoder, items: Iterable[Item], load: Loader[Item], is_live: bool, compute: Compute
) -> Iterator[tuple[Item, np.ndarray]]:
    """Encode with torch, in batches."""
    import torch

    from matcli.nets.tuning import fold_batch_norm
    from matcli.photo.encoders import restore_network
    from matcli.training.placement import place

    placement = place(compute)
    trial_input = torch.rand(1, *encoder.spec.input_shape, generator=torch.Generator().manual_seed(0))
    net = placement.move_module(fold_batch_norm(restore_network(encoder), trial_input))
    batch_size = 1 if is_live else max(_BATCH_SIZE[placement.device.type] // encoder.spec.views, 1)

    def with_picture(item: Item) -> tuple[Item, np.ndarray | None]:
        return item, load(item)

    pairs = map(with_picture, items) if is_live else ordered_map(with_picture, items, ahead=2 * batch_size)
    loaded = ((item, picture) for item, picture in pairs if picture is not None)
    while batch := list(islice(loaded, batch_size)):
        batch_items, pictures = zip(*batch, strict=True)
        # A short batch is filled up, since the size of a batch affects how its sums are rounded.
        padding = [pictures[-1]] * (batch_size - len(batch))
        inputs = torch.from_numpy(np.stack([*pictures, *padding]))
        with torch.inference_mode(), placement.autocast():
            vectors = net(inputs.to(placement.device))
        yield from zip(batch_items, vectors.float().cpu().numpy(), strict=False)
