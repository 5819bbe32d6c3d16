"""Tracing a network to ONNX."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn

_OPSET = 20


def trace(
    net: nn.Module, example: Tensor, name: str, with_weights: bool, outputs: list[str] | None = None
) -> onnx.ModelProto:
    """Return a network's graph for an input like `example`, called `name`. Without `with_weights` they are inputs."""
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), net.register_forward_pre_hook(_silence_exporter):
        torch.onnx.export(
            net,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=[name],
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
