"""Cut the demo's photos from the brick, grass and gravel pictures that scikit-image ships.

Each quarter of a picture becomes a sample, so training and test photos share no pixel. They do show the same three
surfaces, so the demo's accuracy says little about new ones.

Usage: python examples/demo_photos.py FOLDER
"""

import sys
from itertools import product
from pathlib import Path

import imageio.v3 as iio
from skimage import data

for name in ("brick", "grass", "gravel"):
    picture = getattr(data, name)()
    for row, column in product((0, 256), repeat=2):
        folder = Path(sys.argv[1], name, f"quarter_{row}_{column}")
        folder.mkdir(parents=True, exist_ok=True)
        for top, left in product((row, row + 128), (column, column + 128)):
            iio.imwrite(folder / f"{top}_{left}.png", picture[top : top + 128, left : left + 128])
