"""Collages of three photos of different classes, for scoring maps where no photo has a label for each pixel."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

HEIGHT, WIDTH = 384, 512
_MIN_SHARE = 0.2  # Of the collage, for each photo.
_WAVE = 20  # In pixels.


def _regions(random):
    """Three regions around random points, with wavy borders."""
    while True:
        waves = gaussian_filter(random.normal(size=(2, HEIGHT // 8, WIDTH // 8)), (0, 5, 5))
        waves = [np.asarray(Image.fromarray(np.float32(wave / wave.std())).resize((WIDTH, HEIGHT))) for wave in waves]
        places = np.indices((HEIGHT, WIDTH)) + _WAVE * np.stack(waves)
        points = random.random((3, 2)) * (HEIGHT, WIDTH)
        regions = np.square(places - points[..., None, None]).sum(1).argmin(0)
        if np.bincount(regions.ravel(), minlength=3).min() >= _MIN_SHARE * regions.size:
            return regions


def collage(paths, random):
    """An RGB collage, and the index of the photo at each pixel. Each region shows the middle of its photo."""
    regions = _regions(random)
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for number, path in enumerate(paths):
        photo = np.asarray(Image.open(path).convert("RGB").resize((WIDTH, HEIGHT)))
        rows, columns = np.nonzero(regions == number)
        shifted = [
            along + (side - 1 - along.min() - along.max()) // 2 for along, side in ((rows, HEIGHT), (columns, WIDTH))
        ]
        picture[rows, columns] = photo[*shifted]
    return picture, regions


def collages(paths, labels, count, seed):
    """Yield collages, each with its class at each pixel and the indices of its photos."""
    random = np.random.default_rng(seed)
    labels = np.asarray(labels)
    for _ in range(count):
        classes = random.choice(np.unique(labels), 3, replace=False)
        chosen = [random.choice(np.flatnonzero(labels == one)) for one in classes]
        picture, regions = collage([paths[number] for number in chosen], random)
        yield picture, classes[regions], chosen
