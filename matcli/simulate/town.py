"""A made-up town: heights, materials, and the outlines of what stands in it."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from matcli.tiles import Window

MATERIALS = ("asphalt", "concrete", "glass", "tree", "grass", "metal", "ceramic", "solar panel", "water", "polymer")
CELL = 1.2  # The side of a cell, in metres.
GROUND_HEIGHT = 20.0  # The terrain's mean height above the ellipsoid, in metres.
_BLOCK = 64  # The side of a block with its roads, in cells.
_ROAD = 10  # The width of a road, in cells.
_ROOF_MATERIALS = ("concrete", "metal", "polymer", "glass", "solar panel")  # Businesses take these in turn.


@dataclass(frozen=True)
class Patch:
    """A rectangle that is all of one material."""

    window: Window
    material: str


@dataclass
class Town:
    """A square town, cell by cell.

    Attributes:
        heights: The height of each cell's top in metres, as rows x columns.
        materials: Each cell's index into MATERIALS, as rows x columns.
        tint: Two numbers for each cell (2 x rows x columns), which shift its material's brightness and colour as paint
            and age do.
        patches: The rectangles that were laid down, in order. Later ones may cover earlier ones.
        buildings: The outlines of the buildings.
    """

    heights: np.ndarray
    materials: np.ndarray
    tint: np.ndarray
    patches: list[Patch] = field(default_factory=list)
    buildings: list[Window] = field(default_factory=list)


def noise(random: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    """Return float32 noise that is blurred by `sigma` cells and has a standard deviation of 1."""
    values = cv2.GaussianBlur(random.standard_normal(shape, np.float32), (0, 0), sigma)
    return values / values.std()


def make_town(blocks: int, random: np.random.Generator) -> Town:
    """Return a random town of `blocks` x `blocks` city blocks."""
    return _Builder(blocks, random).town


class _Builder:
    """Lays out a town block by block: two roads, and a lot with one land use."""

    def __init__(self, blocks: int, random: np.random.Generator) -> None:
        shape = (blocks * _BLOCK, blocks * _BLOCK)
        self.random = random
        self.terrain = GROUND_HEIGHT + noise(random, shape, 40)
        self.town = Town(self.terrain.copy(), np.zeros(shape, np.uint8), np.zeros((2, *shape), np.float32))
        self.roof_count = 0
        land_uses = (
            self._houses,
            self._business,
            self._park,
            self._business,
            self._houses,
            self._parking,
            self._business,
            self._pond,
        )
        for number, rank in enumerate(random.permutation(blocks * blocks).tolist()):
            top, left = _BLOCK * (number // blocks), _BLOCK * (number % blocks)
            self._cover(Window(top, left, _ROAD, _BLOCK), "concrete" if rank % 5 == 0 else "asphalt")
            self._cover(Window(top + _ROAD, left, _BLOCK - _ROAD, _ROAD), "asphalt")
            lot = Window(top + _ROAD, left + _ROAD, _BLOCK - _ROAD, _BLOCK - _ROAD)
            land_uses[rank % len(land_uses)](lot)
        self.town.tint[0] += 0.35 * noise(random, shape, 1) + 0.3 * noise(random, shape, 5)

    def _cover(self, window: Window, material: str, height: np.ndarray | float | None = None) -> None:
        """Cover a rectangle with a material in a random tint, at `height` metres above the terrain if given."""
        self.town.materials[window.slices()] = MATERIALS.index(material)
        self.town.tint[(slice(None), *window.slices())] = self.random.standard_normal((2, 1, 1)).clip(-2, 2)
        if height is not None:
            self.town.heights[window.slices()] = self.terrain[window.slices()].mean() + height
        self.town.patches.append(Patch(window, material))

    def _quarters(self, lot: Window) -> list[Window]:
        half = lot.height // 2
        return [Window(lot.top + down, lot.left + across, half, half) for down in (0, half) for across in (0, half)]

    def _random_window(self, area: Window, min_side: int, max_side: int) -> Window:
        """Return a random rectangle inside `area`."""
        height, width = self.random.integers(min_side, max_side + 1, 2).tolist()
        top, left = self.random.integers(1, [area.height - height, area.width - width]).tolist()
        return Window(area.top + top, area.left + left, height, width)

    def _building(self, window: Window, material: str, eaves: float, pitch: float) -> None:
        """Add a building with a gabled roof. `eaves` is in metres, and `pitch` is the roof's rise over its run."""
        axis = int(self.random.integers(2))
        ridge = np.indices(window.shape)[axis] - (window.shape[axis] - 1) / 2
        self._cover(window, material, eaves + pitch * CELL * (window.shape[axis] / 2 - np.abs(ridge)))
        self.town.buildings.append(window)

    def _tree(self, area: Window) -> None:
        """Add a tree with a domed crown somewhere in `area`."""
        window = self._random_window(area, 11, 16)
        rows, columns = np.indices(window.shape) + 0.5
        dome = 1 - (2 * rows / window.height - 1) ** 2 - (2 * columns / window.width - 1) ** 2
        crown = dome > 0
        place = window.slices()
        height = self.random.uniform(5, 9) * np.sqrt(dome.clip(0)) + self.random.normal(0, 0.4, window.shape)
        self.town.heights[place][crown] = (self.terrain[place] + height.clip(0.5))[crown]
        self.town.materials[place][crown] = MATERIALS.index("tree")
        self.town.patches.append(Patch(window.grown(-2), "tree"))

    def _houses(self, lot: Window) -> None:
        """Fill a lot with lawns, most with a house and the rest with a tree."""
        for quarter in self._quarters(lot):
            self._cover(quarter, "grass")
            if self.random.random() < 0.8:
                material = str(self.random.choice(["ceramic", "ceramic", "asphalt", "metal"]))
                self._building(self._random_window(quarter, 11, 18), material, 4, 0.35)
            else:
                self._tree(quarter)

    def _business(self, lot: Window) -> None:
        """Fill a lot with paved yards and large buildings."""
        for quarter in self._quarters(lot):
            self._cover(quarter, str(self.random.choice(["concrete", "asphalt"])))
            self.roof_count += 1
            material = _ROOF_MATERIALS[self.roof_count % len(_ROOF_MATERIALS)]
            window = self._random_window(quarter, 15, 23)
            eaves = self.random.uniform(5, 14)
            pitch = 0.1 if material == "metal" else 0.0
            is_solar = material == "solar panel"
            self._building(window, "polymer" if is_solar else material, eaves, pitch)
            if is_solar:
                self._cover(window.grown(-2), material)

    def _park(self, lot: Window) -> None:
        """Fill a lot with grass and trees."""
        for number, quarter in enumerate(self._quarters(lot)):
            self._cover(quarter, "grass")
            for _ in range(number):
                self._tree(quarter)

    def _parking(self, lot: Window) -> None:
        """Fill a lot with open ground, paved or grassed."""
        for quarter in self._quarters(lot):
            self._cover(quarter, str(self.random.choice(["concrete", "asphalt", "grass"])))

    def _pond(self, lot: Window) -> None:
        """Fill a lot with grass and three ponds."""
        for number, quarter in enumerate(self._quarters(lot)):
            self._cover(quarter, "grass")
            if number:
                self._cover(self._random_window(quarter, 16, 24), "water", -0.5)
