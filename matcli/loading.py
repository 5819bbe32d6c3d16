"""`matcli.load`: a model file as an object that answers for arrays."""

from contextlib import ExitStack
from typing import Any

from matcli.io.locations import Location
from matcli.io.models import SCENE_KIND, open_model_file
from matcli.option_values import check_values
from matcli.photo.loaded import LoadedPhotoModel
from matcli.photo.model import load_model
from matcli.training.hardware import Compute


def load(path: Location, *, device: str = "auto", precision: str = "auto") -> Any:
    """Return the model that `matcli train` wrote to `path`, with `classes`, `predict` and `segment`.

    It is a `LoadedPhotoModel` or a `LoadedSceneModel`. `device` and `precision` are as in `matcli predict`.
    """
    check_values("predict", {"device": device, "precision": precision})
    with ExitStack() as stack:
        file = open_model_file(stack, path)  # Its memory map outlasts the block.
    if file.meta.get("kind") == SCENE_KIND:
        from matcli.scene.loaded import LoadedSceneModel
        from matcli.scene.model import load_scene_model

        return LoadedSceneModel(load_scene_model(file), Compute(device, precision))
    return LoadedPhotoModel(load_model(file), file.name, Compute(device, precision))
