"""Tracing an encoder to ONNX, so that a CPU can run it without the seconds that torch and timm take to load."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from matcli.errors import first_line
from matcli.nets.tracing import trace
from matcli.nets.tuning import fold_batch_norm
from matcli.photo.sessions import INPUT, DamagedGraph, Session
from matcli.progress import log

_RUNTIME_DOMAIN = "com.microsoft"  # The domain of ONNX Runtime's own operators.
_MIN_SHARED_SIZE = 64  # In elements. Smaller tensors may be shapes, which must be known while the graph is loaded.
_MAX_TRACING_ERROR = 1e-3  # Relative to the length of the vector.
_INT8_OPERATORS = ["Conv", "Add", "Relu", "Clip", "MaxPool"]
_MAX_INT8_ERROR = 0.25  # Relative to the distance between photos.

_WITHOUT_GRAPHS = "the model still works, through torch, but with a slower start and no `export` or --precision int8"
_WITHOUT_INT8 = "the model still works, but not with --precision int8"


def _trace(encoder: nn.Module, picture: np.ndarray, with_weights: bool) -> onnx.ModelProto:
    """Return the encoder's graph for a batch of one picture. Unless `with_weights`, the weights are its inputs."""
    return trace(encoder, torch.from_numpy(picture[None]), INPUT, with_weights)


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
    encoder: nn.Module, weights: dict[str, np.ndarray], shape: tuple[int, ...]
) -> tuple[dict[str, bytes], list[str]]:
    """Return the graphs `float32` and `quick`, and the names of the `weights` that they refer to rather than repeat.

    `shape` is that of one picture. `quick` takes the weights as inputs, so it loads at once and runs a little slower.
    If the encoder cannot be traced faithfully, a warning says why, there are no graphs, and torch will run it.
    """
    picture = np.random.default_rng(0).random(shape, np.float32)
    try:
        model = _trace(encoder, picture, with_weights=False)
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
            node.domain = _RUNTIME_DOMAIN
            node.input[1] = transposes[node.input[1]].input[0]
            node.attribute.append(onnx.helper.make_attribute("transB", 1))
    still_used = {name for node in model.graph.node for name in node.input}
    for name in transposes.keys() - still_used:
        model.graph.node.remove(transposes[name])
    model.opset_import.add(domain=_RUNTIME_DOMAIN, version=1)


def _embed_small_weights(graph: onnx.GraphProto, weights: dict[str, np.ndarray]) -> list[str]:
    """Copy the small weights into the graph, and return the names of those that remain its inputs."""
    for entry in graph.input[1:]:
        if weights[entry.name].size < _MIN_SHARED_SIZE:
            graph.initializer.append(onnx.numpy_helper.from_array(weights[entry.name], entry.name))
            graph.input.remove(entry)
    return [entry.name for entry in graph.input[1:]]


def _make_weights_external(graph: onnx.GraphProto, weights: dict[str, np.ndarray]) -> None:
    """Turn the inputs after the picture into external initialisers, whose values `Session` supplies by name."""
    for name, array in weights.items():
        data_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = graph.initializer.add(name=name, data_type=data_type, dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="weights")
    del graph.input[1:]


@torch.no_grad()
def int8_graph(encoder: nn.Module, pictures: Sequence[np.ndarray]) -> bytes | None:
    """Return a graph whose backbone convolutions are 8-bit, with their ranges set on `pictures`.

    The graph is optional. If it cannot be made or it spoils the vectors, a warning says so and the result is None.
    """
    try:
        folded = fold_batch_norm(encoder, torch.from_numpy(pictures[0][None]))
        model = _trace(folded, pictures[0], with_weights=True)
        exact = _vectors(model.SerializeToString(), pictures)
        graph = _quantised(model, pictures)
        rounded = _vectors(graph, pictures)
    except Exception as error:  # Whatever the quantiser raises must not cost the trained model.
        log.warning(f"the network cannot be quantised to 8 bits ({_cause(error)}); {_WITHOUT_INT8}")
        return None
    rounding_error = _relative_error(rounded, exact, scale=exact - exact.mean(0))
    if not rounding_error <= _MAX_INT8_ERROR:  # NaN fails too.
        log.warning(
            f"the network is too inexact in 8 bits (its error is {rounding_error:.0%} of the spread between photos, "
            f"and the limit is {_MAX_INT8_ERROR:.0%}); {_WITHOUT_INT8}"
        )
        return None
    return graph


def _vectors(graph: bytes, pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Run a graph that holds its own weights, and return pictures x features."""
    session = Session(graph, {})
    return np.stack([session(picture) for picture in pictures])


def _quantised(model: onnx.ModelProto, pictures: Sequence[np.ndarray]) -> bytes:
    """Do what `quantize_static` does. That function itself would run the pictures on every core of the machine."""
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData

    model = onnx.shape_inference.infer_shapes(model)
    ranges = TensorsData(CalibrationMethod.MinMax, _activation_ranges(model, pictures))
    # With no handler on the root logger, the quantiser would install one and print its advice.
    silent = logging.NullHandler()
    logging.root.addHandler(silent)
    try:
        quantiser = QDQQuantizer(
            model,
            per_channel=True,
            reduce_range=True,  # Full-range weights overflow AVX2's 16-bit sums.
            weight_qType=QuantType.QInt8,
            activation_qType=QuantType.QUInt8,
            tensors_range=ranges,
            nodes_to_quantize=[],
            nodes_to_exclude=[node.name for node in model.graph.node if node.name.startswith("/head/")],
            op_types_to_quantize=_INT8_OPERATORS,
            extra_options={},
        )
        quantiser.quantize_model()
    finally:
        logging.root.removeHandler(silent)
    quantiser.model.topological_sort()
    return quantiser.model.model.SerializeToString()


def _activation_ranges(model: onnx.ModelProto, pictures: Sequence[np.ndarray]) -> dict[str, Any]:
    """Return the lowest and the highest value of each float tensor that enters or leaves an 8-bit operator."""
    used = {
        name for node in model.graph.node if node.op_type in _INT8_OPERATORS for name in (*node.input, *node.output)
    }
    watched = [
        tensor
        for tensor in (*model.graph.input, *model.graph.value_info)
        if tensor.name in used and tensor.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    ]
    exposed = copy.deepcopy(model)
    exposed.graph.output.extend(watched)
    session = Session(exposed.SerializeToString(), {})
    # Pictures x watched tensors x (lowest, highest). The first output is the encoder's own.
    limits = np.array([[(array.min(), array.max()) for array in session.outputs(picture)[1:]] for picture in pictures])
    lowest = limits[..., :1].min(0)
    highest = limits[..., 1:].max(0)
    return {tensor.name: (lowest[index], highest[index]) for index, tensor in enumerate(watched)}
