"""Listing a folder of photos as a manifest, as people arrange them and as the public data sets unpack.

Each layout is a function from a folder and a fold to columns and rows. `_LAYOUTS` names them, and `detect_layout`
recognises them. The layouts `voc` and `annotations` are the exports of labelling tools, which have options instead.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from matcli.datasets.export_files import export_files, has_class_folders
from matcli.datasets.export_options import ExportOptions
from matcli.datasets.gtos import GtosOptions, colour_folder, gtos_rows
from matcli.datasets.kth_tips import POSE_COLUMNS, add_poses, has_kth_samples
from matcli.datasets.roboflow import original_name, with_copies_as_samples, without_unlabelled_folder
from matcli.datasets.unlisted import unlisted_folders
from matcli.datasets.voc import OTHER_FOLDERS, voc_manifest, voc_root
from matcli.errors import InputError, InputErrors, UsageError, listing
from matcli.io.folders import list_folder, subfolders, walk
from matcli.io.kinds import has_photo_suffix
from matcli.io.locations import Location, real_path
from matcli.io.streams import require_existing
from matcli.progress import log
from matcli.tables.csv_tables import Row, stripped_lines
from matcli.tables.groups import leaks
from matcli.tables.manifests import SIMULATED, SPLITS, Manifest, is_misspelling, split_name

# A file of this name marks a folder of photos as simulated, and every result from it then says so.
SIMULATED_MARKER = "SIMULATED"
# The folders that each layout is known not to list. GTOS names the captures that it leaves out by itself.
_UNLISTED_FOLDERS = {
    "fmd": ("mask",),
    "dtd": ("labels", "imdb"),
    "minc": ("labels",),
    "gtos": ("labels", "color_imgs", "jpegs_256", "diff_imgs", "diff_256"),
    "voc": OTHER_FOLDERS,
}

Rows = Callable[[], Iterator[Row]]
Listing = tuple[list[str], Rows]  # The columns, and a function that starts a pass over the rows.


class _WrongLayout(Exception):
    """A folder does not fit the layout or the fold. `index_folder` puts the folder's name before the message."""

    pass


def index_folder(
    folder: Location,
    layout: str = "auto",
    fold: int | None = None,
    gtos_options: GtosOptions | None = None,
    options: ExportOptions | None = None,
) -> Manifest:
    """Return a manifest of the photos in a folder. With `fold`, from 1, it is split by the data set's own lists."""
    root = real_path(folder)
    require_existing(folder)
    if not root.is_dir():
        raise InputError(f"{folder}: is not a folder; give the folder that holds the photos")
    if layout == "auto":
        layout = detect_layout(root)
    if gtos_options and layout != "gtos":
        raise UsageError("--pairing and --stored-diffs are for the gtos layout")
    options = options or ExportOptions()
    is_export = layout in ("voc", "annotations")
    try:
        if is_export:
            manifest = _export(folder, root, layout, fold, options)
        else:
            columns, rows = _gtos(root, fold, gtos_options) if gtos_options else _LAYOUTS[layout](root, fold)
            manifest = Manifest(os.fspath(folder), columns, rows)
    except _WrongLayout as error:
        raise InputError(f"{folder}: {error}") from error
    if (first_row := next(iter(manifest), None)) is None:
        raise InputError(f"{folder}: holds no photos; expected one folder of JPEG, PNG or TIFF files per class")
    if layout not in ("scenes", "annotations") and (
        unlisted := unlisted_folders(root, manifest, _UNLISTED_FOLDERS.get(layout, ()))
    ):
        log.warning(f"{folder}: left out folders with no photo of the layout '{layout}': {listing(unlisted)}")
    if layout in ("folders", "gtos-mobile"):
        if "label" in manifest.columns:
            _warn_of_unread_labels(folder, root)
        if original_name(first_row["path"]) and "sample" not in manifest.columns:
            manifest = with_copies_as_samples(without_unlabelled_folder(manifest, options.with_unlabelled))
    if fold and layout in ("dtd", "minc", "gtos"):
        manifest = _without_copies_of_test_photos(manifest)
    if (root / SIMULATED_MARKER).is_file():
        manifest = _marked_simulated(manifest)
    return manifest if is_export else options.applied_to_other(manifest)


def detect_layout(root: Path) -> str:
    """Return the name of the layout that a folder has. It is `folders` if no other fits."""
    folders = subfolders(root)
    if not folders:
        return "annotations" if export_files(root) else "folders"
    if "images" in folders and "labels" in folders and _list_file(root, "train", 1):
        return "minc" if _list_file(root, "validate", 1) else "dtd"
    if colour_folder(root) and "labels" in folders:
        return "gtos"
    if any(_is_scene(folder) for folder in (root, *folders.values())):
        return "scenes"
    if voc_root(root):
        return "voc"
    if _masked_folders(root):
        return "masks"
    if "image" in folders and set(folders) <= {"image", "mask"} and subfolders(folders["image"]):
        return "fmd"
    if export_files(root) and not has_class_folders(root):
        return "annotations"
    sides = {split_name(name) for name in folders}
    if sides & set(SPLITS) and sum(side in SPLITS or is_misspelling(side, SPLITS) for side in sides) > 1:
        return "gtos-mobile"
    if all(map(has_kth_samples, folders.values())):
        return "kth-tips"
    return "folders"


def _without_copies_of_test_photos(manifest: Manifest) -> Manifest:
    """Drop from train the photos that official lists have on both sides. The official test side stays whole."""
    leaking = {row["path"] for row, shared in leaks(manifest) if not shared.startswith("sample")}
    if leaking:
        log.warning(f"{manifest.name}: left out {len(leaking)} training photos that the test side has too")

    def rows() -> Iterator[Row]:
        return (row for row in manifest if row["split"] != "train" or row["path"] not in leaking)

    return Manifest(manifest.name, manifest.columns, rows)


def _marked_simulated(manifest: Manifest) -> Manifest:
    columns = [*manifest.columns, SIMULATED]
    return Manifest(manifest.name, columns, lambda: (row | {SIMULATED: "yes"} for row in manifest))


def _listing_of(rows: list[Row]) -> Listing:
    """Return a listing of rows that all have the same columns. Each pass gets its own copies to change."""
    columns = list(rows[0]) if rows else []
    return columns, lambda: (dict(row) for row in rows)


def _class_rows(root: Path) -> Iterator[Row]:
    """Yield a row for each photo below `root`. The first folder is its label, and the first two names its sample."""
    for path, *parts in walk(root):
        yield {"path": path, "label": parts[0] if len(parts) > 1 else "", "sample": "/".join(parts[:2])}


def _class_columns(*roots: Path) -> list[str]:
    """Return the columns that the folders call for: `label` if there are classes, `sample` if those have folders."""
    classes = [root / name for root in roots for name in list_folder(root)[1]]
    if not classes:
        return ["path"]
    has_samples = any(list_folder(folder)[1] for folder in classes)
    return ["path", "label", "sample"] if has_samples else ["path", "label"]


def _with_only(columns: list[str], rows: Rows) -> Listing:
    """Return a listing whose rows have only these columns."""
    return columns, lambda: ({column: row[column] for column in columns} for row in rows())


def _class_folders(root: Path, fold: int | None) -> Listing:
    """List <class>/<photo> or <class>/<sample>/<photo>."""
    if fold:
        raise _WrongLayout("has no official folds; leave out --fold and use `matcli split`")
    if (root / "README.roboflow.txt").is_file() and list(folders := subfolders(root)) == ["train"]:
        root = folders["train"]  # Roboflow's export of a data set that is not split.
    return _with_only(_class_columns(root), lambda: _class_rows(root))


def _fmd(root: Path, fold: int | None) -> Listing:
    """List the Flickr Material Database, which has image/<class>/."""
    return _class_folders(subfolders(root).get("image", root), fold)


def _gtos(root: Path, fold: int | None, options: GtosOptions | None = None) -> Listing:
    """List GTOS, as `matcli.datasets.gtos` describes it."""
    return _listing_of(gtos_rows(root, fold, options or GtosOptions()))


def _kth_tips(root: Path, fold: int | None) -> Listing:
    """List KTH-TIPS2. Folds 1 to 4 test on the samples a to d."""
    columns = _class_columns(root)
    rows = list(_class_rows(root))
    if fold:
        if fold > 4 or "sample" not in columns:
            raise _WrongLayout("--fold takes 1 to 4 and holds out the folders sample_a to sample_d, which must exist")
        columns.append("split")
        test_folder = "/sample_" + "abcd"[fold - 1]
        for row in rows:
            row["split"] = "test" if row["sample"].lower().endswith(test_folder) else "train"
    if add_poses(rows):
        columns += POSE_COLUMNS
    return _with_only(columns, lambda: iter(rows))


def _split_folders(root: Path, fold: int | None) -> Listing:
    """List a data set that is split into folders, as in train/<class>/ and test/<class>/."""
    names = list_folder(root)[1]
    if misspelt := [name for name in names if is_misspelling(split_name(name), SPLITS)]:
        raise _WrongLayout(f"its folder '{misspelt[0]}' seems to be a side of the split; name it train, val or test")
    sides = [(side, root / name) for side in SPLITS for name in names if split_name(name) == side]
    if not sides or fold not in (None, 1):
        raise _WrongLayout("this layout has one fold, in the folders train/ and test/; check --layout and --fold")
    columns = _class_columns(*(folder for _, folder in sides))

    def rows() -> Iterator[Row]:
        for side, folder in sides:
            for row in _class_rows(folder):
                # Photos that merely share a name across the sides are different surfaces; folders that do are one.
                prefix = f"{folder.name}/" if has_photo_suffix(row["sample"]) else ""
                yield row | {"split": side, "sample": prefix + row["sample"]}

    return _with_only([*columns, "split"], rows)


def _list_file(root: Path, stem: str, fold: int) -> Path | None:
    """Return the official list labels/<stem><fold>.txt, or None if it is missing."""
    path = subfolders(root).get("labels", root / "labels") / f"{stem}{fold}.txt"
    return path if path.is_file() else None


def _official_lists(sides: dict[str, str]) -> Callable[[Path, int | None], Listing]:
    """Return the layout of images/<class>/ with labels/<stem><fold>.txt. `sides` maps each stem to its split."""

    def listed(root: Path, fold: int | None) -> Listing:
        images = subfolders(root).get("images")
        if images is None:
            raise _WrongLayout("has no images/ folder; check --layout")
        if not fold:
            return _class_folders(images, None)
        rows = []
        for stem, side in sides.items():
            path = _list_file(root, stem, fold)
            if path is None:
                raise _WrongLayout(f"has no labels/{stem}{fold}.txt; check --fold")
            for line in stripped_lines(path):
                label, _, name = line.replace("\\", "/").removeprefix("images/").partition("/")
                rows.append({"path": str(images.resolve() / label / name), "label": label, "split": side})
        return _listing_of(rows)

    return listed


def _masked_folders(root: Path) -> list[Path]:
    """Return the folder itself if it holds images/ beside masks/, or else those of its subfolders that do."""

    def is_masked(folder: Path) -> bool:
        inner = subfolders(folder)
        return {"images", "masks"} <= set(inner) and bool(list_folder(inner["images"])[0])

    if is_masked(root):
        return [root]
    return [root / name for name in list_folder(root)[1] if is_masked(root / name)]


def _masks(root: Path, fold: int | None) -> Listing:
    """List images/ with the mask of the same name in masks/, for one region or for a folder of regions."""
    regions = _masked_folders(root)
    if fold or not regions:
        raise _WrongLayout("this layout has images/ beside masks/, and no folds; check --layout and --fold")
    rows = []
    for region in regions:
        folders = subfolders(region)
        images = folders["images"].resolve()
        masks = folders["masks"].resolve()
        by_stem = {Path(name).stem.lower(): str(masks / name) for name in list_folder(masks)[0]}
        for name in list_folder(images)[0]:
            sample = name if region == root else region.name
            mask = by_stem.get(Path(name).stem.lower(), "")
            # Without a mask of its own, an image would pass for another view of the region's other such images.
            rows.append({"path": str(images / name), "sample": sample if mask else f"{sample}/{name}", "mask": mask})
    return _listing_of(rows)


def _export(folder: Location, root: Path, layout: str, fold: int | None, options: ExportOptions) -> Manifest:
    """List a labelling tool's export, as `matcli.datasets.voc` or `matcli.datasets.exports` describes it."""
    if layout == "voc":
        export = voc_root(root)
        if fold or export is None:
            raise _WrongLayout("this layout has JPEGImages/ beside its labels, and no folds; check --layout and --fold")
        return voc_manifest(export, os.fspath(Path(folder, export.relative_to(root))), options)
    files = export_files(root)
    if fold or not files:
        raise _WrongLayout(
            "this layout has a labelling tool's JSON, XML or CSV, and no folds; check --layout and --fold"
        )
    from matcli.datasets.exports import list_export_folder

    return list_export_folder(folder, root, files, options)


def _warn_of_unread_labels(folder: Location, root: Path) -> None:
    """Warn if a folder whose subfolders are taken as its classes also holds a labelling tool's labels."""
    if (root / "data.yaml").is_file():
        log.warning(f"{folder}: seems to be a YOLO export, whose labels are not read; export it as COCO")
    elif files := export_files(root):
        log.warning(
            f"{folder}: its subfolders are taken as the classes, and not the labels in {files[0].relative_to(root)}; "
            "for those, give that file or use `matcli index --layout annotations`"
        )


def _is_scene(folder: Path) -> bool:
    """Return whether a folder is a scene's, and does not just have a class of photos that is called `views`."""
    folders = subfolders(folder)
    if "views" not in folders:
        return False
    starts = ("dsm.", "aoi.", "labels.", "truth.")
    return len(folders) == 1 or bool(list_folder(folder, lambda name: name.lower().startswith(starts))[0])


def _scenes(root: Path, fold: int | None) -> Listing:
    """List the views of a satellite scene, or of a folder of scenes."""
    from matcli.satellite.vendors.deliveries import delivered_scenes

    if fold:
        raise _WrongLayout("has no official folds; leave out --fold and use `matcli split`")
    columns = ["path", "sample", "view", "mask", "cloud_cover", "off_nadir"]
    problems: list[str] = []
    scenes = delivered_scenes(root, problems)
    if problems:
        raise InputErrors(problems)
    rows = [
        (part, scene.name, view.name, scene.labels, view.cloud_cover, view.off_nadir)
        for scene in scenes
        for view in scene.views
        for part in view.parts
    ]
    cells = [["" if value is None else str(value) for value in row] for row in rows]
    return columns, lambda: (dict(zip(columns, row, strict=True)) for row in cells)


_LAYOUTS: dict[str, Callable[[Path, int | None], Listing]] = {
    "folders": _class_folders,
    "masks": _masks,
    "scenes": _scenes,
    "fmd": _fmd,
    "kth-tips": _kth_tips,
    "gtos": _gtos,
    "gtos-mobile": _split_folders,
    # Published DTD figures train on train + val; MINC's keep the validation photos apart.
    "dtd": _official_lists({"train": "train", "val": "train", "test": "test"}),
    "minc": _official_lists({"train": "train", "validate": "val", "test": "test"}),
}
