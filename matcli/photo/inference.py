"""Photos to vectors, by whichever engine suits the machine and the size of the job."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from matcli.errors import InputError
from matcli.photo.coded import encode_coded
from matcli.photo.loading import Item, Loader
from matcli.photo.model import Encoder
from matcli.threads import ordered_map, thread_count
from matcli.training.hardware import Compute, cpu_has_bf16, may_have_cuda

# Below this, loading torch takes longer than a GPU or bf16 would save.
_FEW_PHOTOS = 64
_MIN_BF16_WORK = 1.5e15  # Photos x pixels x bytes of weights: some 700 photos for ResNet-18.
_QUICK_PHOTOS = 4  # And below this, so does rearranging the weights for speed.
_BATCH = {"cpu": 8, "cuda": 64}


def encode(
    encoder: Encoder, items: Iterable[Item], load: Loader[Item], count: int | None, compute: Compute
) -> Iterator[tuple[Item, np.ndarray]]:
    """Each item with its vector, in order, leaving out those that `load` has no picture for.

    A `count` of None stands for a live stream: each item is answered before the next is asked for.
    """
    if encoder.spec.coding:
        return encode_coded(encoder, items, load, count is None, compute)
    if _prefers_torch(encoder, count, compute):
        return _with_torch(encoder, items, load, count is None, compute)
    return _with_graph(encoder, items, load, count, compute.precision == "int8")


def _prefers_torch(encoder: Encoder, count: int | None, compute: Compute) -> bool:
    if compute.precision == "int8":
        if "int8" not in encoder.graphs or compute.device == "cuda":
            raise InputError("--precision int8 is for fine-tuned convolutional models on a CPU; leave it out")
        return False
    if "float32" not in encoder.graphs or compute.device == "cuda" or compute.precision == "bf16":
        return True
    if count is not None and count <= _FEW_PHOTOS:
        return False
    if compute.precision == "auto" and cpu_has_bf16() and count is not None:  # Alone, a photo gains nothing by it.
        work = count * encoder.spec.size**2 * sum(array.nbytes for array in encoder.weights.values())
        if work >= _MIN_BF16_WORK:
            return True
    if compute.device == "auto" and may_have_cuda():
        from matcli.training.placement import place

        return place(compute).device.type == "cuda"
    return False


def _with_graph(
    encoder: Encoder, items: Iterable[Item], load: Loader[Item], count: int | None, int8: bool
) -> Iterator[tuple[Item, np.ndarray]]:
    from matcli.photo.sessions import Session

    # A photo per thread keeps every core busy with no waiting; with few photos, the threads share each one.
    shared = count is None or count < thread_count()
    threads = thread_count() if shared else 1
    if int8:
        session = Session(encoder.graphs["int8"].tobytes(), {}, threads)
    else:
        is_quick = count is not None and count <= _QUICK_PHOTOS
        used = {name: encoder.weights[name] for name in encoder.graph_weights}
        session = Session(encoder.graphs["quick" if is_quick else "float32"].tobytes(), used, threads, is_quick)

    def answer(item: Item) -> tuple[Item, np.ndarray | None]:
        picture = load(item)
        return item, None if picture is None else session(picture)

    answers = map(answer, items) if shared else ordered_map(answer, items, ahead=4 * thread_count())
    return ((item, vector) for item, vector in answers if vector is not None)


def _with_torch(
    encoder: Encoder, items: Iterable[Item], load: Loader[Item], live: bool, compute: Compute
) -> Iterator[tuple[Item, np.ndarray]]:
    import torch

    from matcli.nets.tuning import fold_batch_norm
    from matcli.photo.encoders import restore
    from matcli.training.placement import place

    placement = place(compute)
    probe = torch.rand(1, *encoder.spec.input_shape, generator=torch.Generator().manual_seed(0))
    net = placement.module(fold_batch_norm(restore(encoder), probe))
    batch_size = 1 if live else max(_BATCH[placement.device.type] // encoder.spec.views, 1)

    def pair(item: Item) -> tuple[Item, np.ndarray | None]:
        return item, load(item)

    pairs = map(pair, items) if live else ordered_map(pair, items, ahead=2 * batch_size)
    loaded = ((item, picture) for item, picture in pairs if picture is not None)
    while batch := list(islice(loaded, batch_size)):
        # A short batch is filled up, since the size of a batch affects how its sums are rounded.
        pictures = np.stack([batch[min(index, len(batch) - 1)][1] for index in range(batch_size)])
        with torch.inference_mode(), placement.autocast():
            vectors = net(torch.from_numpy(pictures).to(placement.device))
        yield from zip((item for item, _ in batch), vectors.float().cpu().numpy(), strict=False)
