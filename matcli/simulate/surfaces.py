"""Simulated ground surfaces with relief and gloss, seen from an arc of cameras."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from matcli.datasets.layouts import SIMULATED_MARKER
from matcli.progress import track
from matcli.simulate.reflectance import direction

_SIDE = 128  # Of a photo, in pixels.
_MARGIN = 48  # Pixels of surface on each side of the photo, which a tilted camera sees.
_ANGLES = range(-40, 41, 10)  # GTOS's nine views along an arc, in degrees.
_PARTNER_ANGLE = 5  # Degrees across the arc, to the second view of a differential pair.
_FOLDS = 5
_TEST_SHARE = 0.4
_SHALLOW = 0.1  # The `depth` of a look-alike that is nearly flat.
_SAMPLE_SPREAD = 0.2  # The standard deviation of the logarithm of a property, over the samples of a look-alike.


class Material(NamedTuple):
    """How a class of surfaces looks.

    Attributes:
        colour: The mean albedo in red, green and blue.
        grain: The size of its bumps and spots, in pixels.
        stretch: How many times longer than wide they are.
        relief: Their height, as a multiple of `grain`.
        mottle: The standard deviation of the logarithm of the albedo.
        gloss: The strength of the specular highlight.
        depth: How far its bumps and glints move with the camera: fully at 1, and at 0 no more than those in a print.
    """

    colour: tuple[float, float, float]
    grain: float
    stretch: float
    relief: float
    mottle: float
    gloss: float
    depth: float = 1.0


# Each pair has one colour and grain, and differs in relief or gloss.
MATERIALS = {
    "gravel": Material((0.50, 0.48, 0.45), 3.0, 1, 0.9, 0.10, 0.02),
    "terrazzo": Material((0.42, 0.40, 0.38), 2.2, 1, 0.1, 0.34, 0.05),
    "dry_soil": Material((0.42, 0.31, 0.22), 1.6, 1, 0.4, 0.15, 0.0),
    "mud": Material((0.38, 0.28, 0.20), 1.6, 1, 0.3, 0.15, 0.12),
    "grass": Material((0.25, 0.42, 0.16), 1.0, 4, 1.1, 0.15, 0.04),
    "turf": Material((0.21, 0.36, 0.14), 0.8, 4, 0.2, 0.36, 0.02),
}

# The second of each pair looks like the first from any one viewpoint, but changes less between two.
_GRAVEL = Material((0.50, 0.48, 0.45), 3.0, 1, 1.0, 0.20, 0.02)
_MUD = Material((0.38, 0.28, 0.20), 2.2, 1, 0.3, 0.20, 0.12)
_GRASS = Material((0.25, 0.42, 0.16), 1.8, 4, 1.6, 0.20, 0.04)
LOOK_ALIKES = {
    "gravel": _GRAVEL,
    "terrazzo": _GRAVEL._replace(depth=_SHALLOW),
    "mud": _MUD,
    "dry_soil": _MUD._replace(depth=_SHALLOW),
    "grass": _GRASS,
    "turf": _GRASS._replace(depth=_SHALLOW),
}


class Surface:
    """One random sample of a material, as maps of height, normals and albedo."""

    def __init__(self, material: Material, random: np.random.Generator) -> None:
        grain = material.grain * np.exp(random.normal(0, 0.15))
        turn = random.uniform(0, np.pi)
        frequencies = np.fft.fftfreq(_SIDE + 2 * _MARGIN)
        rows, columns = np.meshgrid(frequencies, frequencies, indexing="ij")
        along, across = (columns * np.cos(angle) + rows * np.sin(angle) for angle in (turn, turn + np.pi / 2))
        spectrum = np.exp(-2 * (np.pi * grain) ** 2 * ((along * material.stretch) ** 2 + across**2))

        def field(amplitudes: np.ndarray) -> np.ndarray:
            """Return noise with this amplitude spectrum and a standard deviation of 1."""
            values = np.fft.ifft2(np.fft.fft2(random.normal(size=amplitudes.shape)) * amplitudes).real
            return (values / values.std()).astype(np.float32)

        self.height = material.relief * grain * field(spectrum)
        self.gloss = material.gloss
        self.depth = material.depth
        south, east = np.gradient(self.height)
        normals = np.stack([-east, south, np.ones_like(east)], axis=2)
        self.normals = normals / np.linalg.norm(normals, axis=2, keepdims=True)
        mottle = np.exp(material.mottle * field(spectrum) + 0.05 * field(spectrum**0.05))
        self.albedo = mottle[..., None] * material.colour * np.exp(random.normal(0, 0.06, 3) + random.normal(0, 0.1))

    def photo(self, sun: np.ndarray, along: float, across: float, random: np.random.Generator) -> Image.Image:
        """Return an RGB photo from a distant camera that is tilted by so many degrees along the arc and across it."""
        tilt = np.radians([along, across])
        slope = self.depth * np.tan(tilt)
        eye = np.array([*slope * [1, -1], 1])
        halfway = sun + eye / np.linalg.norm(eye)
        lobe = self.gloss * (self.normals @ (halfway / np.linalg.norm(halfway))).clip(0) ** 40
        radiance = self.albedo * (0.25 + (self.normals @ sun).clip(0))[..., None] + 4 * lobe[..., None]
        pixels = np.indices((_SIDE, _SIDE))[::-1] - _SIDE / 2 + random.normal(0, 1.5, (2, 1, 1))  # The arm shakes.
        ground = pixels / np.cos(tilt)[:, None, None] + _SIDE / 2 + _MARGIN

        def seen(values: np.ndarray, height: np.ndarray) -> np.ndarray:
            """Return the `values` that each pixel shows if the surface there has that `height`."""
            x, y = (ground + height * slope[:, None, None]).astype(np.float32)
            return cv2.remap(values.astype(np.float32), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

        height = np.zeros((_SIDE, _SIDE))
        for _ in range(6):  # Where each line of sight meets the relief.
            height = (height + seen(self.height, height)) / 2
        values = seen(radiance, height) + random.normal(0, 0.005, (_SIDE, _SIDE, 3))
        return Image.fromarray((255 * values.clip(0, 1) ** 0.8).astype(np.uint8))


def _varied(material: Material, random: np.random.Generator) -> Material:
    """Return the material with other relief, mottle and gloss, so that no one level of contrast marks a class."""
    relief, mottle, gloss = np.exp(random.normal(0, _SAMPLE_SPREAD, 3))
    return material._replace(
        relief=relief * material.relief, mottle=mottle * material.mottle, gloss=gloss * material.gloss
    )


def _random_sun(random: np.random.Generator) -> np.ndarray:
    return direction(random.uniform(0, 360), random.uniform(45, 75))


def _mark_as_simulated(root: Path) -> None:
    (root / SIMULATED_MARKER).write_text("These photos are simulated. Results from this folder say so.\n")


def write_gtos(root: Path, seed: int, surfaces: int = 10) -> None:
    """Write `surfaces` samples of each of the `LOOK_ALIKES`, each under a sun of its own, in GTOS's layout.

    Each of its five folds tests on another run of the surfaces of each class.
    """
    random = np.random.default_rng(seed)
    lists: dict[str, list[str]] = {}
    samples = [(label, name, index) for label, name in enumerate(LOOK_ALIKES, 1) for index in range(surfaces)]
    for number, (label, name, index) in enumerate(track(samples, "simulating surfaces", len(samples)), 1):
        surface = Surface(_varied(LOOK_ALIKES[name], random), random)
        capture = f"sample{number:03}_01"
        sun = _random_sun(random)
        folder = root / "color_imgs" / f"n_{capture}"
        folder.mkdir(parents=True)
        for view, tilt in enumerate((along, across) for along in _ANGLES for across in (0, _PARTNER_ANGLE)):
            surface.photo(sun, *tilt, random).save(folder / f"{capture}_i{view:02}n.jpg", quality=95)
        for fold in range(_FOLDS):
            first_tested = fold * surfaces // _FOLDS
            side = "test" if (index - first_tested) % surfaces < _TEST_SHARE * surfaces else "train"
            lists.setdefault(f"{side}{fold + 1}.txt", []).append(f"{name}/{folder.name} {label}\n")
    lists["classInd.txt"] = [f"{label} {name}\n" for label, name in enumerate(LOOK_ALIKES, 1)]
    (root / "labels").mkdir()
    for name, lines in lists.items():
        (root / "labels" / name).write_text("".join(lines))
    _mark_as_simulated(root)


def write_photos(root: Path, seed: int, surfaces: int = 24) -> None:
    """Write a folder for each material, with one photo of each of `surfaces` samples."""
    random = np.random.default_rng(seed)
    for name, material in MATERIALS.items():
        (root / name).mkdir(parents=True)
        for number in range(surfaces):
            surface = Surface(material, random)
            sun = _random_sun(random)
            along, across = random.uniform(-30, 30, 2)
            surface.photo(sun, along, across, random).save(root / name / f"{number:02}.jpg", quality=95)
    _mark_as_simulated(root)
