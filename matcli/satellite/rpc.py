"""Rational polynomial cameras (RPCs).

Column 0, row 0 is the first pixel's centre. Longitudes and latitudes are in degrees, and heights are in metres above
the ellipsoid.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from rasterio.rpc import RPC

from matcli.errors import InputError
from matcli.geo.geodesy import metres_between, wrap_longitudes
from matcli.geo.grids import GroundOutline, outline
from matcli.geo.rasters import Raster
from matcli.tiles import Shape, Window

_MAX_NEWTON_STEPS = 12
_MAX_NEWTON_ERROR = 1e-4  # Pixels.
_STEP_DEGREES = 1e-6  # For finite differences; about 10 cm.
_MIN_PARALLAX = 0.01  # Pixels, over the whole range of heights. Even a view from straight above has more at its edges.


@dataclass(frozen=True)
class Camera:
    """The mapping from the ground to an image, as ratios of cubics in normalised coordinates.

    Attributes:
        name: What messages call the image.
        ground_offset: The longitude, latitude and height that are normalised to 0.
        ground_scale: The differences from those that are normalised to 1.
        image_offset: The column and row that are normalised to 0.
        image_scale: The differences from those that are normalised to 1.
        coefficients: The numerators of column and row and then their denominators, as 4 x 20 in RPC00B order.
    """

    name: str
    ground_offset: np.ndarray
    ground_scale: np.ndarray
    image_offset: np.ndarray
    image_scale: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def from_tags(cls, tags: Mapping[str, str], name: str) -> Camera:
        """Return the camera that GDAL's RPC metadata describes. `name` is what messages call the image."""
        try:
            rpc = RPC.from_gdal(tags)
            polynomials = [rpc.samp_num_coeff, rpc.line_num_coeff, rpc.samp_den_coeff, rpc.line_den_coeff]
            return cls(
                name,
                np.array([rpc.long_off, rpc.lat_off, rpc.height_off]),
                np.array([rpc.long_scale, rpc.lat_scale, rpc.height_scale]),
                np.array([rpc.samp_off, rpc.line_off]),
                np.array([rpc.samp_scale, rpc.line_scale]),
                np.array(polynomials).reshape(4, 20),
            )
        except (KeyError, ValueError, TypeError) as error:
            raise InputError(f"{name}: its RPCs are incomplete; copy the vendor's files again") from error

    @property
    def middle_height(self) -> float:
        """The middle of `height_range`, which vendors set near the mean height of the whole image's ground."""
        return float(self.ground_offset[2])

    @property
    def height_range(self) -> tuple[float, float]:
        """The lowest and highest heights for which the RPC was fitted."""
        middle = self.ground_offset[2]
        half_range = abs(self.ground_scale[2])
        return middle - half_range, middle + half_range

    @property
    def depends_on_height(self) -> bool:
        """Whether height moves any point in the image. It does not in a product that its vendor has put on a DEM."""
        corners = self.ground_offset[:2, None] + self.ground_scale[:2, None] * [[-1, -1, 1, 1], [-1, 1, -1, 1]]
        low, high = (self.project(corners[0], corners[1], height) for height in self.height_range)
        return not np.abs(high - low).max() < _MIN_PARALLAX

    def project(self, longitude: ArrayLike, latitude: ArrayLike, height: ArrayLike) -> np.ndarray:
        """Return the columns and rows (2 x ...) of points on the ground. The arguments are broadcast."""
        ground = np.broadcast_arrays(wrap_longitudes(longitude, self.ground_offset[0]), latitude, height)
        x, y, z = (
            (np.ravel(values) - self.ground_offset[axis]) / self.ground_scale[axis]
            for axis, values in enumerate(ground)
        )
        with np.errstate(all="ignore"):
            xx, yy, zz = x * x, y * y, z * z
            terms = [np.ones_like(x), x, y, z, x * y, x * z, y * z, xx, yy, zz]
            terms += [x * y * z, x * xx, x * yy, x * zz, xx * y, y * yy, y * zz, xx * z, yy * z, z * zz]
            values = np.einsum("pt,tn->pn", self.coefficients, np.array(terms))
            pixels = values[:2] / values[2:] * self.image_scale[:, None] + self.image_offset[:, None]
        return pixels.reshape(2, *ground[0].shape)

    def locate(self, columns: ArrayLike, rows: ArrayLike, height: ArrayLike) -> np.ndarray:
        """Return the longitudes and latitudes (2 x ...) that pixels show at `height`, by Newton's method."""
        *pixels, heights = np.broadcast_arrays(columns, rows, height)
        ground = np.stack([np.full(heights.shape, offset) for offset in self.ground_offset[:2]])
        with np.errstate(all="ignore"):
            for _ in range(_MAX_NEWTON_STEPS):
                projected = self.project(ground[0], ground[1], heights)
                error = pixels - projected
                if np.abs(error).max() < _MAX_NEWTON_ERROR:
                    return ground
                east = (self.project(ground[0] + _STEP_DEGREES, ground[1], heights) - projected) / _STEP_DEGREES
                north = (self.project(ground[0], ground[1] + _STEP_DEGREES, heights) - projected) / _STEP_DEGREES
                # Cramer's rule, for the Jacobian whose columns are `east` and `north`.
                move = np.stack([error[0] * north[1] - error[1] * north[0], error[1] * east[0] - error[0] * east[1]])
                ground = ground + move / (east[0] * north[1] - east[1] * north[0])
        raise InputError(f"{self.name}: its RPCs do not map the image to the ground; check that they belong to it")

    def shifted(self, bias: np.ndarray) -> Camera:
        """Return the camera that projects every point so many columns and rows further."""
        return replace(self, image_offset=self.image_offset + bias)

    def centre(self, shape: Shape, height: float | None = None) -> np.ndarray:
        """Return the longitude and latitude that the middle of an image shows, by default at the middle height."""
        return self.locate(shape[1] / 2, shape[0] / 2, self.middle_height if height is None else height)

    def off_vertical(self, shape: Shape) -> float:
        """Return the angle in degrees between the vertical and the line of sight to the middle of an image."""
        low, high = self.height_range
        return math.degrees(math.atan2(metres_between(self.centre(shape, low), self.centre(shape, high)), high - low))

    def ground_resolution(self, column: float, row: float, height: float) -> float:
        """Return the side in metres of a square with the area of that pixel on the ground."""
        points = self.locate([column, column + 1, column], [row, row, row + 1], height).T
        a, b, c = (metres_between(points[index], points[index - 1]) for index in range(3))
        triangle_area = np.sqrt((a + b + c) * (b + c - a) * (a + c - b) * (a + b - c)) / 4  # Heron's formula.
        return float(np.sqrt(2 * triangle_area))


def is_raw(image: Raster) -> bool:
    """Return whether an image is placed by its RPCs and the heights of the ground, and not by a map grid.

    An image may have both. Its map grid then holds for one height only, unless its vendor has put it on a DEM.
    """
    if not image.grid.crs:
        return True
    return bool(image.dataset.tags(ns="RPC")) and "source_rpc" not in image.meta and camera_of(image).depends_on_height


def camera_of(image: Raster) -> Camera:
    """Return an image's camera, or raise InputError if it has no RPCs."""
    tags = image.dataset.tags(ns="RPC")
    if not tags:
        raise InputError(
            f"{image.name}: has no RPCs and no map grid; give the vendor's image, with its .RPB, .XML or _RPC.TXT "
            "beside it or as --rpc"
        )
    return Camera.from_tags(tags, image.name)


def camera_outline(camera: Camera, shape: Shape, heights: tuple[float, float]) -> GroundOutline:
    """Return all the ground that the image may show if it lies between these heights."""
    columns, rows = outline(Window(0, 0, *shape))
    points = camera.locate(columns, rows, np.array(heights)[:, None]).reshape(2, -1)
    return GroundOutline(points, camera.ground_resolution(shape[1] / 2, shape[0] / 2, sum(heights) / 2))
