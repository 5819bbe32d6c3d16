"""The `export` stage."""

from contextlib import ExitStack

from matcli.classifiers.linear import Linear
from matcli.errors import InputError
from matcli.io import streams
from matcli.io.locations import Location, display_name
from matcli.io.metadata import provenance
from matcli.photo.model import open_model
from matcli.photo.portable import portable_graph
from matcli.stages import stage_function


@stage_function
def export(model: Location, output: Location | None = None) -> None:
    """Write a photo model as one ONNX file of standard operators, preprocessing included.

    Args:
        model: A model file made by `train`. It needs a network that was traced, and a linear or logistic classifier.
        output: The ONNX file to write. None or `-` is standard output.
    """
    with ExitStack() as stack:
        loaded = open_model(stack, model)
        name = display_name(model)
        if not (loaded.encoder and "float32" in loaded.encoder.graphs and isinstance(loaded.classifier, Linear)):
            raise InputError(
                f"{name}: only a network that can be traced, with a linear or logistic classifier, can be exported; "
                "train one, such as --arch probe or dep"
            )
        scratch = stack.enter_context(streams.output(output, binary=True))
        graph = portable_graph(loaded.encoder, loaded.classifier, loaded.classes, provenance("export"))
        scratch.write_bytes(graph.SerializeToString())
