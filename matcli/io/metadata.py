"""The JSON descriptions that matcli's files carry. docs/formats.md explains the keys.

A file may come from an earlier version or from another program, so a reader must allow for any key to be missing.
"""

from typing import Any, TypedDict

from matcli import __version__


class Provenance(TypedDict):
    """Which stage made a file, in which version and with which settings."""

    stage: str
    version: str
    settings: dict[str, Any]


def provenance(stage: str, **settings: Any) -> Provenance:
    """Return what a file that is written now says about its making."""
    return {"stage": stage, "version": __version__, "settings": settings}


class FileMeta(TypedDict, total=False):
    """What all descriptions have: the kind of file, and its provenance."""

    kind: str
    stage: str
    version: str
    settings: dict[str, Any]


class LegendItem(TypedDict):
    """One class of a label raster, a map or a scene model."""

    id: int
    name: str
    color: str


class FitReport(TypedDict):
    """How one image was registered on another."""

    matrix: list[list[float]]
    correlation: float | None
    overlap: float


class ImageryLink(TypedDict):
    """An image that a map was made from: its path from the map's folder, or else its name, and its file's size."""

    path: str
    bytes: int


class RasterMeta(FileMeta, total=False):
    """The `MATCLI` tag of a GeoTIFF."""

    simulated: bool
    # Of imagery.
    units: str | None
    angles: dict[str, float]
    vendor: dict[str, str]
    calibration: dict[str, Any]
    fit: FitReport
    source_rpc: dict[str, Any]
    # Of a grid.
    ground_height: float
    # Of labels and maps.
    classes: list[LegendItem]
    is_split: bool
    footprints: list[dict[str, Any]]
    trained_pixels: list[list[int]]
    imagery: list[ImageryLink]


class FeatureMeta(FileMeta, total=False):
    """The description of a feature file."""

    arch: str
    fingerprint: str
    colour_features: int | None
    language_model: str


class HistogramMeta(FileMeta, total=False):
    """The description of a file of angular histograms."""

    units: str | None
    bands: list[str]
    superpixels: str


class HistogramBins(TypedDict):
    """What a scene model remembers of the histograms that it takes."""

    coarse_edges: list[float]
    fine_edges: list[float]
    units: str | None
    bands: list[str]


class SuperpixelSettings(TypedDict, total=False):
    """The options of `superpixel` with which a scene model's training superpixels were made."""

    size: float
    compactness: float


class DifferenceMeta(FileMeta, total=False):
    """The description of a differential image. Version 0.2.0 wrote `sources` in place of `photos`."""

    fit: FitReport
    photos: list[str]
    bits: int | None
    sources: str


class ModelMeta(FileMeta, total=False):
    """The header of a model file."""

    format: int
    arch: str
    classes: list[str]
    bands: list[str]
    training: dict[str, Any]
    fingerprint: str | None
    # Of a photo model.
    encoder: dict[str, Any] | None
    preprocessing: dict[str, Any]
    precisions: list[str]
    graph_weights: list[str]
    int8_weights: list[str]
    prefers_int8: bool
    pools_regions: bool
    classifier: str
    descriptions: dict[str, str]
    embedded_texts: list[str]
    # Of a scene model.
    legend: list[LegendItem]
    units: str | None
    imagery: dict[str, Any]
    histograms: HistogramBins | None
    superpixels: SuperpixelSettings
    example_shape: tuple[int, int] | None
    network: dict[str, Any]
    # Of a manifold.
    usual_distance: float
    order: list[str]
