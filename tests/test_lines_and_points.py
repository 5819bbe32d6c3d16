"""Labels that are lines and points, alone or in layers beside polygons."""

import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import shapely
from affine import Affine
from pyogrio import raw
from pyproj import Geod, Transformer
from rasterio import features
from shapely import GeometryCollection, LineString, MultiLineString, MultiPoint, Point, box

from matcli.errors import InputError
from matcli.geo.mask_files import open_mask
from matcli.geo.rasters import open_raster
from matcli.stages.evaluate import evaluate
from matcli.stages.grid import grid as make_grid
from matcli.stages.info import info
from matcli.stages.labels import labels
from matcli.stages.predict import predict
from matcli.stages.train import train
from matcli.tiles import Window, tiles
from tests.scenes import STRIPES, UTM, read, striped_scene, write

pytestmark = pytest.mark.usefixtures("here")
ROOF = (box(0, 0, 10, 10), "roof")
ROAD = (LineString([(0.5, 20.5), (29.5, 20.5)]), "road")
TREE = (Point(40.5, 40.5), "tree")


def layer(*items, file="a.gpkg", name="labels", field="class", crs=UTM["crs"]):
    """Add a layer. Each item is a shape in pixels of the UTM grid, and its class."""
    shapes, classes = zip(*items, strict=True)
    to_crs = Transformer.from_crs(UTM["crs"], crs, always_xy=True).transform
    placed = shapely.transform(shapes, lambda x, y: to_crs(*(UTM["transform"] @ (x, y))), interleaved=False)
    types = {shape.geom_type for shape in shapes}
    settings = {"geometry_type": types.pop() if len(types) == 1 else "Unknown", "append": Path(file).exists()}
    raw.write(file, shapely.to_wkb(placed), [np.array(classes, object)], [field], layer=name, crs=crs, **settings)
    return file


def burnt(file, **options):
    labels(file, "out.tif", like=write("grid.tif", STRIPES, **UTM), **options)
    return read("out.tif")


def areas(file="a.gpkg", **options):
    ids = burnt(file, **options)
    found = {one["name"]: np.sum(ids == one["id"]) for one in info("out.tif", os.devnull)["classes"]}
    return {name: area for name, area in found.items() if area}


@pytest.mark.parametrize("seed", range(3))
def test_lines_and_points_take_the_pixels_that_shapely_and_gdal_give(seed):
    random = np.random.default_rng(seed)
    shapes = [*map(LineString, random.uniform(-20, 80, (4, 3, 2))), *map(Point, random.uniform(-5, 65, (20, 2)))]
    found = burnt(layer(*((shape, "a") for shape in shapes))) > 0
    rows, columns = np.indices(STRIPES.shape)
    assert (found == shapely.intersects(box(columns, rows, columns + 1, rows + 1), GeometryCollection(shapes))).all()
    assert (found == features.rasterize(shapes, STRIPES.shape, all_touched=True)).all()


def test_what_lies_on_an_edge_takes_one_pixel_and_no_more():
    shapes = [Point(0, 0), LineString([(10, 5), (20, 5)]), LineString([(30, 20), (30, 10)])]
    expected = np.zeros(STRIPES.shape)
    expected[0, 0] = expected[5, 10:20] = expected[10:20, 30] = expected[range(40, 50), range(40, 50)] = 1
    assert (burnt(layer(*((shape, "a") for shape in [*shapes, LineString([(50, 50), (40, 40)])]))) == expected).all()


def test_the_tiling_changes_nothing():
    random = np.random.default_rng(0)
    corners = random.integers(-20, 140, (30, 3, 2)) / 2  # Many of them lie on the edges of pixels and tiles.
    shapes = [*map(LineString, corners), *map(Point, corners[:, 0] + 1), box(5, 5, 40, 40)]
    file = layer(*((shape, "abcde"[number % 5]) for number, shape in enumerate(shapes)))
    with ExitStack() as stack:
        mask = open_mask(stack, file, stack.enter_context(open_raster(write("grid.tif", STRIPES, **UTM))), {})
        whole = mask.read(Window(0, 0, *STRIPES.shape))
        for size in ((7, 11), (1, 60), (60, 1)):
            assert all((mask.read(tile) == whole[:, *tile.slices()]).all() for tile in tiles(STRIPES.shape, size))


@pytest.mark.parametrize("file", ["a.gpkg", "a.geojson"])
def test_points_cover_lines_and_lines_cover_polygons(file):
    nested = GeometryCollection([box(30, 30, 32, 32), GeometryCollection([MultiPoint([(50.5, 50.5), (55.5, 50.5)])])])
    lines = MultiLineString([[(0.5, 2.5), (19.5, 2.5)], [(0.5, 4.5), (4.5, 4.5)]])
    layer((MultiPoint([(1.5, 2.5), (8.5, 8.5)]), "tree"), (lines, "road"), ROOF, (nested, "pond"), file=file)
    assert areas(file) == {"tree": 2, "road": 24, "roof": 84, "pond": 6}


def test_three_layers_in_any_crs_are_one_set_of_labels():
    layer(TREE, name="points", field="Class", crs="EPSG:4326")
    layer(ROAD, name="lines", crs="EPSG:3857")
    assert areas() == {"tree": 1, "road": 30}
    raw.write("a.gpkg", np.array([], object), [], [], layer="empty", geometry_type="Polygon", crs="EPSG:4326")
    assert areas() == {"tree": 1, "road": 30}
    layer(ROOF, name="polygons")
    assert areas() == {"tree": 1, "road": 30, "roof": 100}
    assert areas(layer="Lines") == {"road": 30} and areas(layer="polygons") == {"roof": 100}
    with pytest.raises(InputError, match=r"no layer 'roads'.*points, lines"):
        areas(layer="roads")
    layer(TREE, name="checks")
    with pytest.raises(InputError, match=r"points in the layers points, checks.*--layer"):
        areas()


@pytest.mark.parametrize(
    ("own", "other", "legend", "cause"),
    [
        ("class", "name", None, "no field 'class'"),
        ("class", "material", None, "no field 'class'"),
        ("name", "name", None, "may be no classes"),
        ("class", "class", "legend.csv", "no class of --legend"),
    ],
)
def test_unrelated_layers_are_left_out_with_the_cause(own, other, legend, cause, caplog):
    Path("legend.csv").write_text("id,name\n1,roof\n")
    layer(TREE, name="places", field=other)
    layer(ROOF, field=own)
    layer(ROAD, name="streets", field=other)
    assert areas(legend=legend) == {"roof": 100} and cause in caplog.text and "streets" in caplog.text


def test_held_out_lines_and_points_are_whole():
    starts = [(x + 0.5, y + 0.5) for x in range(0, 60, 5) for y in range(0, 60, 5)]
    items = [(Point(x, y), "a") for x, y in starts] + [
        (LineString([(x, y + 2), (x + 3, y + 2)]), "b") for x, y in starts
    ]
    ids, use = burnt(layer(*items), test=0.3)
    assert all(0.2 < np.mean(use[ids == number] == 2) < 0.4 for number in (1, 2))
    assert not np.ptp(use[ids == 2].reshape(-1, 4), axis=1).any()


def test_a_buffer_is_in_metres_even_on_a_grid_of_degrees():
    longitude, latitude = Transformer.from_crs(UTM["crs"], 4326, always_xy=True).transform(*UTM["transform"] @ (0, 0))
    transform = Affine(1e-5, 0, longitude - 30.3e-5, 0, -1e-5, latitude + 30.3e-5)
    like = write("degrees.tif", STRIPES, crs="EPSG:4326", transform=transform)
    labels(layer((Point(0, 0), "a")), "out.tif", like=like, buffer=15)
    rows, columns = np.indices(STRIPES.shape) + 0.5
    centre = np.full_like(rows, longitude), np.full_like(rows, latitude)
    metres = Geod(ellps="WGS84").inv(*centre, *(transform @ (columns, rows)))[2]
    assert ((read("out.tif") > 0) == (metres < 15))[np.abs(metres - 15) > 0.05].all()


def test_a_buffer_leaves_polygons_alone_and_loses_no_point():
    layer(ROOF, (Point(5.5, 5.5), "tree"), (Point(40.1, 40.1), "pond"))
    assert areas(buffer=0.1) == {"roof": 99, "tree": 1, "pond": 1}
    assert areas(buffer=1.2) == {"roof": 95, "tree": 5, "pond": 4}


def test_a_model_is_trained_on_lines_and_scored_on_points():
    write("a.tif", striped_scene(), **UTM)
    layer(*((LineString([(x, 0.5), (x + 9, 29.5)]), str(x // 20 + 1)) for x in (5, 25, 45)))
    Path("scene.csv").write_text("path,mask\na.tif,a.gpkg\n")
    train("scene.csv", "m", arch="pixelnet", steps=50)
    predict("a.tif", "m", "map.tif")
    points = layer(*((Point(x + 0.5, 50.5), str(x // 20 + 1)) for x in range(0, 60, 5)), file="points.shp")
    metrics = evaluate("map.tif", os.devnull, truth=points)
    assert (metrics["n"], metrics["pixel_accuracy"]) == (12, 1)


def test_areas_of_interest_and_outlines_are_polygons_only():
    image = write("a.tif", STRIPES, **UTM)
    with pytest.raises(InputError, match="holds no polygon"):
        make_grid(image, "grid.tif", aoi=layer(ROAD, TREE), res=1)
    with pytest.raises(InputError, match="holds no polygon"):
        labels("a.gpkg", "out.gpkg", from_map=image)
    mixed = layer((GeometryCollection([ROOF[0], TREE[0]]), "roof"), ROAD, file="b.gpkg")
    make_grid(image, "grid.tif", aoi=mixed, res=1)
    assert read("grid.tif").shape == (10, 10)
