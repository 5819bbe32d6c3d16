"""How a map leads to the images that it was made from, so that a report can draw them under it.

Maps get shared, so a link never spells out an absolute path, and it does not depend on the working folder.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePath

from matcli.geo.rasters import Raster
from matcli.io.locations import Location, is_plain_file, is_virtual, real_path
from matcli.io.metadata import ImageryLink, RasterMeta

_MAX_LINKS = 3  # A report needs the later views only to fill the gaps in the first.


def imagery_links(views: Sequence[Raster], target: Location | None) -> list[ImageryLink]:
    """Return the links from the map that is written to `target` to its first views. A piped view has none."""
    files = [Path(view.source) for view in views if not view.is_piped and not is_virtual(view.source)]
    return [{"path": _path_from(target, file), "bytes": file.stat().st_size} for file in files[:_MAX_LINKS]]


def _path_from(target: Location | None, file: Path) -> str:
    """Return a file's path from the folder of `target`, or only its name for a pipe or if that path passes the root."""
    if target is None or not is_plain_file(target):
        return file.name
    base = real_path(target).parent
    folder = real_path(file.parent)
    if base.parts[:2] != folder.parts[:2]:
        return file.name
    return (folder / file.name).relative_to(base, walk_up=True).as_posix()


def stored_links(meta: RasterMeta) -> list[ImageryLink]:
    """Return the links in a map's description, without any that are damaged."""
    links = meta.get("imagery")
    if not isinstance(links, list):
        return []
    return [link for link in links if isinstance(link, dict) and isinstance(link.get("path"), str) and "bytes" in link]


def find_image(link: ImageryLink, map_file: Location, truth_file: Location) -> Path | None:
    """Return the image that a map's link leads to, or None. A file of another size is not that image."""
    for candidate in _candidates(link["path"], real_path(map_file).parent, real_path(truth_file).parent):
        with suppress(OSError, ValueError):
            if candidate.is_file() and candidate.stat().st_size == link["bytes"]:
                return candidate
    return None


def _candidates(path: str, map_folder: Path, truth_folder: Path) -> Iterator[Path]:
    """Yield the places to look in: where the link says, beside the map, and in the folders around the truth."""
    name = PurePath(path).name
    yield map_folder / path
    yield map_folder / name
    for folder in (truth_folder, truth_folder.parent):
        yield folder / name
        with suppress(OSError), os.scandir(folder) as entries:
            yield from sorted(Path(entry, name) for entry in entries if entry.is_dir())
