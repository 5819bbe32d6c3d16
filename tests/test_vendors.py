"""The vendor interface, tried with a made-up vendor that consists of one class and one row of the table."""

import json
import os
import re
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import rasterio

import matcli
from matcli.errors import InputError
from matcli.satellite.calibration import Calibration
from matcli.satellite.vendors import table
from matcli.satellite.vendors.deliveries import delivered_scenes
from matcli.satellite.vendors.metadata_files import read_metadata_text
from matcli.satellite.vendors.product import MaskFile, Product, ProductFiles
from matcli.stages.info import info
from matcli.stages.orthorectify import orthorectify
from matcli.stages.radiance_calib import radiance_calib
from tests.scenes import imd, linear_rpc, read, write

pytestmark = pytest.mark.usefixtures("here")
RELEASED = Path(__file__).with_name("released")


class AcmeProduct(Product):
    """A product is a folder with pixels.tif, clouds.tif and ACME.TXT."""

    image_name = re.compile(r"pixels\.tif")

    @classmethod
    def from_file(cls, path, name):
        first, *lines = read_metadata_text(path, name).split("\n")
        return cls(name, dict(line.split(": ") for line in lines)) if first == "ACME" else None

    @classmethod
    def beside(cls, image):
        path = image.with_name("ACME.TXT")
        return cls.from_file(path, str(path)) if image.name == "pixels.tif" and path.exists() else None

    @classmethod
    def group_files(cls, files):
        for folder in (file.parent for file in files if file.name == "ACME.TXT"):
            members = [file for file in files if file.parent == folder]
            yield ProductFiles(folder.name, folder / "pixels.tif", members, folder.name)

    @property
    def satellite(self):
        return "Acme-1"

    @property
    def band_names(self):
        return ["red", "swir1"]

    @property
    def cloud_cover(self):
        return float(self.fields["cloud"]) / 100

    def acquired(self):
        return datetime.fromisoformat(self.fields["time"])

    def angles(self):
        return {"sun_elevation": 30.0, "off_nadir": float(self.fields["tilt"])}

    def calibration(self, bands, quantity, table=None):
        radiance = Calibration(np.array([float(self.fields[band]) for band in bands]), np.ones(len(bands)), "acme")
        if quantity == "radiance":
            return radiance
        return radiance.to_reflectance(np.full(len(bands), 1000), 30, self.acquired(), self.name)

    @classmethod
    def mask_files(cls, image):
        return [MaskFile(image.with_name("clouds.tif"), lambda numbers: numbers[0] > 0)]


@pytest.fixture
def acme(monkeypatch):
    """Add the vendor to the table, before Maxar."""
    monkeypatch.setitem(table.VENDORS, "acme", table.Vendor(f"{__name__}:AcmeProduct", "Acme-1", "ACME.TXT"))
    table.VENDORS["maxar"] = table.VENDORS.pop("maxar")


def deliver(folder, cloud=0, tilt=10):
    folder = Path(folder)
    folder.mkdir(parents=True)
    fields = f"red: 0.5\nswir1: 0.25\ntime: 2020-01-04T12:00:00Z\ncloud: {cloud}\ntilt: {tilt}\n"
    (folder / "ACME.TXT").write_text("ACME\n" + fields)
    write(folder / "clouds.tif", np.eye(64, k=60, dtype=np.uint8))
    return write(folder / "pixels.tif", np.full((2, 64, 64), 100, np.uint16), rpcs=linear_rpc())


def test_a_new_vendor_is_calibrated_and_described(acme):
    image = deliver("a")
    described = info(image, os.devnull)
    assert (described["satellite"], described["bands"]) == ("Acme-1", ["red", "swir1"])
    radiance_calib(image, "radiance.tif", to="radiance")
    np.testing.assert_allclose(read("radiance.tif")[:, 0, 0], [51, 26])
    assert np.isnan(read("radiance.tif")).sum() == 2 * 4  # Its mask applies.

    orthorectify(image, "ortho.tif", height=0)
    radiance_calib("ortho.tif", "from-tag.tif")
    radiance_calib(shutil.copy(image, "alone.tif"), "from-option.tif", metadata="a/ACME.TXT")
    for name in ("from-tag.tif", "from-option.tif"):
        expected = np.pi * np.array([51, 26]) * 0.98329**2 / (1000 * 0.5)
        np.testing.assert_allclose(read(name)[:, 32, 32], expected, rtol=1e-4)
        described = info(name, os.devnull)
        assert (described["satellite"], described["angles"]["off_nadir"]) == ("Acme-1", 10)
    with pytest.raises(InputError, match=r"no ACME\.TXT, no IMD or XML file"):
        radiance_calib("alone.tif", "out.tif")


def test_a_new_vendor_is_planned_beside_maxar(acme):
    for name, cloud, tilt in (("oblique", 0, 25), ("steep", 5, 3), ("cloudy", 60, 1)):
        deliver(f"town/views/{name}", cloud, tilt)
    write("town/views/x-M1BS.TIF", np.ones((4, 64, 64), np.uint16), rpcs=linear_rpc())
    Path("town/views/x-M1BS.IMD").write_text(imd())
    [scene] = delivered_scenes(Path("town"), problems := [])
    assert problems == [] and [view.name for view in scene.views] == ["x-M1BS", "cloudy", "oblique", "steep"]
    steep = scene.views[-1]
    assert (steep.cloud_cover, steep.off_nadir) == (0.05, 3)
    assert {file.name for file in steep.files} == {"ACME.TXT", "clouds.tif", "pixels.tif"}


def test_metadata_of_no_known_vendor_is_named_as_unsupported():
    image = deliver("a")
    with pytest.raises(InputError, match=r"not the metadata of a supported satellite: .*WorldView"):
        radiance_calib(image, "out.tif", metadata="a/ACME.TXT")


def tagged(vendor):
    image = write("tagged.tif", np.full((4, 8, 8), 500, np.uint16))
    with rasterio.open(image, "r+") as file:
        file.update_tags(MATCLI=json.dumps({"kind": "raster", "units": "DN", "vendor": vendor}))
    return image


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_a_tag_that_names_no_vendor_is_maxars(acme, version):
    released = RELEASED / version / "reflectance.tif"
    with rasterio.open(released) as file:
        stored = json.loads(file.tags()["MATCLI"])
    assert info(released, os.devnull)["satellite"] == stored["vendor"]["IMAGE_1.SATID"]
    radiance_calib(tagged(stored["vendor"]), "out.tif")
    assert info("out.tif", os.devnull)["calibration"] == stored["calibration"] | {"level": "top-of-atmosphere"}


def test_a_tag_of_an_unknown_vendor_is_not_read_as_maxars():
    image = tagged({"IMAGE_1.SATID": "WV03", "matcli_vendor": "acme"})
    assert info(image, os.devnull)["satellite"] is None


def test_only_the_table_and_the_simulator_know_maxar():
    root = Path(matcli.__file__).parent
    files = [*root.glob("satellite/**/*.py"), *root.glob("stages/*.py"), *root.glob("cli/*.py")]
    naming = {file.name for file in files if "maxar" not in file.parts and re.search("(?i)maxar", file.read_text())}
    assert naming == {"table.py"}
