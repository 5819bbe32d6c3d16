"""Building the file of `matcli export` for a scene probe: all its work on a picture, in standard ONNX operators."""

import json

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from matcli.errors import InputError
from matcli.geo.legends import class_title, legend_to_json
from matcli.io.metadata import Provenance
from matcli.nets.cell_encoder import CELL, in_whole_cells
from matcli.nets.filters import follow_edges
from matcli.nets.tracing import trace
from matcli.scene.familiarity import familiarity
from matcli.scene.model import SceneModel
from matcli.scene.planes import colours_of, planes_of
from matcli.scene.probe.blocks import Blocks, CellFeatures
from matcli.scene.probe.network import SceneProbe
from matcli.scene.segmenters import build_segmenter
from matcli.tiles import Shape, Window

_OUTPUTS = ("probabilities", "class_ids", "confidence")


class _PictureMapper(nn.Module):
    """Does what `Mapper` does for one whole picture of a fixed `shape`."""

    def __init__(self, model: SceneModel, probe: SceneProbe, shape: Shape) -> None:
        super().__init__()
        self.model = model
        self.probe = probe
        self.shape = shape
        probe.encoder.fix_shape(Blocks(shape).seen_shape)

    def forward(self, picture: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Turn height x width x bands into classes x height x width probabilities, the class ids and the confidence."""
        model = self.model
        assert model.prototypes
        view = picture.permute(2, 0, 1).float()
        planes = planes_of(model, [view.clone()], None)
        colours = in_whole_cells(colours_of(model, [view.clone()]))

        def encode(cells: Window) -> Tensor:
            return self.probe.encoder(colours[:, *cells.scaled(CELL).slices()])

        cells = CellFeatures(self.shape, encode)
        probabilities = self.probe(planes, cells.read(cells.blocks.cells)).softmax(0)
        probabilities = follow_edges(probabilities, planes.guide, model.spec.edge_steps)
        highest, best = probabilities.max(0)
        ids = torch.tensor(list(model.legend), dtype=torch.uint8)[best]
        return probabilities, ids, highest * familiarity(planes, model.prototypes)


@torch.no_grad()
def portable_scene_graph(model: SceneModel, name: str, shape: Shape, meta: Provenance) -> onnx.ModelProto:
    """Return an ONNX model that maps a batch of pictures of `shape`. Messages call the model `name`.

    Its input `photo` is batch x height x width x bands: uint8 for 8-bit imagery, and otherwise float32.
    """
    probe = build_segmenter(model)
    if not isinstance(probe, SceneProbe) or model.spec.heights or model.spec.several_views:
        raise InputError(
            f"{name}: of the scene models, only a scene-probe that was trained on single views without --dsm can be "
            "exported"
        )
    dtype = np.uint8 if model.imagery.units == "8-bit" else np.float32
    picture = torch.from_numpy(np.zeros((*shape, len(model.mean)), dtype))
    mapper = _PictureMapper(model, probe, shape).eval()
    graph = trace(mapper, {"one photo": picture}, with_weights=True, outputs=[f"one {name}" for name in _OUTPUTS])
    _add_batch_axis(graph.graph)
    classes = [class_title(*item) for item in model.legend.items()]
    description = meta | {
        "arch": model.spec.arch,
        "bands": model.imagery.used_bands,
        "legend": legend_to_json(model.legend),
    }
    onnx.helper.set_model_props(graph, {"classes": json.dumps(classes), "matcli": json.dumps(description)})
    return graph


def _add_batch_axis(graph: onnx.GraphProto) -> None:
    """Make the graph of one picture run on each picture of a batch in turn, which also bounds its memory."""

    def batched(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        tensor = value.type.tensor_type
        shape = ["batch", *(side.dim_value or None for side in tensor.shape.dim)]
        return onnx.helper.make_tensor_value_info(value.name.removeprefix("one "), tensor.elem_type, shape)

    body = onnx.helper.make_graph(graph.node, "picture", graph.input, graph.output)
    del graph.node[:], graph.input[:], graph.output[:]
    graph.node.append(onnx.helper.make_node("Scan", ["photo"], _OUTPUTS, body=body, num_scan_inputs=1))
    graph.input.extend(map(batched, body.input))
    graph.output.extend(map(batched, body.output))
