import struct
import subprocess
import sys
import warnings
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from matcli.errors import InputError
from matcli.io import pillow_files
from matcli.io.photos import UnreadablePhoto, read_photo
from matcli.photo.loading import Augmentation, load_view, photo_reader
from matcli.stages.predict import predict
from matcli.threads import ordered_map
from tests.support import refusal, rows_of, run, textured_photo


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_orientation_is_applied(tmp_path, suffix):
    upright = np.zeros((48, 32, 3), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / f"a{suffix}", exif=exif)
    np.testing.assert_allclose(read_photo(tmp_path / f"a{suffix}"), upright, atol=8)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("colour", [(2047,), (2047, 30000, 65535)])
def test_sixteen_bits_are_kept(tmp_path, suffix, colour):
    path = str(tmp_path / f"a{suffix}")
    cv2.imwrite(path, np.full((8, 8, len(colour)), colour[::-1], np.uint16))
    expected = np.broadcast_to(colour, 3)
    np.testing.assert_array_equal(read_photo(path)[0, 0], expected)
    np.testing.assert_allclose(load_view(path, 4)[2, 2], expected / 65535, rtol=1e-5)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.jpg"), ("CMYK", "a.tif"), ("P", "a.png"), ("RGBA", "a.png")])
def test_red_stays_red(tmp_path, mode, name):
    Image.new("RGB", (8, 8), "red").convert(mode).save(tmp_path / name)
    np.testing.assert_allclose(read_photo(tmp_path / name)[0, 0], [255, 0, 0], atol=3)


def test_grey_becomes_three_channels(tmp_path):
    Image.new("L", (8, 8), 77).save(tmp_path / "a.png")
    assert read_photo(tmp_path / "a.png")[0, 0].tolist() == [77, 77, 77]


@pytest.mark.parametrize("name", ["half.jpg", "half.png"])
def test_half_a_photo_is_named_at_any_size(tmp_path, name):
    path = tmp_path / name
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    for min_side in (None, 1):
        with pytest.raises(UnreadablePhoto, match=name):
            read_photo(path, min_side)


@pytest.mark.parametrize("limit", [63, 20])
def test_too_many_pixels_are_refused(tmp_path, monkeypatch, limit):
    """Past twice the limit, it is Pillow that refuses."""
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(pillow_files, "MAX_PIXELS", limit)
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(UnreadablePhoto, match=f"past the limit of {limit} pixels"):
        read_photo(tmp_path / "a.png")
    assert Image.MAX_IMAGE_PIXELS == 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("pillow_limit", [3000, 100], ids=["Pillow would warn", "Pillow would refuse"])
def test_photos_up_to_the_limit_are_read_on_threads_whatever_pillow_allows(here, monkeypatch, pillow_limit):
    names = ["a.jpg", "a.png", "a.gif", "a.bmp", "a.webp", "a.jp2"]
    for name in names:
        textured_photo(0).save(name)
    textured_photo(0).convert("P").save("palette.tif")
    textured_photo(0).save("odd-exif.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillow_limit)
    monkeypatch.setattr(pillow_files, "MAX_PIXELS", 64 * 64)
    filters = list(warnings.filters)
    photos = ordered_map(read_photo, [*names, "palette.tif", "odd-exif.jpg"] * 20, workers=4)
    assert {photo.shape for photo in photos} == {(64, 64, 3)}
    assert warnings.filters == filters
    with pytest.raises((Image.DecompressionBombWarning, Image.DecompressionBombError)):
        Image.open("a.png")


HOST_PROGRAM = """
import importlib, logging, os, pkgutil, sys, warnings
import av, imageio.v3, numba, pillow_heif, safetensors.numpy
from PIL import Image

def settings():
    plugins = list(Image.OPEN), pillow_heif.options.THUMBNAILS
    return Image.MAX_IMAGE_PIXELS, plugins, list(warnings.filters), list(logging.root.handlers), dict(os.environ)

Image.init()
before = settings()
for package in map(importlib.import_module, ["matcli.io", "matcli.tables", "matcli.datasets", "matcli.cli"]):
    for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
import matcli.kernels, matcli.tiles
assert settings() == before, "after importing"
matcli.io.photos.read_photo(sys.argv[1])
assert settings() == before, "after reading"
"""


def test_a_host_program_keeps_its_global_settings(here):
    import pillow_heif

    pillow_heif.from_pillow(textured_photo(0)).save("a.heic")
    result = subprocess.run([sys.executable, "-c", HOST_PROGRAM, "a.heic"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_large_jpeg_is_decoded_small_and_looks_the_same(tmp_path):
    y, x = np.indices((1200, 1600))
    Image.fromarray((127 + 100 * np.sin(x / 50) * np.cos(y / 70)).astype(np.uint8)).save(tmp_path / "a.jpg")
    Image.open(tmp_path / "a.jpg").save(tmp_path / "a.png")
    assert read_photo(tmp_path / "a.jpg", 140).shape == (150, 200, 3)
    np.testing.assert_allclose(load_view(tmp_path / "a.jpg", 64), load_view(tmp_path / "a.png", 64), atol=0.02)


def test_augmentation_is_seeded_and_magnifies(tmp_path):
    Image.fromarray(np.tile(np.arange(256, dtype=np.uint8), (256, 1))).save(tmp_path / "ramp.png")
    augmentation = Augmentation((1.0, 2.0), min_area=0.8, central_patch=True)
    views = [augmentation.load(photo_reader(tmp_path / "ramp.png"), 32, 0, 0, view) for view in range(40)]
    np.testing.assert_array_equal(views[3], augmentation.load(photo_reader(tmp_path / "ramp.png"), 32, 0, 0, 3))
    assert all(np.ptp(view) > 0.7 for view in views[::2])
    assert all(view.min() > 0.24 and view.max() < 0.76 for view in views[1::2])
    assert 10 < sum(view[0, 0, 0] > view[0, -1, 0] for view in views) < 30


def brightness(photo):
    return photo / (1 if photo.dtype.kind == "f" else np.iinfo(photo.dtype).max)


TRUE = np.random.default_rng(0).integers(0, 4096, (20, 28, 3)) / 4095


def with_gdal(name, pixels, driver="GTiff", descriptions=None, **options):
    with rasterio.open(name, "w", driver, 28, 20, pixels.shape[2], dtype=pixels.dtype, **options) as file:
        file.write(np.moveaxis(pixels, 2, 0))
        if descriptions:
            file.descriptions = descriptions
    return name


@pytest.mark.parametrize("compress", ["NONE", "LZW", "DEFLATE", "ZSTD", "PACKBITS", "LERC"])
@pytest.mark.parametrize(
    "layout", [{}, {"interleave": "band", "photometric": "rgb"}, {"tiled": True, "endianness": "big"}]
)
def test_deep_tiffs_in_any_layout_and_compression(here, compress, layout):
    photo = read_photo(with_gdal("a.tif", np.rint(TRUE * 65535).astype(np.uint16), compress=compress, **layout))
    np.testing.assert_allclose(brightness(photo), TRUE, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("form", ["tif", "tif-max", "pnm", "jp2", "png-sbit", "png-scaled", "float"])
def test_a_file_is_read_at_the_depth_that_it_states(here, form, channels):
    true = TRUE[..., :channels]
    stored, name = np.rint(true * 4095).astype(np.uint16), Path("a")
    if form == "tif":
        with_gdal(name, stored, nbits=12)
    elif form == "tif-max":
        tifffile.imwrite(name, stored.squeeze(), extratags=[(281, "H", 1, 4095)])
    elif form == "pnm":
        name.write_bytes(b"P%d\n# 255\n28 20\n4095\n" % (5 + channels // 3) + stored.astype(">u2").tobytes())
    elif form == "jp2":
        with_gdal(name := "a.jp2", stored, "JP2OpenJPEG", nbits=12, quality=100, reversible=True)
    elif form == "float":
        with_gdal(name, true.astype(np.float32), predictor=3, compress="deflate")
    else:
        content = imagecodecs.png_encode(
            stored.squeeze() if form == "png-sbit" else np.rint(true.squeeze() * 65535).astype("u2")
        )
        chunk = b"sBIT" + bytes([12] * channels)
        name.write_bytes(
            content[:33] + struct.pack(">I", channels) + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:]
        )
    np.testing.assert_allclose(brightness(read_photo(name)), np.broadcast_to(true, TRUE.shape), atol=1e-4)


def test_a_tiffs_bands_are_told_apart(here):
    eight_bit = np.rint(TRUE * 255).astype(np.uint8)
    with_infrared = np.dstack([eight_bit, eight_bit[..., :1] // 2])
    for name in (
        with_gdal("grey-model.tif", eight_bit, photometric="minisblack"),
        with_gdal("rgbn.tif", with_infrared),
        with_gdal(
            "named.tif",
            with_infrared[..., ::-1],
            descriptions=["nir", "Blue", "Green", "Red"],
            photometric="minisblack",
        ),
    ):
        np.testing.assert_array_equal(read_photo(name), eight_bit)
    tifffile.imwrite("negative.tif", 65535 - np.rint(TRUE[..., 0] * 65535).astype(np.uint16), photometric="miniswhite")
    np.testing.assert_allclose(brightness(read_photo("negative.tif"))[..., 1], TRUE[..., 0], atol=1e-4)
    with pytest.raises(UnreadablePhoto, match="does not say which are red"):
        read_photo(with_gdal("six.tif", np.dstack([eight_bit] * 2)))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jp2", "a.ppm"])
def test_half_a_deep_photo_is_refused(here, name):
    cv2.imwrite(name, np.random.default_rng(0).integers(0, 65535, (100, 100, 3), np.uint16))
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 2 // 3])
    with pytest.raises(UnreadablePhoto, match=name):
        read_photo(name)


def test_unstated_twelve_bits_are_refused_until_the_depth_is_given(here, model, photos):
    original = photos / "dots/00.jpg"
    cv2.imwrite("deep.png", np.rint(read_photo(original)[..., ::-1] / 255 * 4095).astype(np.uint16))
    message = refusal("predict", "-m", model, "deep.png", "--skip-unreadable")
    assert "does not state their depth" in message and "--bits 12" in message
    deep, plain = rows_of(run("predict", "-m", model, "deep.png", original, "--bits", 12).stdout)
    assert deep["pred"] == plain["pred"] and float(deep["prob"]) == pytest.approx(float(plain["prob"]), abs=0.01)
    Path("m.csv").write_text("path,bits\ndeep.png,10\n")
    with pytest.raises(InputError, match="more than 10 bits hold"):
        predict("m.csv", model, "p.csv")


def test_heic_is_read_upright(here):
    import pillow_heif

    upright, exif = np.asarray(textured_photo(0, 128).resize((256, 256)))[:128], Image.Exif()
    exif[274] = 6
    pillow_heif.from_pillow(Image.fromarray(np.rot90(upright))).save("a.heic", quality=95, exif=exif.tobytes())
    assert np.abs(read_photo("a.heic").astype(float) - upright).mean() < 8
    assert b"HEIF" in run("info", "a.heic").stdout  # In a process that has not loaded the decoder yet.


def test_a_heic_is_not_replaced_by_its_thumbnail(here):
    import pillow_heif

    photo = pillow_heif.from_pillow(textured_photo(0, 256))
    photo.info["thumbnails"] = [128]
    photo.save("a.heic")
    assert read_photo("a.heic", min_side=32).shape == (256, 256, 3)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "deep.tif"])
def test_a_colour_profile_is_applied(here, name):
    """Adobe RGB's published matrix and gamma give the expected sRGB colour."""
    stored = np.array([120, 190, 60]) / 255
    linear = np.array([[1.39836, -0.39836, 0], [0, 1, 0], [0, -0.04293, 1.04293]]) @ stored ** (563 / 256)
    expected = 1.055 * linear ** (1 / 2.4) - 0.055
    profile = imagecodecs.cms_profile("adobergb")
    if name == "deep.tif":
        tifffile.imwrite(name, np.full((8, 8, 3), stored * 65535).astype("u2"), photometric="rgb", iccprofile=profile)
    else:
        Image.new("RGB", (8, 8), (120, 190, 60)).save(name, icc_profile=profile)
    np.testing.assert_allclose(brightness(read_photo(name))[4, 4], expected, atol=0.02)
    assert np.abs(expected - stored).max() > 0.1


def test_a_damaged_profile_is_ignored(here):
    Image.new("RGB", (8, 8), (90, 160, 60)).save("a.png", icc_profile=b"damaged")
    assert read_photo("a.png")[0, 0].tolist() == [90, 160, 60]


@pytest.mark.parametrize("suffix", ["png", "tif", "webp", "deep.png"])
def test_transparent_pixels_do_not_count(here, suffix):
    visible, random = np.asarray(textured_photo(0)), np.random.default_rng(0)
    views = []
    for margin in (0, 50):
        canvas = random.integers(0, 256, (64 + margin, 64 + 2 * margin, 4), np.uint8)
        canvas[..., 3] = 0
        canvas[margin:, :64, :3][20:], canvas[margin:, :64, :3][:, 20:] = visible[20:], visible[:, 20:]
        canvas[margin:, :64, 3][20:] = canvas[margin:, :64, 3][:, 20:] = 255  # A corner stays transparent.
        if suffix == "deep.png":
            Path(f"a.{suffix}").write_bytes(imagecodecs.png_encode(canvas.astype(np.uint16) * 257))
        else:
            Image.fromarray(canvas).save(f"a.{suffix}", lossless=True, exact=True)
        views.append(load_view(f"a.{suffix}", 64))
    np.testing.assert_array_equal(*views)
    np.testing.assert_allclose(views[0][20:], visible[20:] / 255, atol=1e-6)


@pytest.mark.parametrize("shape", [(64, 114), (64, 200), (500, 64), (32, 1000)])
def test_all_of_a_long_photo_counts(here, shape):
    """Each tenth of the photo takes a tenth of what the network sees, and squares stay nearly square."""
    along = int(shape[1] > shape[0])
    tenths = np.indices(shape)[along] * 10 // shape[along]
    Image.fromarray((tenths * 25).astype(np.uint8)).save("a.png")
    shares = np.bincount(np.rint(load_view("a.png", 224)[..., 0] * 255 / 25).astype(int).ravel()) / 224**2
    np.testing.assert_allclose(shares, 0.1, atol=0.025)
    Image.fromarray((np.indices(shape) // 4).sum(0).astype(np.uint8) % 2 * 255).save("squares.png")
    is_light = load_view("squares.png", 224)[..., 0] > 0.5
    assert 0.4 < np.diff(is_light, axis=0).mean() / np.diff(is_light, axis=1).mean() < 2.5


def test_messages_say_what_a_file_really_is(here, model):
    Path("clip.mp4").write_bytes(b"\0\0\0\x18ftypmp42" + bytes(100))
    Path("raw.cr3").write_bytes(bytes(range(256)))
    Path("listed.txt").write_text("path\nclip.mp4\n")
    for stage, name in (("features", "clip.mp4"), ("predict", "listed.txt")):
        assert "is a video; take photos from it with `matcli frames`" in refusal(stage, "-m", model, name)
    assert "neither a table nor a photo" in refusal("predict", "-m", model, "raw.cr3")
