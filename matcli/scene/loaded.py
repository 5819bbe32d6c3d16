"""A scene model that stays in memory and maps arrays. `matcli.load` returns it."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from os import PathLike
from typing import Any

import numpy as np
from affine import Affine

from matcli.errors import InputError
from matcli.geo.geotiffs import Layout, write_raster
from matcli.geo.legends import ID_COUNT, class_title
from matcli.geo.rasters import Grid, open_raster
from matcli.io.locations import Location
from matcli.io.metadata import RasterMeta, provenance
from matcli.io.scratch import temporary_file
from matcli.scene.map_writer import MapOptions, MapWriter
from matcli.scene.model import SceneModel
from matcli.scene.scenes import Scene
from matcli.tiles import Window
from matcli.training.hardware import Compute

NO_CLASS = -1

type Image = Any  # A path or an array of height x width x bands, or a list of those for the views of one scene.


class LoadedSceneModel:
    """A scene model, ready to make maps.

    An array must have the bands of the training imagery, in their order and units. NaN marks its missing pixels.

    Attributes:
        classes: The names of the classes.
    """

    def __init__(self, model: SceneModel, compute: Compute) -> None:
        self.classes = [class_title(*item) for item in model.legend.items()]
        self._model = model
        self._writer = MapWriter(model, compute, MapOptions(), {}, [])
        self._index_by_id = np.full(ID_COUNT, NO_CLASS, np.int16)
        self._index_by_id[list(model.legend)] = range(len(model.legend))

    def segment(self, image: Image, dsm: Location | None = None) -> np.ndarray:
        """Return the class of each pixel, as height x width indices into `classes`, or -1 where no view has data.

        `image` is a path or an array, or a list of aligned views. A model that takes heights needs the file of the
        surface model as `dsm`, and the views as files that are on a map.
        """
        with ExitStack() as stack:
            stack.enter_context(closing(self._writer))
            files = [self._as_file(stack, view) for view in (image if isinstance(image, list | tuple) else [image])]
            rasters = [stack.enter_context(open_raster(file)) for file in files]
            views = self._writer.views(stack, Scene(files, dsm=dsm), rasters)
            indices = np.empty(views.shape, np.int16)
            mapper = self._writer.mapper
            for tile, ids, _ in mapper.map(views, mapper.tiles(views)):
                indices[tile.slices()] = self._index_by_id[ids]
        return indices

    def predict(self, images: Sequence[Image], dsm: Location | None = None) -> np.ndarray:
        """Return the share of each image's mapped pixels that each class has, as images x classes."""
        if isinstance(images, str | PathLike) or getattr(images, "ndim", 4) < 4:
            raise InputError("predict takes a list of images; write model.predict([image]) for one")
        shares = np.zeros((len(images), len(self.classes)))
        for image_shares, image in zip(shares, images, strict=True):
            indices = self.segment(image, dsm)
            mapped = indices[indices != NO_CLASS]
            image_shares += np.bincount(mapped, minlength=len(self.classes)) / max(len(mapped), 1)
        return shares

    def _as_file(self, stack: ExitStack, view: Image) -> Location:
        """Return a view's file. An array gets a temporary one, so that it is read and checked as any other view is."""
        if isinstance(view, str | PathLike):
            return view
        imagery = self._model.imagery
        pixels = np.atleast_3d(view)
        bands = next(
            (names for names in (imagery.bands, imagery.used_bands) if pixels.shape[2:] == (len(names),)), None
        )
        if bands is None or not pixels.size or pixels.dtype.kind not in "uif":
            raise InputError(
                f"an array of {pixels.shape} is not height x width x {len(imagery.bands)} bands of numbers"
            )
        if imagery.units == "8-bit" and pixels.dtype != np.uint8:
            raise InputError(f"the model was trained on 8-bit imagery, and the array is {pixels.dtype}; give uint8")
        pixels = pixels.astype(np.float32) if pixels.dtype.itemsize > 4 else pixels
        grid = Grid((pixels.shape[0], pixels.shape[1]), Affine.identity(), None)
        meta: RasterMeta = {"kind": "raster", **provenance("load"), "units": imagery.units}
        layout = Layout(grid, pixels.dtype, bands, np.nan if pixels.dtype.kind == "f" else None, meta)
        path = stack.enter_context(temporary_file())
        write_raster(path, layout, [(Window(0, 0, *grid.shape), pixels.transpose(2, 0, 1))], None)
        return path
