"""The `align` stage, which registers one image on another."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from matcli.errors import InputError
from matcli.geo.geotiffs import Layout, fill_value, raster_output, write_raster
from matcli.geo.grids import cell_sides
from matcli.geo.rasters import Raster
from matcli.imaging.grey import Correlation, transform_points
from matcli.imaging.registration.alignment import Alignment, fit_motion
from matcli.imaging.registration.lucas_kanade import RegistrationError
from matcli.imaging.registration.rasters import grey_bands
from matcli.imaging.warping import Sampler
from matcli.io import streams
from matcli.io.locations import Location
from matcli.io.metadata import FitReport, provenance
from matcli.io.streams import write_json
from matcli.progress import log
from matcli.satellite.descriptions import carried_over
from matcli.satellite.images import open_image
from matcli.stages import stage_function
from matcli.tiles import TILE, Window, map_tiles, tile_side

_FLOW_TILE = 2 * TILE
_WEAK_CORRELATION = 0.3  # Below this, the user is warned that one matrix does not fit the scene.
_SUSPECT_SHIFT = 10  # In metres. The RPCs of today's satellites are better than this.


@stage_function
def align(
    image: Location,
    ref: Location,
    output: Location | None = None,
    *,
    motion: str | None = None,
    keep_unmatched: bool = False,
    resampling: str = "cubic",
    report: Location | None = None,
    co: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Register `image` on `ref`, and write it on the reference's grid.

    Args:
        image: The raster, delivery or photo to move.
        ref: The raster, delivery or photo to match. If both are on a map, they may have any grids.
        output: The GeoTIFF to write. None is standard output.
        motion: "translation", "affine", "homography", or "flow", which also moves each pixel by itself. The default is
            a homography between photos. Between maps it is a translation, or flow if one shift does not fit.
        keep_unmatched: If two maps cannot be registered, leave the image where its georeferencing puts it.
        resampling: "nearest", "bilinear" or "cubic".
        report: A JSON file to write the fit to.
        co: GeoTIFF creation options, such as {"COMPRESS": "ZSTD"}.

    Returns:
        The fit: the 3 x 3 `matrix` from the reference's pixels to the image's, its `correlation` and `overlap`, the
        `final_correlation` of the result with the reference, and the settings.
    """
    streams.require_distinct_outputs(report, output)
    with ExitStack() as stack:
        raster, reference = (stack.enter_context(open_image(source)) for source in (image, ref))
        scratch = stack.enter_context(raster_output(output))
        report_scratch = stack.enter_context(streams.output(report)) if report is not None else None
        alignment = _alignment(raster, reference, motion, keep_unmatched)
        fit = alignment.fit
        fill = fill_value(raster.dtype, raster)
        reduction = alignment.warp.reduction
        sampler = Sampler(
            raster.read, raster.grid.shape, len(raster.bands), raster.nodata, raster.dtype, fill, resampling, reduction
        )
        grey = grey_bands(raster)
        correlations: dict[Window, Correlation] = {}

        def render(tile: Window) -> np.ndarray:
            pixels = sampler.sample(*alignment.positions(tile))[0]
            moved = np.where(pixels[grey] == fill, np.float32("nan"), pixels[grey]).mean(0)
            correlations[tile] = Correlation.of(alignment.base.read(tile), moved)
            return pixels

        result: FitReport = {
            "matrix": alignment.warp.matrix.tolist(),
            "correlation": fit.correlation if fit else None,
            "overlap": fit.overlap if fit else 0,
        }
        made_by = provenance("align", motion=alignment.motion, resampling=resampling)
        bands, meta = carried_over(raster)
        meta |= {"kind": "raster", **made_by, "fit": result}
        layout = Layout(
            reference.grid, raster.dtype, bands, fill, meta, like=reference, tags_from=raster, keeps_scale=True
        )
        side = _FLOW_TILE if alignment.flow_levels and max(reduction) < 2 else tile_side(max(reduction))
        write_raster(scratch, layout, map_tiles(render, reference.grid.shape, "aligning", (side, side)), co)
        final = Correlation.pooled(correlations[tile] for tile in sorted(correlations))
        described = {"kind": "fit", **made_by, **result, "final_correlation": None if math.isnan(final) else final}
        if report_scratch:
            write_json(report_scratch, described)
        _log_fit(alignment, final, motion, was_raw="source_rpc" in raster.meta | reference.meta)
    return described


def _alignment(raster: Raster, reference: Raster, motion: str | None, keep_unmatched: bool) -> Alignment:
    """Return how to move the raster onto the reference, or raise InputError if they cannot be registered."""
    unmoved = Alignment.unmoved(raster, reference)
    try:
        return fit_motion(unmoved, motion)
    except RegistrationError as error:
        cause = f"{raster.name}: cannot be registered on {reference.name}: {error}"
        if not (keep_unmatched and unmoved.warp.is_on_map):
            raise InputError(f"{cause}; check that they show the same ground, or try another --motion") from error
        log.warning(f"{cause}; it stays where its georeferencing puts it")
        return unmoved


def _log_fit(alignment: Alignment, final: float, wanted_motion: str | None, was_raw: bool) -> None:
    """Report the fit, and warn of what it suggests. `was_raw` says whether `orthorectify` placed an image by RPCs."""
    if not (fit := alignment.fit):
        return
    grid = alignment.warp.reference
    centre = np.array(grid.shape[::-1]) / 2
    shift = transform_points(fit.matrix, *centre) - centre
    flow = " and flow" if alignment.flow_levels else ""
    log.info(f"shift {shift[0]:+.2f}, {shift[1]:+.2f} px{flow}; correlation {final:.2f}; overlap {fit.overlap:.0%}")
    has_tried_flow = wanted_motion == "flow" or (wanted_motion is None and alignment.warp.is_on_map)
    if fit.correlation < _WEAK_CORRELATION and not has_tried_flow:
        log.warning("only part of the scene follows this fit, as with tall relief or much change; try --motion flow")
    if was_raw and grid.crs and (metres := math.hypot(*shift * cell_sides(grid))) >= _SUSPECT_SHIFT:
        log.warning(
            f"the views lay {metres:.0f} m apart, which suggests a wrong height datum, and then the reference is "
            "misplaced too; check the --geoid or --height that they were orthorectified with"
        )
