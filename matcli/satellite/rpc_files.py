"""Reading RPCs from a file of their own, whatever it is called."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rasterio.errors import RasterioError

from matcli.errors import InputError
from matcli.geo.gdal_datasets import open_quietly
from matcli.geo.gdal_setup import gdal_settings
from matcli.io.locations import Location, display_name
from matcli.io.streams import seekable
from matcli.satellite.vendors.metadata_files import MAX_METADATA_BYTES

# GDAL reads RPC files only as sidecars, and knows them by their names. These are an image and its sidecar in each
# format: RPB, plain text, the XML that comes with WorldView images, and DIMAP's XML.
_SIDECAR_NAMES = (
    ("a.tif", "a.RPB"),
    ("b.tif", "b_RPC.TXT"),
    ("c.tif", "c.XML"),
    ("IMG_d_R1C1.tif", "RPC_d.XML"),
)


def read_rpc_file(source: Location) -> dict[str, str]:
    """Return GDAL's RPC metadata from an RPB, text or XML file, or from another image."""
    with gdal_settings(), seekable(source) as path:
        with suppress(RasterioError), open_quietly(path) as image:
            if tags := image.tags(ns="RPC"):
                return tags
        if path.is_file() and path.stat().st_size <= MAX_METADATA_BYTES:
            for image_name, sidecar_name in _SIDECAR_NAMES:
                if tags := _read_as_sidecar(path, image_name, sidecar_name):
                    return tags
    raise InputError(f"{display_name(source)}: holds no complete RPCs; give an .RPB, _RPC.TXT or RPC XML file")


def _read_as_sidecar(path: Path, image_name: str, sidecar_name: str) -> dict[str, str]:
    """Return the RPC metadata that GDAL finds for an empty image with a copy of the file beside it."""
    with TemporaryDirectory() as folder:
        image = Path(folder, image_name)
        open_quietly(image, "w", "GTiff", 1, 1, 1, dtype="uint8").close()
        shutil.copyfile(path, image.with_name(sidecar_name))
        with open_quietly(image) as dataset:
            return dataset.tags(ns="RPC")
