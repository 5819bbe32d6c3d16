"""Every real delivery and metadata file, against the vendor's formula with constants that are read by other means."""

import math
import os
import re
import shutil
import tarfile
import zipfile
from datetime import date
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio

from matcli.errors import InputError
from matcli.io.archives import files_below
from matcli.satellite.images import open_image
from matcli.satellite.rpc import camera_of
from matcli.satellite.vendors.deliveries import delivered_scenes
from matcli.satellite.vendors.lookup import why_not_calibratable
from matcli.stages.info import info
from matcli.stages.radiance_calib import radiance_calib
from tests.deliveries import SENTINEL_BANDS, SIDE, made, numbers, on_map
from tests.scenes import linear_rpc, read, write

pytestmark = pytest.mark.usefixtures("here")
SENTINEL_IMAGE = [band for band in SENTINEL_BANDS if band not in ("B01", "B09", "B10")]


def calibrated(source, **options):
    radiance_calib(source, "out.tif", **options)
    return read("out.tif")


def counts(path):
    values = read(path).astype(float)
    return np.where(values == 0, np.nan, values)


def found(pattern, text):
    return np.array(re.findall(pattern, text, re.DOTALL), float)


def test_landsat(real_data):
    deliveries = sorted((real_data / "landsat").iterdir())
    assert len(deliveries) == 3
    for delivery in deliveries:
        folder = delivery if delivery.is_dir() else Path("unpacked")
        if delivery.is_file():
            with tarfile.open(delivery) as archive:
                archive.extractall(folder)
        text = next(folder.glob("*MTL.txt")).read_text()
        values = np.array([counts(next(folder.glob(f"*_B{band}.TIF"))) for band in range(2, 8)])
        if "L2SP" in delivery.name:  # The constants of the USGS's product guides.
            expected = values * 2.75e-5 - 0.2
        else:
            expected = (values * 2e-5 - 0.1) / math.sin(math.radians(found(r"SUN_ELEVATION = (\S+)", text)[0]))
            scales, offsets = (
                found(rf"RADIANCE_{key}_BAND_[2-7] = (\S+)", text)[:, None, None] for key in ("MULT", "ADD")
            )
            radiance = calibrated(delivery, to="radiance", vendor_masks=False)
            np.testing.assert_allclose(radiance, values * scales + offsets, atol=1e-3)
        np.testing.assert_allclose(calibrated(delivery, vendor_masks=False), expected, atol=1e-6)
        flags = read(next(folder.glob("*QA_PIXEL.TIF")))
        expected[:, np.any([flags >> bit & 1 for bit in range(5)], axis=0)] = np.nan
        np.testing.assert_allclose(calibrated(delivery), expected, atol=1e-6)
        for xml in folder.glob("*MTL.xml"):
            red = calibrated(next(folder.glob("*_B4.TIF")), metadata=xml)
            np.testing.assert_allclose(red, expected[2], atol=1e-6)


def test_each_raster_of_a_delivery_is_calibrated_or_refused_by_itself(real_data):
    causes = {
        r"_B1[01]\.TIF": "no constants for the reflectance of the (thermal|st_b10)",
        r"_(QA|ST|SR_QA)_|_[SV][AZ]A\.": "no constants for the reflectance of the .* band; give a band of reflected",
        "TCI|PVI": "made for display",
    }
    files = [
        file
        for name in ("landsat", "sentinel-2")
        for entry in (real_data / name).iterdir()
        for file in files_below(entry)
    ]
    rasters = [file for file in files if file.suffix in (".TIF", ".jp2")]
    assert len(rasters) > 60
    for file in rasters:
        with open_image(file, vendor_masks=False) as raster:
            reason = why_not_calibratable(raster)
        cause = next((cause for pattern, cause in causes.items() if re.search(pattern, file.name)), None)
        assert re.search(cause, reason) if cause else reason is None, (file.name, reason)


def test_sentinel_2_archive(real_data):
    [delivery] = (real_data / "sentinel-2").iterdir()
    with zipfile.ZipFile(delivery) as archive:
        archive.extractall("unpacked")
    expected = np.array([counts(next(Path().rglob(f"*_{band}.jp2"))) for band in SENTINEL_IMAGE]) / 10000
    np.testing.assert_allclose(calibrated(delivery, vendor_masks=False), expected, atol=1e-6)
    hidden = np.isnan(calibrated(delivery)[0]) & np.isfinite(expected[0])
    assert 0 < hidden.mean() < 1


def test_sentinel_2_metadata(real_data):
    folders = sorted((real_data / "vendor-metadata/sentinel-2").iterdir())
    assert len(folders) == 6
    for folder in folders:
        with pytest.raises(InputError, match="blue band is missing"):
            calibrated(folder)
        safe = Path(shutil.copytree(folder, folder.name, copy_function=shutil.copyfile))
        for inner in [safe, *safe.rglob("*")]:
            inner.chmod(0o755)
        for reference in re.findall(r"<IMAGE_FILE>(.*?)<", next(safe.glob("MTD*")).read_text()):
            if band := re.search(r"_(B\w\w)(_[12]0m)?$", reference):
                made((safe / reference).parent)
                write(safe / f"{reference}.jp2", numbers(SENTINEL_BANDS.index(band[1])), **on_map(10))
        offset = -1000 if int(folder.name.split("_N")[1][:4]) >= 400 else 0
        expected = (np.array([numbers(SENTINEL_BANDS.index(band)) for band in SENTINEL_IMAGE], float) + offset) / 10000
        np.testing.assert_allclose(calibrated(safe), expected, atol=1e-6)
        assert len(info("out.tif", os.devnull)["angles"]) == 5


def test_planetscope_metadata(real_data):
    files = sorted((real_data / "vendor-metadata/planetscope").iterdir())
    assert len(files) == 5
    for file in files:
        coefficients = found(r"<ps:reflectanceCoefficient>(.*?)<", file.read_text())
        pixels = np.array([numbers(band) for band in range(len(coefficients))])
        shutil.copyfile(file, file.name)
        image = write(file.name.replace("_metadata.xml", ".tif"), pixels, **on_map(3))
        np.testing.assert_allclose(calibrated(file.name), pixels * coefficients[:, None, None], rtol=1e-6)
        np.testing.assert_allclose(calibrated(image, to="radiance"), pixels / 100, rtol=1e-6)
        # Sunlight weakens from blue to near infrared, so the coefficients must grow in that order.
        by_coefficient = np.array(info("out.tif", os.devnull)["bands"])[coefficients.argsort()].tolist()
        assert by_coefficient == ["blue", "green", "red", "nir"][: len(coefficients)]


def airbus_delivery(file):
    """Copy a DIM file, with its image shrunk to tiles of 12 x 12 pixels. Return it and its bands in spectral order."""
    tree = ElementTree.parse(file)
    folder = made(file.stem)
    for side, key in (("NROWS", "tile_R"), ("NCOLS", "tile_C")):
        tree.find(f".//Raster_Dimensions/{side}").text = str(
            SIDE * max(int(t.get(key)) for t in tree.iter("Data_File"))
        )
    for size in tree.iter("NTILES_SIZE"):
        size.attrib = {"nrows": str(SIDE), "ncols": str(SIDE)}
    ranges = {band.findtext("BAND_ID"): float(band.findtext(".//MIN")) for band in tree.iter("Band_Spectral_Range")}
    bands = sorted(ranges, key=ranges.get)
    for path in tree.iter("DATA_FILE_PATH"):
        # The order in the files, from Airbus's user guides.
        stored = {"RGB": "R G B", "NED": "NIR RE DB", "RGBN": "R G B NIR"}.get(
            path.get("href").split("_")[-2], "B2 B1 B0 B3"
        )
        stored = bands if len(bands) == 1 else stored.split()
        write(folder / path.get("href"), np.array([numbers(bands.index(band)) for band in stored]), driver="GTiff")
    tree.write(folder / file.name)
    for rpc in file.parent.glob(file.name.replace("DIM", "RPC")):
        shutil.copyfile(rpc, folder / rpc.name)
    return folder, tree, bands


def test_airbus_metadata(real_data):
    files = sorted((real_data / "vendor-metadata").glob("*/DIM_*"))
    assert len(files) == 13
    for file in files:
        folder, tree, bands = airbus_delivery(file)
        if "_PMS_" in file.name:
            with pytest.raises(InputError, match="pan-sharpened"):
                calibrated(folder)
            continue
        gains, biases, irradiances = (
            np.array([float(tree.findtext(f".//{tag}[BAND_ID='{band}']/{key}")) for band in bands])[:, None, None]
            for tag, key in (("Band_Radiance", "GAIN"), ("Band_Radiance", "BIAS"), ("Band_Solar_Irradiance", "VALUE"))
        )
        day = date.fromisoformat(tree.findtext(".//IMAGING_DATE")).timetuple().tm_yday
        distance = 1 - 0.01672 * math.cos(math.radians(0.9856 * (day - 4)))
        sun = math.radians(float(tree.findtext(".//*[LOCATION_TYPE='Center']//SUN_ELEVATION")))
        radiance = np.array([numbers(index) for index in range(len(bands))]) / gains + biases
        expected = math.pi * radiance * distance**2 / (irradiances * math.sin(sun))
        np.testing.assert_allclose(calibrated(folder)[..., -SIDE:, -SIDE:], expected.squeeze(), rtol=2e-3)
        with rasterio.open("out.tif") as result:
            if "_ORT_" in file.name:
                assert result.transform.c == float(tree.findtext(".//ULXMAP")) and result.crs.is_projected
            else:
                text = file.with_name(file.name.replace("DIM", "RPC")).read_text()
                assert result.rpcs.line_off == pytest.approx(found(r"<LINE_OFF>(.*?)<", text)[0] - 1, abs=1e-6)


def test_the_view_azimuth_of_pleiades_agrees_with_its_rpcs(real_data):
    [file] = (real_data / "vendor-metadata/pleiades").glob("DIM_*_MS_*_SEN_*")
    with open_image(airbus_delivery(file)[0]) as raster:
        low, high = camera_of(raster).locate([4100] * 2, [1900] * 2, [0, 1000]).T
        east, north = (high - low) * [math.cos(math.radians(low[1])), 1]
        assert raster.meta["angles"]["view_azimuth"] == pytest.approx(
            math.degrees(math.atan2(east, north)) % 360, abs=1
        )
    with pytest.raises(InputError, match="side file"):
        calibrated(write("a.tif", numbers(0)), metadata=file.with_name(file.name.replace("DIM", "RPC")))


def test_real_metadata_becomes_views(real_data):
    views = made("scene/views")
    for file in (real_data / "vendor-metadata").glob("pleiades*/DIM_*"):
        shutil.move(airbus_delivery(file)[0], views)
    for part, file in enumerate((real_data / "maxar-metadata").glob("*.IMD")):
        shutil.copyfile(file, views / file.name)
        count = file.read_text().count("BEGIN_GROUP = BAND_")
        write(views / f"{file.stem}.TIF", np.array([numbers(0)] * count), rpcs=linear_rpc(latitude=part))
    for path in [*(real_data / "landsat").iterdir(), *(real_data / "sentinel-2").iterdir(), real_data / "chiapas"]:
        (views / path.name).symlink_to(path)
    [scene] = delivered_scenes(views.parent, problems := [])
    assert problems == [] and all(len(view.parts) == 1 for view in scene.views)
    # Airbus has 12 products, of which 4 are PAN twins. Maxar has 4, Landsat 3 and chiapas 2.
    assert len(scene.views) == 8 + 4 + 3 + 1 + 2 and sum(bool(view.pan_parts) for view in scene.views) == 4 + 2
