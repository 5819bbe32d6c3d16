"""`pansharpen`, against scenes whose sharp bands are known and against GDAL's resampling."""

import json
import shutil

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject

from matcli.errors import InputError
from matcli.stages import pansharpen as stage
from matcli.stages.pansharpen import pansharpen
from matcli.stages.radiance_calib import radiance_calib
from tests.scenes import UTM, edit, imd, linear_rpc, read, shifted, texture, write
from tests.support import modules_loaded_by

NAMES = ("blue", "green", "red", "nir")


def scene(shape=(160, 192), seed=0):
    """Sharp bands and their pan. Three bands follow the pan, and the last has nothing to do with it."""
    pan = texture(shape, seed)
    return np.float32([0.5 * pan + 100, pan, 2 * pan - 50, texture(shape, seed + 100)]), pan


def block_means(pixels, ratio=4):
    *bands, height, width = pixels.shape
    return pixels.reshape(*bands, height // ratio, ratio, width // ratio, ratio).mean((-3, -1))


def warped(pixels, source, target, shape, resampling=Resampling.average):
    result = np.full((len(pixels), *shape), np.nan, np.float32)
    places = {f"src_{key}": value for key, value in source.items()} | {
        f"dst_{key}": value for key, value in target.items()
    }
    return reproject(pixels, result, **places, dst_nodata=np.nan, resampling=resampling)[0]


def sharpen(bands, pan, coarse=None, fine=UTM, **profile):
    write("ms.tif", bands, NAMES, **shifted(0, scale=4) if coarse is None else coarse, **profile)
    pansharpen("ms.tif", "sharp.tif", pan=write("pan.tif", pan, **fine))
    return read("sharp.tif")


def error(result, truth):
    return np.sqrt(np.nanmean((result.astype(float) - truth) ** 2, axis=(-2, -1)))


@pytest.mark.parametrize("seed", range(6))
def test_any_ratio_offset_and_gain_restores_the_bands_and_keeps_their_means(here, seed):
    random = np.random.default_rng(seed)
    truth, pan = scene(seed=seed)
    ratio = random.uniform(2, 6)
    coarse = shifted(*random.uniform(0, 2, 2), scale=ratio)
    shape = int(156 / ratio), int(188 / ratio)
    bands = warped(truth, UTM, coarse, shape)
    sharp = sharpen(bands, np.float32(10 ** random.uniform(-4, 2) * (pan + random.uniform(0, 500))), coarse)
    inner = np.s_[:, 12:-12, 12:-12]
    enlarged = warped(bands, coarse, UTM, pan.shape, Resampling.cubic)
    ours, plain = error(sharp[inner], truth[inner]), error(enlarged[inner], truth[inner])
    assert (ours[:3] < 0.01 * plain[:3]).all()
    assert ours[3] < plain[3]  # The band that the pan does not cover is not harmed.
    assert np.nanmax(error(warped(sharp, UTM, coarse, shape), bands)) < 0.02 * truth[3].std()


def test_tiles_leave_no_seams_even_among_gaps(here, monkeypatch):
    truth, pan = scene()
    bands = block_means(truth)
    bands[:, 10:17, 14:19] = pan[60:70, 90:100] = np.nan
    whole = sharpen(bands, pan)
    monkeypatch.setattr(stage, "_TILE_SIZE", (32, 48))
    np.testing.assert_allclose(sharpen(bands, pan), whole, atol=0.05)


def test_gaps_stay_gaps_and_do_not_spread(here):
    truth, pan = scene()
    gaps = np.random.default_rng(0).random(pan.shape) < 0.05
    gaps[40:61, 50:83] = True
    hidden = np.where(gaps, np.nan, truth)
    with np.errstate(invalid="ignore"):
        bands = np.float32(block_means(np.nan_to_num(hidden)) / block_means(~gaps))
    bands[:, 30:33, 5:9] = np.nan
    sharp = sharpen(bands, np.where(gaps, np.nan, pan))
    gaps[120:132, 20:36] = True
    assert (np.isnan(sharp) == gaps).all()
    assert np.nanmax(np.abs(sharp - truth)[:3]) < 0.1


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32", "uint32", "float64"])
def test_type_scale_and_names_are_kept(here, dtype):
    truth, pan = scene()
    truth = (truth - 700) / 4
    bands = block_means(truth).round().clip(1, 255).astype(dtype)
    edit(write("ms.tif", bands, NAMES, nodata=0, **shifted(0, scale=4)), scales=[0.002] * 4, offsets=[-0.1] * 4)
    pansharpen("ms.tif", "sharp.tif", pan=write("pan.tif", pan.astype(np.uint16), **UTM))
    with rasterio.open("sharp.tif") as file:
        assert (file.dtypes[0], file.descriptions, file.transform) == (dtype, NAMES, UTM["transform"])
        assert (file.scales, file.offsets) == ((0.002,) * 4, (-0.1,) * 4)
        assert file.read_masks().all()  # No dark value has become nodata.
        assert error(file.read(2), truth[1]) < 1


def test_another_crs_is_resampled(here):
    truth, pan = scene()
    transform, width, height = calculate_default_transform(
        UTM["crs"], "EPSG:32632", 192, 160, 500_000, 4_999_840, 500_192, 5_000_000, resolution=4
    )
    coarse = {"crs": "EPSG:32632", "transform": transform}
    bands = warped(truth, UTM, coarse, (height, width))
    results = sharpen(bands, pan, coarse), warped(bands, coarse, UTM, pan.shape, Resampling.cubic)
    ours, plain = (error(result[1, 12:-12, 12:-12], truth[1, 12:-12, 12:-12]) for result in results)
    assert ours < 0.6 * plain


def test_raw_crops_are_placed_by_their_rpcs_and_can_be_calibrated_afterwards(here):
    truth, pan = scene((160, 160))
    rpc, pan_rpc = linear_rpc(160), linear_rpc(160)
    rpc.line_off = rpc.samp_off = 19.5
    rpc.line_scale = rpc.samp_scale = 20
    pan_rpc.line_off -= 30
    pan_rpc.samp_off -= 13
    (here / "ms.IMD").write_text(imd())
    crop = np.s_[..., 30:130, 13:150]
    sharp = sharpen(block_means(truth).round().astype(np.uint16), pan[crop], {"rpcs": rpc}, {"rpcs": pan_rpc})
    assert error(sharp[1, 8:-8, 8:-8], truth[crop][1, 8:-8, 8:-8]) < 1
    with rasterio.open("sharp.tif") as file:
        assert file.rpcs.line_off == pan_rpc.line_off and json.loads(file.tags()["MATCLI"])["units"] == "DN"
    for name in ("ms", "sharp"):
        radiance_calib(f"{name}.tif", f"{name}-toa.tif")
    wanted = read("ms-toa.tif")[:, 10:30, 6:35]
    np.testing.assert_allclose(block_means(read("sharp-toa.tif")[:, 10:90, 11:127]), wanted, rtol=0.01)


def test_plain_images_share_their_extent(here):
    truth, pan = scene()
    assert error(sharpen(block_means(truth), pan, {}, {}), truth)[:3].max() < 0.1


def test_blank_pan_adds_nothing_and_warns(here, caplog):
    truth, pan = scene()
    sharp = sharpen(block_means(truth), np.full_like(pan, 700))
    assert "hardly resembles" in caplog.text
    assert error(block_means(sharp), block_means(truth)).max() < 0.01 * truth[2].std()


@pytest.mark.parametrize(
    ("coarse", "fine", "cause"),
    [
        (shifted(5000, scale=4), UTM, "none of the ground"),
        (UTM, UTM, "1 times as fine"),
        (shifted(0, scale=4), {}, "pan.tif: is on no map"),
        ({}, {}, "same extent"),
        (shifted(0, scale=4), UTM | {"nodata": 1}, "none of the ground"),
        (UTM | {"transform": UTM["transform"] @ Affine.scale(500)}, UTM, "500 times as fine"),
    ],
)
def test_images_that_are_no_pair_are_refused(here, coarse, fine, cause):
    with pytest.raises(InputError, match=cause):
        sharpen(np.ones((4, 40, 20), np.float32), np.ones((160, 160), np.float32), coarse, fine)
    assert not (here / "sharp.tif").exists()


def test_missing_or_coloured_pan_is_refused(here):
    write("ms.tif", scene()[0], NAMES, **UTM)
    with pytest.raises(InputError, match="no panchromatic image; give one with --pan"):
        pansharpen("ms.tif", "sharp.tif")
    with pytest.raises(InputError, match="an image with one band"):
        pansharpen("ms.tif", "sharp.tif", pan="ms.tif")


def test_delivery_gives_its_own_pan(real_data, here):
    """The sample's pan was reduced to the size of its bands, so a finer one is put in its place."""
    delivery = shutil.copytree(next(real_data.glob("landsat/LC08_L1TP*")), here / "L8", copy_function=shutil.copyfile)
    delivery.chmod(0o755)
    [pan] = delivery.glob("*_B8.TIF")
    with rasterio.open(pan) as file:
        fine = {"crs": file.crs, "transform": file.transform @ Affine.scale(0.5)}
    write(here / "fine.tif", read(pan).repeat(2, 0).repeat(2, 1), **fine).replace(pan)
    pansharpen(delivery, "sharp.tif")
    radiance_calib("sharp.tif", "sharp-toa.tif")
    radiance_calib(delivery, "toa.tif")
    again, wanted = block_means(read("sharp-toa.tif"), 2), read("toa.tif")
    assert (np.isnan(again) == np.isnan(wanted)).all() and error(again, wanted).max() < 0.01


def test_real_pair_keeps_its_means_and_loads_no_compiler(real_data, tmp_path):
    bands, pan = real_data / "ventoux/ms_1.tif", real_data / "ventoux/pan_1.tif"
    assert not {"torch", "numba"} & modules_loaded_by("pansharpen", bands, "--pan", pan, "-o", tmp_path / "sharp.tif")
    sharp = read(tmp_path / "sharp.tif")
    # By the RPCs, the pan begins at row 10.875 and column 10.375 of the bands.
    again = warped(sharp, UTM, shifted(-41.5, -43.5, scale=4), (145, 145))[:, 12:134, 12:134]
    wanted = read(bands)[:, 12:134, 12:134]
    assert (error(again, wanted) < 0.005 * wanted.mean((1, 2))).all()
    assert np.corrcoef(np.diff(sharp[1]).ravel(), np.diff(read(pan).astype(float)).ravel())[0, 1] > 0.9
