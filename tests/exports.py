"""Small exports of labelling tools, and reading back what matcli makes of them."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from matcli.geo.legends import UNLABELLED
from matcli.geo.mask_files import open_mask
from matcli.geo.rasters import open_raster
from matcli.stages.index import index
from matcli.tiles import Window
from tests.support import rows_of

HEIGHT, WIDTH = 20, 40
Y, X = np.indices((HEIGHT, WIDTH)) + 0.5  # The centres of the pixels.


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def photos(*names, orientation=1):
    """Photos that all differ, and are stored with HEIGHT x WIDTH pixels."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        exif[274] = orientation
        pixels = np.random.default_rng(list(name.encode())).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
        Image.fromarray(pixels).save(name, exif=exif)


def rectangle(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def inside(left, top, right, bottom):
    return (left < X) & (right > X) & (top < Y) & (bottom > Y)


def coco(entries, size=(HEIGHT, WIDTH), **more):
    """COCO JSON for a mapping of file names to lists of (class, the annotation's other keys)."""
    classes = sorted({label for pairs in entries.values() for label, _ in pairs})
    return {
        "images": [{"id": n, "file_name": name, "height": size[0], "width": size[1]} for n, name in enumerate(entries)],
        "categories": [{"id": 10 * n, "name": label} for n, label in enumerate(classes)],
        "annotations": [
            {"image_id": n, "category_id": 10 * classes.index(label), **keys}
            for n, pairs in enumerate(entries.values())
            for label, keys in pairs
        ],
        **more,
    }


def outline(label, *bounds):
    return label, {"segmentation": [rectangle(*bounds)], "bbox": [0, 0, 1, 1]}


def box(label, *bbox):
    return label, {"segmentation": [], "bbox": list(bbox or (1, 2, 3, 4))}


def task(image, *annotations):
    """A task of Label Studio. Each annotation is a list of values, or a pair of that and its other keys."""
    pairs = [one if isinstance(one, tuple) else (one, {}) for one in annotations]
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {
        "data": {"image": image},
        "annotations": [{"result": [{"value": value, **size} for value in values], **keys} for values, keys in pairs],
    }


def listed(source, *columns, **options):
    """The rows that `index` writes, as tuples of the path and these columns."""
    index(source, "listed.csv", **options)
    return [tuple(row[column] for column in ("path", *columns)) for row in rows_of(Path("listed.csv"))]


def class_picture(photo, mask, legend=None):
    """Each pixel's class name, or "" where it has none."""
    with ExitStack() as stack:
        like = stack.enter_context(open_raster(photo))
        labels = open_mask(stack, mask, like, legend or {})
        ids = labels.read(Window(0, 0, *like.grid.shape))[0]
    names = {class_id: entry.name for class_id, entry in labels.legend.items()} | {UNLABELLED: ""}
    return np.vectorize(names.__getitem__, [object])(ids)


def drawn(source, **options):
    """The class picture of the only photo in an export."""
    [(photo, mask)] = listed(source, "mask", **options)
    return class_picture(photo, mask)


def painted(*layers):
    """The class picture of (class, booleans) pairs, with the later ones on top."""
    picture = np.full(layers[0][1].shape, "", object)
    for label, is_inside in layers:
        picture[is_inside] = label
    return picture
