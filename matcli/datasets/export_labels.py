"""Deciding what an export's annotations label: the pixels of each photo, or the photo as a whole."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from matcli.datasets.export_options import ExportOptions
from matcli.datasets.exported_photos import Entry, ExportedPhoto
from matcli.errors import InputError, UsageError, listing
from matcli.geo.annotations.records import Annotation
from matcli.geo.annotations.references import Reference
from matcli.geo.annotations.sizes import is_sideways, shape_and_orientation
from matcli.io.orientation import SIDEWAYS, UPRIGHT
from matcli.progress import log, track
from matcli.tables.labels import class_key
from matcli.tables.manifests import absolute

OUTLINES = "outlines"
TAGS = "tags"
BOXES = "boxes"
FILLED_BOXES = "filled-boxes"


def label_column(photos: Sequence[ExportedPhoto], name: str, options: ExportOptions) -> tuple[str, list[str]]:
    """Return `label` or `mask`, and each photo's cell in that column, which is empty if the photo gets no label.

    The column is "" for an export that has no labels at all.
    """
    use = _chosen_use(photos, name, options.use)
    if use is None:
        return "", [""] * len(photos)
    if use in (TAGS, BOXES):
        return "label", _photo_labels(photos, use, name, options)
    if options.renaming:
        raise UsageError(f"--classes renames the classes of whole photos, and {name} has outlines")
    return "mask", _masks(photos, use, name)


def _kinds_in(annotation: Annotation) -> set[str]:
    """Return which of OUTLINES, TAGS and BOXES an annotation has. A mask picture counts as outlines."""
    kinds = {BOXES if region.is_box else OUTLINES for region in annotation.regions if region.label}
    if annotation.tags:
        return kinds | {TAGS}
    return kinds | {OUTLINES} if annotation.columns.get("mask") else kinds


def _chosen_use(photos: Sequence[ExportedPhoto], name: str, wanted: str | None) -> str | None:
    """Return the kind of annotation to take, and report the others.

    By default it is the first of outlines, tags and boxes that covers at least half as many photos as any other.
    """
    counts = Counter(kind for photo in photos for kind in set().union(*map(_kinds_in, photo.annotations)))
    unread = Counter(kind for photo in photos for annotation in photo.annotations for kind in annotation.unread)
    if unread and not counts:
        raise InputError(
            f"{name}: has only {listing(unread)}, which are not read as labels; draw polygons, or export it as COCO"
        )
    if unread:
        log.warning(
            f"{name}: these are not read as labels: {listing(f'{kind} ({count:,})' for kind, count in unread.items())}"
        )
    if wanted:
        if not counts[BOXES if wanted == FILLED_BOXES else wanted]:
            raise InputError(f"{name}: has no {wanted.removeprefix('filled-')}; leave out --use")
        return wanted
    if not counts:
        return None
    use = next(kind for kind in (OUTLINES, TAGS, BOXES) if 2 * counts[kind] >= max(counts.values()))
    if others := [f"the {kind} of {count:,} photos" for kind, count in sorted(counts.items()) if kind != use]:
        log.warning(f"{name}: took its {use}, and not {' or '.join(others)}; `matcli index --use` chooses otherwise")
    elif use == BOXES:
        log.info(f"{name}: has boxes and no outlines, so each whole photo gets the class of its boxes")
    return use


def _photo_labels(photos: Sequence[ExportedPhoto], use: str, name: str, options: ExportOptions) -> list[str]:
    """Return each photo's one class, or "" if it has none or several."""
    stated = [list(dict.fromkeys(_stated_classes(photo, use))) for photo in photos]
    if renaming := options.renaming:
        renaming.check((label for labels in stated for label in labels), name)
        stated = [list(filter(None, map(renaming.new_name, labels))) for labels in stated]
    classes = [list({class_key(label): label for label in labels}.values()) for labels in stated]
    if mixed := [(photo, labels) for photo, labels in zip(photos, classes, strict=True) if len(labels) > 1]:
        photo, labels = mixed[0]
        labelled = sum(map(bool, classes))
        cause = (
            f"{name}: {len(mixed):,} of {labelled:,} photos have several classes, or annotators who disagree, "
            f"such as {Path(photo.path).name} ({listing(labels, 4)})"
        )
        remedy = "drop or merge classes with `matcli index --classes`"
        if use == BOXES:
            remedy = "to learn from the pixels in the boxes, list it with `matcli index --use filled-boxes`"
        if 2 * len(mixed) > labelled and not (options.use or options.with_unlabelled):
            raise InputError(f"{cause}; {remedy}")
        log.warning(f"{cause}, and get no label; {remedy}")
    return [labels[0] if len(labels) == 1 else "" for labels in classes]


def _stated_classes(photo: ExportedPhoto, use: str) -> Iterator[str]:
    for annotation in photo.annotations:
        yield from annotation.tags if use == TAGS else filter(None, (region.label for region in annotation.regions))


def _masks(photos: Sequence[ExportedPhoto], use: str, name: str) -> list[str]:
    """Return each photo's mask picture, or the reference to its outlines, or "" if it has neither."""
    cells = [""] * len(photos)
    references = {}
    turned = {}  # The EXIF orientation of the photos whose size does not tell whether they were labelled upright.
    for number, photo in enumerate(track(photos, "checking the photos' sizes", len(photos))):
        if not (entry := _entry_with_outlines(photo, use)):
            continue
        if picture := entry.annotations[0].columns.get("mask"):
            cells[number] = absolute(picture.replace("\\", "/"), entry.file.path.parent)
            continue
        reference = Reference(str(entry.file.path), entry.key, use == FILLED_BOXES)
        with suppress(OSError, ValueError, SyntaxError):  # Whoever reads the photo reports it, or checks its size.
            shape, orientation = shape_and_orientation(Path(photo.path))
            drawn = [annotation for annotation in entry.annotations if annotation.regions]
            if [one for one in drawn if is_sideways(one, shape, orientation, entry.file.name) and not one.is_stretched]:
                reference = reference._replace(orientation=orientation)
            elif orientation != UPRIGHT and (orientation not in SIDEWAYS or shape[0] == shape[1] or not drawn[0].shape):
                turned[number] = orientation
        references[number] = reference
    if any(reference.orientation != UPRIGHT for reference in references.values()):
        log.info(f"{name}: was drawn without regard to EXIF orientation, so its outlines are turned with the photos")
        references |= {number: references[number]._replace(orientation=turned[number]) for number in turned}
    elif turned:
        log.info(f"{name}: {len(turned):,} photos are turned by their EXIF orientation, and taken as labelled upright")
    return [str(references.get(number, cell)) for number, cell in enumerate(cells)]


def _entry_with_outlines(photo: ExportedPhoto, use: str) -> Entry | None:
    wanted = {OUTLINES, BOXES} if use == FILLED_BOXES else {OUTLINES}
    entries = [entry for entry in photo.entries if any(wanted & _kinds_in(one) for one in entry.annotations)]
    if len(entries) > 1:
        first, second = (entry.file.name for entry in entries[:2])
        raise InputError(f"{first}: outlines {photo.path}, and so does {second}; give only one of the two files")
    return entries[0] if entries else None
