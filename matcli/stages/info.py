"""The `info` stage, which describes any file that matcli reads or writes."""

import math
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matcli.datasets.layouts import detect_layout
from matcli.datasets.sources import Source, as_manifest, open_sources
from matcli.errors import InputError
from matcli.geo.annotations.recognition import is_drawn_export
from matcli.io import streams
from matcli.io.archives import archive_format, files_below
from matcli.io.kinds import may_be_raster
from matcli.io.locations import Location, display_name, file_states
from matcli.io.protection import note_read
from matcli.io.streams import read_json, write_json
from matcli.satellite.vendors.table import is_metadata_name
from matcli.stages import stage_function
from matcli.tables.manifests import Manifest, files_read
from matcli.tables.splits import sample_of

if TYPE_CHECKING:
    from matcli.geo.rasters import Raster

# The entries of a raster's description that are too long to print.
_BULKY_KEYS = ("vendor", "source_rpc", "trained_pixels", "footprints")
_WEIGHT_LISTS = ("graph_weights", "int8_weights")  # Likewise for a model.


@stage_function
def info(file: Location, output: Location | None = None) -> dict[str, Any]:
    """Say what a file or a folder is and how it was made, as JSON.

    Args:
        file: A raster, photo, model, manifest, feature or histogram file, JSON file, folder of data, or a
            vendor's delivery.
        output: The JSON file to write. None is standard output.

    Returns:
        The description. Its `kind` says what the file is, and its other keys depend on that.
    """
    with ExitStack() as stack:
        scratch = stack.enter_context(streams.output(output))
        description = _describe(open_sources(stack, [file])[0])
        write_json(scratch, description)
    return description


def _describe(source: Source) -> dict[str, Any]:
    """Describe any input, and load only the modules that its kind needs."""
    location, path, kind = source
    name = display_name(location)
    if _may_be_delivery(source) and (delivery := _describe_delivery(location, path)):
        return delivery
    if kind == "model":
        from matcli.io.models import read_model

        return {key: value for key, value in read_model(path, name).meta.items() if key not in _WEIGHT_LISTS}
    if kind == "arrays":
        return _describe_arrays(location, path)
    if kind == "photo":
        return _describe_image(location, path)
    if kind == "json":
        content = read_json(path, name)
        if "kind" in content:
            return content
        if not is_drawn_export(path):
            return {"kind": "json", "keys": list(content) if isinstance(content, dict) else []}
    try:
        manifest = as_manifest(*source)
    except InputError:  # GDAL is asked last, since it takes longer to load than a table takes to describe.
        from matcli.geo.gdal_datasets import is_raster

        if not is_raster(*source):
            raise
        return _describe_raster(location, path)
    note_read(filter(None, files_read([], manifest)), keep=False)
    if kind == "folder":
        return {"kind": "folder", "layout": detect_layout(path), **_row_counts(manifest)}
    states = file_states(files_read([], manifest))
    return {
        "kind": "predictions" if "pred" in manifest.columns else "manifest",
        **_row_counts(manifest),
        "files": states,
    }


def _describe_arrays(location: Location, path: Path) -> dict[str, Any]:
    """Describe an .npz file of angular histograms or of features."""
    from matcli.io.arrays import array_names

    if "hist" in array_names(path):
        from matcli.geo.segments import HISTOGRAMS, read_histograms

        histograms = read_histograms(path, display_name(location))
        edges = {"coarse_edges": histograms.coarse_edges.tolist(), "fine_edges": histograms.fine_edges.tolist()}
        return {"kind": HISTOGRAMS, **histograms.meta, "segments": len(histograms.hist) - 1, **edges}
    from matcli.tables.features import read_features

    file = read_features(path, location)
    return {"kind": "features", **file.meta, "dimensions": file.vectors.shape[1], **_row_counts(file.manifest)}


def _describe_image(location: Location, path: Path) -> dict[str, Any]:
    """Describe a differential image, a photo or a raster."""
    from matcli.imaging.difference_files import describe_difference

    if difference := describe_difference(path):
        return dict(difference)
    if not may_be_raster(path):
        from matcli.io.photos import describe_photo

        return {"kind": "photo", **describe_photo(path)}
    return _describe_raster(location, path)


def _may_be_delivery(source: Source) -> bool:
    """Return whether an input is a vendor's metadata file or holds one. This does not load GDAL."""
    _, path, kind = source
    if kind == "folder":
        has_deliveries = detect_layout(path) == "folders"
    else:
        has_deliveries = archive_format(path) is not None and path.suffix.lower() != ".npz"
    return any(is_metadata_name(file.name) for file in (files_below(path) if has_deliveries else [path]))


def _describe_delivery(location: Location, path: Path) -> dict[str, Any] | None:
    """Describe the image of a delivery. A folder of several gives None, since it is described as any folder is."""
    from matcli.satellite.images import SeveralImages, enter_image
    from matcli.satellite.vendors.lookup import product_of, why_not_calibratable

    with ExitStack() as stack:
        try:
            raster = enter_image(stack, location, path, vendor_masks=False)
        except SeveralImages:
            if path.is_dir():
                return None
            raise
        description = _raster_description(raster)
        if product := product_of(raster):
            with suppress(InputError):  # Only calibration needs the time, and then says that it is missing.
                description["acquired"] = product.acquired().isoformat()
            description |= {"cloud_cover": product.cloud_cover, "level": product.level}
        return description | {"not_calibratable": why_not_calibratable(raster)}


def _describe_raster(location: Location, path: Path) -> dict[str, Any]:
    """Open a raster and describe it."""
    from matcli.geo.rasters import open_raster

    with open_raster(location, path) as raster:
        return _raster_description(raster)


def _raster_description(raster: Raster) -> dict[str, Any]:
    """Describe a raster by its own description, its grid and bands, and its vendor's metadata."""
    from matcli.satellite.descriptions import carried_over
    from matcli.satellite.vendors.lookup import stored_product

    bands, meta = carried_over(raster)
    product = stored_product(meta, raster.name)
    grid = raster.grid
    nodata = raster.declared_nodata if math.isnan(raster.nodata) else raster.nodata
    return {
        "kind": "raster",
        **{key: value for key, value in meta.items() if key not in _BULKY_KEYS},
        "width": grid.shape[1],
        "height": grid.shape[0],
        "dtype": raster.dtype.name,
        "bands": bands,
        "nodata": _json_number(nodata),
        **({"scales": raster.scales.tolist(), "offsets": raster.offsets.tolist()} if raster.is_scaled else {}),
        "crs": grid.crs.to_string() if grid.crs else None,
        "transform": list(grid.transform[:6]) if grid.crs else None,
        "has_rpcs": bool(raster.dataset.tags(ns="RPC")),
        "satellite": product.satellite if product else None,
        "files": file_states(raster.files),
    }


def _json_number(value: float) -> float | str | None:
    """Return a number in a form that JSON can hold: None for NaN, and "inf" for either infinity."""
    if math.isnan(value):
        return None
    return value if math.isfinite(value) else "inf"


def _row_counts(manifest: Manifest) -> dict[str, Any]:
    """Count a manifest's rows and physical samples, and its rows of each class and of each split."""
    rows = 0
    samples = set()
    counts: dict[str, Counter[str]] = {"label": Counter(), "split": Counter()}
    for row in manifest:
        rows += 1
        samples.add(sample_of(row, rows))
        for column, count in counts.items():
            if row.get(column):
                count[row[column]] += 1
    classes, splits = (dict(sorted(count.items())) for count in counts.values())
    return {"n": rows, "columns": manifest.columns, "samples": len(samples), "classes": classes, "splits": splits}
