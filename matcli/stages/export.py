"""The `export` stage."""

from contextlib import ExitStack

import onnx

from matcli.classifiers.linear import Linear
from matcli.errors import InputError, UsageError
from matcli.io import streams
from matcli.io.locations import Location
from matcli.io.metadata import provenance
from matcli.io.models import SCENE_KIND, ModelFile, open_model_file
from matcli.photo.model import load_model
from matcli.stages import stage_function

_MAX_PICTURE_PIXELS = 2048 * 2048  # The graph of a scene model grows with the picture.


@stage_function
def export(
    model: Location, output: Location | None = None, *, width: int | None = None, height: int | None = None
) -> None:
    """Write a model as one ONNX file of standard operators, preprocessing included.

    Args:
        model: A model file made by `train`. A photo model needs a network that was traced, and a linear or logistic
            classifier. A scene model must be a scene probe for single views without heights.
        output: The ONNX file to write. None or `-` is standard output.
        width: For a scene model, the width of the pictures to map. The default is that of its first training image.
        height: Their height, likewise.
    """
    with ExitStack() as stack:
        file = open_model_file(stack, model)
        scratch = stack.enter_context(streams.output(output, binary=True))
        if file.meta.get("kind") == SCENE_KIND:
            graph = _scene_graph(file, width, height)
        elif width or height:
            raise UsageError("--width and --height are for scene models; a photo model takes photos of any size")
        else:
            graph = _photo_graph(file)
        scratch.write_bytes(graph.SerializeToString())


def _photo_graph(file: ModelFile) -> onnx.ModelProto:
    loaded = load_model(file)
    if not (loaded.encoder and "float32" in loaded.encoder.graphs and isinstance(loaded.classifier, Linear)):
        raise InputError(
            f"{file.name}: only a network that can be traced, with a linear or logistic classifier, can be exported; "
            "train one, such as --arch probe or dep"
        )
    from matcli.photo.portable import portable_graph

    return portable_graph(loaded, provenance("export"))


def _scene_graph(file: ModelFile, width: int | None, height: int | None) -> onnx.ModelProto:
    from matcli.scene.model import load_scene_model
    from matcli.scene.portable import portable_scene_graph

    loaded = load_scene_model(file)
    trained_height, trained_width = loaded.example_shape or (1, 1)
    shape = (height or trained_height, width or trained_width)
    if shape[0] * shape[1] > _MAX_PICTURE_PIXELS:
        raise UsageError(
            f"a picture of {shape[1]} x {shape[0]} is past the limit of {_MAX_PICTURE_PIXELS:,} pixels; "
            "give a smaller --width and --height"
        )
    return portable_scene_graph(loaded, file.name, shape, provenance("export", width=shape[1], height=shape[0]))
