"""The `index` stage, which lists a folder of photos in a manifest."""

from contextlib import ExitStack
from pathlib import Path

from matcli.datasets.export_options import ExportOptions
from matcli.datasets.gtos import GtosOptions
from matcli.datasets.layouts import index_folder
from matcli.datasets.renaming import Renaming
from matcli.datasets.sources import as_manifest, open_sources
from matcli.io import streams
from matcli.io.locations import Location
from matcli.option_values import given
from matcli.stages import stage_function
from matcli.tables.groups import refuse_leaks
from matcli.tables.manifests import files_read, write_manifest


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
    use: str | None = None,
) -> None:
    """List the photos of a folder in a manifest.

    Args:
        folder: A folder of photos, a data set, or a labelling tool's export as a folder or a file. A manifest is
            copied instead, with `classes` applied.
        output: The manifest to write. None or `-` is standard output.
        layout: How the folder is arranged, such as `folders`, `dtd` or `gtos`. With `auto`, it is detected.
        fold: Split the rows by this fold, from 1, of the data set's official lists.
        pairing: For GTOS, which views are pairs: `even-odd` (the default), `odd-even`, `next` or `none`.
        stored_diffs: For GTOS, list the data set's own differential images instead of pairs.
        classes: A table with the columns `from` and `to` that renames classes. An empty `to` leaves a class out.
        use: For an export, the annotations that give the labels: `outlines`, `tags`, `boxes` or `filled-boxes`.
    """
    gtos_settings = given(pairing=pairing, stored_diffs=stored_diffs or None)
    gtos_options = GtosOptions(**gtos_settings) if gtos_settings else None
    options = ExportOptions(use, Renaming(classes) if classes else None)
    with ExitStack() as stack:
        is_file = Path(folder).is_file()
        if is_file and layout in ("auto", "annotations") and not (fold or gtos_options):
            manifest = as_manifest(*open_sources(stack, [folder])[0], options)
        else:
            manifest = index_folder(folder, layout, fold, gtos_options, options)
        refuse_leaks(manifest)
        with streams.output(output, files_read([], manifest)) as scratch:
            write_manifest(scratch, output, manifest.columns, manifest)
