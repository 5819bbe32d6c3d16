"""A model's traced network with its preprocessing and classifier around it, in standard ONNX operators only."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from matcli.classifiers.linear import Linear
from matcli.io.metadata import Provenance
from matcli.photo.model import Encoder, EncoderSpec
from matcli.photo.sessions import INPUT, Session


class _Nodes:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        """Adds a node, and returns the name of its result."""
        names = [
            one if isinstance(one, str) else self("Constant", value=numpy_helper.from_array(one)) for one in inputs
        ]
        name = name or f"matcli/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name


def portable_graph(encoder: Encoder, classifier: Linear, classes: Sequence[str], meta: Provenance) -> onnx.ModelProto:
    traced = encoder.graphs["float32"].tobytes()
    Session(traced, {name: encoder.weights[name] for name in encoder.graph_weights})  # Refuses a damaged graph.
    model, spec, add = onnx.load_from_string(traced), encoder.spec, _Nodes()
    graph, weights = model.graph, dict(encoder.weights)
    inputs = {"photo": TensorProto.UINT8}
    pictures = [_resampled(add, add("Cast", "photo", to=TensorProto.FLOAT), spec, 255)]
    if spec.stream == "offset":
        inputs["offset"] = TensorProto.UINT8
        pictures.append(_resampled(add, add("Cast", "offset", to=TensorProto.FLOAT), spec, 255))
    elif spec.stream:
        inputs["diff"] = TensorProto.FLOAT
        known = add("Where", add("IsNaN", "diff"), _floats(0), "diff")
        pictures.append(_resampled(add, add("Add", known, _floats(1)), spec, 2))
    add("Reshape", add("Concat", *pictures, axis=-1), np.array([1, *spec.input_shape]), name=INPUT)
    for node in graph.node:
        if node.op_type == "FusedMatMul":  # The runtime's own operator.
            node.op_type, node.domain, node.input[1] = "MatMul", "", add("Transpose", node.input[1])
            del node.attribute[:]
        add.nodes.append(node)
    logits = add("Gemm", graph.output[0].name, classifier.weight, classifier.bias, transB=1)
    add("Squeeze", add("Softmax", logits), np.array([0]), name="probabilities")
    shape: list[int | str] = [*[spec.views] * spec.pools_views, "height", "width", 3]
    whole = helper.make_graph(
        add.nodes,
        spec.arch,
        [helper.make_tensor_value_info(name, kind, shape) for name, kind in inputs.items()],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [len(classes)])],
        [
            numpy_helper.from_array(weights[one.name], one.name) if one.external_data else one
            for one in graph.initializer
        ],
    )
    standard = [entry for entry in model.opset_import if not entry.domain]
    result = helper.make_model(whole, opset_imports=standard, ir_version=model.ir_version, producer_name="matcli")
    about = meta | {"encoder": asdict(spec), "fingerprint": encoder.fingerprint}
    helper.set_model_props(result, {"classes": json.dumps(list(classes)), "matcli": json.dumps(about)})
    return result


def _floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def _resampled(add: _Nodes, photo: str, spec: EncoderSpec, white: float) -> str:
    """Add the nodes that do what `load_view` does."""
    batch = photo if spec.pools_views else add("Unsqueeze", photo, np.array([0]))
    sides = add("Gather", add("Shape", batch), np.array([1, 2]))
    cut = _central_square(add, batch, sides, spec.centre) if spec.centre else _folded(add, batch, sides)
    cut = add("Transpose", cut, perm=[0, 3, 1, 2])
    cubic: dict[str, Any] = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}
    shape = np.array([spec.views if spec.pools_views else 1, 3, spec.size, spec.size])
    resized = add("Transpose", add("Resize", cut, "", "", shape, **cubic), perm=[0, 2, 3, 1])
    return add("Min", add("Relu", add("Div", resized, _floats(white))), _floats(1))


def _central_square(add: _Nodes, batch: str, sides: str, share: float) -> str:
    """Add the nodes that cut out the square that spans `share` of the shorter side, rounded to whole pixels."""
    extent = add("Cast", sides, to=TensorProto.FLOAT)
    margins = add("Sub", extent, add("Mul", add("ReduceMin", extent), _floats(share)))
    start = add("Cast", add("Round", add("Mul", margins, _floats(0.5))), to=TensorProto.INT64)
    return add("Slice", batch, start, add("Sub", sides, start), np.array([1, 2]))


def _folded(add: _Nodes, batch: str, sides: str) -> str:
    """Add the nodes that do what `resample.folded` does. Along the shorter side there is one piece."""
    extent = add("Cast", sides, to=TensorProto.FLOAT)
    aspects = add("Div", extent, add("ReduceMin", extent))
    pieces = add("Cast", add("Round", add("Sqrt", aspects)), to=TensorProto.INT64)
    piece_sides = add("Div", sides, pieces)
    whole_pieces = add("Slice", batch, np.array([0, 0]), add("Mul", pieces, piece_sides), np.array([1, 2]))
    # Views x pieces down x a piece's rows x pieces across x a piece's columns x RGB; the two piece axes then swap.
    by_piece = add("Gather", add("Concat", pieces, piece_sides, axis=0), np.array([0, 2, 1, 3]))
    apart = add("Reshape", whole_pieces, add("Concat", np.array([-1]), by_piece, np.array([3]), axis=0))
    new_sides = add("Mul", add("Gather", pieces, np.array([1, 0])), piece_sides)
    swapped = add("Transpose", apart, perm=[0, 3, 2, 1, 4, 5])
    return add("Reshape", swapped, add("Concat", np.array([-1]), new_sides, np.array([3]), axis=0))
