"""Opening what the photo stages take: photos, folders, manifests, path lists, feature files and models."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matcli.datasets.layouts import index_folder
from matcli.errors import InputError, UsageError, listing
from matcli.io.kinds import Kind, kind_of
from matcli.io.locations import Location, display_name, is_plain_file, is_standard
from matcli.io.streams import seekable
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import PATH_COLUMNS, SPLITS, Manifest, absolute, read_manifest, split_name
from matcli.tables.shards import merged, parse_shard, shard_of, whole_runs

if TYPE_CHECKING:
    from matcli.io.models import ModelFile
    from matcli.photo.model import Model

# Where a piped photo's pixels are kept; no table can have a column of this name.
SPOOLED = ""

Source = tuple[Location, Path, Kind]


def open_sources(stack: ExitStack, inputs: Sequence[Location]) -> list[Source]:
    """Each input with a path to read it at, and its kind. Spooled pipes last as long as `stack`."""
    if sum(map(is_standard, inputs)) > 1:
        raise UsageError("standard input can be read only once; give '-' once")
    paths = [stack.enter_context(seekable(location)) for location in inputs]
    return [(location, path, kind_of(path)) for location, path in zip(inputs, paths, strict=True)]


def photo_manifest(sources: Sequence[Source], shard: str | None = None) -> Manifest:
    """One manifest of all the sources, in order, with shards joined. A stage's own `shard` may come alone."""
    parts = [as_manifest(*source) for source in sources]
    if is_own_shard(parts, shard):
        return parts[0]
    return join_manifests([merged([parts[index] for index in run]) for run in whole_runs(parts)])


def is_own_shard(parts: Sequence[Manifest], shard: str | None) -> bool:
    given = shard_of(parts[0].columns) if len(parts) == 1 else None
    return bool(shard and given and given[:2] == parse_shard(shard)[:2])


def join_manifests(parts: Sequence[Manifest]) -> Manifest:
    columns = list(dict.fromkeys(column for part in parts for column in part.columns))
    return Manifest(listing((part.name for part in parts), 2), columns, lambda: chain.from_iterable(parts))


def as_manifest(location: Location, path: Path, kind: Kind) -> Manifest:
    if kind == "folder":
        return index_folder(location)
    if kind == "photo":
        row = {"path": absolute(path)} if is_plain_file(location) else {"path": "-", SPOOLED: str(path)}
        return Manifest(display_name(location), ["path"], lambda: iter([dict(row)]))
    if kind == "table":
        return read_manifest(path, location)
    if kind == "video":
        raise InputError(f"{display_name(location)}: is a video; take photos from it with `matcli frames`")
    what = {
        "model": "a model",
        "arrays": "a feature file, a workbook or an archive",
        "json": "JSON",
        "other": "neither a table nor a photo in a format that can be read",
    }[kind]
    raise InputError(f"{display_name(location)}: is {what}; give photos, a folder or a CSV manifest here")


def with_bits(manifest: Manifest, bits: int | None) -> Manifest:
    """Return the manifest with `--bits` in its column `bits`, which carries it on to later stages."""
    if bits is None:
        return manifest
    columns = list(dict.fromkeys([*manifest.columns, "bits"]))
    return Manifest(manifest.name, columns, lambda: (row | {"bits": str(bits)} for row in manifest))


def photo_file(row: Row) -> str:
    return row.get(SPOOLED) or row["path"]


def files_read(locations: Iterable[Location | None], manifest: Manifest) -> Iterator[Location | None]:
    """Everything that an output must not replace."""
    return chain(locations, (row.get(column) for row in manifest for column in PATH_COLUMNS))


def in_split(manifest: Manifest, split: str | None) -> Callable[[Row], bool]:
    """The test that `--split` stands for."""
    if split is None:
        return lambda row: True
    if "split" not in manifest.columns:
        raise InputError(f"{manifest.name}: has no split column; add one with `matcli split`, or leave out --split")
    wanted = split_name(split)

    def is_wanted(row: Row) -> bool:
        side = row.get("split")
        is_unclear = bool(row.get("label") or row.get("mask")) if side == "" else side not in (None, wanted, *SPLITS)
        if is_unclear:
            raise unknown_split(manifest.name, row)
        return side == wanted

    return is_wanted


def unknown_split(name: str, row: Row) -> InputError:
    """Return the error for a split that is blank or misspelt, and so could be meant as either side."""
    return InputError(f"{name}: {row.get('path', 'a row')} has the split '{row['split']}'; use train, val or test")


def select_split(manifest: Manifest, split: str | None) -> Manifest:
    is_wanted = in_split(manifest, split)

    def rows() -> Iterator[Row]:
        return filter(is_wanted, manifest)

    return Manifest(manifest.name, manifest.columns, rows)


def chosen_rows(manifest: Manifest, split: str | None) -> Manifest:
    """As `select_split`, but only a shard may have none."""
    chosen = select_split(manifest, split)
    if next(iter(chosen), None) is None and not shard_of(manifest.columns):
        raise no_rows(manifest.name, split)
    return chosen


def rows_digest(rows: Iterable[Row]) -> str:
    content = hashlib.sha256()
    for row in rows:
        content.update(ascii(row).encode())
    return content.hexdigest()


def no_rows(name: str, split: str | None) -> InputError:
    if split is None:
        return InputError(f"{name}: has no rows; list at least one photo")
    return InputError(f"{name}: has no rows whose split is '{split}'; check its split column")


def open_model_file(stack: ExitStack, location: Location) -> "ModelFile":
    from matcli.io.models import read_model

    return read_model(stack.enter_context(seekable(location)), display_name(location))


def open_model(stack: ExitStack, location: Location) -> "Model":
    from matcli.photo.model import load_model

    return load_model(open_model_file(stack, location))


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None and value not in ((), [], {})}


def band_list(bands: str | Sequence[str]) -> list[str]:
    """From `red,green,blue`, or a sequence of names."""
    return [name.strip() for name in (bands.split(",") if isinstance(bands, str) else bands) if name.strip()]


def first_option(options: Iterable[str]) -> str:
    return "--" + next(iter(options)).replace("_", "-")
