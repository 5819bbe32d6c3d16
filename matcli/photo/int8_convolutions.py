"""Quantising a traced network's convolutions to 8 bits, with their ranges set on some pictures."""

import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from matcli.photo.sessions import Session

_INT8_OPERATORS = ["Conv", "Add", "Relu", "Clip", "MaxPool"]


def with_int8_convolutions(model: onnx.ModelProto, pictures: Sequence[np.ndarray]) -> bytes:
    """Return a graph that holds its own weights, with 8-bit convolutions and with its pooling still in floats.

    This does what `quantize_static` does. That function itself would run the pictures on every core of the machine.
    """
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
            nodes_to_exclude=_pooling_nodes(model.graph),
            op_types_to_quantize=_INT8_OPERATORS,
            extra_options={},
        )
        quantiser.quantize_model()
    finally:
        logging.root.removeHandler(silent)
    quantiser.model.topological_sort()
    return quantiser.model.model.SerializeToString()


def _pooling_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the nodes that belong to a head, or that no convolution follows but through a pooling."""
    pooled: set[str] = set()
    names = []
    for node in graph.node:
        if node.name.startswith("/head/") or node.op_type == "ReduceMean" or pooled.intersection(node.input):
            names.append(node.name)
            if node.op_type != "Mul":  # A squeeze-and-excitation block hands its result back to the map.
                pooled.update(node.output)
    return names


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
