import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from matcli.errors import InputError, listing
from matcli.geo.geotiffs import Layout, raster_output, write_raster
from matcli.geo.rasters import Raster, open_raster, single_pass
from matcli.io.bands import common_name, describe_bands, match_bands
from matcli.io.locations import Location, display_name
from matcli.io.metadata import provenance
from matcli.io.streams import seekable
from matcli.progress import log
from matcli.satellite.calibration import UNITS, calibration, read_constants, refuse_altered_product
from matcli.satellite.vendors.maxar_metadata import Metadata, metadata_of, read_metadata
from matcli.stages import stage_function
from matcli.tiles import Window, map_tiles


@stage_function
def radiance_calib(
    image: Location,
    output: Location | None = None,
    *,
    metadata: Location | None = None,
    to: str = "reflectance",
    table: Location | None = None,
    co: Mapping[str, str] | None = None,
) -> None:
    """Turn a Maxar image's digital numbers into top-of-atmosphere reflectance or radiance.

    `table` is a release of the built-in constants, such as "2016v0", or a CSV file of the caller's own.
    """
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(image))
        _refuse_other_units(raster)
        vendor = (
            read_metadata(stack.enter_context(seekable(metadata)), display_name(metadata))
            if metadata
            else metadata_of(raster)
        )
        if vendor is None:
            raise InputError(f"{raster.name}: has no IMD or XML file beside it or inside it; give one with --metadata")
        scratch = stack.enter_context(raster_output(output))
        refuse_altered_product(vendor)
        bands, release, constants = _band_names(raster, vendor), None, read_constants()
        if table and re.fullmatch(r"\d{4}v\d", str(table)):
            release = str(table)
            if release not in (releases := sorted({entry.table for entry in constants})):
                raise InputError(f"--table {release}: there is no such release; choose from {listing(releases)}")
        elif table:
            constants = read_constants(table)
        fit = calibration(vendor, bands, to, constants, release)
        if release and fit.table != release:
            log.info(f"{release} brought no new constants for these bands; using {fit.table}")
        negatives: list[int] = []

        def calibrated(tile: Window) -> np.ndarray:
            values, below_zero = fit.apply(raster.read(tile), raster.nodata)
            negatives.append(below_zero)
            return values

        angles, used = vendor.angles(), fit.table or Path(str(table)).name
        meta = raster.meta | {"kind": "raster", **provenance("radiance-calib", to=to, table=used), "units": UNITS[to]}
        meta |= {"calibration": {"table": used, "scale": fit.scale.tolist(), "offset": fit.offset.tolist()}}
        meta |= {"angles": angles, "vendor": vendor.fields}
        layout = Layout(raster.grid, np.dtype(np.float32), bands, np.nan, meta, like=raster, carries=raster)
        with single_pass([raster]):
            write_raster(scratch, layout, map_tiles(calibrated, raster.grid.shape, "calibrating"), co)
    if sum(negatives):
        log.info(f"{sum(negatives):,} values are below zero, as the darkest pixels can be; they are kept")


def _refuse_other_units(raster: Raster) -> None:
    units = raster.meta.get("units")
    if units not in (None, "DN", "8-bit"):
        raise InputError(f"{raster.name}: is calibrated already, to {units}; give the vendor's digital numbers")
    if raster.is_scaled:
        raise InputError(
            f"{raster.name}: has a band scale or offset, so it seems calibrated already; give the vendor's integers"
        )
    if units is None and raster.dtype.kind == "f":
        raise InputError(f"{raster.name}: holds floats, so it seems calibrated already; give the vendor's integers")


def _band_names(raster: Raster, vendor: Metadata) -> list[str]:
    """An image that names its bands may hold any of the product's; one that does not must hold them all, in order."""
    listed, named = vendor.band_names, raster.bands
    if not listed:
        raise InputError(
            f"{vendor.name}: has no BAND groups with an absCalFactor; give the vendor's complete IMD or XML"
        )
    if raster.dtype == np.uint8 and vendor.find("bitsPerPixel") not in (None, "8"):
        raise InputError(f"{raster.name}: has 8 bits, but its product had more; calibrate the image as delivered")
    if raster.has_own_names:
        if (matched := match_bands(listed, named)) is not None:
            return [listed[band] for band in matched]
        if any(common_name(name) in listed for name in named):
            raise InputError(
                f"{raster.name}: has {describe_bands(named)}, but {vendor.name} lists {listing(listed)}; "
                "name the bands alike, or give this image's own metadata"
            )
    if len(listed) != len(named):
        raise InputError(
            f"{raster.name}: has {len(named)} bands, but {vendor.name} lists {len(listed)} ({listing(listed)}); "
            "give this image's own metadata"
        )
    return listed
