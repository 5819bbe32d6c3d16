"""Masking by a mask that the user supplies. The expected pixels come from each product's published codes."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import rasterio
from scipy import ndimage

from matcli.errors import InputError, UsageError
from matcli.geo.rasters import open_raster
from matcli.satellite.user_masks import apply_user_mask, is_mask_of, mask_band
from matcli.stages.mask import mask
from matcli.tiles import Window
from tests.scenes import UTM, edit, linear_rpc, polygons, read, shifted, write
from tests.support import run

IMAGE = np.random.default_rng(0).integers(1, 5000, (2, 24, 36)).astype(np.uint16)


def hidden_by(source, image=IMAGE, names=("red", "nir"), place=UTM, values=None):
    with ExitStack() as stack:
        raster = stack.enter_context(open_raster(write("view.tif", image, names, **place)))
        apply_user_mask(stack, raster, source, values)
        return np.isnan(raster.read_float(Window(0, 0, *raster.grid.shape)))


def codes(*numbers, dtype=np.uint16):
    return np.resize(np.array(numbers, dtype), IMAGE.shape[1:])


@pytest.mark.parametrize(
    ("candidate", "view", "expected"),
    [
        ("a_mask.tif", "a.tif", True),
        ("A.Cloud-Mask.SHP", "a.NTF", True),
        ("L9_QA_PIXEL.TIF", "L9.tar.gz", True),
        ("S2A_scl.jp2", "S2A.SAFE.zip", True),
        ("v2.0_fmask.img", "v2.0", True),
        ("a_clouds.dbf", "a.tif", False),
        ("a_mask.tif.aux.xml", "a.tif", False),
        ("a_2_mask.tif", "a.tif", False),
        ("damask.tif", "da.tif", False),
        ("a_cloudy.tif", "a.tif", False),
        ("other/a_mask.tif", "a.tif", False),
    ],
)
def test_mask_is_known_by_its_name(candidate, view, expected):
    assert is_mask_of(Path(candidate), Path(view)) == expected


@pytest.mark.parametrize(
    ("name", "clear", "cloudy", "nodata"),
    [
        ("a_fmask", (0, 1, 3), (2, 4, 255), None),
        ("a_fmask", (0, 1), (), None),
        ("a_mask", (0, 1), (2, 4), 0),
        ("a_fmask", (1, 4, 5), (2, 3), None),  # python-fmask's codes.
        ("a_fmask", (0, 1), (2, 3), 0),
        ("HLS.v2.0.Fmask", (64, 96, 80, 192), (66, 68, 72, 255), 255),
        ("T48_SCL_20m", (2, 4, 5, 6, 7, 11), (0, 1, 3, 8, 9, 10), 0),
        ("a_scl", (4, 5), (), None),
        ("a_scl_mask", (0,), (1,), None),
        ("a_mask", (21824, 21952, 30048), (1, 22280, 23888, 54596), None),  # QA_PIXEL, known by its content.
        ("a_QA_PIXEL", (5440, 5504), (5896, 7440), 1),
        ("a_qa60", (0,), (1024, 2048), None),
        ("a_mask", (0,), (255,), None),
        ("a_mask", (0,), (1,), 0),
        ("a_mask", (0,), (255,), 255),
        ("a_mask", (0, 255), (1,), 255),
        ("a_mask", (255,), (1,), 255),
        ("a_clouds", (0,), (1, 2, 3), None),
        ("a_mask", (0,), (), None),
    ],
)
def test_rule_follows_from_name_and_content(here, name, clear, cloudy, nodata):
    numbers = codes(*clear, *cloudy)
    assert (hidden_by(write(f"{name}.tif", numbers, nodata=nodata, **UTM)) == np.isin(numbers, cloudy)).all()


def test_udm2_hides_shadow_heavy_haze_and_cloud(here):
    classes = codes(*range(6))
    bands = np.uint8([classes == band for band in range(8)])
    assert (hidden_by(write("a_udm2.tif", bands, **UTM)) == np.isin(classes, (2, 4, 5))).all()


@pytest.mark.parametrize("numbers", [codes(*range(100)), codes(4, 5, 8), codes(0, 0.3, dtype=np.float32)])
def test_unclear_mask_is_refused_unless_values_are_given(here, numbers):
    write("mask.tif", numbers, **UTM)
    with pytest.raises(InputError, match=r"mask\.tif: holds the values .* --values"):
        hidden_by("mask.tif")
    assert (hidden_by("mask.tif", values=[0, 8]) == np.isin(numbers, (0, 8))).all()


def test_mask_may_be_coarser_and_partial(here):
    coarse = np.uint8([[1, 0], [0, 1]])
    expected = np.zeros((24, 36), bool)
    expected[3:9, 6:12] = expected[9:15, 12:18] = True
    assert (hidden_by(write("mask.tif", coarse, **shifted(6, 3, scale=6))) == expected).all()
    raw = {"rpcs": linear_rpc()}
    assert (
        hidden_by(write("mask.tif", codes(0, 1, 1)[:4, :6]), place=raw) == np.kron(read("mask.tif"), np.ones((6, 6)))
    ).all()
    with pytest.raises(InputError, match="put both on a map"):
        hidden_by(write("mask.tif", codes(0, 1)[:4, :6], **UTM), place=raw)


def test_polygons_in_any_crs_and_none_at_all(here):
    expected = np.zeros((24, 36), bool)
    expected[4:10, 5:20] = True
    clouds = polygons(here / "clouds.geojson", ((5, 4, 20, 10), {}), crs="EPSG:4326")
    assert (hidden_by(clouds) == expected).all()
    with pytest.raises(InputError, match="orthorectify it first"):
        hidden_by(clouds, place={})
    assert not hidden_by(polygons(here / "none.geojson")).any()


@pytest.mark.parametrize(
    ("names", "last", "expected"),
    [
        (("B4", "B8", "SCL"), codes(4, 9), "SCL"),
        (("B4", "B8", "Cloud mask"), codes(0, 1), "Cloud mask"),
        (("red", "nir", "Band 3"), codes(0, 1, 4), "3"),
        (("red", "nir", ""), codes(0), "3"),
        (("red", "nir", ""), codes(1), None),
        (("red", "nir", ""), codes(0, 4, 17), None),
        (("", "", ""), codes(0, 4), None),
        (("red", "nir", "class"), codes(0, 4), None),
    ],
)
def test_band_that_is_a_mask_is_recognised(here, names, last, expected):
    with open_raster(write("view.tif", np.stack([*IMAGE, last]), names, **UTM)) as raster:
        assert mask_band(raster) == expected


def test_own_band_is_applied_and_dropped(here):
    numbers = codes(4, 9, 6)
    stack, names = np.stack([IMAGE[0], numbers, IMAGE[1]]), ("B4", "SCL", "B8")
    assert mask(write("view.tif", stack, names, **UTM), "clear.tif") == [pytest.approx(1 / 3)]
    assert (read("clear.tif") == IMAGE * (numbers != 9)).all()
    assert (hidden_by("2", stack, names) == (numbers == 9)).all()
    with pytest.raises(InputError, match="neither a file nor a band"):
        hidden_by("QA60", stack, names)


def test_command_keeps_everything_but_the_masked_pixels(here):
    edit(write("view.tif", IMAGE, ("red", "nir"), rpcs=linear_rpc()), scales=[1e-4] * 2)
    numbers = codes(0, 1, 2, 4)
    write("fmask.tif", numbers)
    result = run("mask", "-", "--mask", "fmask.tif", "--values", "2,4", stdin=Path("view.tif").read_bytes())
    assert b"50.0% masked" in result.stderr
    with rasterio.MemoryFile(result.stdout) as memory, memory.open() as file:
        assert (file.dtypes[0], file.scales, file.descriptions) == ("uint16", (1e-4, 1e-4), ("red", "nir"))
        assert file.rpcs.samp_num_coeff == linear_rpc().samp_num_coeff
        assert (file.read(masked=True).filled(0) == IMAGE * (numbers < 2)).all() and file.nodata == 0


def test_black_pixels_stay_valid_and_margin_crosses_tiles(here):
    marked = np.random.default_rng(0).random((40, 600)) < 0.002
    write("mask.tif", np.uint8(marked), **UTM)
    mask(write("view.tif", np.zeros((3, 40, 600), np.uint8), **UTM), "clear.tif", mask="mask.tif", grow=7)
    with rasterio.open("clear.tif") as file:
        assert ((file.dataset_mask() == 0) == (ndimage.distance_transform_edt(~marked) <= 7)).all()


@pytest.mark.parametrize(
    ("images", "options", "kind", "cause"),
    [
        (["view.tif"], {}, InputError, "no band that is a cloud mask"),
        (["view.tif"] * 2, {"out_dir": "clear"}, UsageError, "at least 3"),
        (["view.tif"] * 3, {}, UsageError, "--out-dir"),
        (["view.tif"] * 3, {"out_dir": "clear"}, InputError, "two images"),
        (["view.tif"] * 3, {"out_dir": "clear", "values": [1]}, UsageError, "--mask too"),
        (["view.tif"], {"mask": "mask.tif", "grow": -1}, UsageError, "--grow"),
        (["view.tif"], {"mask": "mask.tif", "output": "mask.tif"}, InputError, "also an input"),
        (["view.tif"], {"mask": "mask.tif", "out_dir": "."}, InputError, "also an input"),
        (["view.tif"], {"mask": "view.tif", "output": "clear.tif"}, InputError, "no mask"),
    ],
)
def test_bad_requests_are_refused(here, images, options, kind, cause):
    write("view.tif", IMAGE, **UTM)
    write("mask.tif", codes(0, 1), **UTM)
    with pytest.raises(kind, match=cause):
        mask(images, **options)


def test_real_stacks_lose_their_mask_band(real_data, tmp_path):
    dates = sorted(real_data.glob("chiapas/*.gtif"))
    mask(dates, mask="8", out_dir=tmp_path)
    for date in dates:
        with open_raster(date) as raster, rasterio.open(tmp_path / date.name) as file:
            assert mask_band(raster) == "8" and file.count == 7
            assert ((file.read_masks() == 0) == np.isin(read(date)[7], (2, 4))).all()
