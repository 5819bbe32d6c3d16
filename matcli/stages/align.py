from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from affine import Affine

from matcli.errors import InputError
from matcli.geo.geotiffs import Layout, fill_value, raster_output, write_raster
from matcli.geo.rasters import Raster, open_raster
from matcli.imaging.grey import Grey, moved
from matcli.imaging.histograms import luminance_bands
from matcli.imaging.registration.flow import flow_in_tile
from matcli.imaging.registration.lucas_kanade import RegistrationError
from matcli.imaging.registration.pyramid import register
from matcli.imaging.warping import Sampler, stretch
from matcli.io import streams
from matcli.io.locations import Location
from matcli.io.metadata import FitReport, provenance
from matcli.io.streams import write_json
from matcli.progress import log
from matcli.satellite.descriptions import carried_over
from matcli.stages import stage_function
from matcli.tiles import TILE, Window, map_tiles, tile_side

_FLOW_TILE = 2 * TILE
_WEAK = 0.3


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
    """Register `image` on `ref`, write it on the reference's grid, and return the fit report.

    `motion` is by default a translation between maps, and a homography between photos.
    """
    streams.keep_apart(report, output)
    with ExitStack() as stack:
        raster, reference = (stack.enter_context(open_raster(source)) for source in (image, ref))
        scratch = stack.enter_context(raster_output(output))
        report_scratch = stack.enter_context(streams.output(report)) if report is not None else None
        on_map = bool(raster.grid.crs and reference.grid.crs)
        motion = motion or ("translation" if on_map else "homography")
        placement = _placement(raster, reference) if on_map else np.eye(3)
        base, other = _grey(reference), _grey(raster)
        model = motion if motion != "flow" else "affine" if on_map else "homography"
        try:
            is_placed = on_map and not raster.grid.matches(reference.grid)
            fit = register(base, _warped(other, placement, base) if is_placed else other, model)
        except RegistrationError as error:
            raise InputError(
                f"{raster.name}: cannot be registered on {reference.name}: {error}; "
                "check that they show the same ground, or try another --motion"
            ) from error
        matrix = placement @ fit.matrix
        fill, reduction = fill_value(raster.dtype, raster), _reduction(matrix, base)
        sampler = Sampler(
            raster.read, other.shape, len(raster.bands), raster.nodata, raster.dtype, fill, resampling, reduction
        )
        fitted = _warped(other, matrix, base)

        def render(tile: Window) -> np.ndarray:
            flow = flow_in_tile(base, fitted, tile, 3 if on_map else 5) if motion == "flow" else None
            return sampler.sample(*_positions(matrix, tile, flow))[0]

        result: FitReport = {"matrix": matrix.tolist(), "correlation": fit.correlation, "overlap": fit.overlap}
        made_by = provenance("align", motion=motion, resampling=resampling)
        bands, meta = carried_over(raster)
        meta |= {"kind": "raster", **made_by, "fit": result}
        layout = Layout(
            reference.grid, raster.dtype, bands, fill, meta, like=reference, carries=raster, keeps_scale=True
        )
        side = _FLOW_TILE if motion == "flow" and max(reduction) < 2 else tile_side(max(reduction))
        write_raster(scratch, layout, map_tiles(render, base.shape, "aligning", (side, side)), co)
        described = {"kind": "fit", **made_by, **result}
        if report_scratch:
            write_json(report_scratch, described)
    centre = np.array(base.shape[::-1]) / 2
    across, down = moved(fit.matrix, *centre) - centre
    log.info(f"shift {across:+.2f}, {down:+.2f} px; correlation {fit.correlation:.2f}; overlap {fit.overlap:.0%}")
    if fit.correlation < _WEAK and motion != "flow":
        log.warning("only part of the scene follows this fit, as with tall relief or much change; try --motion flow")
    return described


def _placement(raster: Raster, reference: Raster) -> np.ndarray:
    """From the reference's pixel centres to the image's, as their georeferencing has it."""
    if raster.grid.crs != reference.grid.crs:
        raise InputError(
            f"{raster.name}: is in another CRS ({raster.grid}) than {reference.name} ({reference.grid}); "
            "use `orthorectify --like`"
        )
    half = Affine.translation(0.5, 0.5)
    return np.reshape(tuple(~half @ ~raster.grid.transform @ reference.grid.transform @ half), (3, 3))


def _grey(raster: Raster) -> Grey:
    """Three bands or fewer tell as much about position as all of them."""
    bands = luminance_bands(raster.bands)
    bands = bands[len(bands) // 2 - 1 :][:3] if len(bands) > 3 else bands
    return Grey(raster.grid.shape, lambda window: raster.read_float(window, bands).mean(0))


def _reduction(matrix: np.ndarray, base: Grey) -> tuple[float, float]:
    row, column = base.shape[0] / 2, base.shape[1] / 2
    return stretch(moved(matrix, column + np.array([0, 1, 0]), row + np.array([0, 0, 1])))


def _positions(
    matrix: np.ndarray, window: Window, flow: np.ndarray | None = None
) -> tuple[np.ndarray, tuple[int, int]]:
    """Where a window's pixels fall, counted from an origin near them so that float32 is precise enough."""
    x, y = (
        np.nan_to_num(moved(matrix, np.array(window.left), np.array(window.top))).clip(-1e6, 1e6).astype(int).tolist()
    )
    local = (
        np.array([[1, 0, -x], [0, 1, -y], [0, 0, 1]]) @ matrix @ [[1, 0, window.left], [0, 1, window.top], [0, 0, 1]]
    )
    rows, columns = np.indices(window.shape, np.float32, sparse=True)
    if flow is not None:
        columns, rows = columns + flow[0], rows + flow[1]
    return moved(local.astype(np.float32), columns, rows), (x, y)


def _warped(image: Grey, matrix: np.ndarray, base: Grey) -> Grey:
    """`image` as it looks on the base's grid."""
    dtype, reduction = np.dtype(np.float32), _reduction(matrix, base)
    sampler = Sampler(lambda part: image.read(part)[None], image.shape, 1, np.nan, dtype, np.nan, "bilinear", reduction)
    return Grey(base.shape, lambda window: sampler.sample(*_positions(matrix, window))[0][0])
