"""What a surface model's heights mean, and cameras that take no notice of them."""

import os

import numpy as np
import pytest
import tifffile

from matcli.errors import InputError
from matcli.stages.info import info
from matcli.stages.orthorectify import orthorectify
from tests.scenes import DEGREES_PER_PIXEL, edit, ground, linear_rpc, read, write

pytestmark = pytest.mark.usefixtures("here")
VERTICAL_CRS, VERTICAL_UNITS, US_FOOT = 4096, 4099, 9003


def metres_seen(dsm, **options):
    """The height at which a camera that leans by half a pixel a metre puts the ground."""
    columns = np.tile(np.arange(64, dtype=np.float32), (64, 1))
    like = write("grid.tif", np.zeros((64, 64), np.uint8), **ground())
    orthorectify(write("view.tif", columns, rpcs=linear_rpc()), "o.tif", dsm=dsm, like=like, **options)
    return 2 * (read("o.tif")[32, 20] - 20)


def geotiff_1_0(value, **keys):
    """A flat surface model with these vertical keys, as lidar software writes them."""
    entries = {1024: 2, 1025: 1, 2048: 4326} | {int(key[1:]): code for key, code in keys.items()}
    directory = [1, 1, 0, len(entries), *(word for key in sorted(entries) for word in (key, 0, 1, entries[key]))]
    corner = ground()["transform"]
    tags = [
        (33550, "d", 3, (DEGREES_PER_PIXEL, DEGREES_PER_PIXEL, 0)),
        (33922, "d", 6, (0, 0, 0, corner.c, corner.f, 0)),
        (34735, "H", len(directory), directory),
    ]
    tifffile.imwrite("dsm.tif", np.full((64, 64), value, np.float32), extratags=tags)
    return "dsm.tif"


def test_the_vertical_crs_of_a_geotiff_1_0_counts():
    navd88_in_feet = geotiff_1_0(100, **{f"k{VERTICAL_CRS}": 6360})
    assert metres_seen(navd88_in_feet, geoid=0) == pytest.approx(30.48, abs=0.01)
    with pytest.raises(InputError, match="NAVD88"):
        metres_seen(navd88_in_feet)
    assert info("o.tif", os.devnull)["crs"] == info(navd88_in_feet, os.devnull)["crs"] == "EPSG:4326"


def test_a_geotiff_may_state_only_the_unit_of_its_heights():
    in_feet = geotiff_1_0(100, **{f"k{VERTICAL_UNITS}": US_FOOT})
    assert metres_seen(in_feet, geoid=-10) == pytest.approx(20.48, abs=0.01)
    with pytest.raises(InputError, match="does not say what its heights are measured from"):
        metres_seen(in_feet)


def test_a_geotiff_1_0_may_state_the_ellipsoid():
    assert metres_seen(geotiff_1_0(20, **{f"k{VERTICAL_CRS}": 5030})) == pytest.approx(20, abs=0.01)


@pytest.mark.parametrize(
    ("unit", "metres"),
    [
        *((name, 30.48) for name in ("Foot_US", "US survey feet", "us-ft", "ftUS", "Foot_International", "feet")),
        *(("cm", 1), ("Decimeters", 10), ("Meter", 100), ("m a.s.l.", 100)),
    ],
)
def test_height_units_are_known_in_any_spelling(unit, metres):
    dsm = edit(write("dsm.tif", np.full((64, 64), 100, np.float32), **ground()), units=[unit])
    assert metres_seen(dsm, geoid=20 - metres) == pytest.approx(20, abs=0.01)


def test_an_unknown_unit_is_not_taken_as_metres():
    with pytest.raises(InputError, match="'fathom'"):
        metres_seen(edit(write("dsm.tif", np.ones((64, 64), np.float32), **ground()), units=["fathom"]), geoid="none")


def test_a_terrain_corrected_product_is_not_passed_off_as_a_true_ortho(caplog):
    view = write("view.tif", np.ones((64, 64), np.uint16), rpcs=linear_rpc(east=0))
    dsm = write("dsm.tif", np.ones((64, 64), np.float32), **ground())
    with pytest.raises(InputError, match=r"already terrain-corrected.*cannot become a true ortho"):
        orthorectify(view, "o.tif", dsm=dsm, geoid="none")
    caplog.set_level("INFO", "matcli")
    orthorectify(view, "o.tif", dsm=dsm, geoid="none", occlusion=False)
    assert "terrain-corrected" in caplog.text and "hidden" not in caplog.text and read("o.tif").any()
