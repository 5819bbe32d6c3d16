"""An encoder traced to ONNX, so that a CPU can run it without the seconds that torch and timm take to load."""

import io
import logging
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import onnx
import torch
from torch import nn

from matcli.io.scratch import temporary_file
from matcli.learn.sessions import INPUT, Session
from matcli.nets.tuning import fold_batch_norm

_OPSET = 20
_RUNTIME_DOMAIN = "com.microsoft"
_LEAST_SHARED_SIZE = 64  # Smaller tensors may be shapes, which must be known while the graph is loaded.
_MOST_TRACING_ERROR = 1e-3
_MOST_INT8_ERROR = 0.25  # Relative to the distance between photos.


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
    if not np.linalg.norm(traced - expected) <= _MOST_TRACING_ERROR * np.linalg.norm(expected):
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
        if weights[entry.name].size < _LEAST_SHARED_SIZE:
            graph.initializer.append(onnx.numpy_helper.from_array(weights[entry.name], entry.name))
            graph.input.remove(entry)
    return [entry.name for entry in graph.input[1:]]


@torch.no_grad()
def int8_graph(encoder: nn.Module, pictures: Sequence[np.ndarray]) -> bytes | None:
    """A graph whose backbone convolutions are 8-bit, with ranges set on `pictures`. None if that spoils the vectors."""
    from onnxruntime import quantization

    class Pictures(quantization.CalibrationDataReader):
        remaining = iter(pictures)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({INPUT: picture[None]} for picture in self.remaining), None)

    model = _trace(fold_batch_norm(encoder, torch.from_numpy(pictures[0][None])), pictures[0], with_weights=True)
    exact = Session(model.SerializeToString(), {})
    with temporary_file() as path, ExitStack() as cleanup:
        # With no handler on the root logger, the quantiser would install one and print its advice.
        logging.root.addHandler(silent := logging.NullHandler())
        cleanup.callback(logging.root.removeHandler, silent)
        cleanup.callback(setattr, tempfile, "tempdir", tempfile.tempdir)
        tempfile.tempdir = str(path.parent)  # So that the quantiser's own files are cleared after a kill.
        quantization.quantize_static(
            model,
            path,
            Pictures(),
            op_types_to_quantize=["Conv", "Add", "Relu", "Clip", "MaxPool"],
            nodes_to_exclude=[node.name for node in model.graph.node if node.name.startswith("/head/")],
            per_channel=True,
            reduce_range=True,  # Full-range weights overflow AVX2's 16-bit sums.
            activation_type=quantization.QuantType.QUInt8,
        )
        graph = path.read_bytes()
    expected, rounded = (np.stack([run(picture) for picture in pictures]) for run in (exact, Session(graph, {})))
    is_close = np.linalg.norm(rounded - expected) <= _MOST_INT8_ERROR * np.linalg.norm(expected - expected.mean(0))
    return graph if is_close else None
