import cv2
import numpy as np
import pytest
from PIL import Image

from matcli.datasets.loading import Augmentation, load_view, photo_reader
from matcli.io import photos
from matcli.io.photos import UnreadablePhoto, read_photo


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
    for least_side in (None, 1):
        with pytest.raises(UnreadablePhoto, match=name):
            read_photo(path, least_side)


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "MOST_PIXELS", 63)
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    with pytest.raises(UnreadablePhoto, match="limit"):
        read_photo(tmp_path / "a.png")


def test_large_jpeg_is_decoded_small_and_looks_the_same(tmp_path):
    y, x = np.indices((1200, 1600))
    Image.fromarray((127 + 100 * np.sin(x / 50) * np.cos(y / 70)).astype(np.uint8)).save(tmp_path / "a.jpg")
    Image.open(tmp_path / "a.jpg").save(tmp_path / "a.png")
    assert read_photo(tmp_path / "a.jpg", 140).shape == (150, 200, 3)
    np.testing.assert_allclose(load_view(tmp_path / "a.jpg", 64), load_view(tmp_path / "a.png", 64), atol=0.02)


def test_augmentation_is_seeded_and_magnifies(tmp_path):
    Image.fromarray(np.tile(np.arange(256, dtype=np.uint8), (256, 1))).save(tmp_path / "ramp.png")
    augmentation = Augmentation((1.0, 2.0), least_area=0.8, central_patch=True)
    views = [augmentation.load(photo_reader(tmp_path / "ramp.png"), 32, 0, 0, view) for view in range(40)]
    np.testing.assert_array_equal(views[3], augmentation.load(photo_reader(tmp_path / "ramp.png"), 32, 0, 0, 3))
    assert all(np.ptp(view) > 0.7 for view in views[::2])
    assert all(view.min() > 0.24 and view.max() < 0.76 for view in views[1::2])
    assert 10 < sum(view[0, 0, 0] > view[0, -1, 0] for view in views) < 30
