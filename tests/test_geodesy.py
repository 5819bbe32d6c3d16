"""Points and distances against pyproj, and what using GDAL and PROJ costs or changes."""

import os
import subprocess
import sys

import numpy as np
import pyproj
import pytest

from matcli.geo.geodesy import epsg_crs, metres_between, parse_crs, reproject, wgs84
from tests.scenes import ground, linear_rpc, write
from tests.support import modules_loaded_by


@pytest.mark.parametrize("start", [(10, 0), (179.9995, -45), (-70, 89.9)])
def test_short_distances_are_the_geodesics(start):
    end = np.add(start, 0.001)
    assert metres_between(start, end) == pytest.approx(pyproj.Geod(ellps="WGS84").inv(*start, *end)[2], rel=1e-7)


def test_only_points_without_a_place_become_nan():
    hemisphere = parse_crs("+proj=ortho +lat_0=0 +lon_0=0 +datum=WGS84")
    for _ in range(30):  # GDAL stops reporting the error after 20 times.
        moved = reproject(np.array([[0.0, 170.0], [0.0, 0.0]]), wgs84(), hemisphere)
        np.testing.assert_allclose(moved, [[0, np.nan], [0, np.nan]], atol=1e-6)
    site = type(hemisphere).from_wkt('LOCAL_CS["site",UNIT["metre",1]]')
    assert np.isnan(reproject(np.zeros((2, 3)), site, epsg_crs(32631))).all()


def test_an_ordinary_ortho_does_not_load_pyproj(tmp_path):
    image = write(tmp_path / "a.tif", np.ones((64, 64), np.uint16), rpcs=linear_rpc())
    dsm = write(tmp_path / "dsm.tif", np.zeros((64, 64), np.float32), **ground())
    assert "pyproj" not in modules_loaded_by(
        "orthorectify", image, "--dsm", dsm, "--geoid", "none", "-o", tmp_path / "o.tif"
    )


def test_proj_is_set_up_on_first_use_and_not_on_import(tmp_path):
    (tmp_path / "proj.db").write_bytes(b"")
    script = (
        "import os, matcli.stages.grid, matcli.geo.geodesy as geodesy\n"
        "assert 'PROJ_DATA' in os.environ\n"
        "assert geodesy.local_crs(3, 45).to_epsg() == 32631\n"
    )
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PROJ_DATA": str(tmp_path)}, check=True)
