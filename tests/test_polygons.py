"""`polygons`, against GDAL's polygoniser and its sieve. All the maps are simulated."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapely
from pyogrio import raw
from rasterio import features

from matcli.errors import InputError, UsageError
from matcli.geo import patch_outlines, patches, vector_writing
from matcli.stages.areas import areas
from matcli.stages.polygons import polygons
from tests.class_maps import blotches, legend_file, small_disk, through_pipes
from tests.scenes import STRIPES, UTM, write
from tests.support import modules_loaded_by, rows_of

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(patch_outlines, "_RUNS_IN_BATCH", 700)
    monkeypatch.setattr(patches, "_RUNS_AT_ONCE", 500)
    monkeypatch.setattr(vector_writing, "_GEOPACKAGE_BATCH_BYTES", 40_000)  # About two of those batches.


def traced(ids, target="out.gpkg", grid=UTM, **options):
    polygons(write("map.tif", ids, tiled=True, **grid), target, **options)
    meta, _, shapes, columns = raw.read(target)
    return shapely.from_wkb(shapes), dict(zip(meta["fields"], columns, strict=True)) | {"crs": meta["crs"]}


def painted(shapes, fields, shape):
    return features.rasterize(zip(shapes, fields["class_id"], strict=True), shape, transform=UTM["transform"])


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("target", ["out.gpkg", "out.geojson"])
@pytest.mark.parametrize(
    ("shape", "blur"), [((40, 50), 0), ((60, 40), 0.7), ((520, 530), 12), ((1, 30), 0), ((9, 1), 0)]
)
def test_polygons_are_valid_and_equal_those_of_gdal(shape, blur, target):
    random = np.random.default_rng(shape[0])
    ids = blotches(shape, random, blur)
    ids[ids == 3] = 1  # With half of the pixels, this class has holes that touch each other at corners.
    ids[random.random(shape) < 0.2 * (blur < 1)] = 1
    shapes, fields = traced(ids, target)
    by_gdal = features.shapes(ids, ids > 0, transform=UTM["transform"])
    expected = [(shapely.geometry.shape(outline).normalize().wkb, value) for outline, value in by_gdal]
    assert sorted(zip(shapely.to_wkb(shapely.normalize(shapes)), fields["class_id"], strict=True)) == sorted(expected)
    assert shapely.is_valid(shapes).all() and fields["crs"] == UTM["crs"]
    assert fields["area"] == pytest.approx(shapely.area(shapes) / 0.9996**2, rel=1e-4)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("seed", range(4))
def test_small_patches_merge_and_leave_no_holes(seed):
    ids = blotches((60, 70), np.random.default_rng(seed), seed / 2).clip(1)
    ids[:5] = 0
    before, _ = traced(ids)
    shapes, fields = traced(ids, min_area=12)
    result = painted(shapes, fields, ids.shape)
    assert fields["area"].min() >= 12 and ((result > 0) == (ids > 0)).all() and shapely.is_valid(shapes).all()
    was_large = features.geometry_mask(before[shapely.area(before) >= 12], ids.shape, UTM["transform"], invert=True)
    assert (result == ids)[was_large].all()
    assert len(shapes) == len(list(features.shapes(result, result > 0))) < len(before)


def test_a_small_patch_joins_its_largest_neighbour_as_in_gdal(caplog):
    ids = np.pad(STRIPES[:, 5:55], ((0, 9), (0, 0)))
    ids[10:12, 14:16] = ids[30:32, 34:36] = ids[40, 3] = ids[65, 5] = 4
    shapes, fields = traced(ids, min_area=5)
    expected = features.sieve(ids, 5, mask=ids > 0)
    assert expected[65, 5] == 4 and "left out 1 " in caplog.text
    expected[65, 5] = 0
    assert (painted(shapes, fields, ids.shape) == expected).all()


def test_classes_have_names_and_the_areas_of_the_whole_map():
    grid = {"crs": "EPSG:4326", "transform": UTM["transform"].from_gdal(10, 0.1, 0, 60, 0, -0.1)}
    _, fields = traced(blotches((80, 80), np.random.default_rng(0)), grid=grid, legend=legend_file("é", "grass"))
    areas("map.tif", "areas.csv", legend="legend.csv")
    totals = {row["class"]: float(row["area"]) for row in rows_of(Path("areas.csv"))}
    assert {name: fields["area"][fields["class"] == name].sum() for name in ("é", "grass", "class 3")} == pytest.approx(
        totals
    )


def test_geojson_is_in_degrees_if_the_crs_has_no_code():
    grid = UTM | {"crs": "+proj=laea +lat_0=45 +lon_0=3 +x_0=500000 +y_0=5000000 +datum=WGS84"}
    shapes, fields = traced(STRIPES, "out.geojson", grid)
    assert fields["crs"] == "EPSG:4326" and shapely.total_bounds(shapes)[[0, 3]] == pytest.approx([3, 45])


@pytest.mark.parametrize("target", ["out.gpkg", "out.geojson"])
def test_an_empty_map_gives_an_empty_layer(target):
    assert len(traced(STRIPES * 0, target)[0]) == 0


def test_a_map_on_no_grid_is_traced_in_pixels():
    shapes, fields = traced(STRIPES, grid={})
    assert shapely.bounds(shapes[1]).tolist() == [20, 0, 40, 60] and np.isnan(fields["area"]).all()
    with pytest.raises(InputError, match="--min-area cannot be measured"):
        polygons("map.tif", "out.gpkg", min_area=3)
    with pytest.raises(UsageError, match="GeoPackage or GeoJSON"):
        polygons("map.tif", "out.shp")


def test_pipes_and_light_imports(monkeypatch, capfdbinary):
    write("map.tif", STRIPES, **UTM)
    result = json.loads(through_pipes(monkeypatch, capfdbinary, polygons))
    assert [feature["properties"]["class_id"] for feature in result["features"]] == [1, 2, 3]
    assert not {"torch", "numba"} & modules_loaded_by("polygons", "map.tif")


@pytest.mark.parametrize("share", [0.5, 0.95, 0.9999])
@pytest.mark.parametrize("target", ["p.gpkg", "p.geojson"])
def test_a_full_disk_leaves_no_output(target, share):
    polygons(write("map.tif", blotches((50, 50), np.random.default_rng(0), 0), **UTM), target)
    with small_disk(share * Path(target).stat().st_size), pytest.raises(InputError, match="free space"):
        polygons("map.tif", f"out/{target}")
    assert not list(Path("out").iterdir())
