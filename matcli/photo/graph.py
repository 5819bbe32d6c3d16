"""An encoder traced to ONNX, so that a CPU can run it without the seconds that torch and timm take to load."""

import copy
import io
import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from matcli.errors import first_line
from matcli.nets.tuning import fold_batch_norm
from matcli.photo.sessions import INPUT, Session
from matcli.progress import log

_OPSET = 20
_RUNTIME_DOMAIN = "com.microsoft"
_MIN_SHARED_SIZE = 64  # Smaller tensors may be shapes, which must be known while the graph is loaded.
_MAX_TRACING_ERROR = 1e-3
_INT8_OPERATORS = ["Conv", "Add", "Relu", "Clip", "MaxPool"]
_MAX_INT8_ERROR = 0.25  # Relative to the distance between photos.


def _trace(encoder: nn.Module, picture: np.ndarray, with_weights: bool) -> onnx.ModelProto:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            encoder,
            (torch.from_numpy(picture[None]),),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT],
            opset_version=_OPSET,
            export_params=with_weights,
            do_constant_folding=False,
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


@torch.no_grad()
def float_graphs(
    encoder: nn.Module, weights: dict[str, np.ndarray], shape: tuple[int, ...]
) -> tuple[dict[str, bytes], list[str]]:
    """The graphs `float32` and `quick`, and the names of the `weights` that they refer to rather than repeat.

    `quick` takes those weights as inputs, so it loads at once and runs a little slower. If the encoder cannot be
    traced faithfully there are no graphs, and torch runs it.
    """
    picture = np.random.default_rng(0).random(shape, np.float32)
    try:
        model = _trace(encoder, picture, with_weights=False)
        _fuse_transposes(model)
        shared = _embed_small_weights(model.graph, weights)
        quick = model.SerializeToString()
        traced = Session(quick, {name: weights[name] for name in shared}, as_inputs=True)(picture)
    except Exception:  # The exporter and the runtime raise many unrelated types for an operator that they lack.
        return {}, []
    expected = encoder(torch.from_numpy(picture[None]))[0].numpy()
    if not np.linalg.norm(traced - expected) <= _MAX_TRACING_ERROR * np.linalg.norm(expected):
        return {}, []
    for name in shared:
        data_type = onnx.helper.np_dtype_to_tensor_dtype(weights[name].dtype)
        tensor = model.graph.initializer.add(name=name, data_type=data_type, dims=weights[name].shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="weights")
    del model.graph.input[1:]
    return {"float32": model.SerializeToString(), "quick": quick}, shared


def _fuse_transposes(model: onnx.ModelProto) -> None:
    """Have each linear layer read its weights as they are stored, where the trace would copy them transposed."""
    matrices = {entry.name for entry in model.graph.input if len(entry.type.tensor_type.shape.dim) == 2}
    turned = {
        node.output[0]: node for node in model.graph.node if node.op_type == "Transpose" and node.input[0] in matrices
    }
    for node in model.graph.node:
        if node.op_type == "MatMul" and node.input[1] in turned:
            node.op_type, node.domain, node.input[1] = "FusedMatMul", _RUNTIME_DOMAIN, turned[node.input[1]].input[0]
            node.attribute.append(onnx.helper.make_attribute("transB", 1))
    for name in turned.keys() - {name for node in model.graph.node for name in node.input}:
        model.graph.node.remove(turned[name])
    model.opset_import.add(domain=_RUNTIME_DOMAIN, version=1)


def _embed_small_weights(graph: onnx.GraphProto, weights: dict[str, np.ndarray]) -> list[str]:
    """Returns the names of those that remain inputs."""
    for entry in graph.input[1:]:
        if weights[entry.name].size < _MIN_SHARED_SIZE:
            graph.initializer.append(onnx.numpy_helper.from_array(weights[entry.name], entry.name))
            graph.input.remove(entry)
    return [entry.name for entry in graph.input[1:]]


@torch.no_grad()
def int8_graph(encoder: nn.Module, pictures: Sequence[np.ndarray]) -> bytes | None:
    """Return a graph whose backbone convolutions are 8-bit, with their ranges set on `pictures`.

    The graph is optional, so the result is None if it cannot be made or if it spoils the vectors.
    """
    try:
        model = _trace(fold_batch_norm(encoder, torch.from_numpy(pictures[0][None])), pictures[0], with_weights=True)
        exact = Session(model.SerializeToString(), {})
        graph = _quantised(model, pictures)
        expected, rounded = (np.stack([run(picture) for picture in pictures]) for run in (exact, Session(graph, {})))
    except Exception as error:  # Whatever the quantiser raises must not cost the trained model.
        log.warning(f"the model has no int8 form, since making it failed ({first_line(error)})")
        return None
    is_close = np.linalg.norm(rounded - expected) <= _MAX_INT8_ERROR * np.linalg.norm(expected - expected.mean(0))
    return graph if is_close else None


def _quantised(model: onnx.ModelProto, pictures: Sequence[np.ndarray]) -> bytes:
    """Do what `quantize_static` does. That function itself would run the pictures on every core of the machine."""
    from onnxruntime.quantization import CalibrationMethod, QDQQuantizer, QuantType
    from onnxruntime.quantization.calibrate import TensorsData

    model = onnx.shape_inference.infer_shapes(model)
    ranges = TensorsData(CalibrationMethod.MinMax, _activation_ranges(model, pictures))
    # With no handler on the root logger, the quantiser would install one and print its advice.
    logging.root.addHandler(silent := logging.NullHandler())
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
    limits = np.array([[(one.min(), one.max()) for one in session.outputs(picture)[1:]] for picture in pictures])
    lowest = limits[..., :1].min(0)
    highest = limits[..., 1:].max(0)
    return {tensor.name: (lowest[index], highest[index]) for index, tensor in enumerate(watched)}
