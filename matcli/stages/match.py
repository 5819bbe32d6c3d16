"""The `match` stage, which gives images the band statistics of a reference."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from matcli.datasets.sources import Source, open_sources
from matcli.errors import InputError, UsageError
from matcli.geo.geotiffs import Layout, raster_output, write_raster
from matcli.geo.rasters import Raster, open_raster
from matcli.imaging.matching import BandStatistics, band_sample, match_histograms, match_moments
from matcli.io.bands import describe_bands
from matcli.io.kinds import kind_of
from matcli.io.locations import Location, as_list, display_name
from matcli.io.metadata import provenance
from matcli.io.models import read_model
from matcli.progress import track
from matcli.satellite.calibration import units_of
from matcli.satellite.descriptions import carried_over
from matcli.scene.model import load_scene_model
from matcli.stages import stage_function
from matcli.tiles import map_tiles

_SAMPLED_PIXELS = 4_000_000  # From all the images of a set together.


@stage_function
def match(
    images: Location | Sequence[Location],
    ref: Location | Sequence[Location],
    output: Location | None = None,
    *,
    method: str = "moments",
    out_dir: Location | None = None,
    co: Mapping[str, str] | None = None,
) -> None:
    """Give `images` the band statistics of reference images, or of a scene model's training imagery.

    One mapping serves all the images, so their differences across views survive.

    Args:
        images: The images to change, all in the same units.
        ref: One scene model, or any number of reference images.
        output: The float32 GeoTIFF to write, for one image. None is standard output.
        method: "moments" transfers each band's mean and standard deviation, and "histogram" its whole distribution.
        out_dir: The folder to write to, for several images. Each keeps its name, with the suffix .tif.
        co: GeoTIFF creation options, such as {"COMPRESS": "ZSTD"}.
    """
    images = as_list(images)
    references = as_list(ref)
    if (out_dir is not None and output is not None) or (out_dir is None and len(images) > 1):
        raise UsageError("give -o for one image, or --out-dir for several")
    targets = [output] if out_dir is None else [Path(out_dir, Path(image).stem + ".tif") for image in images]
    commonest, count = Counter(str(target).lower() for target in targets).most_common(1)[0]
    if count > 1:
        raise InputError(f"{commonest}: two images would get this name; rename one")
    with ExitStack() as stack:
        sources = open_sources(stack, [*images, *references])
        image_sources = sources[: len(images)]
        names, units, wanted = _reference(sources[len(images) :])
        reference_name = display_name(references[0])
        present = _statistics(image_sources, names, reference_name)
        transfer = {"moments": match_moments, "histogram": match_histograms}[method]
        jobs = list(zip(image_sources, targets, strict=True))
        for (location, path, _), target in track(jobs, "matching", len(jobs)):
            with open_raster(location, path) as raster:
                bands = _bands_like(raster, names, reference_name)
                _, meta = carried_over(raster)
                meta |= {"kind": "raster", **provenance("match", method=method), "units": units}
                layout = Layout(raster.grid, np.dtype(np.float32), names, np.nan, meta, like=raster, tags_from=raster)
                with raster_output(target) as scratch:
                    _write(scratch, raster, bands, layout, lambda pixels: transfer(pixels, present, wanted), co)


def _write(
    path: Path,
    raster: Raster,
    bands: list[int],
    layout: Layout,
    transfer: Callable[[np.ndarray], np.ndarray],
    co: Mapping[str, str] | None,
) -> None:
    """Write `transfer` of the raster's `bands`, which takes and returns float32 bands x height x width."""
    parts = map_tiles(lambda tile: transfer(raster.read_float(tile, bands)), raster.grid.shape, "writing")
    write_raster(path, layout, parts, co)


def _reference(sources: Sequence[Source]) -> tuple[list[str], str | None, BandStatistics]:
    """Return the band names, units and statistics of a scene model's training imagery or of reference images."""
    location, path, _ = sources[0]
    if kind_of(path) == "model":
        if len(sources) > 1:
            raise UsageError("--ref takes one model, or any number of images")
        model = load_scene_model(read_model(path, display_name(location)))
        return model.imagery.used_bands, model.imagery.units, BandStatistics(model.mean, model.std, model.quantiles)
    with open_raster(location, path) as raster:
        names = [name.lower() for name in raster.bands]
        units = units_of(raster)
    return names, units, _statistics(sources, names, display_name(location))


def _statistics(sources: Sequence[Source], names: list[str], reference_name: str) -> BandStatistics:
    """Return the statistics of the named bands, from a sample of all the images' pixels."""
    samples = []
    units = set()
    for location, path, _ in track(sources, "sampling", len(sources)):
        with open_raster(location, path) as raster:
            units.add(units_of(raster))
            if len(units) > 1:
                raise InputError(f"{raster.name}: is in other units than the images before it; match them apart")
            bands = _bands_like(raster, names, reference_name)
            samples.append(band_sample(raster, bands, _SAMPLED_PIXELS // len(sources)))
    return BandStatistics.of(np.concatenate(samples, axis=1), display_name(sources[0][0]))


def _bands_like(raster: Raster, names: list[str], reference_name: str) -> list[int]:
    """Return which bands of `raster` are the reference's."""
    if (bands := raster.bands_like(names)) is not None:
        return bands
    raise InputError(
        f"{raster.name}: has {describe_bands(raster.bands)}, but {reference_name} has {describe_bands(names)}; "
        "use a reference with its bands, such as a model trained with --bands red,green,blue"
    )
