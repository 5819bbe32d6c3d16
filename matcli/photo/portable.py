"""Building the file of `matcli export`: preprocessing, traced network and classifier, in standard ONNX operators."""

import json
from dataclasses import asdict

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from matcli.classifiers.linear import Linear
from matcli.classifiers.novelty import NOVEL_ABOVE, UNVALIDATED_CEILING, Novelty
from matcli.imaging import blank
from matcli.io.metadata import Provenance
from matcli.nets.tracing import trace
from matcli.photo.encoders import restore_network
from matcli.photo.model import EncoderSpec, Model
from matcli.photo.onnx_nodes import Nodes
from matcli.photo.sessions import INPUT


def portable_graph(model: Model, meta: Provenance) -> onnx.ModelProto:
    """Return an ONNX model that gives `probabilities`, `novelty` and `novel` for a batch of examples of any one size.

    Its input `photo` is uint8 batch x height x width x RGB, with an axis of views after the batch if the encoder pools
    them. A second stream adds `offset`, which is alike, or `diff`, which is float32 on -1..1 with NaN where unknown.
    """
    encoder = model.encoder
    assert encoder and isinstance(model.classifier, Linear)
    examples = torch.rand(2, *encoder.spec.input_shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        traced = trace(restore_network(encoder), {INPUT: examples}, with_weights=True, of_any_length=INPUT)
    add = Nodes()
    inputs, pictures = _add_preprocessing(add, encoder.spec)
    add.nodes += traced.graph.node
    vectors = traced.graph.output[0].name
    logits = add("Gemm", vectors, model.classifier.weight, model.classifier.bias, transB=1)
    add("Softmax", logits, name="probabilities")
    score = _add_novelty(add, model.novelty, vectors, logits)
    add("Where", _add_blank_test(add, pictures, encoder.spec), _floats(1), score, name="novelty")
    add("Greater", "novelty", _floats(NOVEL_ABOVE), name="novel")
    outputs = [
        helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", len(model.classes)]),
        helper.make_tensor_value_info("novelty", TensorProto.FLOAT, ["batch"]),
        helper.make_tensor_value_info("novel", TensorProto.BOOL, ["batch"]),
    ]
    weights = [*traced.graph.initializer, *add.constants]
    graph = helper.make_graph(add.nodes, encoder.spec.arch, inputs, outputs, weights)
    result = helper.make_model(
        graph, opset_imports=traced.opset_import, ir_version=traced.ir_version, producer_name="matcli"
    )
    description = meta | {"encoder": asdict(encoder.spec), "fingerprint": encoder.fingerprint}
    helper.set_model_props(result, {"classes": json.dumps(model.classes), "matcli": json.dumps(description)})
    return result


def _add_preprocessing(add: Nodes, spec: EncoderSpec) -> tuple[list[onnx.ValueInfoProto], str]:
    """Add the nodes that make the traced network's input. Return the inputs that they take, and the resized photos."""
    input_types = {"photo": TensorProto.UINT8}
    pictures = [_resampled(add, add("Cast", "photo", to=TensorProto.FLOAT), spec, white=255)]
    if spec.stream == "offset":
        input_types["offset"] = TensorProto.UINT8
        pictures.append(_resampled(add, add("Cast", "offset", to=TensorProto.FLOAT), spec, white=255))
    elif spec.stream:
        input_types["diff"] = TensorProto.FLOAT
        without_nan = add("Where", add("IsNaN", "diff"), _floats(0), "diff")
        pictures.append(_resampled(add, add("Add", without_nan, _floats(1)), spec, white=2))
    channels_last = add("Transpose", add("Concat", *pictures, axis=1), perm=[0, 2, 3, 1])
    add("Reshape", channels_last, np.array([-1, *spec.input_shape]), name=INPUT)
    shape: list[int | str] = ["batch", "height", "width", 3]
    if spec.pools_views:
        shape.insert(1, spec.views)
    return [helper.make_tensor_value_info(name, kind, shape) for name, kind in input_types.items()], pictures[0]


def _add_novelty(add: Nodes, novelty: Novelty | None, vectors: str, logits: str) -> str:
    """Add the nodes that do what `Novelty` does, for each example of the batch."""

    def over_classes(operator: str, scores: str) -> str:
        return add(operator, scores, np.array([1]), keepdims=0)

    if novelty is None:
        doubt = add("Sub", _floats(1), over_classes("ReduceMax", "probabilities"))
        return add("Mul", doubt, _floats(UNVALIDATED_CEILING))
    best = add("Min", over_classes("ReduceMax", logits), novelty.logit_ceiling)
    score = add("Sub", add("Mul", best, -novelty.logit_weight[None]), novelty.threshold)
    if novelty.scale.size:
        # Measuring from the middle of the centres keeps the sums exact enough in float32.
        middle = novelty.centres.mean(0)
        centres = novelty.centres - middle
        scaled = add("Sub", add("Mul", vectors, novelty.scale), middle)
        nearest = over_classes("ReduceMin", add("Gemm", scaled, -2 * centres, np.square(centres).sum(1), transB=1))
        score = add("Sum", score, nearest, over_classes("ReduceSumSquare", scaled))
    return add("Sigmoid", score)


def _add_blank_test(add: Nodes, pictures: str, spec: EncoderSpec) -> str:
    """Add the nodes that do what `is_blank` does to pictures x 3 x size x size. Pooled views must all be blank."""

    def highest(values: str) -> str:
        return add("ReduceMax", values, np.array([1, 2, 3]), keepdims=0)

    def has_std_below(planes: str, limit: float) -> str:
        centred = add("Sub", planes, add("GlobalAveragePool", planes))
        return add("LessOrEqual", highest(add("GlobalAveragePool", add("Mul", centred, centred))), _floats(limit**2))

    blocks = add("AveragePool", pictures, kernel_shape=[blank.BLOCK] * 2, strides=[blank.BLOCK] * 2)
    is_dark = add("LessOrEqual", highest(blocks), _floats(blank.MAX_DARK_LEVEL))
    is_plain = add("And", has_std_below(blocks, blank.MAX_BLANK_STD), has_std_below(pictures, blank.MAX_NOISE_STD))
    by_view = add("Reshape", add("Or", is_dark, is_plain), np.array([-1, spec.views if spec.pools_views else 1]))
    return add("ReduceMin", by_view, np.array([1]), keepdims=0)


def _floats(*values: float) -> np.ndarray:
    return np.array(values, np.float32)


def _resampled(add: Nodes, photos: str, spec: EncoderSpec, white: float) -> str:
    """Add the nodes that do what `load_view` does. They give pictures x 3 x size x size, with `white` scaled to 1."""
    batch = add("Reshape", photos, add("Concat", np.array([-1]), add("Shape", photos, start=-3), axis=0))
    sides = add("Shape", batch, start=1, end=3)
    cropped = _central_square(add, batch, sides, spec.centre) if spec.centre else _folded(add, batch, sides)
    channels_first = add("Transpose", cropped, perm=[0, 3, 1, 2])
    shape = add("Concat", add("Shape", channels_first, end=2), np.array([spec.size, spec.size]), axis=0)
    resized = add(
        "Resize", channels_first, "", "", shape, mode="cubic", cubic_coeff_a=-0.5, antialias=1, exclude_outside=1
    )
    scaled = add("Div", resized, _floats(white))
    return add("Min", add("Relu", scaled), _floats(1))  # Cubic resampling overshoots 0..1.


def _central_square(add: Nodes, batch: str, sides: str, share: float) -> str:
    """Add the nodes that cut out the square that spans `share` of the shorter side, rounded to whole pixels."""
    extent = add("Cast", sides, to=TensorProto.FLOAT)
    margins = add("Sub", extent, add("Mul", add("ReduceMin", extent), _floats(share)))
    start = add("Cast", add("Round", add("Mul", margins, _floats(0.5))), to=TensorProto.INT64)
    return add("Slice", batch, start, add("Sub", sides, start), np.array([1, 2]))


def _folded(add: Nodes, batch: str, sides: str) -> str:
    """Add the nodes that do what `resample.fold_to_square` does. Along the shorter side there is one piece."""
    extent = add("Cast", sides, to=TensorProto.FLOAT)
    aspects = add("Div", extent, add("ReduceMin", extent))
    pieces = add("Cast", add("Round", add("Sqrt", aspects)), to=TensorProto.INT64)
    piece_sides = add("Div", sides, pieces)
    whole_pieces = add("Slice", batch, np.array([0, 0]), add("Mul", pieces, piece_sides), np.array([1, 2]))
    # Pictures x pieces down x a piece's rows x pieces across x a piece's columns x RGB; the two piece axes then swap.
    by_piece = add("Gather", add("Concat", pieces, piece_sides, axis=0), np.array([0, 2, 1, 3]))
    apart = add("Reshape", whole_pieces, add("Concat", np.array([-1]), by_piece, np.array([3]), axis=0))
    new_sides = add("Mul", add("Gather", pieces, np.array([1, 0])), piece_sides)
    swapped = add("Transpose", apart, perm=[0, 3, 2, 1, 4, 5])
    return add("Reshape", swapped, add("Concat", np.array([-1]), new_sides, np.array([3]), axis=0))
