"""Write the demo's photos from those that come with scikit-image.

`cup.png` is by Rachel Michetti (CC0). The folder `photos` is cut from the pictures of brick, grass and gravel. Each
quarter of a picture becomes one sample of four photos, so training and test photos share no pixel. They still show the
same three surfaces, so the demo's accuracy says little about the accuracy on new surfaces.

Usage: python examples/demo_photos.py FOLDER
"""

import sys
from itertools import product
from pathlib import Path

import imageio.v3 as iio
from skimage import data

# Sides in pixels. Each picture is 512 x 512.
QUARTER_SIDE = 256
PHOTO_SIDE = 128

for name in ("brick", "grass", "gravel"):
    picture = getattr(data, name)()
    for row, column in product((0, QUARTER_SIDE), repeat=2):
        folder = Path(sys.argv[1], "photos", name, f"quarter_{row}_{column}")
        folder.mkdir(parents=True, exist_ok=True)
        for top, left in product((row, row + PHOTO_SIDE), (column, column + PHOTO_SIDE)):
            photo = picture[top : top + PHOTO_SIDE, left : left + PHOTO_SIDE]
            iio.imwrite(folder / f"{top}_{left}.png", photo)
iio.imwrite(Path(sys.argv[1], "cup.png"), data.coffee())
iio.imwrite(Path(sys.argv[1], "gravel.png"), data.gravel())
