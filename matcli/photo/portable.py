"""Building the file of `matcli export`: preprocessing, traced network and classifier, in standard ONNX operators."""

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
    """The nodes of a graph that is being built. Calling it adds one."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its result. An input is such a name, or an array for a constant."""
        names = [
            value if isinstance(value, str) else self("Constant", value=numpy_helper.from_array(value))
            for value in inputs
        ]
        name = name or f"matcli/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [name], **attributes))
        return name


def portable_graph(encoder: Encoder, classifier: Linear, classes: Sequence[str], meta: Provenance) -> onnx.ModelProto:
    """Return an ONNX model that takes one example of any size and gives the probability of each class.

    Its input `photo` is uint8 height x width x RGB, with a first axis of views if the encoder pools them. A second
    stream adds `offset`, which is alike, or `diff`, which is float32 on -1..1 with NaN where it is unknown.
    """
    stored = encoder.graphs["float32"].tobytes()
    Session(stored, encoder.shared_weights)  # Refuses a damaged graph.
    traced = onnx.load_from_string(stored)
    add = _Nodes()
    inputs = _add_preprocessing(add, encoder.spec)
    _add_network(add, traced.graph)
    logits = add("Gemm", traced.graph.output[0].name, classifier.weight, classifier.bias, transB=1)
    add("Squeeze", add("Softmax", logits), np.array([0]), name="probabilities")
    output = helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [len(classes)])
    weights = [
        numpy_helper.from_array(encoder.weights[tensor.name], tensor.name) if tensor.external_data else tensor
        for tensor in traced.graph.initializer
    ]
    graph = helper.make_graph(add.nodes, encoder.spec.arch, inputs, [output], weights)
    standard_opsets = [entry for entry in traced.opset_import if not entry.domain]
    model = helper.make_model(
        graph, opset_imports=standard_opsets, ir_version=traced.ir_version, producer_name="matcli"
    )
    description = meta | {"encoder": asdict(encoder.spec), "fingerprint": encoder.fingerprint}
    helper.set_model_props(model, {"classes": json.dumps(list(classes)), "matcli": json.dumps(description)})
    return model


def _add_preprocessing(add: _Nodes, spec: EncoderSpec) -> list[onnx.ValueInfoProto]:
    """Add the nodes that make the traced network's input, and return the inputs that they take."""
    input_types = {"photo": TensorProto.UINT8}
    pictures = [_resampled(add, add("Cast", "photo", to=TensorProto.FLOAT), spec, white=255)]
    if spec.stream == "offset":
        input_types["offset"] = TensorProto.UINT8
        pictures.append(_resampled(add, add("Cast", "offset", to=TensorProto.FLOAT), spec, white=255))
    elif spec.stream:
        input_types["diff"] = TensorProto.FLOAT
        without_nan = add("Where", add("IsNaN", "diff"), _floats(0), "diff")
        pictures.append(_resampled(add, add("Add", without_nan, _floats(1)), spec, white=2))
    add("Reshape", add("Concat", *pictures, axis=-1), np.array([1, *spec.input_shape]), name=INPUT)
    shape: list[int | str] = ["height", "width", 3]
    if spec.pools_views:
        shape.insert(0, spec.views)
    return [helper.make_tensor_value_info(name, input_type, shape) for name, input_type in input_types.items()]


def _add_network(add: _Nodes, traced: onnx.GraphProto) -> None:
    """Add the traced nodes, with ONNX Runtime's own FusedMatMul turned back into standard operators."""
    for node in traced.node:
        if node.op_type == "FusedMatMul":
            node.op_type = "MatMul"
            node.domain = ""
            node.input[1] = add("Transpose", node.input[1])
            del node.attribute[:]
        add.nodes.append(node)


def _floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def _resampled(add: _Nodes, photo: str, spec: EncoderSpec, white: float) -> str:
    """Add the nodes that do what `load_view` does. They give views x size x size x 3, with `white` scaled to 1."""
    batch = photo if spec.pools_views else add("Unsqueeze", photo, np.array([0]))
    sides = add("Gather", add("Shape", batch), np.array([1, 2]))
    cropped = _central_square(add, batch, sides, spec.centre) if spec.centre else _folded(add, batch, sides)
    channels_first = add("Transpose", cropped, perm=[0, 3, 1, 2])
    shape = np.array([spec.views if spec.pools_views else 1, 3, spec.size, spec.size])
    resized = add(
        "Resize", channels_first, "", "", shape, mode="cubic", cubic_coeff_a=-0.5, antialias=1, exclude_outside=1
    )
    channels_last = add("Transpose", resized, perm=[0, 2, 3, 1])
    scaled = add("Div", channels_last, _floats(white))
    return add("Min", add("Relu", scaled), _floats(1))  # Cubic resampling overshoots 0..1.


def _central_square(add: _Nodes, batch: str, sides: str, share: float) -> str:
    """Add the nodes that cut out the square that spans `share` of the shorter side, rounded to whole pixels."""
    extent = add("Cast", sides, to=TensorProto.FLOAT)
    margins = add("Sub", extent, add("Mul", add("ReduceMin", extent), _floats(share)))
    start = add("Cast", add("Round", add("Mul", margins, _floats(0.5))), to=TensorProto.INT64)
    return add("Slice", batch, start, add("Sub", sides, start), np.array([1, 2]))


def _folded(add: _Nodes, batch: str, sides: str) -> str:
    """Add the nodes that do what `resample.fold_to_square` does. Along the shorter side there is one piece."""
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
