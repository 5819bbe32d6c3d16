"""Saving the progress of one map, so that a stopped `predict` maps only the rest."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from matcli.geo.gdal_datasets import files_of_raster
from matcli.geo.rasters import Raster
from matcli.hashing import digest
from matcli.io.checkpoints import Checkpoint
from matcli.io.journal import Numbered, journalled
from matcli.io.locations import Location, file_states, is_plain_file, real_path
from matcli.progress import track
from matcli.scene.scenes import Scene
from matcli.scene.views import Views
from matcli.tiles import Window

if TYPE_CHECKING:
    from matcli.scene.mapping import Mapper


class MapProgress:
    """What earlier runs have done of one map. It counts only while none of the scene's files has changed.

    Args:
        run: The checkpoint of the whole run, which depends on the model and the options.
        scene: The scene's files.
        rasters: Its open views.
        target: The map's file.
        confidence: The file of its confidence, if one is wanted.
    """

    def __init__(
        self,
        run: Checkpoint,
        scene: Scene,
        rasters: Sequence[Raster],
        target: Location | None,
        confidence: Location | None,
    ) -> None:
        self._outputs = [target] if confidence is None else [target, confidence]
        self._has_confidence = confidence is not None
        others = [file for file in (scene.dsm, scene.superpixels, scene.anghist) if file]
        inputs = [*scene.views, *others]
        # Nothing shows whether a pipe or a remote file still has the same content.
        if run.prefix and all(map(is_plain_file, [*inputs, *self._outputs])) and all(map(_exists, inputs)):
            parts = [*(raster.files for raster in rasters), *(files_of_raster(Path(file)) for file in others)]
            states = file_states([*inputs, *(file for files in parts for file in files)])
            names = [str(real_path(file)) for file in (*inputs, *self._outputs) if file]
            run = run.child(digest([names, scene.only_view, states]))
        else:
            run = Checkpoint()
        self._tiles = run.child("tiles")
        self._written = run.child("written")

    def is_written(self) -> bool:
        """Return whether an earlier run finished the outputs, and they are still as it left them."""
        saved = self._written.load()
        return saved is not None and saved[0]["outputs"] == file_states(self._outputs)

    def mark_written(self) -> None:
        """Record that the outputs are finished, and delete the saved tiles."""
        self._written.save({"outputs": np.array(file_states(self._outputs))}, {})
        self._tiles.delete()

    def mapped_tiles(self, mapper: Mapper, views: Views) -> Iterator[tuple[Window, np.ndarray, np.ndarray | None]]:
        """Yield what `Mapper.map` does for all the tiles, the saved ones first. Unwanted confidence is None."""
        tiles = mapper.tiles(views)
        fields = [("ids", np.uint16), *([("confidence", np.float32)] if self._has_confidence else [])]
        length = max(tile.area for tile in tiles)  # A journal's records are all of one length.

        def records(entries: Iterable[Numbered[Window]]) -> Iterator[tuple[Numbered[Window], np.ndarray]]:
            remaining = list(entries)
            mapped = mapper.map(views, [tile for _, tile in remaining])
            for entry, (tile, *planes) in zip(remaining, mapped, strict=True):
                record = np.zeros(length, fields)
                for (name, _), plane in zip(fields, planes, strict=False):
                    record[name][: tile.area] = plane.ravel()
                yield entry, record

        for tile, record in track(journalled(tiles, records, self._tiles, unit="tiles"), "mapping", len(tiles)):
            pixels = record[: tile.area].reshape(tile.shape)
            yield tile, pixels["ids"].copy(), pixels["confidence"].copy() if self._has_confidence else None


def _exists(file: Location) -> bool:
    return Path(file).exists()
