"""Opening a stage's inputs, and making one manifest of the photos, folders, manifests and exports among them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path

from matcli.datasets.export_options import ExportOptions
from matcli.datasets.layouts import index_folder
from matcli.errors import InputError, UsageError
from matcli.geo.annotations.recognition import foreign_columns, is_drawn_export
from matcli.io.kinds import Kind, kind_of
from matcli.io.locations import STANDARD, Location, display_name, is_plain_file, is_standard
from matcli.io.streams import seekable
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest, absolute, join_manifests, read_manifest
from matcli.tables.shards import join_shards, parse_shard, shard_of, whole_runs

# An input as it was given, a path at which it can be read, and its kind.
Source = tuple[Location, Path, Kind]

# How messages describe an input that gives no photos.
_WRONG_KINDS = {
    "model": "a model",
    "arrays": "a feature file, a workbook or an archive",
    "other": "neither a table nor a photo in a format that can be read",
}


def open_sources(stack: ExitStack, inputs: Sequence[Location], pipe: BufferedReader | None = None) -> list[Source]:
    """Return a `Source` for each input. A pipe is copied to a temporary file, which lasts as long as `stack`.

    If the only input is a pipe that has been opened already, give that as `pipe`.
    """
    if sum(map(is_standard, inputs)) > 1:
        raise UsageError("standard input can be read only once; give '-' once")
    paths = [stack.enter_context(seekable(location, pipe)) for location in inputs]
    return [(location, path, kind_of(path)) for location, path in zip(inputs, paths, strict=True)]


def photo_manifest(sources: Sequence[Source], shard: str | None = None, with_unlabelled: bool = False) -> Manifest:
    """Return one manifest of all the sources, in order, with the shards of each run joined.

    The shard that the stage itself works on, `shard`, may be given without the others. The photos to which a
    labelling tool's export gives no label are left out, unless `with_unlabelled` asks for them.
    """
    parts = [as_manifest(*source, ExportOptions(with_unlabelled=with_unlabelled)) for source in sources]
    if is_own_shard(parts, shard):
        return parts[0]
    return join_manifests([join_shards([parts[index] for index in run]) for run in whole_runs(parts)])


def is_own_shard(parts: Sequence[Manifest], shard: str | None) -> bool:
    """Return whether the parts are just one shard, and the very one that `--shard` names."""
    given = shard_of(parts[0].columns) if len(parts) == 1 else None
    return bool(shard and given and given[:2] == parse_shard(shard)[:2])


def as_manifest(location: Location, path: Path, kind: Kind, options: ExportOptions | None = None) -> Manifest:
    """Return the manifest of one source. Raises InputError for a kind of file that gives no photos."""
    options = options or ExportOptions()
    if kind == "folder":
        return index_folder(location, options=options)
    if kind == "json" or (kind == "table" and (is_drawn_export(path) or foreign_columns(path))):
        from matcli.datasets.exports import list_export_file

        return list_export_file(location, path, options)
    if kind == "photo":
        row = {"path": absolute(path) if is_plain_file(location) else str(path)}
        return Manifest(display_name(location), ["path"], lambda: iter([dict(row)]))
    if kind == "table":
        return options.applied_to_other(read_manifest(path, location))
    if kind == "video":
        raise InputError(f"{display_name(location)}: is a video; take photos from it with `matcli frames`")
    raise InputError(f"{display_name(location)}: is {_WRONG_KINDS[kind]}; give photos, a folder or a CSV manifest here")


def with_piped_names(rows: Iterable[Row], sources: Sequence[Source]) -> Iterator[Row]:
    """Yield rows for output: a photo that came through a pipe is named `-`, since its temporary file will be gone."""
    spooled = {str(path) for location, path, kind in sources if kind == "photo" and not is_plain_file(location)}
    return (row | {"path": STANDARD} if row.get("path") in spooled else row for row in rows)
