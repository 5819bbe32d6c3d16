"""Tracing a network to ONNX."""

import io
import warnings
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor, nn

_OPSET = 20


def trace(
    net: nn.Module,
    examples: Mapping[str, Tensor],
    with_weights: bool,
    outputs: list[str] | None = None,
    of_any_length: str | None = None,
) -> onnx.ModelProto:
    """Return a network's graph for inputs like the named `examples`. Without `with_weights`, those are inputs too.

    `of_any_length` names an input whose first axis may have any length.
    """
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), net.register_forward_pre_hook(_silence_exporter):
        torch.onnx.export(
            net,
            tuple(examples.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(examples),
            dynamic_axes={of_any_length: {0: "count"}} if of_any_length else None,
            output_names=outputs,
            opset_version=_OPSET,
            export_params=with_weights,
            do_constant_folding=False,
            # The tracer is deprecated, but every `train` exports, and the exporter built on torch.export adds seconds
            # to that for graphs that run no faster. benchmarks/onnx_exporters.py compares the two.
            dynamo=False,
        )
    return onnx.load_from_string(buffer.getvalue())


def _silence_exporter(*_: object) -> None:
    """Keep a failing export from printing its whole graph to standard output, where the model file may be going.

    The exporter turns its log on whatever `verbose` says, so this has to run as a hook, once the export has begun.
    """
    torch._C._jit_set_onnx_log_enabled(False)
