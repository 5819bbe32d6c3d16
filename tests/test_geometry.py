"""Imagery that is on a map already, RPC files, control points, named geoids, and heights found from parallax."""

import json
import logging
import os

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio import warp
from scipy import ndimage

from matcli.errors import InputError, UsageError
from matcli.geo.rasters import open_raster
from matcli.imaging.remapping import RemapSampler
from matcli.imaging.warping import Sampler
from matcli.satellite.rpc import camera_of
from matcli.stages.grid import grid
from matcli.stages.orthorectify import orthorectify
from tests.deliveries import airbus
from tests.scenes import UTM, convert_vectors, edit, ground, imd, linear_rpc, read, shifted, texture, write
from tests.support import modules_loaded_by, refusal, run

PICTURE = texture((64, 64)).astype(np.uint16)
BIAS = 3e-5  # In degrees of longitude, which is three columns.


def description(path):
    with open_raster(path) as raster:
        return raster.meta


@pytest.mark.parametrize(("crs", "res"), [("EPSG:4326", 1.1e-5), ("EPSG:3857", 1.3), ("EPSG:32632", 0.7)])
def test_reprojection_agrees_with_gdal(here, crs, res):
    pixels = texture((2, 300, 700))
    write(here / "image.tif", pixels, **UTM)
    orthorectify("image.tif", "out.tif", crs=crs, res=res)
    with rasterio.open("out.tif") as result:
        found = result.read()
        expected = np.full_like(found, np.nan)
        places = {"src_transform": UTM["transform"], "src_crs": UTM["crs"], "dst_transform": result.transform}
        plain_bilinear = {"resampling": warp.Resampling.bilinear, "XSCALE": 1, "YSCALE": 1, "tolerance": 0}
        warp.reproject(pixels, expected, **places, dst_crs=crs, dst_nodata=np.nan, **plain_bilinear)
    assert (np.isnan(found) != np.isnan(expected)).mean() < 1e-3 < 0.7 < np.isfinite(found).mean()
    assert np.nanmean(np.abs(found - expected)) < 0.1


def test_imagery_on_a_usual_map_keeps_its_cells(here):
    landsat_like = shifted(15, 15, scale=30)  # Its edges are not multiples of its cell size.
    edit(write(here / "a.tif", PICTURE, **landsat_like), scales=[1e-4])
    moved = landsat_like["transform"] @ Affine.translation(10, -4)
    write(here / "b.tif", PICTURE, crs=UTM["crs"], transform=moved)
    grid(["a.tif", "b.tif"], "grid.tif")
    orthorectify("a.tif", "out.tif", like="grid.tif", dsm="b.tif", resampling="cubic")
    np.testing.assert_array_equal(read("out.tif"), PICTURE[:60, 10:])
    with rasterio.open("out.tif") as result:
        assert result.scales == (1e-4,)
    write(here / "mercator.tif", PICTURE, crs="EPSG:3857", transform=Affine(2, 0, 1e6, 0, -2, 8.4e6))
    grid("mercator.tif", "grid.tif")
    with rasterio.open("grid.tif") as result:
        assert result.crs.to_epsg() == 32632 and result.res == (1, 1)


def test_an_image_across_the_antimeridian_is_reprojected_whole(here):
    write(here / "image.tif", PICTURE, **ground(longitude=180))
    orthorectify("image.tif", "out.tif")
    assert np.count_nonzero(read("out.tif")) == pytest.approx(PICTURE.size, rel=0.08)


def test_parts_are_joined_and_an_empty_date_is_no_error(here, caplog):
    like = write(here / "like.tif", PICTURE, **UTM)
    left = PICTURE[:, :40].copy()
    left[:, 30:] = 0
    write(here / "left.tif", left, nodata=0, **UTM)
    write(here / "right.tif", PICTURE[:, 20:] + 1, nodata=0, **shifted(20))
    orthorectify(["left.tif", "right.tif"], "out.tif", like=like)
    np.testing.assert_array_equal(read("out.tif"), PICTURE + (np.arange(64) >= 30))
    write(here / "floats.tif", PICTURE.astype(np.float32), **UTM)
    with pytest.raises(InputError, match="join only the parts of one view"):
        orthorectify(["left.tif", "floats.tif"], "out.tif")
    write(here / "cloud.tif", np.ones((64, 64), np.uint8), **UTM)
    orthorectify("left.tif", "out.tif", like=like, mask="cloud.tif")
    assert not read("out.tif").any() and "all over the grid" in caplog.text
    with pytest.raises(InputError, match="shows no part"):
        orthorectify("left.tif", "out.tif", like=write(here / "far.tif", PICTURE, **shifted(500)))


def test_joined_parts_with_different_factors_cannot_be_calibrated_as_one(here):
    for name, factor in (("a", 0.01), ("b", 0.02)):
        write(here / f"{name}.tif", np.stack([PICTURE] * 4), rpcs=linear_rpc())
        (here / f"{name}.IMD").write_text(imd(factor=factor))
    orthorectify(["a.tif", "b.tif"], "joined.tif", height=0, bands="nir,red")
    orthorectify("a.tif", "one.tif", height=0)
    assert "vendor" in description("one.tif") and "vendor" not in description("joined.tif")
    with rasterio.open("joined.tif") as result:
        assert result.descriptions == ("nir", "red")


@pytest.mark.parametrize(("option", "sidecar"), [("rpb", "source.RPB"), ("rpctxt", "source_RPC.TXT")])
def test_rpcs_come_from_a_file_of_any_name(here, option, sidecar):
    write(here / "source.tif", PICTURE, rpcs=linear_rpc(), **{option: "YES"})
    (here / sidecar).rename("camera.dat")
    like = write(here / "like.tif", PICTURE, **ground())
    write(here / "wrong.tif", PICTURE, rpcs=linear_rpc(longitude=11))
    write(here / "plain.tif", PICTURE)
    for image, rpc in (("plain.tif", "camera.dat"), ("wrong.tif", "camera.dat"), ("plain.tif", "source.tif")):
        orthorectify(image, "out.tif", rpc=rpc, height=0, like=like)
        np.testing.assert_array_equal(read("out.tif"), PICTURE)
    (here / "camera.dat").write_bytes((here / "camera.dat").read_bytes()[:400])
    with pytest.raises(InputError, match=r"camera\.dat: holds no complete RPCs"):
        orthorectify("plain.tif", "out.tif", rpc="camera.dat", height=0)


def test_airbus_rpc_files_count_from_one(real_data, here):
    file = real_data / "vendor-metadata/pleiades/RPC_PHR1A_MS_202108271549303_SEN_5897098101-2.XML"
    orthorectify(write(here / "plain.tif", PICTURE), "out.tif", rpc=file, height=0)
    stated = float(file.read_text().split("<LINE_OFF>")[1].split("<")[0])
    assert float(description("out.tif")["source_rpc"]["LINE_OFF"]) == stated - 1


@pytest.fixture
def corrected(here):
    """Orthorectifies an image whose RPCs are three columns off, with control points, onto its true grid."""
    write(here / "view.tif", PICTURE, rpcs=linear_rpc(longitude=10 + BIAS))
    like = write(here / "dsm.tif", np.full((64, 64), -20, np.float32), **ground())

    def correct(points):
        orthorectify("view.tif", "out.tif", dsm=like, geoid=20, like=like, gcps=points)
        return read("out.tif")

    return correct


def true_points(*pixels):
    """The longitude, latitude, column and row of these pixels, at height zero."""
    return [(*ground()["transform"] @ (column + 0.5, row + 0.5), column, row) for column, row in pixels]


def as_table(path, header, rows, separator=","):
    path.write_text("\n".join([header, *(separator.join(map(str, row)) for row in rows)]) + "\n")
    return path


def test_control_points_remove_the_bias_in_any_form(corrected, here):
    points = true_points((5, 6), (50, 9), (30, 40), (12, 58))
    features = [
        {"type": "Feature", "geometry": {"type": "Point", "coordinates": [x, y, 0.001]}, "properties": {"ji": pixel}}
        for x, y, *pixel in points
    ]
    (here / "orthority.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    for feature in features:
        feature["properties"] = dict(zip(("Column", "Row"), feature["properties"]["ji"], strict=True))
    (here / "fields.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    commas = [[str(value).replace(".", ",") for value in point] for point in points]
    raised = [(x, y, 10, column + 5, row) for x, y, column, row in points]
    forms = [
        as_table(here / "plain.csv", "longitude,latitude,column,row", points),
        as_table(here / "excel.csv", "Survey\nLongitude;Latitude;Col;Row", commas, ";"),
        as_table(here / "gdal.csv", "longitude,latitude,pixel,line", [np.add(one, (0, 0, 0.5, 0.5)) for one in points]),
        as_table(here / "roofs.csv", "longitude,latitude,height,column,row", raised),
        as_table(here / "sea-level.csv", "longitude,latitude,column,row,z", [(*point, -20) for point in points]),
        as_table(here / "blunder.csv", "longitude,latitude,column,row", [*points, (*points[0][:2], 45, 6)]),
        as_table(
            here / "two-images.csv",
            "longitude,latitude,column,row,image",
            [(*points[0], "C:\\images\\VIEW.TIF"), (*points[1][:2], 0, 0, "other.tif")],
        ),
        here / "orthority.geojson",
        convert_vectors(here / "fields.geojson", here / "fields.gpkg"),
    ]
    for form in forms:
        np.testing.assert_allclose(corrected(form), PICTURE, atol=1, err_msg=form.name)


@pytest.mark.parametrize(
    ("header", "change", "message"),
    [
        ("longitude,latitude,row,column", lambda point: point, "not swapped"),
        ("longitude,latitude,column,row", lambda point: (*point[:3], "x"), "point 1 has 'x'"),
        ("longitude,latitude,column,row", lambda point: (500_000, *point[1:]), "in degrees"),
        ("longitude,latitude,u,v", lambda point: point, "add the fields `column` and `row`"),
        ("longitude,latitude,column,row,image", lambda point: (*point, "b.tif"), "none for view.tif"),
        ("longitude,latitude,column,row,height", lambda point: (*point, 300), "by 300 m"),
    ],
)
def test_wrong_control_points_are_refused(corrected, here, header, change, message):
    points = map(change, true_points((5, 60), (50, 9), (30, 40)))
    with pytest.raises(InputError, match=message):
        corrected(as_table(here / "points.csv", header, points))


def test_quickbird_points_left_out_in_turn_are_within_half_a_pixel(real_data, here):
    content = json.loads((real_data / "quickbird/gcps.geojson").read_text())
    with rasterio.open(real_data / "quickbird/qb2_basic1b.tif") as source:
        rpcs = source.rpcs
    margin = 400  # Two points lie outside the crop, so an image of its own coordinates is made larger.
    rpcs.line_off += margin
    rpcs.samp_off += margin
    write(here / "qb2_basic1b.tif", np.indices((800, 1700), np.float32)[::-1], rpcs=rpcs)
    for point in content["features"]:
        point["properties"]["ji"] = [value + margin for value in point["properties"]["ji"]]
    for point in content["features"]:
        others = [other for other in content["features"] if other is not point]
        (here / "others.geojson").write_text(json.dumps(content | {"features": others}))
        x, y, height = point["geometry"]["coordinates"]
        cell = {"crs": "EPSG:4326", "res": 2e-5, "bounds": (x - 1e-5, y - 1e-5, x + 1e-5, y + 1e-5)}
        orthorectify("qb2_basic1b.tif", "out.tif", height=height, gcps="others.geojson", **cell)
        assert np.hypot(*read("out.tif") - point["properties"]["ji"]) < 0.5


def test_a_named_geoid_says_how_to_get_its_grid_or_finds_it(here):
    image = write(here / "view.tif", PICTURE, rpcs=linear_rpc())
    like = write(here / "like.tif", PICTURE, **ground())
    command = ["orthorectify", image, "--height", -25, "--geoid", "EGM2008", "--like", like, "-o", "out.tif"]
    environment = os.environ | {"PROJ_USER_WRITABLE_DIRECTORY": str(here)}
    assert "pyproj sync --file us_nga_egm08_25.tif" in refusal(*command, env=environment)
    world = {"crs": "EPSG:4326", "transform": Affine(10, 0, -185, 0, -10, 95)}
    write(here / "us_nga_egm08_25.tif", np.full((19, 37), 25, np.float32), **world)
    run(*command, env=environment)
    np.testing.assert_array_equal(read("out.tif"), PICTURE)


def views_of_flat_ground(folder, height, leans):
    """Crops around one place, by cameras with these leans, of ground at this height."""
    scene = texture((256, 256))
    paths = []
    for number, (east, south) in enumerate(leans):
        rpc = linear_rpc(256, east, south)
        rpc.samp_off -= east * height
        rpc.line_off -= south * height
        paths.append(write(folder / f"{number}.tif", (scene * (1 + number / 5)).astype(np.uint16), rpcs=rpc))
    return paths


@pytest.mark.parametrize("height", [-80, 3, 95])
def test_the_ground_height_is_found_from_parallax(here, height):
    views = views_of_flat_ground(here, height, [(0.1, 0), (-0.5, 0.3), (0.4, -0.6)])
    grid(views, "grid.tif", find_height=True)
    assert description("grid.tif")["ground_height"] == pytest.approx(height, abs=0.3)
    grid(views, "coarse.tif", aoi="grid.tif", res=2)
    orthorectify(views[1], "found.tif", like="coarse.tif", geoid=30)
    orthorectify(views[1], "given.tif", like="coarse.tif", height=height)
    inside = ndimage.minimum_filter(read("given.tif") > 0, 5, mode="constant")
    np.testing.assert_allclose(read("found.tif")[inside], read("given.tif")[inside], rtol=0.02)


def test_without_parallax_the_height_is_not_guessed_in_silence(here, caplog):
    [view] = views_of_flat_ground(here, 50, [(0.5, 0)])
    with caplog.at_level(logging.WARNING, "matcli"):
        grid(view, "grid.tif", find_height=True)
    assert description("grid.tif")["ground_height"] == 0 and "moves the map by 56 m" in caplog.text
    grid(view, "grid.tif")
    with pytest.raises(UsageError, match="--find-height"):
        orthorectify(view, "out.tif", like="grid.tif")


def test_jacksonville_gives_its_lidar_height_and_its_view_angles(real_data, here):
    views = sorted(real_data.glob("jacksonville/views/*.tif"))
    grid(views, "grid.tif", find_height=True)
    lidar = np.nanmedian(read(real_data / "jacksonville/dsm.tif"))
    assert description("grid.tif")["ground_height"] == pytest.approx(lidar, abs=4)
    for view, stated in zip(views, (15.7, 13.0, 5.4, 19.6), strict=True):
        with open_raster(view) as raster:
            assert camera_of(raster).off_vertical(raster.grid.shape) == pytest.approx(stated, abs=0.1)


@pytest.mark.parametrize("seed", range(12))
def test_opencv_samples_as_the_compiled_loop_does(seed):
    random = np.random.default_rng(seed)
    dtype = np.dtype(["uint8", "uint16", "int16", "float32"][seed % 4])
    fill = np.nan if dtype.kind == "f" else [0, 100, 120][seed // 4]
    source = random.integers(90, 121, (2, 40, 50)).astype(dtype)
    nodata = [np.nan, fill, 95][seed % 3]
    positions = random.uniform(*[(1, 38), (-3, 55)][seed % 2 ^ seed // 6], (2, 30, 30)).astype(np.float32)
    positions[:, 0, : seed % 5] = np.nan
    arguments = (lambda window: source[:, *window.slices()].copy(), (40, 50), 2, nodata, dtype, fill, "bilinear")
    (expected, count), (found, found_count) = (kind(*arguments).sample(positions) for kind in (Sampler, RemapSampler))
    assert count == found_count and np.array_equal(found == fill, expected == fill)
    assert np.isclose(found, expected, atol=1e-3, equal_nan=True).mean() > 0.998


def test_reprojection_does_not_load_numba(here):
    write(here / "image.tif", PICTURE, nodata=0, **UTM)
    assert "numba" not in modules_loaded_by("orthorectify", "image.tif", "--crs", "EPSG:32632", "-o", "out.tif")


def test_control_points_name_a_delivery_as_the_user_does(here):
    airbus(here / "order")
    as_table(here / "points.csv", "longitude,latitude,column,row,image", [(10, 0, 0, 0, "other")])
    with pytest.raises(InputError, match="none for order;"):
        orthorectify("order", "out.tif", height=0, gcps="points.csv")
