"""A made-up town: heights, materials, and the outlines of what stands in it."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from matcli.tiles import Window

MATERIALS = ("asphalt", "concrete", "glass", "tree", "grass", "metal", "ceramic", "solar panel", "water", "polymer")
CELL = 1.2  # Metres.
GROUND_HEIGHT = 20.0
_BLOCK, _ROAD = 64, 10
_LAND_USES = ("houses", "business", "park", "business", "houses", "parking", "business", "pond")


@dataclass(frozen=True)
class Patch:
    """A rectangle that is all of one material."""

    window: Window
    material: str


@dataclass
class Town:
    """`tint` holds two numbers for each cell, which shift its material's brightness and colour as paint and age do."""

    heights: np.ndarray
    materials: np.ndarray
    tint: np.ndarray
    patches: list[Patch] = field(default_factory=list)
    buildings: list[Window] = field(default_factory=list)


def noise(random: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    """Smooth, with unit deviation."""
    values = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), sigma)
    return values / values.std()


def make_town(blocks: int, random: np.random.Generator) -> Town:
    return _Builder(blocks, random).town


class _Builder:
    def __init__(self, blocks: int, random: np.random.Generator) -> None:
        shape, self.random = (blocks * _BLOCK, blocks * _BLOCK), random
        self.terrain = GROUND_HEIGHT + noise(random, shape, 40)
        self.town = Town(self.terrain.copy(), np.zeros(shape, np.uint8), np.zeros((2, *shape), np.float32))
        self.roofs = 0
        for number, turn in enumerate(random.permutation(blocks * blocks).tolist()):
            top, left = _BLOCK * (number // blocks), _BLOCK * (number % blocks)
            self._cover(Window(top, left, _ROAD, _BLOCK), "concrete" if turn % 5 == 0 else "asphalt")
            self._cover(Window(top + _ROAD, left, _BLOCK - _ROAD, _ROAD), "asphalt")
            lot = Window(top + _ROAD, left + _ROAD, _BLOCK - _ROAD, _BLOCK - _ROAD)
            getattr(self, "_" + _LAND_USES[turn % len(_LAND_USES)])(lot)
        self.town.tint[0] += 0.35 * noise(random, shape, 1) + 0.3 * noise(random, shape, 5)

    def _cover(self, window: Window, material: str, height: np.ndarray | float | None = None) -> None:
        self.town.materials[window.slices()] = MATERIALS.index(material)
        self.town.tint[(slice(None), *window.slices())] = self.random.standard_normal((2, 1, 1)).clip(-2, 2)
        if height is not None:
            self.town.heights[window.slices()] = self.terrain[window.slices()].mean() + height
        self.town.patches.append(Patch(window, material))

    def _quarters(self, lot: Window) -> list[Window]:
        half = lot.height // 2
        return [Window(lot.top + down, lot.left + across, half, half) for down in (0, half) for across in (0, half)]

    def _within(self, area: Window, least: int, most: int) -> Window:
        height, width = self.random.integers(least, most + 1, 2).tolist()
        top, left = self.random.integers(1, [area.height - height, area.width - width]).tolist()
        return Window(area.top + top, area.left + left, height, width)

    def _building(self, window: Window, material: str, eaves: float, pitch: float) -> None:
        axis = int(self.random.integers(2))
        ridge = np.indices(window.shape)[axis] - (window.shape[axis] - 1) / 2
        self._cover(window, material, eaves + pitch * CELL * (window.shape[axis] / 2 - np.abs(ridge)))
        self.town.buildings.append(window)

    def _tree(self, area: Window) -> None:
        window = self._within(area, 11, 16)
        rows, columns = np.indices(window.shape) + 0.5
        dome = 1 - (2 * rows / window.height - 1) ** 2 - (2 * columns / window.width - 1) ** 2
        crown, place = dome > 0, window.slices()
        height = self.random.uniform(5, 9) * np.sqrt(dome.clip(0)) + self.random.normal(0, 0.4, window.shape)
        self.town.heights[place][crown] = (self.terrain[place] + height.clip(0.5))[crown]
        self.town.materials[place][crown] = MATERIALS.index("tree")
        self.town.patches.append(Patch(window.grown(-2), "tree"))

    def _houses(self, lot: Window) -> None:
        for quarter in self._quarters(lot):
            self._cover(quarter, "grass")
            if self.random.random() < 0.8:
                material = str(self.random.choice(["ceramic", "ceramic", "asphalt", "metal"]))
                self._building(self._within(quarter, 11, 18), material, 4, 0.35)
            else:
                self._tree(quarter)

    def _business(self, lot: Window) -> None:
        for quarter in self._quarters(lot):
            self._cover(quarter, str(self.random.choice(["concrete", "asphalt"])))
            self.roofs += 1
            material = ("concrete", "metal", "polymer", "glass", "solar panel")[self.roofs % 5]
            window = self._within(quarter, 15, 23)
            eaves, is_solar = self.random.uniform(5, 14), material == "solar panel"
            self._building(window, "polymer" if is_solar else material, eaves, 0.1 * (material == "metal"))
            if is_solar:
                self._cover(window.grown(-2), material)

    def _park(self, lot: Window) -> None:
        for number, quarter in enumerate(self._quarters(lot)):
            self._cover(quarter, "grass")
            for _ in range(number):
                self._tree(quarter)

    def _parking(self, lot: Window) -> None:
        for quarter in self._quarters(lot):
            self._cover(quarter, str(self.random.choice(["concrete", "asphalt", "grass"])))

    def _pond(self, lot: Window) -> None:
        for number, quarter in enumerate(self._quarters(lot)):
            self._cover(quarter, "grass")
            if number:
                self._cover(self._within(quarter, 16, 24), "water", -0.5)
