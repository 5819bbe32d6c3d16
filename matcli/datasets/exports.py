"""Listing a labelling tool's export as a manifest. `matcli.geo.annotations` reads its files."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from matcli.datasets.export_files import LABEL_FOLDERS
from matcli.datasets.export_labels import label_column
from matcli.datasets.export_options import ExportOptions
from matcli.datasets.exported_photos import ExportedPhoto, ExportFile, gather_photos
from matcli.datasets.roboflow import with_copies_as_samples
from matcli.errors import InputError, listing
from matcli.geo.annotations.reading import read_annotations
from matcli.geo.annotations.recognition import MASK_ENDING
from matcli.io.folders import list_folder
from matcli.io.locations import Location, display_name, is_plain_file
from matcli.progress import log, track
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest, absolute, normalised


def list_export_file(location: Location, path: Path, options: ExportOptions) -> Manifest:
    """Return the manifest of the one file `location`, whose content is at `path`."""
    name = display_name(location)
    annotations = read_annotations(path, name)
    if annotations is None:
        raise InputError(
            f"{name}: is not an export of COCO, Pascal VOC, CVAT, Label Studio or LabelMe; "
            "give one of those, photos, a folder or a CSV manifest here"
        )
    is_piped = not is_plain_file(location)
    file = ExportFile(Path.cwd() / "-" if is_piped else Path(absolute(location)), name, annotations)
    manifest = list_photos(gather_photos([file], _root_of(file.path.parent)), name, options)
    if is_piped and any(annotation.regions for annotation in annotations) and "mask" in manifest.columns:
        raise InputError(f"{name}: has outlines, which later stages read from the export itself; give it as a file")
    return manifest


def list_export_folder(folder: Location, root: Path, paths: Sequence[Path], options: ExportOptions) -> Manifest:
    """Return the manifest of `folder`, whose real path is `root`, from the annotation files at `paths`."""
    photos = gather_photos(read_files(folder, root, paths), _root_of(root))
    # Tools that write a file for each photo write none for a photo that nobody has labelled.
    listed = {photo.path for photo in photos}
    sides = {photo.path.rpartition(os.sep)[0]: photo.side for photo in photos}
    for parent, side in sides.items():
        if Path(parent).is_relative_to(root):
            beside = (f"{parent}{os.sep}{name}" for name in list_folder(parent)[0] if not name.endswith(MASK_ENDING))
            photos += (ExportedPhoto(path, side) for path in beside if path not in listed)
    return list_photos(photos, os.fspath(folder), options)


def read_files(folder: Location, root: Path, paths: Sequence[Path]) -> Iterator[ExportFile]:
    """Yield those of the files below `root` that are exports. Messages name them from `folder`."""
    for path in track(paths, "reading the annotations", len(paths)):
        name = os.fspath(folder).rstrip(os.sep) + str(path).removeprefix(str(root))
        if (annotations := read_annotations(path, name)) is not None:
            yield ExportFile(path, name, annotations)


def _root_of(folder: Path) -> Path:
    """Return the folder below which the photos of the annotation files in `folder` lie."""
    return folder.parent if folder.name.lower() in LABEL_FOLDERS else folder


def list_photos(photos: Sequence[ExportedPhoto], name: str, options: ExportOptions) -> Manifest:
    """Return the manifest of an export's photos, with their labels and their split."""
    if not photos:
        raise InputError(f"{name}: names no photo; export it again")
    column, cells = label_column(photos, name, options)
    rows = [_own_cells(photo, name) | {"path": photo.path} for photo in photos]
    if column:
        for row, cell in zip(rows, cells, strict=True):
            row[column] = cell
    chosen = list(zip(photos, rows, strict=True))
    if column and not options.with_unlabelled:
        chosen = [(photo, row) for photo, row in chosen if row[column]]
        if not chosen:
            raise InputError(f"{name}: has no photo with exactly one class; check its labels")
        _report_left_out(name, (row["path"] for row in rows if not row[column]), "get no label")
    rows = _with_split(chosen, name)
    columns = list(dict.fromkeys(["path", *filter(None, [column]), *(key for row in rows for key in row)]))
    blank = dict.fromkeys(columns, "")
    manifest = Manifest(name, columns, lambda: (blank | row for row in rows))
    return manifest if "sample" in columns else with_copies_as_samples(manifest)


def _own_cells(photo: ExportedPhoto, name: str) -> Row:
    """Return the other cells of a photo's row, if it comes from a table."""
    for entry in photo.entries:
        if cells := entry.annotations[0].columns:
            return normalised(dict(cells), name, entry.file.path.parent)
    return {}


def _with_split(chosen: Sequence[tuple[ExportedPhoto, Row]], name: str) -> list[Row]:
    """Return the rows with their photos' sides. One side alone is no split, and a table's own column comes first."""
    sides = {photo.side for photo, _ in chosen}
    if len(sides) == 1 or all("split" in row for _, row in chosen):
        return [row for _, row in chosen]
    if "train" not in sides:
        if "" in sides:
            log.info(f"{name}: has no side called train, so the photos that are on no side are taken as that")
        return [row | {"split": photo.side or "train"} for photo, row in chosen]
    _report_left_out(name, (photo.path for photo, _ in chosen if not photo.side), "are on no side of the split")
    return [row | {"split": photo.side} for photo, row in chosen if photo.side]


def _report_left_out(name: str, paths: Iterable[str], reason: str) -> None:
    if names := [path.rpartition(os.sep)[2] for path in paths]:
        log.warning(f"{name}: left out {len(names):,} photos that {reason}: {listing(names, 3)}")
