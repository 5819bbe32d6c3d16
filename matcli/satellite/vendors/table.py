"""The table of vendors. `--help` reads it, so it imports none of their modules."""

import re
from typing import NamedTuple


class Vendor(NamedTuple):
    """One row of the table.

    Attributes:
        product_class: The vendor's subclass of `Product`, as "module:Class".
        satellites: The satellites that it covers, for help and messages.
        metadata_file: What its metadata file is called, for help and messages.
        metadata_name: A regular expression for that file's name, by which `info` knows a delivery.
    """

    product_class: str
    satellites: str
    metadata_file: str
    metadata_name: str = "(?!)"


# The keys are stored in rasters, so they never change. Vendors are tried in this order. Keep Maxar last: it claims
# every file whose name has a tile number such as R1C1, which other vendors use too.
VENDORS = {
    "airbus": Vendor(
        "matcli.satellite.vendors.airbus:AirbusProduct",
        "Pléiades, Pléiades Neo, SPOT 6 and 7",
        "DIM file",
        r"DIM_.+\.XML",
    ),
    "landsat": Vendor(
        "matcli.satellite.vendors.landsat:LandsatProduct", "Landsat 4 to 9", "MTL file", r".+_MTL\.(txt|xml)"
    ),
    "sentinel-2": Vendor(
        "matcli.satellite.vendors.sentinel2:Sentinel2Product", "Sentinel-2", "MTD file", r"MTD_MSIL(1C|2A)\.xml"
    ),
    "planet": Vendor(
        "matcli.satellite.vendors.planet:PlanetProduct",
        "PlanetScope",
        "metadata.xml",
        r".+_(Analytic|Visual).*_metadata.*\.xml",
    ),
    "maxar": Vendor(
        "matcli.satellite.vendors.maxar.product:MaxarProduct",
        "WorldView, Legion, GeoEye-1, QuickBird",
        "IMD or XML file",
        r".+\.IMD|.+-[PMAS]\d[A-Z]S-.+\.XML",
    ),
}

# The vendor of a raster whose tag holds metadata but names no vendor, as versions 0.1.0 and 0.2.0 wrote it.
DEFAULT_VENDOR = "maxar"


def is_metadata_name(name: str) -> bool:
    """Return whether a file is named as some vendor's metadata is."""
    return any(re.fullmatch(vendor.metadata_name, name, re.IGNORECASE) for vendor in VENDORS.values())


def supported_vendors() -> str:
    """Return each vendor's satellites and metadata file as a phrase for help and messages."""
    return "; ".join(f"{vendor.satellites} ({vendor.metadata_file})" for vendor in VENDORS.values())
