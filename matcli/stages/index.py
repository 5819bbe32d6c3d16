from matcli.datasets.layouts import index_folder
from matcli.datasets.splits import refuse_leaks
from matcli.io import streams
from matcli.io.manifests import write_manifest
from matcli.io.streams import Location


def index(folder: Location, output: Location | None = None, *, layout: str = "auto", fold: int | None = None) -> None:
    """List a folder's photos in a manifest; with `fold`, split by the data set's official lists."""
    manifest = index_folder(folder, layout, fold)
    refuse_leaks(manifest)
    with streams.output(output, (row["path"] for row in manifest)) as scratch:
        write_manifest(scratch, output, manifest.columns, manifest)
