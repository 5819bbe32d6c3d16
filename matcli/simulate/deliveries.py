"""Simulated WorldView-3 deliveries of made-up towns, in the scenes layout."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.rpc import RPC

from matcli.geo.grids import WGS84, reproject, to_map
from matcli.geo.rasters import SIMULATED_TAG, Grid
from matcli.progress import track
from matcli.satellite.calibration import calibration, read_constants
from matcli.satellite.vendors.maxar_metadata import read_metadata
from matcli.simulate.reflectance import direction, top_of_atmosphere
from matcli.simulate.town import CELL, GROUND_HEIGHT, MATERIALS, Town, make_town, noise
from matcli.threads import ordered_map
from matcli.tiles import Window

REGIONS = ("north", "south")
_BANDS = ("C", "B", "G", "Y", "R", "RE", "N", "N2")
_MARGIN = 16  # Cells of the town outside the area of interest.
_HEIGHT_STEP = 0.6
_LABELLED_SHARE = 0.6
_NOISE = 0.003


@dataclass(frozen=True)
class _Pass:
    """One acquisition; angles in degrees, and the RPC's error in pixels."""

    time: datetime
    azimuth: float
    off_nadir: float
    sun_azimuth: float
    sun_elevation: float
    bias: np.ndarray
    cloud_cover: float


def write_deliveries(folder: Path, seed: int, blocks: int = 7, views: int = 10) -> None:
    """Each region gets `views` clear views and a cloudy one."""
    for number, region in enumerate(REGIONS):
        random = np.random.default_rng([seed, number])
        town, scene = make_town(blocks, random), folder / region
        corner = Affine.translation(435_000, 3_355_200 - 6000 * number)
        grid = Grid(town.heights.shape, corner @ Affine.scale(CELL, -CELL), CRS.from_epsg(32617))
        (scene / "views").mkdir(parents=True)
        _write(scene / "dsm.tif", town.heights[None], crs=grid.crs, transform=grid.transform)
        _write_polygons(scene, town, grid, random)
        jobs = [
            (scene / "views", town, grid, _draw_pass(random, n, views), random.spawn(1)[0]) for n in range(views + 1)
        ]
        for _ in track(ordered_map(lambda job: _deliver(*job), jobs), f"simulating {region}", len(jobs)):
            pass


def _draw_pass(random: np.random.Generator, number: int, views: int) -> _Pass:
    time = datetime(2015, 3, 5, 16, 5) + timedelta(days=19 * number, seconds=int(random.integers(900)))
    declination = 23.44 * np.sin(2 * np.pi * (time.timetuple().tm_yday - 81) / 365)
    return _Pass(
        time,
        azimuth=(137.5 * number + random.uniform(-15, 15)) % 360,
        off_nadir=4 if number == 0 else random.uniform(10, 28),
        sun_azimuth=145 - 1.6 * declination,
        sun_elevation=54 + 0.7 * declination,
        bias=random.normal(0, 0.2 if number == 0 else 1, 2),
        cloud_cover=0.55 if number == views else 0,
    )


def _first_hit(heights: np.ndarray, towards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cell that each pixel shows from a direction, and whether it shows that cell's wall rather than its top."""
    rows, columns = np.arange(heights.shape[0])[:, None], np.arange(heights.shape[1])
    cells, is_wall = np.full(heights.shape, -1), np.zeros(heights.shape, bool)
    for height in np.arange(heights.max(), heights.min() - _HEIGHT_STEP, -_HEIGHT_STEP):
        east, north = towards[:2] / towards[2] * (height - GROUND_HEIGHT) / CELL
        under = np.asarray(np.ravel_multi_index((rows - round(north), columns + round(east)), heights.shape, "clip"))
        hit = (cells < 0) & (heights.take(under) >= height)
        cells[hit], is_wall[hit] = under[hit], heights.take(under[hit]) > height + 2.5
    return cells, is_wall


def _sunlit(heights: np.ndarray, sun: np.ndarray) -> np.ndarray:
    is_lit = np.ones(heights.shape, bool)
    for rise in np.arange(1.5, np.ptp(heights), _HEIGHT_STEP):
        east, north = sun[:2] / sun[2] * rise / CELL
        is_lit &= np.roll(heights, (round(north), -round(east)), (0, 1)) < heights + rise
    return is_lit


def _render(town: Town, look: _Pass, random: np.random.Generator) -> np.ndarray:
    sun, eye = direction(look.sun_azimuth, look.sun_elevation), direction(look.azimuth, 90 - look.off_nadir)
    south, east = (np.where(np.abs(slope) < 1.2, slope, 0) for slope in np.gradient(town.heights, CELL))
    normals = np.stack([-east, south, np.ones_like(east)], axis=2)
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    tops = top_of_atmosphere(town.materials, town.tint, normals, _sunlit(town.heights, sun), sun, eye)
    cells, is_wall = _first_hit(town.heights, eye)
    image = tops.reshape(len(tops), -1)[:, cells]
    image[:, is_wall] = np.percentile(tops[:, ::8, ::8], 60 if sun[:2] @ eye[:2] > 0 else 8, axis=(1, 2))[:, None]
    if look.cloud_cover:
        field = noise(random, cells.shape, 25)
        image += (0.7 - image) * (4 * (field - np.quantile(field, 1 - look.cloud_cover)) + 0.5).clip(0, 1)
    sharp = np.stack([cv2.GaussianBlur(band, (0, 0), 0.55) for band in image])
    return sharp * random.normal(1, 0.03) + random.normal(0, _NOISE, sharp.shape)


def _camera(grid: Grid, look: _Pass) -> RPC:
    """Parallel rays, fitted as a first-order polynomial in longitude, latitude and height."""
    assert grid.crs
    side, eye = grid.shape[0], direction(look.azimuth, 90 - look.off_nadir)
    columns, rows, lift = (axis.ravel() for axis in np.meshgrid([0, side / 2, side], [0, side / 2, side], [-50, 50]))
    ground = np.array([*reproject(to_map(grid, columns, rows), grid.crs, WGS84), GROUND_HEIGHT + lift])
    pixels = np.array([columns - eye[0] / eye[2] * lift / CELL, rows + eye[1] / eye[2] * lift / CELL])
    offset, scale = ground.mean(1), np.ptp(ground, axis=1) / 2
    terms = np.vstack([np.ones(len(lift)), (ground - offset[:, None]) / scale[:, None]])
    sample, line = np.linalg.lstsq(terms.T, ((pixels + look.bias[:, None]) / (side / 2) - 1).T)[0].T.tolist()
    fields: dict[str, Any] = {f"{axis}_{part}": side / 2 for axis in ("line", "samp") for part in ("off", "scale")}
    for axis, middle, half in zip(("long", "lat", "height"), offset.tolist(), scale.tolist(), strict=True):
        fields |= {f"{axis}_off": middle, f"{axis}_scale": half}
    one = [1.0] + [0.0] * 19
    return RPC(
        samp_num_coeff=sample + [0.0] * 16,
        line_num_coeff=line + [0.0] * 16,
        samp_den_coeff=one,
        line_den_coeff=one,
        **fields,
    )


def _imd(look: _Pass) -> str:
    groups: dict[str, dict[str, object]] = {
        f"BAND_{band}": {"absCalFactor": 0.012, "effectiveBandwidth": 0.05} for band in _BANDS
    }
    groups["IMAGE_1"] = {
        **{"satId": '"WV03"', "firstLineTime": f"{look.time.isoformat()}.000000Z", "cloudCover": look.cloud_cover},
        **{"meanSunAz": f"{look.sun_azimuth:.1f}", "meanSunEl": f"{look.sun_elevation:.1f}"},
        **{"meanSatAz": f"{look.azimuth:.1f}", "meanSatEl": f"{90 - look.off_nadir:.1f}"},
        "meanOffNadirViewAngle": f"{look.off_nadir:.1f}",
    }
    text = 'imageDescriptor = "Simulated";\nbitsPerPixel = 16;\npanSharpenAlgorithm = "None";\n'
    for name, fields in groups.items():
        lines = "".join(f"\t{key} = {value};\n" for key, value in fields.items())
        text += f"BEGIN_GROUP = {name}\n{lines}END_GROUP = {name}\n"
    return text + "END;\n"


def _deliver(folder: Path, town: Town, grid: Grid, look: _Pass, random: np.random.Generator) -> None:
    imd = folder / f"{look.time:%Y%m%d}-M1BS.IMD"
    imd.write_text(_imd(look), encoding="utf-8")
    vendor = read_metadata(imd, imd.name)
    fit = calibration(vendor, vendor.band_names, "reflectance", read_constants())
    numbers = (_render(town, look, random) - fit.offset[:, None, None]) / fit.scale[:, None, None]
    _write(imd.with_suffix(".TIF"), numbers.round().clip(1, 2047).astype(np.uint16), rpcs=_camera(grid, look))


def _write(path: Path, pixels: np.ndarray, **place: Any) -> None:
    count, height, width = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=pixels.dtype, tiled=True, **place) as file:
        file.update_tags(**{SIMULATED_TAG: "yes"})
        file.write(pixels)


def _write_polygons(scene: Path, town: Town, grid: Grid, random: np.random.Generator) -> None:
    area = Window(0, 0, *grid.shape).grown(-_MARGIN)

    def write(name: str, items: list[tuple[Window, dict[str, str]]]) -> None:
        features = [{"type": "Feature", "properties": own, "geometry": _rectangle(grid, box)} for box, own in items]
        text = json.dumps({"type": "FeatureCollection", "features": features})
        (scene / name).write_text(text + "\n", encoding="utf-8")

    # As a person would, keep clear of the edges and skip whatever something else stands on.
    inner = [(patch.window.overlap(area).grown(-1), patch.material) for patch in town.patches]
    pure = [
        (box, {"class": material})
        for box, material in inner
        if min(box.shape) > 3 and (town.materials[box.slices()] == MATERIALS.index(material)).all()
    ]
    write("labels.geojson", [item for item in pure if random.random() < _LABELLED_SHARE])
    write("buildings.geojson", [(box, {}) for box in town.buildings if box.overlap(area) == box])
    write("aoi.geojson", [(area, {})])


def _rectangle(grid: Grid, box: Window) -> dict[str, Any]:
    assert grid.crs
    columns = np.array([box.left, box.left, box.right, box.right, box.left]) - 0.5
    rows = np.array([box.top, box.bottom, box.bottom, box.top, box.top]) - 0.5
    return {"type": "Polygon", "coordinates": [reproject(to_map(grid, columns, rows), grid.crs, WGS84).T.tolist()]}
