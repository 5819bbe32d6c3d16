"""Finding the folders of a data set that gave no row, so that none is dropped in silence."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from matcli.io.folders import list_folder
from matcli.io.locations import real_path
from matcli.tables.manifests import PATH_COLUMNS, Manifest


def unlisted_folders(root: Path, manifest: Manifest, expected: Collection[str]) -> list[str]:
    """Return the topmost folders, and the broken links, below `root` that hold none of the manifest's files.

    `expected` are the lower-case names of folders that the layout is known not to list.
    """
    used = {row[column].rpartition(os.sep)[0] for row in manifest for column in PATH_COLUMNS if row.get(column)}

    def search(folder: Path, ancestors: tuple[Path, ...]) -> tuple[bool, list[Path]]:
        """Return whether the folder or one below it is used, and the unused ones below it."""
        real = real_path(folder)
        if real in ancestors:  # A link back up, whose files are listed under their own folder.
            return False, []
        is_used = str(real) in used
        unused = list(_broken_links(folder))
        for name in list_folder(folder, lambda _: False)[1]:
            if name.lower() not in expected:
                holds_used, below = search(folder / name, (*ancestors, real))
                is_used |= holds_used
                is_link_up = real_path(folder / name) in (*ancestors, real)
                unused += below if holds_used or is_link_up else [folder / name]
        return is_used, unused

    return [os.fspath(path.relative_to(root)) for path in search(root, ())[1]]


def _broken_links(folder: Path) -> Iterator[Path]:
    """Yield the links that lead nowhere, as those to a missing mount do. One named like a photo has a row."""
    names = list_folder(folder, lambda name: "." not in name)[0]
    return (folder / name for name in names if not (folder / name).exists())
