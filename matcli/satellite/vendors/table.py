"""The table of vendors. `--help` reads it, so it imports none of their modules."""

from typing import NamedTuple


class Vendor(NamedTuple):
    """One row of the table.

    Attributes:
        product_class: The vendor's subclass of `Product`, as "module:Class".
        satellites: The satellites that it covers, for help and messages.
        metadata_file: What its metadata file is called, for help and messages.
    """

    product_class: str
    satellites: str
    metadata_file: str


# The keys are stored in rasters, so they never change. Vendors are tried in this order. Keep Maxar last: it claims
# every file whose name has a tile number such as R1C1, which other vendors use too.
VENDORS = {
    "maxar": Vendor(
        "matcli.satellite.vendors.maxar.product:MaxarProduct", "WorldView, GeoEye-1, QuickBird", "IMD or XML file"
    ),
}

# The vendor of a raster whose tag holds metadata but names no vendor, as versions 0.1.0 and 0.2.0 wrote it.
DEFAULT_VENDOR = "maxar"


def supported_vendors() -> str:
    """Return each vendor's satellites and metadata file as a phrase for help and messages."""
    return "; ".join(f"{vendor.satellites} ({vendor.metadata_file})" for vendor in VENDORS.values())
