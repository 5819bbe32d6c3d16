"""Tracing an encoder to ONNX, so that a CPU can run it without the seconds that torch and timm take to load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx
import torch
from torch import nn

from matcli.errors import first_line
from matcli.nets.photo import Probe
from matcli.nets.tracing import trace
from matcli.nets.tuning import fold_batch_norm
from matcli.photo.int8_convolutions import with_int8_convolutions
from matcli.photo.int8_products import linear_layers, with_int8_products
from matcli.photo.onnx_nodes import RUNTIME_DOMAIN
from matcli.photo.sessions import INPUT, REGIONS, WHOLE_PICTURE, DamagedGraph, Session
from matcli.progress import log

_MIN_SHARED_SIZE = 64  # In elements. Smaller tensors may be shapes, which must be known while the graph is loaded.
_MAX_TRACING_ERROR = 1e-3  # Relative to the length of the vector.
# These are relative to the distance between photos. Under the first, the 8-bit graph runs by default.
_MAX_HARMLESS_INT8_ERROR = 0.2
_MAX_INT8_ERROR = 0.25

_WITHOUT_GRAPHS = "the model still works, through torch, but with a slower start and no `export` or --precision int8"
_WITHOUT_INT8 = "the model still works, but not with --precision int8"


@dataclass(frozen=True)
class Int8Form:
    """A network in 8 bits.

    Attributes:
        graphs: `int8`, and `quick_int8` too if the graph refers to weights and does not hold them.
        weights: Those weights by name. Some are the float network's own.
        is_default: Whether it is exact enough to run by default.
    """

    graphs: dict[str, bytes]
    weights: dict[str, np.ndarray]
    is_default: bool = True


@torch.no_grad()
def pools_regions(encoder: nn.Module, shape: tuple[int, ...]) -> bool:
    """Return whether a network that takes pictures of this shape can give a vector for each of their regions."""
    if not isinstance(encoder, Probe) or shape[2:] != (3,):
        return False
    pictures = torch.from_numpy(_trial_picture(shape)[None])
    try:
        pooled = encoder(pictures, torch.from_numpy(WHOLE_PICTURE))[:, 0].numpy()
    except RuntimeError, AssertionError, ValueError:  # The backbone's head takes only a whole feature map.
        return False
    expected = encoder(pictures).numpy()
    return _relative_error(pooled, expected, scale=expected) <= _MAX_TRACING_ERROR


def _trial_picture(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def _trace(encoder: nn.Module, picture: np.ndarray, with_regions: bool, with_weights: bool) -> onnx.ModelProto:
    """Return the encoder's graph for a batch of one picture. Unless `with_weights`, the weights are its inputs."""
    examples = {INPUT: torch.from_numpy(picture[None])}
    if not with_regions:
        return trace(encoder, examples, with_weights)
    examples[REGIONS] = torch.from_numpy(WHOLE_PICTURE.repeat(2, axis=0))
    return trace(encoder, examples, with_weights, of_any_length=REGIONS)


def _cause(error: Exception) -> str:
    """Return the gist of an error. A graph that was just made is not damaged, so the runtime's own words are used."""
    if isinstance(error, DamagedGraph) and error.__cause__:
        return first_line(error.__cause__)
    return first_line(error)


def _relative_error(result: np.ndarray, expected: np.ndarray, scale: np.ndarray) -> float:
    """Return the distance from `result` to `expected`, as a share of the length of `scale`."""
    return float(np.linalg.norm(result - expected)) / max(float(np.linalg.norm(scale)), 1e-12)


@torch.no_grad()
def float_graphs(
    encoder: nn.Module, weights: dict[str, np.ndarray], shape: tuple[int, ...], with_regions: bool
) -> tuple[dict[str, bytes], list[str]]:
    """Return the graphs `float32` and `quick`, and the names of the `weights` that they refer to rather than repeat.

    `shape` is that of one picture. `quick` takes the weights as inputs, so it loads at once and runs a little slower.
    If the encoder cannot be traced faithfully, a warning says why, there are no graphs, and torch will run it.
    """
    picture = _trial_picture(shape)
    try:
        model = _trace(encoder, picture, with_regions, with_weights=False)
        _fuse_transposes(model)
        shared = _embed_small_weights(model.graph, weights)
        quick = model.SerializeToString()
        traced = Session(quick, {name: weights[name] for name in shared}, as_inputs=True)(picture)
    except Exception as error:  # The exporter and the runtime raise many unrelated types for an operator they lack.
        log.warning(f"the network cannot be traced to ONNX ({_cause(error)}); {_WITHOUT_GRAPHS}")
        return {}, []
    expected = encoder(torch.from_numpy(picture[None]))[0].numpy()
    tracing_error = _relative_error(traced, expected, scale=expected)
    if not tracing_error <= _MAX_TRACING_ERROR:  # NaN fails too.
        log.warning(f"the network's ONNX trace differs from torch by {tracing_error:.2%}; {_WITHOUT_GRAPHS}")
        return {}, []
    _make_weights_external(model.graph, {name: weights[name] for name in shared})
    return {"float32": model.SerializeToString(), "quick": quick}, shared


def _fuse_transposes(model: onnx.ModelProto) -> None:
    """Have each linear layer read its weights as they are stored, where the trace would copy them transposed."""
    matrices = {entry.name for entry in model.graph.input if len(entry.type.tensor_type.shape.dim) == 2}
    transposes = {
        node.output[0]: node for node in model.graph.node if node.op_type == "Transpose" and node.input[0] in matrices
    }
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in transposes:
            node.op_type = "FusedMatMul"
            node.domain = RUNTIME_DOMAIN
            node.input[1] = transposes[node.input[1]].input[0]
            node.attribute.append(onnx.helper.make_attribute("transB", 1))
    still_used = {name for node in model.graph.node for name in node.input}
    for name in transposes.keys() - still_used:
        model.graph.node.remove(transposes[name])
    model.opset_import.add(domain=RUNTIME_DOMAIN, version=1)


def _embed_small_weights(graph: onnx.GraphProto, weights: dict[str, np.ndarray]) -> list[str]:
    """Copy the small weights into the graph, and return the names of those that remain its inputs."""
    for entry in list(graph.input):
        if entry.name in weights and weights[entry.name].size < _MIN_SHARED_SIZE:
            graph.initializer.append(onnx.numpy_helper.from_array(weights[entry.name], entry.name))
            graph.input.remove(entry)
    return [entry.name for entry in graph.input if entry.name in weights]


def _make_weights_external(graph: onnx.GraphProto, weights: dict[str, np.ndarray]) -> None:
    """Turn the inputs that are weights into external initialisers, whose values `Session` supplies by name."""
    for name, array in weights.items():
        data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = graph.initializer.add(name=name, data_type=data_type, dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="weights")
    del graph.input[-len(weights) :]


@torch.no_grad()
def int8_form(
    encoder: nn.Module,
    quick: bytes,
    weights: Mapping[str, np.ndarray],
    pictures: Sequence[np.ndarray] | None,
    with_regions: bool,
) -> Int8Form | None:
    """Return the network with 8-bit linear layers or 8-bit convolutions, whichever hold most of its weights.

    That form is optional. If it cannot be made or it spoils the vectors, a message says so and the result is None.

    Args:
        encoder: The network.
        quick: Its graph of that name.
        weights: The weights that `quick` takes.
        pictures: Some inputs, which set the ranges of convolutions and measure the error. None stands for a network
            of linear layers that is known to be exact enough.
        with_regions: Whether `quick` takes regions.
    """
    try:
        model = onnx.load_from_string(quick)
        in_linear_layers = sum(weights[node.input[1]].size for node in linear_layers(model.graph, weights))
        if pictures is None or 2 * in_linear_layers > sum(array.size for array in weights.values()):
            form = _with_shared_weights(*with_int8_products(model, weights), weights)
        else:
            folded = fold_batch_norm(encoder, torch.from_numpy(pictures[0][None]))
            graph = with_int8_convolutions(_trace(folded, pictures[0], with_regions, with_weights=True), pictures)
            form = Int8Form({"int8": graph}, {})
        if pictures is None:
            return form
        exact = _vectors(Session(quick, weights, as_inputs=True), pictures)
        rounded = _vectors(Session(form.graphs["int8"], form.weights), pictures)
    except Exception as error:  # Whatever the quantiser raises must not cost the trained model.
        log.warning(f"the network cannot be quantised to 8 bits ({_cause(error)}); {_WITHOUT_INT8}")
        return None
    spread = exact.std(0)
    scale = spread + spread.mean() + 1e-12  # A classifier standardises the features, so the small ones count too.
    rounding_error = _relative_error(rounded / scale, exact / scale, scale=(exact - exact.mean(0)) / scale)
    log.debug(f"the 8-bit graph's error is {rounding_error:.1%} of the spread between photos")
    if not rounding_error <= _MAX_INT8_ERROR:  # NaN fails too.
        log.info(
            f"the network is too inexact in 8 bits (its error is {rounding_error:.0%} of the spread between photos, "
            f"and the limit is {_MAX_INT8_ERROR:.0%}); {_WITHOUT_INT8}"
        )
        return None
    return replace(form, is_default=rounding_error <= _MAX_HARMLESS_INT8_ERROR)


def _with_shared_weights(
    model: onnx.ModelProto, int8_weights: dict[str, np.ndarray], float_weights: Mapping[str, np.ndarray]
) -> Int8Form:
    """Return both graphs of a model that takes its weights as inputs."""
    available = {**float_weights, **int8_weights}
    weights = {entry.name: available[entry.name] for entry in model.graph.input if entry.name in available}
    quick = model.SerializeToString()
    _make_weights_external(model.graph, weights)
    return Int8Form({"int8": model.SerializeToString(), "quick_int8": quick}, weights)


def _vectors(session: Session, pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Run a graph on each picture, and return their feature vectors as pictures x features."""
    return np.stack([session(picture) for picture in pictures])
