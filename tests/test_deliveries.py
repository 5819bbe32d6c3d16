"""Opening and calibrating each vendor's deliveries, in every form, against the vendors' formulas."""

import gzip
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio

from matcli.errors import InputError
from matcli.satellite.images import open_image
from matcli.satellite.vendors.lookup import why_not_calibratable
from matcli.stages.info import info
from matcli.stages.orthorectify import orthorectify
from matcli.stages.radiance_calib import radiance_calib
from matcli.tiles import Window
from tests.deliveries import SIDE, airbus, landsat, maxar, numbers, on_map, planet, sentinel2
from tests.scenes import linear_rpc, read, write
from tests.support import run

pytestmark = pytest.mark.usefixtures("here")
SIX = ["blue", "green", "red", "nir", "swir1", "swir2"]
VENDORS = [landsat, sentinel2, airbus, planet, maxar]


def calibrated(source, **options):
    radiance_calib(source, "out.tif", **options)
    return read("out.tif"), info("out.tif", os.devnull)


def stack(*bands):
    return np.array([numbers(band) for band in bands], float)


def without_clouds(values):
    values[..., 0, 1:3] = np.nan
    return values


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("options", "bands"),
    [
        ({}, (2, 3, 4, 5, 6, 7)),
        ({"satellite": 7}, (1, 2, 3, 4, 5, 7)),
        ({"satellite": 5, "collection": 1}, (1, 2, 3, 4, 5, 7)),
    ],
)
def test_landsat_level_1(options, bands):
    landsat("a", **options)
    values, described = calibrated("a")
    np.testing.assert_allclose(values, without_clouds((2e-5 * stack(*bands) - 0.1) / 0.5), atol=1e-6)
    assert (described["bands"], described["calibration"]["level"]) == (SIX, "top-of-atmosphere")
    assert described["angles"] == {"sun_elevation": 30, "sun_azimuth": 340, "off_nadir": 0}
    radiance, _ = calibrated("a", to="radiance", vendor_masks=False)
    np.testing.assert_allclose(radiance, 0.01 * stack(*bands) - 5, rtol=1e-6)


def test_landsat_level_2_ignores_the_constants_of_level_1():
    values, described = calibrated(landsat("a", level=2))
    np.testing.assert_allclose(values, without_clouds(2.75e-5 * stack(2, 3, 4, 5, 6, 7) - 0.2), atol=1e-6)
    assert (described["units"], described["calibration"]["level"]) == ("reflectance", "surface")
    for options, cause in (
        ({"to": "radiance"}, "no radiance"),
        ({"pan": True}, "no panch"),
        ({"table": "t"}, "--table"),
    ):
        with pytest.raises(InputError, match=cause):
            calibrated("a", **options)


def test_landsat_single_bands_and_pan():
    mtl = landsat("a")
    values, described = calibrated(next(Path("a").glob("*_B1.TIF")))
    np.testing.assert_allclose(values, without_clouds((2e-5 * numbers(1) - 0.1) / 0.5), atol=1e-6)
    assert described["bands"] == ["coastal"]
    values, described = calibrated("a", pan=True)
    assert described["bands"] == ["pan"] and np.isnan(values[:2, 2:6]).all() and np.isnan(values).sum() == 8
    own = write("own.tif", np.uint16([numbers(9), numbers(4)]), ["cirrus", "Red"])
    assert calibrated(own, metadata=mtl)[1]["bands"] == ["cirrus", "red"]
    with pytest.raises(InputError, match="below the horizon"):
        calibrated(landsat("night", sun=-5))


@pytest.mark.parametrize(("level", "baseline"), [("2A", "04.00"), ("2A", "02.14"), ("1C", "05.11"), ("1C", "03.01")])
def test_sentinel_2(level, baseline):
    values, described = calibrated(sentinel2("a", level, baseline))
    indices = np.array([1, 2, 3, 4, 5, 6, 7, 8, 11, 12])
    fine = [numbers(n) if n in (1, 2, 3, 7) else numbers(n, 6).repeat(2, 0).repeat(2, 1) for n in indices]
    expected = (np.array(fine) - (1000 + indices[:, None, None]) * (baseline >= "04")) / 10000
    expected[:, :6, :6] = np.nan
    np.testing.assert_allclose(values, expected, atol=1e-6)
    assert [band for band in described["bands"] if band in SIX] == SIX and described["transform"][0] == 10
    assert described["calibration"]["level"] == {"2A": "surface", "1C": "top-of-atmosphere"}[level]
    assert described["angles"]["view_elevation"] == 81 and described["angles"]["off_nadir"] == pytest.approx(8, abs=0.1)
    np.testing.assert_allclose(calibrated(next(Path("a").rglob("*_B11*")))[0], expected[8, ::2, ::2], atol=1e-6)
    if level == "1C":
        sunlight = (2000 - 100 * indices[:, None, None]) * 1.03 * 0.5 / np.pi
        np.testing.assert_allclose(calibrated("a", to="radiance")[0], expected * sunlight, rtol=1e-5)


@pytest.mark.parametrize("processing", ["BASIC", "LINEAR_STRETCH", "REFLECTANCE"])
@pytest.mark.parametrize("neo", [False, True])
def test_airbus(processing, neo):
    airbus("a", processing=processing, neo=neo)
    places = np.arange(6) if neo else np.array([1, 2, 3, 5])
    counts = stack(*places) / 4 + 1 if processing == "REFLECTANCE" else stack(*places)
    radiance = counts / (10 + places[:, None, None]) + 2
    expected = np.pi * radiance * 0.98329**2 / ((2000 - 100 * places[:, None, None]) * 0.5)
    values, described = calibrated("a")
    np.testing.assert_allclose(values, expected, rtol=1e-4)
    names = np.array(["coastal", "blue", "green", "red", "rededge", "nir"])[places].tolist()
    assert described["bands"] == names and described["crs"] is None
    assert described["angles"]["view_azimuth"] == (180 if neo else 90)
    with rasterio.open("out.tif") as file:
        assert (file.rpcs.samp_off, file.rpcs.line_off) == (linear_rpc(SIDE).samp_off,) * 2
    for tile in Path("a").glob("IMG*R2C1*"):  # A tile keeps the order of its file.
        values, described = calibrated(tile)
        np.testing.assert_allclose(
            values, expected[[names.index(band) for band in described["bands"]], 8:, :8], rtol=1e-4
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"processing": "DISPLAY"}, "colour curve"),
        ({"processing": "SEAMLESS"}, "mosaic"),
        ({"spectral": "PMS"}, "pan-sharpened"),
    ],
)
def test_altered_airbus_products_open_but_are_not_calibrated(options, cause):
    with open_image(airbus("a", **options)) as raster:
        assert cause in why_not_calibratable(raster)
        np.testing.assert_array_equal(raster.read(Window(0, 0, SIDE, SIDE)), stack(1, 2, 3, 5))
    with pytest.raises(InputError, match=cause):
        calibrated("a")


@pytest.mark.parametrize(("count", "surface"), [(4, False), (4, True), (8, False), (8, True)])
def test_planetscope(count, surface):
    image = planet("a", count, surface)
    factors = 1e-4 if surface else 1e-5 * np.arange(1, count + 1)[:, None, None]
    for source in (image, next(Path("a").glob("*.xml"))):
        values, described = calibrated(source)
        np.testing.assert_allclose(values, without_clouds(stack(*range(count)) * factors), rtol=1e-6)
    assert described["bands"].index("red") == {4: 2, 8: 5}[count] and described["angles"]["off_nadir"] == 3.5
    assert described["calibration"]["level"] == ("surface" if surface else "top-of-atmosphere")


def test_planets_surface_reflectance_is_not_taken_for_radiance_once_renamed():
    renamed = shutil.copy(planet("a", surface=True), "renamed.tif")
    with rasterio.open(renamed, "r+") as file:
        file.update_tags(TIFFTAG_IMAGEDESCRIPTION='{"atmospheric_correction": {}}')
    with pytest.raises(InputError, match="holds surface reflectance"):
        calibrated(renamed, metadata=next(Path("a").glob("*.xml")))


@pytest.mark.parametrize("deliver", VENDORS)
def test_archives_are_read_in_place(deliver, monkeypatch):
    monkeypatch.setattr(tarfile.TarFile, "format", tarfile.GNU_FORMAT)
    entry = deliver("a/deep")
    expected, _ = calibrated(entry)
    described = info("a", os.devnull)
    assert described["not_calibratable"] is None and described["cloud_cover"] > 0
    for kind in ("zip", "tar", "gztar"):
        archive = shutil.make_archive("packed/it's #1", kind, "a")
        np.testing.assert_array_equal(calibrated(archive)[0], expected)
        assert info(archive, os.devnull) | {"files": ""} == described | {"files": ""}
        with pytest.raises(InputError, match="also an input"):
            radiance_calib(archive, archive)
    assert len(list(Path("packed").iterdir())) == 3
    np.testing.assert_array_equal(calibrated("packed")[0], expected)
    member = f"/vsizip/packed/it's #1.zip/{entry.relative_to('a')}"
    np.testing.assert_array_equal(calibrated(member)[0], expected)


@pytest.mark.parametrize("deliver", VENDORS)
def test_no_file_of_a_delivery_is_replaced(deliver):
    deliver("a")
    for file in [file for file in Path("a").rglob("*") if file.is_file()]:
        with pytest.raises(InputError, match="also an input"):
            radiance_calib("a", file, vendor_masks=False)
    for _ in range(2):  # An earlier output is not taken for a part of the delivery.
        radiance_calib("a", "a/out.tif")


@pytest.mark.parametrize("deliver", VENDORS)
def test_calibration_comes_before_or_after_orthorectification(deliver):
    deliver("a")
    options = {"height": 0} if deliver in (airbus, maxar) else {"crs": "EPSG:32631", "res": 7}
    radiance_calib("a", "first.tif")
    orthorectify("first.tif", "before.tif", **options)
    orthorectify("a", "ortho.tif", as_float=True, **options)
    values, described = calibrated("ortho.tif")
    np.testing.assert_allclose(values, read("before.tif"), atol=1e-5)
    assert np.isfinite(values).mean() > 0.3 and described["bands"] == info("before.tif", os.devnull)["bands"]
    with open_image("ortho.tif") as raster:
        assert len(json.dumps(raster.meta["vendor"])) < 2000 and why_not_calibratable(raster) is None
    with open_image("out.tif") as raster:
        assert "calibrated already" in why_not_calibratable(raster)


def test_the_command_takes_a_piped_archive_and_turns_masks_off():
    landsat("a")
    archive = Path(shutil.make_archive("a", "tar", "a"))
    run("radiance-calib", "-", "--no-mask", "-o", "out.tif", stdin=archive.read_bytes())
    assert read("out.tif").shape == (6, SIDE, SIDE) and np.isfinite(read("out.tif")).all()


def test_a_folder_gives_its_multispectral_or_its_panchromatic_product():
    for spectral in ("P", "MS", "PMS"):
        airbus(f"a/{spectral}", spectral)
    maxar("b/MUL")
    maxar("b/PAN", "P1BS", "P")
    for folder in "ab":
        assert calibrated(folder)[1]["bands"] == SIX[:4] and calibrated(folder, pan=True)[1]["bands"] == ["pan"]
    with open_image(write("plain.tif", np.uint8([numbers(0)] * 2)), pan=True) as plain:
        assert len(plain.bands) == 2 and "beside it or inside it" in why_not_calibratable(plain)
    maxar("b/MUL2", part=2)
    with pytest.raises(InputError, match="holds 2 images"):
        calibrated("b")


@pytest.mark.parametrize(
    ("deliver", "pattern", "cause"),
    [
        (landsat, "*_B4.TIF", "red band is missing"),
        (landsat, "*MTL.txt", "has no .*_MTL.txt beside it"),
        (sentinel2, "*_B8A*", "narrownir band is missing"),
        (sentinel2, "MTD_MSI*", "outside its SAFE folder"),
        (airbus, "*R2C2*", "tile is missing"),
        (planet, "*Analytic*.tif", "holds no raster"),
    ],
)
def test_a_missing_file_is_named(deliver, pattern, cause):
    deliver("a")
    next(Path("a").rglob(pattern)).unlink()
    with pytest.raises(InputError, match=cause):
        calibrated("a")


@pytest.mark.parametrize(
    ("deliver", "old", "new", "cause"),
    [
        (landsat, "LANDSAT_8", "LANDSAT_2", "unsupported sensor"),
        (landsat, '"OLI_TIRS"', '"TIRS"', "unsupported sensor"),
        (landsat, 'BAND_2 = "', 'BAND_2 = "../', "outside the delivery"),
        (landsat, 'BAND_2 = "', 'BAND_2 = "/vsizip/', "outside the delivery"),
        (landsat, "\nEND\n", "\n", "cut off"),
        (landsat, "2e-05", "-1", "not above zero"),
        (sentinel2, ">GRANULE", ">../GRANULE", "outside the delivery"),
        (sentinel2, "BOA_ADD_OFFSET", "OTHER", "has no BOA_ADD_OFFSET"),
        (sentinel2, "<Level", '<!DOCTYPE a [<!ENTITY b "c">]><Level', "entities"),
        (airbus, ">PHR<", ">PER<", "unsupported sensor"),
        (airbus, 'href="IMG', 'href="../IMG', "outside the delivery"),
        (airbus, 'href="RPC', 'href="/RPC', "outside the delivery"),
        (airbus, "Band_Solar_Irradiance", "Other", "has no Band_Solar_Irradiance"),
        (airbus, ">1900<", ">999<", "placeholder"),
        (planet, "PlanetScope", "SkySat", "unsupported sensor"),
    ],
)
def test_unfit_metadata_is_refused(deliver, old, new, cause):
    entry = deliver("a")
    replace(next(Path("a").glob("*.xml")) if deliver is planet else entry, old, new)
    with pytest.raises(InputError, match=cause):
        calibrated("a")


def test_bands_of_other_ground_and_damaged_bands_are_refused():
    landsat("a")
    band = next(Path("a").glob("*_B4.TIF"))
    shutil.move(write("b.tif", numbers(4), **on_map(30, east=30)), band)
    with pytest.raises(InputError, match=r"B4\.TIF: covers other ground"):
        calibrated("a")
    shutil.move(write("b.tif", numbers(4), **on_map(30)), band)
    band.write_bytes(band.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"^a: is cut off"):
        calibrated("a")


def test_archive_bombs_and_cut_off_archives_are_refused():
    name = landsat("a").name
    with zipfile.ZipFile("big.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, bytes(65 << 20))
    for kind, size in ((tarfile.REGTYPE, 7 << 30), (tarfile.XHDTYPE, 2 << 20)):
        header = tarfile.TarInfo(name)
        header.size, header.type = size, kind
        Path(f"{size}.tgz").write_bytes(gzip.compress(header.tobuf(tarfile.USTAR_FORMAT) + bytes(9999)))
    causes = {"big.zip": "larger than 64 MB"} | dict.fromkeys(Path().glob("*.tgz"), "unpacks to far more")
    for kind in ("zip", "tar", "gztar"):
        archive = Path(shutil.make_archive("cut", kind, "a"))
        archive.write_bytes(archive.read_bytes()[:2100])
        causes[archive] = "cut-off or damaged archive"
    causes[shutil.make_archive("pax", "tar", sentinel2("b/deep").parents[2])] = "pax format"
    for archive, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            calibrated(archive)
