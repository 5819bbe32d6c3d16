"""Rewriting a traced network so that its linear layers multiply 8-bit numbers.

The ranges of the activations are found while the graph runs, so no photos are needed to set them.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import onnx

from matcli.photo.onnx_nodes import RUNTIME_DOMAIN, Nodes

_MIN_SIDE = 16  # Smaller matrices gain nothing.
_MIN_UNEVEN_INPUTS = 1024
_MAX_PAIR_SUM = 127  # AVX2 adds the products of two neighbouring weights in 16 bits, which more would overflow.


def linear_layers(graph: onnx.GraphProto, weights: Mapping[str, np.ndarray]) -> list[onnx.NodeProto]:
    """Return the products that are worth quantising, in a graph from `float_graphs`. A head's are left exact."""
    return [
        node
        for node in graph.node
        if node.op_type == "FusedMatMul"
        and "/head/" not in node.name
        and min(weights[node.input[1]].shape) >= _MIN_SIDE
    ]


def with_int8_products(
    model: onnx.ModelProto, weights: Mapping[str, np.ndarray]
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """Rewrite a graph that takes `weights` as inputs. Return it with the 8-bit weights that it takes after those."""
    graph = model.graph
    layers = {node.output[0] for node in linear_layers(graph, weights)}
    users = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            users[name].append(node)

    add = Nodes()
    replaced: set[str] = set()
    int8_weights = {}
    for node in graph.node:
        if node.output[0] in layers:
            bias, result = _bias_after(node, users[node.output[0]], weights)
            name = f"{node.input[1]}.int8"
            int8_weights[name] = _add_int8_layer(add, node.input[0], weights[node.input[1]], bias, (name, result))
            replaced.add(result)
        elif node.output[0] not in replaced:
            add.nodes.append(node)

    used = {name for node in add.nodes for name in node.input}
    inputs = [entry for entry in graph.input if entry.name in used]
    for name, array in int8_weights.items():
        inputs.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT8, array.shape))
    quantised = onnx.helper.make_graph(
        add.nodes, graph.name, inputs, graph.output, [*graph.initializer, *add.constants]
    )
    return onnx.helper.make_model(
        quantised, opset_imports=model.opset_import, ir_version=model.ir_version
    ), int8_weights


def _bias_after(
    product: onnx.NodeProto, users: list[onnx.NodeProto], weights: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, str]:
    """Return the bias that is added to a product, which may be zero, and the name of the sum."""
    outputs = len(weights[product.input[1]])
    if len(users) == 1 and users[0].op_type == "Add":
        for name in users[0].input:
            if name in weights and weights[name].shape == (outputs,):
                return weights[name], users[0].output[0]
    return np.zeros(outputs, np.float32), product.output[0]


def _rounded(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn float outputs x inputs into int8 inputs x outputs, and a scale for each output."""
    paired = weight[:, : weight.shape[1] // 2 * 2]
    reach = np.maximum(np.abs(weight).max(1), np.abs(paired[:, ::2] + paired[:, 1::2]).max(1))
    scales = np.maximum(reach / _MAX_PAIR_SUM, 1e-20).astype(np.float32)
    return np.rint(weight.T / scales).astype(np.int8, order="C"), scales


def _add_int8_layer(
    add: Nodes, tokens: str, weight: np.ndarray, bias: np.ndarray, names: tuple[str, str]
) -> np.ndarray:
    """Add the nodes of a linear layer, and return its 8-bit weight. `names` are those of that weight and the result."""
    weight_name, result = names
    rounded, scales = _rounded(weight)
    outputs, inputs = weight.shape
    if inputs <= outputs or inputs < _MIN_UNEVEN_INPUTS:
        add("DynamicQuantizeMatMul", tokens, weight_name, scales, "", bias, name=result, domain=RUNTIME_DOMAIN)
        return rounded
    # In the second layer of a wide MLP a few tokens are far larger than the rest, so all are brought to one range.
    largest = add("Max", add("ReduceMax", tokens, np.array([-1])), np.ones(1, np.float32))
    evened = add("Mul", tokens, add("Reciprocal", largest))
    product = add("DynamicQuantizeMatMul", evened, weight_name, scales, domain=RUNTIME_DOMAIN)
    add("Add", add("Mul", product, largest), bias, name=result)
    return rounded
