"""Writing the nodes of an ONNX graph as if they were function calls."""

from typing import Any

import numpy as np
import onnx

RUNTIME_DOMAIN = "com.microsoft"  # The domain of ONNX Runtime's own operators.


class Nodes:
    """The nodes of a graph that is being built, and the constants that they use. Calling it adds a node."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its result. An input is such a name, or an array for a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = name or f"matcli/{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [name], **attributes))
        return name

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(onnx.numpy_helper.from_array(array, f"matcli/constant/{len(self.constants)}"))
        return self.constants[-1].name
