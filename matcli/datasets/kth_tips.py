"""The KTH-TIPS2 layout: <class>/sample_<a-d>/, with each photo's scale, pose and light in its name."""

import re
from pathlib import Path

from matcli.io.folders import subfolders
from matcli.tables.csv_tables import Row

POSE_COLUMNS = ("scale", "capture", "view", "offset")

_SAMPLE_FOLDER = re.compile(r"sample_([a-d])", re.IGNORECASE)
_PHOTO_NAME = re.compile(r"scale_(\d+)_im_(\d+)")
# The image numbers of each pose, in the order of the lights. A pose is an angle in degrees.
_IMAGE_NUMBERS = {"-22.5": (7, 8, 9, 12), "0": (1, 2, 3, 10), "22.5": (4, 5, 6, 11)}
_POSE_AND_LIGHT = {
    number: (pose, light) for pose, numbers in _IMAGE_NUMBERS.items() for light, number in enumerate(numbers, 1)
}


def has_kth_samples(class_folder: Path) -> bool:
    """Return whether a class's folder has subfolders that are named as in KTH-TIPS2."""
    return any(map(_SAMPLE_FOLDER.fullmatch, subfolders(class_folder)))


def add_poses(rows: list[Row]) -> bool:
    """Fill in the `POSE_COLUMNS` of the rows from their file names, and return whether any name gave a pose.

    A capture is one scale under one light. The offset view of a side view is the frontal one, and that of the frontal
    view is the one at +22.5 degrees.
    """
    for row in rows:
        name = Path(row["path"]).name
        found = _PHOTO_NAME.search(name)
        row |= {"scale": found[1] if found else "", "capture": name, "view": ""}
        if found and int(found[2]) in _POSE_AND_LIGHT:
            row["view"], light = _POSE_AND_LIGHT[int(found[2])]
            row["capture"] = f"scale_{found[1]}_light_{light}"
    paths = {(row["sample"], row["capture"], row["view"]): row["path"] for row in rows if row["view"]}
    for row in rows:
        offset_view = "22.5" if row["view"] == "0" else "0"
        row["offset"] = paths.get((row["sample"], row["capture"], offset_view), "")
    return bool(paths)
