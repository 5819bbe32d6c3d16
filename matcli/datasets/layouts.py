"""Folders of photos, as people arrange them and as the public data sets unpack."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from matcli.errors import InputError
from matcli.io.kinds import has_photo_suffix
from matcli.io.manifests import Manifest, open_text, split_name
from matcli.io.streams import Location
from matcli.io.tables import Row

_JUNK_FOLDERS = frozenset({"__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information"})
_KTH_SAMPLE = re.compile(r"sample_([a-d])", re.IGNORECASE)

Rows = Callable[[], Iterator[Row]]
Listing = tuple[list[str], Rows]


def index_folder(folder: Location, layout: str = "auto", fold: int | None = None) -> Manifest:
    root = Path(folder).resolve()
    if not root.is_dir():
        raise InputError(f"{folder}: is not a folder; give the folder that holds the photos")
    if layout == "auto":
        layout = detect_layout(root)
    try:
        columns, rows = _LAYOUTS[layout](root, fold)
    except _WrongLayout as error:
        raise InputError(f"{folder}: {error}") from error
    if next(rows(), None) is None:
        raise InputError(f"{folder}: holds no photos; expected one folder of JPEG, PNG or TIFF files per class")
    return Manifest(os.fspath(folder), columns, rows)


def detect_layout(root: Path) -> str:
    folders = _subfolders(root)
    if "images" in folders and "labels" in folders and _list_file(root, "train", 1):
        return "minc" if _list_file(root, "validate", 1) else "dtd"
    if _masked_folders(root):
        return "masks"
    if "image" in folders and set(folders) <= {"image", "mask"} and _subfolders(folders["image"]):
        return "fmd"
    sides = {split_name(name) for name in folders}
    if "train" in sides and sides & {"test", "val"}:
        return "gtos-mobile"
    if folders and all(any(map(_KTH_SAMPLE.fullmatch, _subfolders(folder))) for folder in folders.values()):
        return "kth-tips"
    return "folders"


class _WrongLayout(Exception):
    pass


def _contents(folder: Location) -> tuple[list[str], list[str]]:
    """The names of the photos and of the folders directly in `folder`, sorted and without junk."""
    photos, folders = [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _JUNK_FOLDERS:
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif has_photo_suffix(entry.name):
                photos.append(entry.name)
    return sorted(photos), sorted(folders)


def _subfolders(folder: Path) -> dict[str, Path]:
    return {name.lower(): folder / name for name in _contents(folder)[1]}


def _walk(folder: Path, parts: tuple[str, ...] = (), above: tuple[Path, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Each photo as (absolute path, *folders below the start, file name)."""
    real = folder.resolve()
    if real in above:  # A link back up.
        return
    photos, folders = _contents(real)
    for name in photos:
        yield f"{real}{os.sep}{name}", *parts, name
    for name in folders:
        yield from _walk(real / name, (*parts, name), (*above, real))


def _class_rows(root: Path) -> Iterator[Row]:
    for path, *parts in _walk(root):
        yield {"path": path, "label": parts[0] if len(parts) > 1 else "", "sample": "/".join(parts[:2])}


def _class_columns(*roots: Path) -> list[str]:
    classes = [root / name for root in roots for name in _contents(root)[1]]
    has_samples = any(_contents(folder)[1] for folder in classes)
    return ["path", *["label"] * bool(classes), *["sample"] * has_samples]


def _only(columns: list[str], rows: Rows) -> Listing:
    return columns, lambda: ({column: row[column] for column in columns} for row in rows())


def _class_folders(root: Path, fold: int | None) -> Listing:
    if fold:
        raise _WrongLayout("has no official folds; leave out --fold and use `matcli split`")
    return _only(_class_columns(root), lambda: _class_rows(root))


def _fmd(root: Path, fold: int | None) -> Listing:
    return _class_folders(_subfolders(root).get("image", root), fold)


def _kth_tips(root: Path, fold: int | None) -> Listing:
    if not fold:
        return _class_folders(root, None)
    columns = _class_columns(root)
    if fold > 4 or "sample" not in columns:
        raise _WrongLayout("--fold takes 1 to 4 and holds out the folders sample_a to sample_d, which must exist")
    held_out = "/sample_" + "abcd"[fold - 1]

    def rows() -> Iterator[Row]:
        for row in _class_rows(root):
            yield row | {"split": "test" if row["sample"].lower().endswith(held_out) else "train"}

    return [*columns, "split"], rows


def _split_folders(root: Path, fold: int | None) -> Listing:
    sides = {split_name(name): folder for name, folder in _subfolders(root).items()}
    sides = {side: sides[side] for side in ("train", "val", "test") if side in sides}
    if not sides or fold not in (None, 1):
        raise _WrongLayout("this layout has one fold, in the folders train/ and test/; check --layout and --fold")
    columns = _class_columns(*sides.values())

    def rows() -> Iterator[Row]:
        for side, folder in sides.items():
            for row in _class_rows(folder):
                # Photos that merely share a name across the sides are different surfaces; folders that do are one.
                own = f"{side}/" if has_photo_suffix(row["sample"]) else ""
                yield row | {"split": side, "sample": own + row["sample"]}

    return _only([*columns, "split"], rows)


def _list_file(root: Path, stem: str, fold: int) -> Path | None:
    path = _subfolders(root).get("labels", root / "labels") / f"{stem}{fold}.txt"
    return path if path.is_file() else None


def _official_lists(sides: dict[str, str]) -> Callable[[Path, int | None], Listing]:
    """A layout of images/<class>/ with labels/<stem><fold>.txt; `sides` maps each stem to its split."""

    def listing(root: Path, fold: int | None) -> Listing:
        images = _subfolders(root).get("images")
        if images is None:
            raise _WrongLayout("has no images/ folder; check --layout")
        if not fold:
            return _class_folders(images, None)
        rows = []
        for stem, side in sides.items():
            path = _list_file(root, stem, fold)
            if path is None:
                raise _WrongLayout(f"has no labels/{stem}{fold}.txt; check --fold")
            with open_text(path) as lines:
                for line in filter(None, map(str.strip, lines)):
                    label, _, name = line.replace("\\", "/").removeprefix("images/").partition("/")
                    rows.append({"path": str(images.resolve() / label / name), "label": label, "split": side})
        return ["path", "label", "split"], lambda: (dict(row) for row in rows)

    return listing


def _masked_folders(root: Path) -> list[Path]:
    """The folder itself, or those of its subfolders, that hold images/ beside masks/."""

    def is_masked(folder: Path) -> bool:
        inner = _subfolders(folder)
        return {"images", "masks"} <= set(inner) and bool(_contents(inner["images"])[0])

    return [root] if is_masked(root) else list(filter(is_masked, _subfolders(root).values()))


def _masks(root: Path, fold: int | None) -> Listing:
    regions, rows = _masked_folders(root), []
    if fold or not regions:
        raise _WrongLayout("this layout has images/ beside masks/, and no folds; check --layout and --fold")
    for region in regions:
        images, masks = (_subfolders(region)[name].resolve() for name in ("images", "masks"))
        by_stem = {Path(name).stem.lower(): str(masks / name) for name in _contents(masks)[0]}
        for name in _contents(images)[0]:
            sample, mask = name if region == root else region.name, by_stem.get(Path(name).stem.lower(), "")
            # Without a mask of its own, an image would pass for another view of the region's other such images.
            rows.append({"path": str(images / name), "sample": sample if mask else f"{sample}/{name}", "mask": mask})
    return ["path", "sample", "mask"], lambda: (dict(row) for row in rows)


_LAYOUTS: dict[str, Callable[[Path, int | None], Listing]] = {
    "folders": _class_folders,
    "masks": _masks,
    "fmd": _fmd,
    "kth-tips": _kth_tips,
    "gtos-mobile": _split_folders,
    # Published DTD figures train on train + val; MINC's keep the validation photos apart.
    "dtd": _official_lists({"train": "train", "val": "train", "test": "test"}),
    "minc": _official_lists({"train": "train", "validate": "val", "test": "test"}),
}
