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
from rasterio.rpc import RPC

from matcli.geo.class_rasters import write_classes
from matcli.geo.geodesy import epsg_crs
from matcli.geo.grids import to_lonlat
from matcli.geo.legends import LegendEntry
from matcli.geo.masks import LABELS
from matcli.geo.rasters import SIMULATED_TAG, Grid, open_raster
from matcli.io.metadata import RasterMeta, provenance
from matcli.progress import track
from matcli.satellite.vendors.lookup import read_product
from matcli.simulate.clouds import cloud_opacity
from matcli.simulate.reflectance import direction, top_of_atmosphere
from matcli.simulate.town import CELL, GROUND_HEIGHT, MATERIALS, Town, make_town
from matcli.threads import ordered_map
from matcli.tiles import Window, tiles

REGIONS = ("north", "south")
_BANDS = ("C", "B", "G", "Y", "R", "RE", "N", "N2")
_MARGIN = 16  # Cells of the town outside the area of interest.
_HEIGHT_STEP = 0.6  # Metres between the heights at which a ray is tested.
_MIN_WALL_METRES = 2.5  # A ray that meets a cell this far below its top has met a wall.
_LABELLED_SHARE = 0.6  # Of the patches that could be labelled.
_NOISE = 0.003  # The standard deviation of the sensor's noise, in reflectance.


@dataclass(frozen=True)
class _Pass:
    """One acquisition. Angles are in degrees, `bias` is the RPC's error in columns and rows, and cloud is a share."""

    time: datetime
    azimuth: float
    off_nadir: float
    sun_azimuth: float
    sun_elevation: float
    bias: np.ndarray
    cloud_cover: float


def write_deliveries(folder: Path, seed: int, blocks: int = 7, views: int = 10) -> None:
    """Write a scene for each of REGIONS: a town of `blocks` x `blocks`, with `views` clear views and a cloudy one.

    Each scene also has a surface model, an area of interest, label polygons, the outlines of its buildings, and the
    true material of every cell.
    """
    for number, region in enumerate(REGIONS):
        random = np.random.default_rng([seed, number])
        town = make_town(blocks, random)
        scene = folder / region
        corner = Affine.translation(435_000, 3_355_200 - 6000 * number)
        grid = Grid(town.heights.shape, corner @ Affine.scale(CELL, -CELL), epsg_crs(32617))
        (scene / "views").mkdir(parents=True)
        _write(scene / "dsm.tif", town.heights[None], crs=grid.crs, transform=grid.transform)
        _write_truth(scene, town)
        _write_polygons(scene, town, grid, random)
        jobs = [
            (scene / "views", town, grid, _draw_pass(random, index, views), random.spawn(1)[0])
            for index in range(views + 1)
        ]
        for _ in track(ordered_map(lambda job: _deliver(*job), jobs), f"simulating {region}", len(jobs)):
            pass


def _draw_pass(random: np.random.Generator, number: int, views: int) -> _Pass:
    """Return a random acquisition. Number 0 is near nadir and has the best RPC, and number `views` is cloudy."""
    time = datetime(2015, 3, 5, 16, 5) + timedelta(days=19 * number, seconds=int(random.integers(900)))
    declination = 23.44 * np.sin(2 * np.pi * (time.timetuple().tm_yday - 81) / 365)
    return _Pass(
        time,
        azimuth=(137.5 * number + random.uniform(-15, 15)) % 360,  # The golden angle spreads the views evenly.
        off_nadir=4 if number == 0 else random.uniform(10, 28),
        sun_azimuth=145 - 1.6 * declination,
        sun_elevation=54 + 0.7 * declination,
        bias=random.normal(0, 0.2 if number == 0 else 1, 2),
        cloud_cover=0.55 if number == views else 0,
    )


def _first_hit(heights: np.ndarray, towards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat index of the cell that each pixel shows, and whether it shows that cell's wall, not its top.

    Both have the shape of `heights`. `towards` points to the camera, as east, north and up.
    """
    rows, columns = np.arange(heights.shape[0])[:, None], np.arange(heights.shape[1])
    cells = np.full(heights.shape, -1)
    is_wall = np.zeros(heights.shape, bool)
    for height in np.arange(heights.max(), heights.min() - _HEIGHT_STEP, -_HEIGHT_STEP):
        east, north = towards[:2] / towards[2] * (height - GROUND_HEIGHT) / CELL
        under = np.asarray(np.ravel_multi_index((rows - round(north), columns + round(east)), heights.shape, "clip"))
        hit = (cells < 0) & (heights.take(under) >= height)
        cells[hit] = under[hit]
        is_wall[hit] = heights.take(under[hit]) > height + _MIN_WALL_METRES
    return cells, is_wall


def _sunlit(heights: np.ndarray, sun: np.ndarray) -> np.ndarray:
    """Return which cells lie in no shadow. `sun` points to the sun, as east, north and up."""
    is_lit = np.ones(heights.shape, bool)
    for rise in np.arange(1.5, np.ptp(heights), _HEIGHT_STEP):
        east, north = sun[:2] / sun[2] * rise / CELL
        is_lit &= np.roll(heights, (round(north), -round(east)), (0, 1)) < heights + rise
    return is_lit


def _render(town: Town, view: _Pass, random: np.random.Generator) -> np.ndarray:
    """Return one view of the town as top-of-atmosphere reflectance (bands x height x width)."""
    sun = direction(view.sun_azimuth, view.sun_elevation)
    eye = direction(view.azimuth, 90 - view.off_nadir)
    # A steeper slope is the edge of a roof, and counts as flat.
    south, east = (np.where(np.abs(slope) < 1.2, slope, 0) for slope in np.gradient(town.heights, CELL))
    normals = np.stack([-east, south, np.ones_like(east)], axis=2)
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    tops = top_of_atmosphere(town.materials, town.tint, normals, _sunlit(town.heights, sun), sun, eye)
    cells, is_wall = _first_hit(town.heights, eye)
    image = tops.reshape(len(tops), -1)[:, cells]
    wall_percentile = 60 if sun[:2] @ eye[:2] > 0 else 8  # The visible walls are lit if the sun is behind the camera.
    image[:, is_wall] = np.percentile(tops[:, ::8, ::8], wall_percentile, axis=(1, 2))[:, None]
    if view.cloud_cover:
        image += (0.7 - image) * cloud_opacity(random, cells.shape, 25, view.cloud_cover)
    blurred = np.stack([cv2.GaussianBlur(band, (0, 0), 0.55) for band in image])
    return blurred * random.normal(1, 0.03) + random.normal(0, _NOISE, blurred.shape)


def _camera(grid: Grid, view: _Pass) -> RPC:
    """Return the RPC of parallel rays, fitted as a first-order polynomial in longitude, latitude and height."""
    side = grid.shape[0]
    eye = direction(view.azimuth, 90 - view.off_nadir)
    columns, rows, lift = (axis.ravel() for axis in np.meshgrid([0, side / 2, side], [0, side / 2, side], [-50, 50]))
    ground = np.array([*to_lonlat(grid, columns, rows), GROUND_HEIGHT + lift])
    pixels = np.array([columns - eye[0] / eye[2] * lift / CELL, rows + eye[1] / eye[2] * lift / CELL])
    offset = ground.mean(1)
    scale = np.ptp(ground, axis=1) / 2
    terms = np.vstack([np.ones(len(lift)), (ground - offset[:, None]) / scale[:, None]])
    normalised_pixels = (pixels + view.bias[:, None]) / (side / 2) - 1
    sample, line = np.linalg.lstsq(terms.T, normalised_pixels.T)[0].T.tolist()
    fields: dict[str, Any] = {f"{axis}_{part}": side / 2 for axis in ("line", "samp") for part in ("off", "scale")}
    for axis, middle, half in zip(("long", "lat", "height"), offset.tolist(), scale.tolist(), strict=True):
        fields |= {f"{axis}_off": middle, f"{axis}_scale": half}
    denominator = [1.0] + [0.0] * 19
    return RPC(
        samp_num_coeff=sample + [0.0] * 16,
        line_num_coeff=line + [0.0] * 16,
        samp_den_coeff=denominator,
        line_den_coeff=denominator,
        **fields,
    )


def _imd(view: _Pass) -> str:
    """Return the text of the IMD file that Maxar would deliver with this acquisition."""
    groups: dict[str, dict[str, object]] = {
        f"BAND_{band}": {"absCalFactor": 0.012, "effectiveBandwidth": 0.05} for band in _BANDS
    }
    groups["IMAGE_1"] = {
        "satId": '"WV03"',
        "firstLineTime": f"{view.time.isoformat()}.000000Z",
        "cloudCover": view.cloud_cover,
        "meanSunAz": f"{view.sun_azimuth:.1f}",
        "meanSunEl": f"{view.sun_elevation:.1f}",
        "meanSatAz": f"{view.azimuth:.1f}",
        "meanSatEl": f"{90 - view.off_nadir:.1f}",
        "meanOffNadirViewAngle": f"{view.off_nadir:.1f}",
    }
    text = 'imageDescriptor = "Simulated";\nbitsPerPixel = 16;\npanSharpenAlgorithm = "None";\n'
    for name, fields in groups.items():
        lines = "".join(f"\t{key} = {value};\n" for key, value in fields.items())
        text += f"BEGIN_GROUP = {name}\n{lines}END_GROUP = {name}\n"
    return text + "END;\n"


def _deliver(folder: Path, town: Town, grid: Grid, view: _Pass, random: np.random.Generator) -> None:
    """Write one view as 11-bit digital numbers with an RPC, beside its IMD file."""
    imd = folder / f"{view.time:%Y%m%d}-M1BS.IMD"
    imd.write_text(_imd(view), encoding="utf-8")
    product = read_product(imd, imd.name)
    calibration = product.calibration(product.band_names, "reflectance")
    numbers = (_render(town, view, random) - calibration.offset[:, None, None]) / calibration.scale[:, None, None]
    _write(imd.with_suffix(".TIF"), numbers.round().clip(1, 2047).astype(np.uint16), rpcs=_camera(grid, view))


def _write(path: Path, pixels: np.ndarray, **georeference: Any) -> None:
    """Write bands x height x width as a GeoTIFF that is tagged as simulated, with a map grid or RPCs."""
    count, height, width = pixels.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=pixels.dtype, tiled=True, **georeference
    ) as file:
        file.update_tags(**{SIMULATED_TAG: "yes"})
        file.write(pixels)


def _write_truth(scene: Path, town: Town) -> None:
    """Write the material of every cell as a label raster that names its classes, on the grid of the scene's DSM."""
    names = sorted(MATERIALS)  # Polygons without a legend are numbered in this order too.
    legend = {class_id: LegendEntry(name, None) for class_id, name in enumerate(names, 1)}
    ids = np.array([names.index(material) + 1 for material in MATERIALS], np.uint16)[town.materials]
    meta: RasterMeta = {"kind": LABELS, **provenance("example"), "simulated": True}
    parts = ((tile, ids[None, *tile.slices()]) for tile in tiles(town.heights.shape))
    with open_raster(scene / "dsm.tif") as dsm:
        write_classes(scene / "truth.tif", dsm, legend, meta, parts, None)
    with rasterio.open(scene / "truth.tif", "r+") as file:
        file.update_tags(**{SIMULATED_TAG: "yes"})


def _write_polygons(scene: Path, town: Town, grid: Grid, random: np.random.Generator) -> None:
    """Write a scene's labels, the outlines of its buildings and its area of interest, as GeoJSON."""
    area = Window(0, 0, *grid.shape).grown(-_MARGIN)

    def write(name: str, items: list[tuple[Window, dict[str, str]]]) -> None:
        features = [
            {"type": "Feature", "properties": fields, "geometry": _rectangle(grid, box)} for box, fields in items
        ]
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
    """Return the outer edge of a window's cells as a GeoJSON polygon."""
    columns = np.array([box.left, box.left, box.right, box.right, box.left]) - 0.5
    rows = np.array([box.top, box.bottom, box.bottom, box.top, box.top]) - 0.5
    return {"type": "Polygon", "coordinates": [to_lonlat(grid, columns, rows).T.tolist()]}
