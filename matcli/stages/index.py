"""The `index` stage, which lists a folder of photos in a manifest."""

from pathlib import Path

from matcli.datasets.gtos import GtosOptions
from matcli.datasets.layouts import index_folder
from matcli.errors import InputError, listing
from matcli.io import streams
from matcli.io.locations import Location, display_name
from matcli.option_values import given
from matcli.progress import log
from matcli.stages import stage_function
from matcli.tables.csv_tables import read_small_table
from matcli.tables.groups import refuse_leaks
from matcli.tables.labels import class_key
from matcli.tables.manifests import Manifest, files_read, read_manifest, write_manifest


@stage_function
def index(
    folder: Location,
    output: Location | None = None,
    *,
    layout: str = "auto",
    fold: int | None = None,
    pairing: str | None = None,
    stored_diffs: bool = False,
    classes: Location | None = None,
) -> None:
    """List the photos of a folder in a manifest.

    Args:
        folder: A folder of photos or a data set. A manifest is copied instead, with `classes` applied.
        output: The manifest to write. None or `-` is standard output.
        layout: How the folder is arranged, such as `folders`, `dtd` or `gtos`. With `auto`, it is detected.
        fold: Split the rows by this fold, from 1, of the data set's official lists.
        pairing: For GTOS, which views are pairs: `even-odd` (the default), `odd-even`, `next` or `none`.
        stored_diffs: For GTOS, list the data set's own differential images instead of pairs.
        classes: A table with the columns `from` and `to` that renames classes. An empty `to` leaves a class out.
    """
    gtos_settings = given(pairing=pairing, stored_diffs=stored_diffs or None)
    gtos_options = GtosOptions(**gtos_settings) if gtos_settings else None
    if Path(folder).is_file() and layout == "auto" and not (fold or gtos_options):
        manifest = read_manifest(Path(folder), folder)
    else:
        manifest = index_folder(folder, layout, fold, gtos_options)
    refuse_leaks(manifest)
    with streams.output(output, files_read([], manifest)) as scratch:
        write_manifest(scratch, output, manifest.columns, _renamed(manifest, classes) if classes else manifest)


def _renamed(manifest: Manifest, source: Location) -> Manifest:
    """Return the manifest with its classes renamed by a table of `from,to`. A class that it does not list stays."""
    name = display_name(source)
    targets: dict[str, str] = {}
    for row in read_small_table(source, ("from", "to"), ("from", "to")):
        if targets.setdefault(class_key(row["from"]), row["to"]) != row["to"]:
            raise InputError(f"{name}: maps '{row['from']}' twice; keep one row")
    present = {class_key(row.get("label", "")) for row in manifest}
    if not present & targets.keys():
        raise InputError(f"{name}: names no class of {manifest.name} ({listing(sorted(present))}); correct it")
    if unused := sorted(targets.keys() - present):
        log.warning(f"{name}: {manifest.name} has no {listing(unused)}")
    rows = [row | {"label": targets.get(class_key(row["label"]), row["label"])} for row in manifest]
    return Manifest(manifest.name, manifest.columns, lambda: (row for row in rows if row["label"]))
