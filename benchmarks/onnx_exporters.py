"""Compare torch's two ONNX exporters: the deprecated tracer that matcli uses, and the one built on torch.export.

Usage: python benchmarks/onnx_exporters.py [NETWORK ...]

The second exporter needs `pip install onnxscript`. Each network and exporter gets a process of its own, since a
`matcli train` pays for the first export of its process. All times are CPU seconds on one thread. The weights are
random, so nothing is downloaded.
"""

import subprocess
import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
import onnx
import torch
from torch import nn

from matcli.photo import graph
from matcli.photo.encoders import build_network
from matcli.photo.model import EncoderSpec
from matcli.photo.sessions import INPUT, Session

NETWORKS = {
    "tiny": EncoderSpec("probe", ["test_resnet.r160_in1k"], [64]),
    "dep": EncoderSpec("dep", ["resnet18.tv_in1k"], [288]),
    "probe": EncoderSpec("probe", ["convnext_tiny.fb_in22k", "vit_base_patch14_dinov2.lvd142m"], [224, 168]),
    "tean": EncoderSpec("tean", ["mobilenetv2_100.ra_in1k"], [224], stream="diff"),
    "pooled-views": EncoderSpec("cnn", ["resnet18.tv_in1k"], [224], multiview="pooling", views=4),
}
PHOTOS = 3  # For the time of inference.


def by_tracer(net: nn.Module, picture: np.ndarray) -> onnx.ModelProto:
    """Return the graph as matcli traces it, with the weights as inputs."""
    return graph._trace(net, picture, with_regions=False, with_weights=False)


def by_torch_export(net: nn.Module, picture: np.ndarray) -> onnx.ModelProto:
    """Return the same from the other exporter. Its optimiser is off, since it would make new copies of weights."""
    with warnings.catch_warnings(action="ignore"):
        example = (torch.from_numpy(picture[None]),)
        program = torch.onnx.export(
            net, example, input_names=[INPUT], opset_version=graph._OPSET, optimize=False, verbose=False, dynamo=True
        )
    exported = program.model.graph
    for name in sorted(exported.initializers.keys() & net.state_dict().keys()):
        weight = exported.initializers.pop(name)
        weight.const_value = None
        exported.inputs.append(weight)
    return program.model_proto


EXPORTERS = {"tracer": by_tracer, "torch.export": by_torch_export}


def timed(work: Callable[[], object]) -> tuple[float, object]:
    """Return the CPU seconds that `work` takes, and its result."""
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


@torch.no_grad()
def measure(network: str, exporter: str) -> None:
    """Print one row of the table."""
    import onnxruntime  # noqa: F401  # Its import is not part of the time to load a graph.

    torch.set_num_threads(1)
    torch.manual_seed(0)
    spec = NETWORKS[network]
    net = build_network(spec, [None] * len(spec.backbones))
    weights = {name: tensor.contiguous().numpy() for name, tensor in net.state_dict().items()}
    picture = np.random.default_rng(0).random(spec.input_shape, np.float32)
    expected = net(torch.from_numpy(picture[None]))[0].numpy()

    first, model = timed(lambda: EXPORTERS[exporter](net, picture))
    again, _ = timed(lambda: EXPORTERS[exporter](net, picture))
    graph._fuse_transposes(model)
    shared = {name: weights[name] for name in graph._embed_small_weights(model.graph, weights)}
    stored = model.SerializeToString()
    loading, session = timed(lambda: Session(stored, shared, threads=1, as_inputs=True))
    error = np.linalg.norm(session(picture) - expected) / np.linalg.norm(expected)
    running, _ = timed(lambda: [session(picture) for _ in range(PHOTOS)])
    times = " | ".join(f"{seconds:.3g} s" for seconds in (first, again, loading, running / PHOTOS))
    print(f"| {network} | {exporter} | {times} | {len(stored) / 1e3:,.0f} kB | {error:.0e} |")


def main(arguments: list[str]) -> None:
    """Print the table, or with `--row NETWORK EXPORTER` one row of it."""
    if arguments[:1] == ["--row"]:
        measure(*arguments[1:])
        return
    print("| network | exporter | first export | second export | loading | one photo | graph | relative error |")
    print("|---" * 8 + "|", flush=True)
    for network in arguments or NETWORKS:
        for exporter in EXPORTERS:
            row = subprocess.run([sys.executable, __file__, "--row", network, exporter], capture_output=True, text=True)
            cause = row.stderr.strip().rpartition("\n")[2]
            print(f"| {network} | {exporter} | failed: {cause} |" if row.returncode else row.stdout.strip(), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
