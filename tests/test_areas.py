"""`areas`, against closed forms, pyproj's geodesic areas and brute-force counts. All the maps are simulated."""

import json
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from pyogrio import raw
from pyproj import Geod, Transformer

from matcli.errors import InputError, UsageError
from matcli.stages.areas import areas
from matcli.stages.evaluate import evaluate
from tests.class_maps import blotches, legend_file, on_ground, through_pipes
from tests.scenes import STRIPES, UTM, polygons, shifted, write
from tests.support import modules_loaded_by, rows_of

pytestmark = pytest.mark.usefixtures("here")
UTM_PIXEL = 1 / 0.9996**2  # The area on the ground of a pixel of 1 m, at the middle of a UTM zone.


def measured(*maps, **options):
    areas(list(maps), "out.csv", **options)
    return rows_of(Path("out.csv"))


def column(rows, name):
    return [float(row[name] or "nan") for row in rows]


def zones_file(shapes, path="zones.gpkg", crs=UTM["crs"], **fields):
    """`shapes` are in pixels of the UTM grid."""
    mover = Transformer.from_crs(UTM["crs"], crs, always_xy=True)
    placed = shapely.transform(on_ground(np.array(shapes, object)), mover.transform, interleaved=False)
    raw.write(path, shapely.to_wkb(placed), list(fields.values()), list(fields), crs=crs, geometry_type="Unknown")
    return path


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:32631", Affine(30, 0, 800_000, 0, -30, 5_000_000)),
        ("EPSG:32631", Affine(3, 2, 500_000, 1, -3, 5_000_000)),
        ("EPSG:4326", Affine(0.05, 0, 170, 0, -0.05, 70)),
        ("EPSG:3857", Affine(2000, 0, 0, 0, -2000, 9_000_000)),
        ("EPSG:2263", Affine(2, 0, 1_000_000, 0, -2, 200_000)),
        ("EPSG:3413", Affine(1000, 0, -100_000, 0, -1000, 100_000)),
    ],
    ids=["utm", "sheared", "degrees", "web-mercator", "feet", "pole"],
)
def test_areas_are_those_on_the_ellipsoid_and_those_of_evaluate(crs, transform):
    ids = np.ones((600, 530), np.uint8)
    ids[:200] = 2
    rows = measured(write("map.tif", ids, crs=crs, transform=transform))
    to_degrees = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    expected = []
    for top, bottom in [(200, 600), (0, 200)]:
        ring = shapely.get_coordinates(shapely.box(0, top, 530, bottom).segmentize(1))
        expected.append(abs(Geod(ellps="WGS84").polygon_area_perimeter(*to_degrees.transform(*transform @ ring.T))[0]))
    assert list(rows[0]) == ["class", "pixels", "area", "share"] and column(rows, "pixels") == [400 * 530, 200 * 530]
    assert column(rows, "area") == pytest.approx(expected, rel=1e-5)
    assert column(rows, "share") == pytest.approx(np.divide(expected, sum(expected)), abs=1e-5)
    scored = evaluate("map.tif", "metrics.json", truth="map.tif")["per_class"]
    assert [scored[row["class"]]["area"] for row in rows] == pytest.approx(column(rows, "area"), rel=1e-9)


def test_a_map_on_no_grid_has_pixels_and_shares_but_no_areas(caplog):
    rows = measured(write("map.tif", STRIPES))
    assert [(row["pixels"], row["area"], row["share"]) for row in rows] == [("1200", "", "0.333333")] * 3
    assert "areas are unknown" in caplog.text
    with pytest.raises(InputError, match=r"map\.tif: has no CRS"):
        measured("map.tif", zones=zones_file([shapely.box(0, 0, 5, 5)]))


def test_several_maps_and_names_that_a_spreadsheet_would_run():
    legend = legend_file("Roof", "roof", "=1+1", "water")
    rows = measured(write("a.tif", STRIPES, **UTM), write("b.tif", STRIPES[:, :30], **UTM), legend=legend)
    assert [(row["map"], row["class"], row["pixels"]) for row in rows] == [
        *(("a.tif", "Roof", "2400"), ("a.tif", "'=1+1", "1200"), ("a.tif", "water", "0")),
        *(("b.tif", "Roof", "1800"), ("b.tif", "'=1+1", "0"), ("b.tif", "water", "0")),
    ]


def random_zones(random, shape):
    """Stars, some with holes, some in several parts, and many over each other or the edge of the map."""

    def star():
        angles = np.sort(random.uniform(0, 2 * np.pi, 9))
        radii = random.uniform(0.3, 1, 9) * random.choice([6, 25, 90])
        centre = random.uniform(-10, np.add(shape[::-1], 10))
        return shapely.make_valid(shapely.Polygon(centre + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]))

    stars = [star() for _ in range(30)]
    with_holes = [shape - shape.centroid.buffer(2) for shape in stars[:10]]
    return [*stars, *with_holes, *(star() | star() for _ in range(5)), shapely.box(-900, -900, 2000, 2000)]


@pytest.mark.parametrize(("crs", "tiled"), [("EPSG:32631", True), ("EPSG:4326", False), ("EPSG:3857", True)])
def test_zones_equal_a_brute_force_count(crs, tiled):
    random = np.random.default_rng(int(crs[5:]))
    ids = blotches((540, 600), random)
    shapes = random_zones(random, ids.shape)
    rows = measured(write("map.tif", ids, tiled=tiled, **UTM), zones=zones_file(shapely.segmentize(shapes, 5), crs=crs))
    compared = 0
    for shape, row in zip(shapes, rows, strict=True):
        left, top, right, bottom = np.clip(shape.bounds, 0, [599, 539] * 2).astype(int)
        y, x = np.mgrid[top : bottom + 1, left : right + 1]
        shapely.prepare(shape)
        counts = np.bincount(ids[y, x][shapely.contains_xy(shape, x + 0.5, y + 0.5)], minlength=4)[1:]
        assert int(row["mapped_pixels"]) == counts.sum()
        assert float(row["mapped_area"]) == pytest.approx(counts.sum() * UTM_PIXEL, rel=1e-4)
        if counts.any():
            shares = [float(row[f"share_class {number}"]) for number in (1, 2, 3)]
            assert np.rint(np.multiply(shares, counts.sum())).tolist() == counts.tolist()
            assert counts[int(row["majority"][-1]) - 1] == counts.max()
            compared += 1
    assert compared > 35


def test_neighbouring_zones_share_no_pixel_even_with_centres_on_their_edges():
    corners = np.arange(-4.5, 62, 5)
    squares = [shapely.box(left, top, left + 5, top + 5) for left in corners for top in corners]
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(squares))
    rows = measured(write("map.tif", STRIPES, **UTM), zones=zones_file(np.tile(triangles, 2)))
    assert sum(column(rows, "mapped_pixels")) == 2 * STRIPES.size


def test_long_edges_bend_and_far_parts_do_no_harm():
    ids = np.ones((200, 200), np.uint8)
    grid = {"crs": "EPSG:32631", "transform": Affine(1000, 0, 400_000, 0, -1000, 5_100_000)}
    north = shapely.box(-170, 45.2, 170, 80)
    raw.write("zones.gpkg", shapely.to_wkb([north]), [], [], crs="EPSG:4326", geometry_type="Polygon")
    y, x = np.indices(ids.shape) + 0.5
    _, latitudes = Transformer.from_crs(grid["crs"], "EPSG:4326", always_xy=True).transform(*grid["transform"] @ (x, y))
    [row] = measured(write("map.tif", ids, **grid), zones="zones.gpkg")
    assert int(row["mapped_pixels"]) == (latitudes > 45.2).sum()


def test_every_zone_keeps_its_row(caplog):
    ids = STRIPES.copy()
    ids[50:] = 0
    zones = {
        "bow tie": (shapely.Polygon([(0, 0), (40, 20), (40, 0), (0, 20)]), "400", "0.5"),
        "within a pixel": (shapely.box(3.1, 3.1, 3.3, 3.3), "0", "1.0"),
        "half on nodata": (shapely.box(0, 45, 10, 55), "50", "1.0"),
        "on nodata": (shapely.box(0, 52, 10, 58), "0", ""),
        "off the map": (shapely.box(100, 0, 110, 10), "0", ""),
        "empty": (shapely.Polygon(), "0", ""),
        "missing": (None, "0", ""),
        "line": (shapely.LineString([(0, 0), (9, 9)]), "0", ""),
    }
    file = zones_file([shape for shape, *_ in zones.values()], name=np.array(list(zones), object))
    rows = measured(write("map.tif", ids, **UTM), zones=file)
    assert [(row["name"], row["mapped_pixels"], row["share_class 1"]) for row in rows] == [
        (name, *cells) for name, (_, *cells) in zones.items()
    ]
    assert "5 of 8 zones" in caplog.text


@pytest.mark.filterwarnings("ignore:Non-conformant content")  # A GeoPackage should hold its times in UTC.
@pytest.mark.parametrize("target", ["out.gpkg", "out.geojson"])
def test_zones_keep_their_fields_ids_and_crs(target):
    fields = {
        "fid": np.array([7, 12]),
        "Majority": np.array(["=1+1", None], object),
        "built": np.array(["1999-05-01", "NaT"], "datetime64[D]"),
        "seen": np.array(["2020-01-02T03:04:05", "NaT"], "datetime64[ms]"),
        "geom": np.array([1.5, 2.5]),
    }
    boxes = shapely.to_wkb(shapely.box([3.0001, 3.0004], 45.1531, [3.0002, 3.0005], 45.1533))
    options = {"crs": "EPSG:4326", "geometry_type": "Polygon", "layer_options": {"GEOMETRY_NAME": "shape"}}
    zones = {"seen": np.array([108, 0])}
    raw.write("in.gpkg", boxes, list(fields.values()), list(fields), gdal_tz_offsets=zones, **options)
    areas(write("map.tif", STRIPES, **UTM), target, zones="in.gpkg", legend=legend_file("roof", "grass", "road"))
    _, _, _, before = raw.read("in.gpkg", datetime_as_string=True)
    meta, ids, shapes, after = raw.read(target, datetime_as_string=True, return_fids=True)
    written = dict(zip(meta["fields"], after, strict=True))
    assert written.get("fid", ids).tolist() == [7, 12] and meta["crs"] == "EPSG:4326"
    assert [written[name].tolist() for name in list(fields)[1:]] == [cells.tolist() for cells in before]
    assert dict(zip(meta["fields"], meta["dtypes"], strict=True))["built"] == "datetime64[D]"
    assert shapely.equals_exact(shapely.from_wkb(shapes), shapely.from_wkb(boxes), 1e-12).all()
    assert written["majority_2"].tolist() == ["roof", "grass"] and written["share_road"].tolist() == [0, 0]
    [first, _] = measured("map.tif", zones="in.gpkg")
    assert list(first.values())[:3] == ["7", "'=1+1", "1999-05-01"]


def test_zones_on_several_maps_get_a_row_for_each():
    maps = (
        write("a.tif", STRIPES, **UTM),
        write("b.tif", STRIPES, **shifted(-20)),
        write("c.tif", STRIPES, **shifted(99)),
    )
    areas(maps, "out.gpkg", zones=zones_file([shapely.box(0, 0, 10, 10)]))
    meta, _, _, columns = raw.read("out.gpkg", columns=["map", "majority"])
    assert [cells.tolist() for cells in columns] == [list(maps), ["class 1", "class 2", None]]
    assert pyogrio.read_info("out.gpkg")["crs"] == meta["crs"] == UTM["crs"]


def test_bad_input_is_refused():
    write("map.tif", STRIPES, **UTM)
    with pytest.raises(InputError, match=r"zones\.gpkg: lies outside map\.tif"):
        measured("map.tif", zones=zones_file([shapely.box(500, 0, 510, 10)], crs="EPSG:4326"))
    with pytest.raises(InputError, match="holds no polygon"):
        measured("map.tif", zones=zones_file([shapely.Point(1, 1)], "points.gpkg"))
    with pytest.raises(InputError, match="also an input"):
        areas("map.tif", "zones.gpkg", zones="zones.gpkg")
    with pytest.raises(InputError, match="not whole numbers"):
        measured(write("confidence.tif", STRIPES / 7, **UTM))
    with pytest.raises(UsageError, match="need --zones"):
        areas("map.tif", "out.gpkg")
    with pytest.raises(UsageError, match="GeoPackage or GeoJSON"):
        areas("map.tif", "out.shp", zones="zones.gpkg")
    assert not list(Path().glob("out.*"))


def test_pipes_and_a_light_start(monkeypatch, capfdbinary):
    zones = polygons(Path("zones.geojson"), ((0, 0, 30, 10), {"tags": {"a": [1]}}))
    write("map.tif", STRIPES, **UTM)
    [row] = rows_of(through_pipes(monkeypatch, capfdbinary, areas, zones=zones))
    assert (row["mapped_pixels"], row["share_class 2"], json.loads(row["tags"])) == ("300", "0.333333", {"a": [1]})
    assert not {"torch", "numba"} & modules_loaded_by("areas", "map.tif", "--zones", zones)
