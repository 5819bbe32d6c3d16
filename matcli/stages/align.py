"""The `align` stage, which registers one image on another."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from affine import Affine

from matcli.errors import InputError
from matcli.geo.geotiffs import Layout, fill_value, raster_output, write_raster
from matcli.geo.rasters import Raster, open_raster
from matcli.imaging.grey import Grey, transform_points
from matcli.imaging.histograms import luminance_bands
from matcli.imaging.registration.flow import flow_in_tile
from matcli.imaging.registration.lucas_kanade import RegistrationError
from matcli.imaging.registration.pyramid import register
from matcli.imaging.warping import Sampler, reduction_of
from matcli.io import streams
from matcli.io.locations import Location
from matcli.io.metadata import FitReport, provenance
from matcli.io.streams import write_json
from matcli.progress import log
from matcli.satellite.descriptions import carried_over
from matcli.stages import stage_function
from matcli.tiles import TILE, Window, map_tiles, tile_side

_FLOW_TILE = 2 * TILE
_WEAK_CORRELATION = 0.3  # Below this, the user is warned that one matrix does not fit the scene.


@stage_function
def align(
    image: Location,
    ref: Location,
    output: Location | None = None,
    *,
    motion: str | None = None,
    resampling: str = "cubic",
    report: Location | None = None,
    co: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Register `image` on `ref`, and write it on the reference's grid.

    Args:
        image: The raster or photo to move.
        ref: The raster or photo to match. If both are on a map, they must share a CRS.
        output: The GeoTIFF to write. None is standard output.
        motion: "translation", "affine", "homography", or "flow", which also moves each pixel by itself. The default is
            a translation between maps, and a homography between photos.
        resampling: "nearest", "bilinear" or "cubic".
        report: A JSON file to write the fit to.
        co: GeoTIFF creation options, such as {"COMPRESS": "ZSTD"}.

    Returns:
        The fit: the 3 x 3 `matrix` from the reference's pixels to the image's, its `correlation` and `overlap`, and
        the settings.
    """
    streams.require_distinct_outputs(report, output)
    with ExitStack() as stack:
        raster, reference = (stack.enter_context(open_raster(source)) for source in (image, ref))
        scratch = stack.enter_context(raster_output(output))
        report_scratch = stack.enter_context(streams.output(report)) if report is not None else None
        on_map = bool(raster.grid.crs and reference.grid.crs)
        motion = motion or ("translation" if on_map else "homography")
        placement = _placement(raster, reference) if on_map else np.eye(3)
        base = _grey(reference)
        other = _grey(raster)
        motion_before_flow = "affine" if on_map else "homography"
        matrix_motion = motion_before_flow if motion == "flow" else motion
        needs_placing = on_map and not raster.grid.matches(reference.grid)
        try:
            fit = register(base, _warped(other, placement, base) if needs_placing else other, matrix_motion)
        except RegistrationError as error:
            raise InputError(
                f"{raster.name}: cannot be registered on {reference.name}: {error}; "
                "check that they show the same ground, or try another --motion"
            ) from error
        matrix = placement @ fit.matrix
        fill = fill_value(raster.dtype, raster)
        reduction = _reduction(matrix, base)
        sampler = Sampler(
            raster.read, other.shape, len(raster.bands), raster.nodata, raster.dtype, fill, resampling, reduction
        )
        fitted = _warped(other, matrix, base)
        flow_levels = 3 if on_map else 5  # Photos have more parallax left than orthos.

        def render(tile: Window) -> np.ndarray:
            flow = flow_in_tile(base, fitted, tile, flow_levels) if motion == "flow" else None
            return sampler.sample(*_positions(matrix, tile, flow))[0]

        result: FitReport = {"matrix": matrix.tolist(), "correlation": fit.correlation, "overlap": fit.overlap}
        made_by = provenance("align", motion=motion, resampling=resampling)
        bands, meta = carried_over(raster)
        meta |= {"kind": "raster", **made_by, "fit": result}
        layout = Layout(
            reference.grid, raster.dtype, bands, fill, meta, like=reference, tags_from=raster, keeps_scale=True
        )
        side = _FLOW_TILE if motion == "flow" and max(reduction) < 2 else tile_side(max(reduction))
        write_raster(scratch, layout, map_tiles(render, base.shape, "aligning", (side, side)), co)
        described = {"kind": "fit", **made_by, **result}
        if report_scratch:
            write_json(report_scratch, described)
    centre = np.array(base.shape[::-1]) / 2
    across, down = transform_points(fit.matrix, *centre) - centre
    log.info(f"shift {across:+.2f}, {down:+.2f} px; correlation {fit.correlation:.2f}; overlap {fit.overlap:.0%}")
    if fit.correlation < _WEAK_CORRELATION and motion != "flow":
        log.warning("only part of the scene follows this fit, as with tall relief or much change; try --motion flow")
    return described


def _placement(raster: Raster, reference: Raster) -> np.ndarray:
    """Return the 3 x 3 matrix from the reference's pixel centres to the image's, by their georeferencing."""
    if raster.grid.crs != reference.grid.crs:
        raise InputError(
            f"{raster.name}: is in another CRS ({raster.grid}) than {reference.name} ({reference.grid}); "
            "use `orthorectify --like`"
        )
    half = Affine.translation(0.5, 0.5)
    return np.reshape(tuple(~half @ ~raster.grid.transform @ reference.grid.transform @ half), (3, 3))


def _grey(raster: Raster) -> Grey:
    """Return the mean of up to three middle bands, which tell as much about position as all of them."""
    bands = luminance_bands(raster.bands)
    if len(bands) > 3:
        first = len(bands) // 2 - 1
        bands = bands[first : first + 3]
    return Grey(raster.grid.shape, lambda window: raster.read_float(window, bands).mean(0))


def _reduction(matrix: np.ndarray, base: Grey) -> tuple[float, float]:
    """Return how many of the image's columns and rows one pixel at the centre of `base` spans."""
    row, column = base.shape[0] / 2, base.shape[1] / 2
    return reduction_of(transform_points(matrix, column + np.array([0, 1, 0]), row + np.array([0, 0, 1])))


def _positions(
    matrix: np.ndarray, window: Window, flow: np.ndarray | None = None
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return where a window's pixels fall in the image, after `flow` (2 x height x width) and then `matrix`.

    The result is their columns and rows (2 x height x width), and the column and row from which those count. That
    origin lies near them, so that float32 is precise enough.
    """
    corner = transform_points(matrix, np.array(window.left), np.array(window.top))
    x, y = np.nan_to_num(corner).clip(-1e6, 1e6).astype(int).tolist()
    from_window = np.array([[1, 0, window.left], [0, 1, window.top], [0, 0, 1]])
    to_origin = np.array([[1, 0, -x], [0, 1, -y], [0, 0, 1]])
    local = to_origin @ matrix @ from_window
    rows, columns = np.indices(window.shape, np.float32, sparse=True)
    if flow is not None:
        columns, rows = columns + flow[0], rows + flow[1]
    return transform_points(local.astype(np.float32), columns, rows), (x, y)


def _warped(image: Grey, matrix: np.ndarray, base: Grey) -> Grey:
    """Return `image` as it looks on the grid of `base`."""
    dtype = np.dtype(np.float32)
    reduction = _reduction(matrix, base)
    sampler = Sampler(lambda part: image.read(part)[None], image.shape, 1, np.nan, dtype, np.nan, "bilinear", reduction)
    return Grey(base.shape, lambda window: sampler.sample(*_positions(matrix, window))[0][0])
