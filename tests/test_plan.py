"""What `plan` decides for a folder of scenes, and satellite.mk on imagery other than raw views with a DSM."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio

from matcli.errors import InputError, InputErrors
from matcli.geo.rasters import open_raster
from matcli.geo.view_sets import have_same_units
from matcli.scene.scenes import Imagery
from matcli.stages.example import PIPELINES
from matcli.stages.plan import plan
from matcli.stages.radiance_calib import radiance_calib
from tests.scenes import UTM, ground, imd, linear_rpc, polygons, read, shifted, texture, write
from tests.support import run

BANDS = ["blue", "green", "red", "nir"]
PIXELS = np.stack([texture((96, 96)) * gain for gain in (0.6, 0.8, 1, 1.2)]).astype(np.uint16)


@pytest.fixture
def views(here):
    (here / "data/views").mkdir(parents=True)
    return here / "data/views"


def planned(folder="data", **options):
    plan(folder, "plan.mk", **options)
    return dict(line.split(" := ") for line in Path("plan.mk").read_text().splitlines())


def problems_of(folder="data", **options):
    with pytest.raises(InputErrors) as caught:
        plan(folder, "plan.mk", **options)
    return caught.value.problems


def raw_view(path, east=0.2, metadata=None, pixels=PIXELS, **camera):
    write(path, pixels, rpcs=linear_rpc(pixels.shape[-1], east, **camera))
    if metadata:
        path.with_suffix(".IMD").write_text(metadata)


def test_all_problems_are_reported_together(views, here):
    raw_view(views / "good.tif", metadata=imd())
    raw_view(views / "sharpened.tif", metadata=imd(panSharpenAlgorithm='"UNB"'))
    raw_view(views / "cut.tif", metadata=imd()[:90])
    write(views / "nowhere.tif", PIXELS)
    write(views.parent / "dsm.tif", np.zeros((96, 96), np.float32), **ground(96))
    polygons(views.parent / "labels.geojson", ((0, 0, 9, 9), {"class": "roof"}))  # In another country.
    lines = run("plan", "data", "--check-datum", "--exclude", "typo", "-o", "plan.mk", code=1).stderr.decode()
    causes = ["pan-sharpened", "cut.IMD: is cut off", "nowhere.tif", "GEOID=none", "labels.geojson", "'typo'"]
    assert sorted(sum(cause in line for line in lines.splitlines()) for cause in causes) == [1] * 6
    assert len(lines.splitlines()) == 6 and not (here / "plan.mk").exists()


def test_calibration_is_for_all_views_or_for_none(views):
    raw_view(views / "a.tif")
    raw_view(views / "b.tif")
    assert planned()["CALIBRATE.MS.data.a"] == "" and len(problems_of(calibrate="yes")) == 2
    raw_view(views / "a.tif", metadata=imd())
    [problem] = problems_of()
    assert "b.tif" in problem and "CALIBRATE=no" in problem
    assert planned(exclude=["b"])["CALIBRATE.MS.data.a"] == "yes"
    assert planned(calibrate="no")["CALIBRATE.MS.data.a"] == ""
    raw_view(views / "b.tif", pixels=(PIXELS // 16).astype(np.uint8))
    assert "8-bit" in problems_of(calibrate="no")[0]


def test_the_reference_is_nearest_to_nadir_by_its_rpcs(views):
    for name, east in (("a", 0.4), ("b", -0.1), ("c", 0.3)):
        raw_view(views / f"{name}.tif", east)
    variables = planned()
    assert (variables["REF.data"], variables["FIND_HEIGHT.data"]) == ("b", "yes")
    assert planned(ref=["c"])["REF.data"] == "c"


@pytest.mark.parametrize(("cells_per_pixel", "expected"), [(1, "yes"), (1 / 32, "")])
def test_only_a_fine_dsm_gives_a_model_heights(views, cells_per_pixel, expected):
    raw_view(views / "a.tif")
    heights = np.zeros((int(96 * cells_per_pixel),) * 2, np.float32)
    write(views.parent / "dsm.tif", heights, **ground(96, cells_per_pixel=cells_per_pixel))
    variables = planned(geoid="none")
    assert (variables["OBJECT_HEIGHTS"], variables["FIND_HEIGHT.data"]) == (expected, "")


def test_dates_on_a_map_keep_their_shared_bands_and_their_masks(views):
    write(views / "may.tif", PIXELS[:, :40], BANDS, **UTM)
    write(views / "june.tif", PIXELS[[2, 1, 0]], ["Red", "Green", "Blue"], **UTM)
    write(views / "june_Cloud_Mask.tif", np.eye(96, dtype=np.uint8), **UTM)
    write(views / "elsewhere.tif", PIXELS, BANDS, **shifted(5000))
    polygons(views.parent / "aoi.geojson", ((0, 0, 96, 96), {}))
    variables = planned()
    assert variables["VIEWS.data"] == variables["ON_MAP.data"] == "june may" and variables["REF.data"] == "june"
    assert "--mask" in variables["IMAGE.MS.data.june"] and "--mask" not in variables["IMAGE.MS.data.may"]
    assert sorted(variables["IMAGE.MS.data.may"].split("--bands ")[1].split(",")) == ["blue", "green", "red"]
    write(views / "radar.tif", PIXELS[0], ["vv"], **UTM)
    assert problems_of()


def launched_make(folder, matcli, *settings):
    """Run the workflow with a matcli that refuses to start unless the launcher started it. Return Make's output."""
    command = folder / "matcli"
    command.write_text(f'#!/bin/sh\ntest "$LAUNCHED" && exec {matcli} "$@"\n')
    command.chmod(0o755)
    common = [f"MATCLI={command}", "LAUNCHER=env LAUNCHED=yes", "DATA=data", "OUT=out", "--no-print-directory"]
    result = subprocess.run(
        ["make", "-j2", "-f", PIPELINES / "satellite.mk", *common, *settings], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout.splitlines()


def test_parts_are_sharpened_and_joined_without_a_dsm(views, here, quick_matcli):
    fine = texture((384, 384))
    coarse = np.stack([fine.reshape(96, 4, 96, 4).mean((1, 3)) * gain for gain in (0.6, 0.8, 1, 1.2)])
    for part, rows in (("P001", slice(0, 56)), ("P002", slice(40, 96))):
        for code, bands, pixels, factor in (("M1BS", "B G R N", coarse, 1), ("P1BS", "P", fine[None], 4)):
            rpc = linear_rpc(96)
            rpc.line_scale = rpc.samp_scale = 48 * factor
            rpc.samp_off = 48 * factor - 0.5
            rpc.line_off = rpc.samp_off - rows.start * factor
            path = views / f"20JAN04120000-{code}-012345678010_01_{part}.TIF"
            write(path, pixels[:, rows.start * factor : rows.stop * factor].astype(np.uint16), rpcs=rpc)
            path.with_suffix(".IMD").write_text(imd(bands, factor=0.02))
    assert "lower RES" in problems_of(pansharpen=True, res=1)[0]
    [name] = planned(pansharpen=True)["VIEWS.data"].split()
    lines = launched_make(
        here, quick_matcli, "PANSHARPEN=yes", "CRS=EPSG:4326", "RES=2.5e-6", f"out/scenes/data/aligned/{name}.tif"
    )
    assert all(line.startswith("making out/") and " -" not in line for line in lines) and len(lines) == 11
    with rasterio.open(f"out/scenes/data/aligned/{name}.tif") as result:
        assert result.descriptions == tuple(BANDS) and result.units[0] == "reflectance"
        red = result.read(3, window=result.window(10 - 48e-5, -48e-5, 10 + 48e-5, 48e-5).round())
    assert np.corrcoef(red[8:-8, 8:-8].ravel(), fine[8:-8, 8:-8].ravel())[0, 1] > 0.995


def test_dates_on_different_grids_reach_a_map_and_its_areas(views, here, quick_matcli):
    pixels = PIXELS + np.uint16(900) * (np.arange(96) >= 48) * np.array([1, 0, 0, 1], np.uint16)[:, None, None]
    write(views / "a.tif", pixels, BANDS, **UTM)
    write(views / "b.tif", pixels[:, 8:], BANDS, **shifted(0, 8))
    write(views / "c.tif", pixels, BANDS, **UTM)
    write(views / "c_mask.tif", np.ones((96, 96), np.uint8), **UTM)  # Nothing of this date is left.
    boxes = [(left, top, left + 9, top + 9) for left in (10, 70) for top in (10, 40, 70)]
    polygons(views.parent / "labels.geojson", *((box, {"class": "grass" if box[0] < 48 else "roof"}) for box in boxes))
    launched_make(here, quick_matcli, "ARCH=pixelnet", "TRAIN_FLAGS=--steps 60", "maps")
    assert ((read("out/maps/data.tif") == 2) == (np.arange(96) >= 48)).mean() > 0.95
    assert not read("out/scenes/data/clear/c.tif").any()
    rows = [line.split(",") for line in (here / "out/areas.csv").read_text().splitlines()[1:]]
    assert [row[0] for row in rows] == ["grass", "roof"] and sum(int(row[1]) for row in rows) == 96 * 96


def test_surface_and_top_of_atmosphere_reflectance_are_not_mixed(real_data, views, here):
    for delivery in real_data.glob("landsat/LC08*"):
        (views / delivery.name).symlink_to(delivery)
    [problem] = problems_of(max_cloud=1, res=3000)
    assert "differ by the haze" in problem
    for level, delivery in zip(("toa", "surface"), sorted(views.iterdir()), strict=True):
        radiance_calib(delivery, f"{level}.tif")
    with open_raster("toa.tif") as toa, open_raster("surface.tif") as surface:
        assert Imagery.of(toa).bands_in(toa, "the model") == list(range(6)) and not have_same_units(toa, surface)
        with pytest.raises(InputError, match="has surface reflectance, but the model has top-of-atmosphere"):
            Imagery.of(toa).bands_in(surface, "the model")


def test_an_srtm_tile_is_the_dem_under_its_own_name_and_implies_egm96(views):
    raw_view(views / "a.tif", longitude=10.5, latitude=0.5)
    np.zeros((1201, 1201), ">i2").tofile(views.parent / "N00E010.hgt")
    assert planned(geoid=12)["DSM.data"].endswith("N00E010.hgt")
    result = subprocess.run([sys.executable, "-m", "matcli", "plan", "data", "--check-datum"], capture_output=True)
    assert result.returncode == 0 or b"pyproj sync --file us_nga_egm96_15.tif" in result.stderr  # It may be installed.
