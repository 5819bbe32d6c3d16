"""Helpers shared by the tests."""

import csv
import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

COMMAND = [sys.executable, "-m", "matcli"]
TINY_BACKBONE = "test_resnet.r160_in1k"
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}  # For `open_page`.
CLASSES = ("bars", "dots", "waves")


def run(*arguments, stdin=b"", code=0, **options):
    result = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, **options)
    assert result.returncode == code, result.stderr.decode()
    return result


def refusal(*arguments, **options):
    """The one line that a command refuses with."""
    result = run(*arguments, code=1, **options)
    assert result.stdout == b""
    [line] = result.stderr.decode().splitlines()
    return line


def rows_of(source):
    data = source if isinstance(source, bytes) else source.read_bytes()
    return list(csv.DictReader(io.StringIO(data.decode())))


def simulated_photo(name, random, size=(72, 96)):
    """A photo whose class shows only in its texture: the colour is random, and the contrast is the same in all."""
    y, x = np.indices(size) + random.integers(0, 20, 2)[:, None, None]
    pattern = {"bars": np.sin(x), "dots": np.sin(x / 2) * np.sin(y / 2), "waves": np.sin(y + np.sin(x / 4))}[name]
    colour = random.uniform(118, 138, 3)
    pixels = colour + 50 * (pattern / pattern.std())[..., None] + random.normal(0, 4, (*size, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def modules_loaded_by(*arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *map(str, arguments)], capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()[-500:]
    return {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}


def make(folder, *arguments, code=0):
    """The stages that Make ran, each with the file that it wrote."""
    result = subprocess.run(["make", "-C", folder, "VERBOSE=yes", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == code, result.stderr[-2000:]
    return re.findall(
        r"(?:matcli|socket) ([a-z-]+) (?:.|\\\n)*? (?:-o|--out-dir) (\S+?)'?$", result.stdout, re.MULTILINE
    )


def textured_photo(seed, side=64):
    """A photo of smooth random colours, unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(0, 256, (side // 4, side // 4, 3), np.uint8)
    return Image.fromarray(coarse).resize((side, side), Image.BICUBIC)


def landscape(seed, size=(160, 120)):
    """A photo with detail at every scale, as real ones have, and unlike that of any other seed."""
    random = np.random.default_rng(seed)
    layers = (
        random.normal(0, 18, (size[1] // cell, size[0] // cell)).astype(np.float32) for cell in (3, 6, 12, 24, 40)
    )
    grey = sum(np.asarray(Image.fromarray(layer).resize(size, Image.BICUBIC)) for layer in layers)
    return Image.fromarray((grey[..., None] + random.uniform(100, 150, 3)).clip(0, 255).astype(np.uint8))


def save_as(photo, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    photo.save(path)
