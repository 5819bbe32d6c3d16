"""Opening bands that lie in several files, perhaps at several resolutions, as one raster."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
import rasterio
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.io import DatasetReader, MemoryFile

from matcli.errors import InputError
from matcli.geo.gdal_datasets import check_usable, open_dataset
from matcli.geo.gdal_setup import gdal_settings
from matcli.geo.rasters import Grid, Raster
from matcli.io.archives import shown
from matcli.threads import thread_count
from matcli.tiles import TILE


class StoredBand(NamedTuple):
    """Where a band's pixels are: the band's name, the file that GDAL opens, and its number there, from 1."""

    name: str
    path: Path
    number: int = 1


@contextmanager
def open_stack(
    bands: Sequence[StoredBand], name: str, nodata: float | None = None, grid: Grid | None = None
) -> Iterator[Raster]:
    """Open bands that cover the same ground as one raster, through a VRT in memory.

    Args:
        bands: The bands, in order. A coarser band has its pixels repeated, so its values stay as they are.
        name: What messages call the raster.
        nodata: The stored number that marks a missing pixel.
        grid: A grid over the same ground to put the bands on. The default is the finest band's, with its RPCs.
    """
    with ExitStack() as stack:
        stack.enter_context(gdal_settings())
        paths = dict.fromkeys(band.path for band in bands)
        datasets = {path: stack.enter_context(open_dataset(str(path), shown(path))) for path in paths}
        finest = max(datasets.values(), key=lambda dataset: dataset.width)
        for band in bands:
            _check_fits(band, datasets[band.path], finest)
        grid = grid or Grid(finest.shape, finest.transform, finest.crs)
        # Threads with handles of their own would each decode a block that spans several tiles. One reader decodes it
        # once, and the JPEG 2000 decoder spreads that over the cores by itself.
        has_large_blocks = any(map(_has_large_blocks, datasets.values()))
        if has_large_blocks:
            stack.enter_context(rasterio.Env(GDAL_NUM_THREADS=thread_count()))
        root = _vrt_root(grid, finest.tags(ns="RPC"))
        for number, band in enumerate(bands, 1):
            element = _vrt_band(band, datasets[band.path], grid, nodata)
            block_side = str(2 * TILE if has_large_blocks else TILE)
            element.attrib |= {"band": str(number), "blockXSize": block_side, "blockYSize": block_side}
            root.append(element)
        vrt = stack.enter_context(MemoryFile(tostring(root, "unicode").encode(errors="surrogateescape"), ext="vrt"))
        raster = Raster(Path(vrt.name), vrt.name, name=name, has_one_reader=has_large_blocks)
        stack.callback(raster.close)
        raster.files = [file for dataset in datasets.values() for file in dataset.files]
        yield raster


def cover_same_ground(first: DatasetReader, second: DatasetReader) -> bool:
    """Return whether two rasters have the same CRS, and the same corners to within a hundredth of a pixel."""
    tolerance = min(*first.res, *second.res) / 100
    return first.crs == second.crs and np.allclose(first.bounds, second.bounds, rtol=0, atol=tolerance)


def _check_fits(band: StoredBand, dataset: DatasetReader, finest: DatasetReader) -> None:
    """Raise InputError unless a file has the band, on the ground of the others."""
    name = shown(band.path)
    check_usable(dataset, name)
    if band.number > dataset.count:
        raise InputError(f"{name}: has {dataset.count} bands, and lacks the {band.name} one; copy the delivery again")
    if not cover_same_ground(dataset, finest):
        raise InputError(f"{name}: covers other ground than {Path(finest.name).name}; give the bands as delivered")


def _has_large_blocks(dataset: DatasetReader) -> bool:
    """Return whether a block of the file may span several tiles. A mosaic's own blocks do not tell."""
    return dataset.driver != "GTiff" or max(dataset.block_shapes[0]) > TILE


def _vrt_root(grid: Grid, rpcs: dict[str, str]) -> Element:
    """Return the root element of a VRT file with this size, georeferencing and RPCs, for bands to be added to."""
    height, width = grid.shape
    root = Element("VRTDataset", rasterXSize=str(width), rasterYSize=str(height))
    if grid.crs and not grid.transform.is_identity:
        SubElement(root, "SRS").text = grid.crs.to_wkt()
        SubElement(root, "GeoTransform").text = ",".join(map(repr, grid.transform.to_gdal()))
    domain = SubElement(root, "Metadata", domain="RPC")
    for key, value in rpcs.items():
        SubElement(domain, "MDI", key=key).text = value
    return root


def _vrt_band(band: StoredBand, dataset: DatasetReader, grid: Grid, nodata: float | None) -> Element:
    """Return a VRT band that stretches a file's band over the grid."""
    element = Element("VRTRasterBand", dataType=typename_fwd[dtype_rev[dataset.dtypes[band.number - 1]]])
    SubElement(element, "Description").text = band.name
    if nodata is not None:
        SubElement(element, "NoDataValue").text = str(nodata)
    source = SubElement(element, "SimpleSource")
    SubElement(source, "SourceFilename").text = str(band.path)
    SubElement(source, "SourceBand").text = str(band.number)
    for tag, (height, width) in (("SrcRect", dataset.shape), ("DstRect", grid.shape)):
        SubElement(source, tag, xOff="0", yOff="0", xSize=str(width), ySize=str(height))
    return element
