"""What a pixel's value is and whether it is valid, for rasters as GDAL, QGIS and vendors write them."""

import os
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from rasterio.enums import ColorInterp

from matcli.errors import InputError
from matcli.geo.rasters import open_raster
from matcli.stages.align import align
from matcli.stages.anghist import anghist
from matcli.stages.info import info
from matcli.stages.match import match
from matcli.stages.orthorectify import orthorectify
from matcli.stages.predict import predict
from matcli.stages.radiance_calib import radiance_calib
from matcli.stages.superpixel import superpixel
from matcli.stages.train import train
from matcli.threads import ordered_map
from matcli.tiles import Window, tiles
from tests.scenes import STRIPES, UTM, edit, imd, linear_rpc, read, shifted, striped_scene, texture, write
from tests.support import run, textured_photo

pytestmark = pytest.mark.usefixtures("here")
BANDS = ["blue", "green", "red", "nir"]
GREY, OTHER, ALPHA = ColorInterp.gray, ColorInterp.undefined, ColorInterp.alpha


def values(path):
    with open_raster(path) as raster:
        return raster.read_float(Window(0, 0, *raster.grid.shape))


def scaled(path, reflectance, offset, **profile):
    stored = np.rint((reflectance - offset) * 1e4).astype(np.uint16)
    return edit(write(path, stored, **profile), scales=[1e-4] * len(stored), offsets=[offset] * len(stored))


@pytest.fixture(scope="module")
def scene_model(tmp_path_factory):
    """Trained on named bands of reflectance, which are stored as scaled integers."""
    folder = tmp_path_factory.mktemp("stripes")
    scaled(folder / "a.tif", striped_scene(), 0, bands=BANDS, **shifted(5000))
    write(folder / "labels.tif", STRIPES, **shifted(5000))
    (folder / "scene.csv").write_text("path,mask\na.tif,labels.tif\n")
    train(folder / "scene.csv", folder / "m.safetensors", arch="pixelnet", steps=150)
    return folder / "m.safetensors"


def accuracy(model, view, **options):
    predict(view, model, "map.tif", **options)
    return np.mean(read("map.tif") == STRIPES)


def test_a_model_sees_values_whatever_their_scale_and_offset(scene_model):
    assert accuracy(scene_model, scaled("b.tif", striped_scene(1), -0.1, **UTM)) > 0.99
    assert accuracy(scene_model, write("c.tif", striped_scene(1), **UTM)) > 0.99
    with pytest.raises(InputError, match="is in DN"):
        accuracy(scene_model, write("d.tif", (striped_scene(1) * 1e4).astype(np.uint16), **UTM))


def test_every_stage_applies_or_carries_the_scale():
    reflectance = np.rint(texture((2, 64, 64))).clip(1) / 1e4
    plain, stored = write("plain.tif", reflectance.astype(np.float32), **UTM), scaled("s.tif", reflectance, -0.1, **UTM)
    align(stored, plain, "aligned.tif", resampling="nearest")
    match(stored, plain, "matched.tif")
    orthorectify(scaled("raw.tif", reflectance, -0.1, rpcs=linear_rpc()), "ortho.tif", height=0)
    for result in ("aligned.tif", "matched.tif"):
        np.testing.assert_allclose(values(result), reflectance, atol=2e-4)
    assert np.nanmean(values("ortho.tif")) == pytest.approx(reflectance.mean(), abs=1e-3)
    assert read("ortho.tif").dtype == np.uint16
    superpixel([plain, stored], "segments.tif")
    for view in (plain, stored):
        anghist(view, "segments.tif", f"{view}.npz", range=(1e-5, 0.3))
    assert np.abs(np.load("s.tif.npz")["hist"] - np.load("plain.tif.npz")["hist"]).max() < 0.02
    with pytest.raises(InputError, match="scaled units"):
        anghist(stored, "segments.tif", "h.npz", range=(0, 10_000))
    with pytest.raises(InputError, match="calibrated already"):
        radiance_calib(stored, "r.tif")


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [
        *(("float32", fill) for fill in (-9999, -32768, np.finfo("f4").min, -3.4e38, 9.96921e36, np.inf)),
        *(("float64", fill) for fill in (-99999, np.finfo("f8").min)),
        *(("int16", fill) for fill in (-9999, -32768)),
        ("int32", -(2**31)),
    ],
)
@pytest.mark.parametrize("declared", [None, -1])
def test_an_undeclared_fill_value_is_nodata(dtype, fill, declared):
    pixels = np.full((2, 8, 8), -500, dtype)
    pixels[0, :3] = fill
    expected = np.where(pixels == -500, -500, np.nan)
    np.testing.assert_array_equal(values(write("a.tif", pixels, nodata=declared, **UTM)), expected)


@pytest.mark.parametrize("fill", [-9999, 3e38])
@pytest.mark.parametrize("other", [0.0, -0.0, 7, -7, np.nan, -np.nan])
def test_a_fill_value_is_found_beside_any_other(fill, other):
    path = write("a.tif", np.float32([[fill, other, 1]]), **UTM)
    np.testing.assert_array_equal(values(path), [[[np.nan, other, 1]]])


def test_a_fill_value_is_known_before_it_is_scaled():
    path = edit(write("a.tif", np.int16([[-9999, 5000]]), **UTM), scales=[1e-4])
    np.testing.assert_allclose(values(path), [[[np.nan, 0.5]]])


@pytest.mark.parametrize(("count", "dtype", "opaque"), [(1, "u1", 255), (4, "u2", 255), (8, "i2", 32767), (3, "f4", 1)])
def test_alpha_is_a_mask_after_any_bands(count, dtype, opaque):
    pixels = np.concatenate([texture((count, 40, 40)) / 10, np.full((1, 40, 40), opaque)]).astype(dtype)
    pixels[-1, :, :10], pixels[-1, :, 10] = 0, opaque / 2
    path = edit(
        write("a.tif", pixels, photometric="minisblack", **UTM), colorinterp=[GREY, *[OTHER] * (count - 1), ALPHA]
    )
    np.testing.assert_array_equal(values(path), np.where(pixels[-1] > 0, pixels[:-1], np.nan))


@pytest.mark.parametrize("names", [None, ["red", "green", "blue", "nir"]])
def test_a_fourth_band_of_imagery_is_not_alpha(names):
    pixels = (texture((4, 40, 40)) / 10).astype(np.uint8)
    pixels[3] = 255 if names else pixels[3]
    pixels[3, :5] = 0  # Water.
    with rasterio.open(path := write("a.tif", pixels, names, **UTM)) as file:
        assert file.colorinterp[3] == ALPHA
    np.testing.assert_array_equal(values(path), pixels)


@pytest.mark.parametrize("nodata", [0, 255])
def test_a_colour_pixel_is_missing_only_if_all_its_bands_are(nodata):
    pixels = np.full((3, 40, 40), 100, np.uint8)
    pixels[0, :20], pixels[:, :5] = nodata, nodata
    path = write("a.tif", pixels, nodata=nodata, **UTM)
    np.testing.assert_array_equal(values(path), np.where(np.arange(40)[:, None] < 5, np.nan, pixels))
    superpixel(path, "segments.tif")
    anghist(path, "segments.tif", "h.npz")
    assert np.count_nonzero(read("segments.tif")) == np.load("h.npz")["count"].sum() == 35 * 40


def test_the_gaps_of_other_bands_stay_their_own():
    pixels = np.full((6, 8, 8), 100, np.uint8)
    pixels[2, :3] = 0
    assert np.isnan(values(write("a.tif", pixels, nodata=0, **UTM))).sum() == 24


def test_a_vrt_may_mix_types_and_nodata_values():
    write("a.tif", np.uint8([[0, 7]]), **UTM), write("b.tif", np.float32([[0, 7]]), **UTM)
    bands = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{band}"><NoDataValue>{nodata}</NoDataValue><SimpleSource>'
        f'<SourceFilename relativeToVRT="1">{name}</SourceFilename></SimpleSource></VRTRasterBand>'
        for band, (kind, nodata, name) in enumerate([("Byte", 0, "a.tif"), ("Float32", 7, "b.tif")], 1)
    )
    Path("stack.vrt").write_text(f'<VRTDataset rasterXSize="2" rasterYSize="1">{bands}</VRTDataset>')
    np.testing.assert_array_equal(values("stack.vrt"), [[[np.nan, 7]], [[0, np.nan]]])


@pytest.mark.parametrize("suffix", ["png", "tif", "gif"])
def test_imagery_with_a_palette_is_its_colours(suffix):
    picture = textured_photo(0).quantize(50)
    picture.save(f"a.{suffix}")
    np.testing.assert_allclose(values(f"a.{suffix}"), np.moveaxis(np.asarray(picture.convert("RGB")), 2, 0), atol=1)


@pytest.mark.parametrize(
    "properties",
    [
        {"descriptions": ["NIR1", "Red", "Green", "Blue"]},
        {"descriptions": ["Near infrared", "R", "G", "B"]},
        {"colorinterp": [ColorInterp.undefined, ColorInterp.red, ColorInterp.green, ColorInterp.blue]},
    ],
)
def test_bands_are_matched_by_name_or_tag_in_every_stage(properties, scene_model):
    first = write("a.tif", striped_scene(1), BANDS, **UTM)
    reversed_bands = edit(write("b.tif", striped_scene(1)[::-1], **UTM), **properties)
    assert accuracy(scene_model, reversed_bands) > 0.99
    match(reversed_bands, first, "matched.tif")
    np.testing.assert_allclose(read("matched.tif"), read(first), atol=1e-5)
    superpixel([first, reversed_bands], "both.tif"), superpixel(first, "one.tif")
    assert (read("both.tif") == read("one.tif")).all()
    write("labels.tif", STRIPES, **UTM)
    Path("scene.csv").write_text("path,mask\na.tif,labels.tif\nb.tif,labels.tif\n")
    train("scene.csv", "m.safetensors", arch="pixelnet", steps=100, bands="red,nir")
    assert accuracy("m.safetensors", reversed_bands) > 0.99


def test_gdals_default_tags_do_not_reorder_four_bands():
    pixels = (striped_scene() * 1000).astype(np.uint8)
    named, untagged = write("a.tif", pixels, BANDS, **UTM), write("b.tif", pixels, **UTM)
    with pytest.raises(InputError, match=r"red, green, blue, .*blue, green, red, nir"):
        match(untagged, named, "out.tif")
    match(untagged, write("rgb.tif", pixels[:3], **UTM), "out.tif")
    assert len(read("out.tif")) == 3


def test_calibration_goes_by_names_but_not_by_default_colour_tags():
    numbers = np.uint16([200, 500, 900, 700])[:, None, None].repeat(8, 1).repeat(8, 2)
    Path("m.IMD").write_text(imd())
    write("delivered.tif", numbers, photometric="rgb", **UTM)  # Maxar tags blue, green, red as red, green, blue.
    write("renamed.tif", numbers[[2, 1, 0, 3]], ["Red", "Green", "Blue", "NIR1"], **UTM)
    for name in ("delivered", "renamed"):
        radiance_calib(f"{name}.tif", f"{name}-out.tif", metadata="m.IMD")
    assert info("renamed-out.tif", os.devnull)["bands"] == ["red", "green", "blue", "nir"]
    np.testing.assert_array_equal(read("renamed-out.tif"), read("delivered-out.tif")[[2, 1, 0, 3]])
    with pytest.raises(InputError, match="name the bands alike"):
        radiance_calib(write("c.tif", numbers, ["red", "green", "blue", "thermal"]), "o.tif", metadata="m.IMD")


def test_tiles_of_a_til_are_never_read_through_another_threads_handle(monkeypatch):
    """Sharing them corrupts pixels only in some runs, so the rule itself is checked as well."""
    pixels = np.random.default_rng(0).integers(1, 2000, (4, 512, 512), np.uint16)
    listing = "numTiles = 2;\n"
    for row in (0, 1):
        write(f"a_R{row}C1.TIF", pixels[:, 256 * row :][:, :256])
        listing += f'BEGIN_GROUP = TILE_{row + 1}\nfilename = "a_R{row}C1.TIF";\nULColOffset = 0;\n'
        listing += f"ULRowOffset = {256 * row};\nLRColOffset = 511;\nLRRowOffset = {256 * row + 255};\n"
        listing += f"END_GROUP = TILE_{row + 1}\n"
    Path("a.TIL").write_text(listing + "END;\n")
    Path("a.IMD").write_text(imd(numRows=512, numColumns=512))
    real_open, strangers = rasterio.open, []

    class Watched:
        def __init__(self, name):
            self.handle, self.owner = real_open(name), threading.get_ident()

        def __getattr__(self, name):
            strangers.extend([name] if name == "read" and threading.get_ident() != self.owner else [])
            return getattr(self.handle, name)

    monkeypatch.setattr(rasterio, "open", Watched)
    windows = list(tiles((512, 512), (64, 128)))
    with open_raster("a.TIL") as raster:
        raster.read(windows[0])
        for _ in range(10):
            for window, part in zip(windows, ordered_map(raster.read, windows, workers=4), strict=True):
                assert (part == pixels[(slice(None), *window.slices())]).all()
    assert not strangers


@pytest.mark.parametrize("name", ["a.dat", "a.bil", "a.rst", "a.vrt", "zipped", "subdataset"])
def test_any_raster_that_gdal_opens_can_be_mapped(name, scene_model, here):
    view = write("a.tif", striped_scene(1), **UTM)
    if name == "zipped":
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.write(view, "inner/a.tif")
        name = f"/vsizip/{here}/a.zip/inner/a.tif"
    elif name == "subdataset":
        name = f"GTIFF_DIR:1:{here}/a.tif"
    else:
        drivers = {"dat": "ENVI", "bil": "EHdr", "rst": "PCIDSK", "vrt": "VRT"}
        rasterio.shutil.copy(view, name, driver=drivers[name[2:]])
    assert accuracy(scene_model, name) > 0.99
    assert info(name, os.devnull)["width"] == 60


def test_a_manifest_can_name_rasters_in_an_archive(here):
    Path("data").mkdir()
    with zipfile.ZipFile("data/a.zip", "w") as archive:
        archive.write(write("a.tif", striped_scene(), **UTM)), archive.write(write("labels.tif", STRIPES, **UTM))
    Path("data/scene.csv").write_text("path,mask\n/vsizip/a.zip/a.tif,/vsizip/a.zip/labels.tif\n")
    run("index", "data/scene.csv", "-o", "copy.csv")
    train("copy.csv", "m.safetensors", arch="pixelnet", steps=100)
    assert accuracy("m.safetensors", "/vsizip/data/a.zip/a.tif") > 0.99
    with pytest.raises(InputError, match="also an input"):
        predict("/vsizip/data/a.zip/a.tif", "m.safetensors", "data/a.zip")


def test_a_cut_off_raw_raster_is_refused():
    rasterio.shutil.copy(write("a.tif", striped_scene(), **UTM), "a.dat", driver="ENVI")
    os.truncate("a.dat", 50_000)
    with pytest.raises(InputError, match="cut off"):
        values("a.dat")


def test_the_crf_passes_over_a_tile_with_no_data(tiny):
    write("a.tif", striped_scene(), **UTM), write("labels.tif", STRIPES, **UTM)
    Path("scene.csv").write_text("path,mask\na.tif,labels.tif\n")
    train("scene.csv", "m.safetensors", arch="fcn", steps=2, **tiny)
    wide = np.pad(striped_scene(), [(0, 0), (0, 0), (0, 900)], constant_values=np.nan)
    predict(write("wide.tif", wide, **UTM), "m.safetensors", "map.tif", crf=True, tile=128)
    assert read("map.tif")[:, :60].all() and not read("map.tif")[:, 60:].any()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "heic"])
def test_a_photo_is_upright_as_a_raster_too(suffix):
    import pillow_heif

    pillow_heif.register_heif_opener()
    upright, exif = np.asarray(textured_photo(0))[:48], Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(upright)).save(
        f"a.{suffix}", exif=exif.tobytes(), **{"quality": 95} if suffix == "heic" else {}
    )
    assert np.abs(values(f"a.{suffix}") - np.moveaxis(upright, 2, 0)).mean() < 15


def test_plain_images_raise_no_warning_and_importing_installs_no_filter():
    textured_photo(0).save("a.png")
    script = """
import warnings
from rasterio.errors import NotGeoreferencedWarning
from matcli.stages.superpixel import superpixel

assert all(category is not NotGeoreferencedWarning for _, _, category, _, _ in warnings.filters)
with warnings.catch_warnings():
    superpixel("a.png", "first.tif")
superpixel("a.png", "second.tif")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("options", [{"PHOTOMETRIC": "YCBCR"}, {"COMPRESS": "LZW", "PREDICTOR": "3"}])
def test_a_write_that_gdal_refuses_is_an_input_error(options):
    with pytest.raises(InputError, match="cannot be written"):
        superpixel(write("a.tif", texture((64, 64)), **UTM), "segments.tif", co=options)


def test_a_proj_data_of_another_installation_does_no_harm():
    Path("proj").mkdir()
    Path("proj/proj.db").write_bytes(b"")
    write("a.tif", texture((64, 64)), rpcs=linear_rpc())
    result = run("orthorectify", "a.tif", "--height", 0, "-o", "o.tif", env=os.environ | {"PROJ_DATA": "proj"})
    assert result.stderr.count(b"\n") == 1 and info("o.tif", os.devnull)["crs"] in ("EPSG:32632", "EPSG:32732")
