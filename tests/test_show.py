"""The legends and overlays of `show`."""

import io
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image, ImageDraw
from scipy import ndimage

from matcli.errors import InputError, UsageError
from matcli.report.fonts import legible
from matcli.report.legend_pictures import Swatch, with_legend
from matcli.stages.labels import labels
from matcli.stages.show import show
from tests.scenes import STRIPES, UTM, polygons, shifted, write
from tests.support import modules_loaded_by, run

COLOURS = np.uint8([[0, 0, 0], [250, 0, 0], [0, 200, 0], [0, 0, 150]])  # By id.
PHOTO = np.random.default_rng(0).integers(1, 256, (60, 60, 3), np.uint8)
NODATA = (48, 24, 64)


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("legend.csv").write_text("id,name,color\n1,roof,#fa0000\n2,grass,#00c800\n3,water,#000096\n")
    write("image.tif", np.moveaxis(PHOTO, 2, 0), **UTM)
    classes("map.tif", STRIPES, **UTM)


@pytest.fixture
def texts(monkeypatch):
    """The lines of text that get drawn."""
    lines = []
    draw_text = ImageDraw.ImageDraw.text

    def noting(self, place, text, *arguments, **options):
        lines.append(text)
        draw_text(self, place, text, *arguments, **options)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", noting)
    return lines


def classes(path, ids, legend="legend.csv", **grid):
    labels(write("ids.tif", ids, **grid), path, legend=legend)
    return path


def drawn(*files, size=60, **options):
    show(files, "out.png", size=size, **options)
    return np.asarray(Image.open("out.png"))


def swatch_count(picture, colour):
    return ndimage.label((picture == colour).all(2))[1]


def assert_blended(picture, image, ids, opacity=0.5):
    mixed = np.asarray(Image.blend(Image.fromarray(image), Image.fromarray(COLOURS[ids]), opacity))
    expected = np.where(ids[..., None] > 0, mixed, image)
    assert picture.shape == expected.shape and np.abs(picture.astype(int) - expected).max() <= 1


def test_the_legend_has_the_classes_that_the_picture_shows(texts):
    picture = drawn("map.tif", window=(0, 0, 30, 60))
    assert texts == ["roof", "grass"] and (picture[:60, :30] == COLOURS[STRIPES[:, :30]]).all()
    assert [swatch_count(picture[60:], colour) for colour in COLOURS[1:]] == [1, 1, 0]
    assert (drawn("map.tif", bare=True) == COLOURS[STRIPES]).all()
    assert (drawn("image.tif") == PHOTO).all()


def test_a_legend_without_colours_names_the_ids_of_a_mask(texts):
    Path("names.csv").write_text("id,name\n1,a\n3,c\n")
    drawn(write("ids.tif", STRIPES, **UTM), legend="names.csv")
    assert texts == ["a", "class 2", "c"]


@pytest.mark.parametrize("checker", [False, True])
def test_rasters_with_the_same_classes_share_a_legend(checker, texts):
    drawn("image.tif", classes("two.tif", STRIPES.clip(1, 2), **UTM), "map.tif", checker=checker)
    assert texts == ["roof", "grass", "water"]


def test_rasters_whose_colours_disagree_have_a_legend_each(texts):
    Path("other.csv").write_text("id,name,color\n1,brick,#fa0000\n")
    drawn("map.tif", classes("other.tif", STRIPES.clip(1, 1), "other.csv", **UTM))
    assert texts == ["roof", "grass", "water", "brick"]


def test_many_classes_and_long_names_fit_under_a_small_picture(texts):
    name = "corrugated sheets of galvanised steel with some rust, seen from above"
    swatches = [Swatch(name if number == 7 else f"n{number}", f"#ff00{number:02x}") for number in range(255)]
    picture = with_legend(np.zeros((4, 4, 3), np.uint8), swatches)
    is_swatch = (picture[..., 0] == 255) & (picture[..., 1] == 0)
    assert ndimage.label(is_swatch)[1] == len(np.unique(picture[is_swatch][:, 2])) == 255
    assert name in " ".join(texts) and max(picture.shape) < 2000
    assert (picture[-1] == 255).all() and (picture[:, -1] == 255).all()


def test_names_in_other_scripts_get_a_font_or_code_points(monkeypatch, caplog):
    stix = Path(matplotlib.get_data_path(), "fonts/ttf/STIXGeneral.ttf")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: ["legend.csv", str(stix)])
    for name in ("béton armé", "щебень", "άσφαλτος"):
        text, font = legible(name, 14)
        assert (text, font.getname()[0]) == (name, "DejaVu Sans")
    assert legible("\N{MATHEMATICAL BOLD CAPITAL A}", 14)[1].getname()[0] == "STIXGeneral" and not caplog.text
    assert legible("水 roof", 14)[0] == "U+6C34 roof" and "install a font" in caplog.text


@pytest.mark.parametrize("opacity", [0, 0.3, 1])
def test_an_overlay_blends_in_either_order(opacity):
    for files in (("image.tif", "map.tif"), ("map.tif", "image.tif")):
        assert_blended(drawn(*files, overlay=True, opacity=opacity, bare=True), PHOTO, STRIPES, opacity)


def test_an_overlay_takes_a_map_on_another_grid_and_a_window_of_the_image(texts):
    coarse = classes("coarse.tif", STRIPES[:20, ::2], **shifted(10, 4, scale=2))
    ids = np.zeros_like(STRIPES)
    ids[4:44, 10:] = STRIPES[:40, :50]
    picture = drawn("image.tif", coarse, overlay=True, window=(5, 0, 30, 50), size=100)
    assert_blended(picture[:100:2, :60:2], PHOTO[:50, 5:35], ids[:50, 5:35])
    assert texts == ["roof", "grass"]


def test_a_reduced_overlay_has_nodata_where_the_image_has():
    pixels = np.full((3, 60, 60), 100, np.uint8)
    pixels[:, :20] = 0
    ids = STRIPES * (np.arange(60) < 40)
    files = write("holes.tif", pixels, nodata=0, **UTM), classes("part.tif", ids, **UTM)
    image = np.full((30, 30, 3), 100, np.uint8)
    image[:10] = NODATA
    assert_blended(drawn(*files, overlay=True, size=30, bare=True), image, ids[::2, ::2])


def test_an_overlay_on_a_turned_jpeg_takes_a_geotiff_or_a_palette_png():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    Image.fromarray(PHOTO[:, :40]).save("photo.jpg", exif=exif)
    upright = np.rot90(np.asarray(Image.open("photo.jpg")), -1).copy()
    ids = STRIPES[:40]
    indexed = Image.fromarray(ids)
    indexed.putpalette(COLOURS.tobytes())
    indexed.save("map.png")
    for mapped in (classes("photo.tif", ids), "map.png"):
        assert_blended(drawn(mapped, "photo.jpg", overlay=True, bare=True), upright, ids)


def test_a_panchromatic_image_is_not_taken_for_the_map():
    pan = write("pan.tif", PHOTO[..., 0] * np.uint16(8), **UTM)
    ids = write("ids.tif", STRIPES, **UTM)
    assert_blended(drawn(ids, pan, overlay=True, legend="legend.csv", bare=True), drawn(pan), STRIPES)


def test_labels_may_be_a_colour_mask_or_polygons():
    Image.fromarray(COLOURS[STRIPES]).save("mask.png")
    options = {"overlay": True, "legend": "legend.csv", "bare": True}
    with pytest.raises(InputError, match="give that one as --labels"):
        drawn("image.tif", "mask.png", **options)
    assert_blended(drawn("image.tif", labels="mask.png", **options), PHOTO, STRIPES)
    file = polygons(Path("p.geojson"), ((20, 0, 40, 60), {"class": "grass"}))
    assert_blended(drawn("image.tif", labels=file, **options), PHOTO, STRIPES * (STRIPES == 2))


def test_overlays_that_cannot_be_made_are_refused():
    Image.fromarray(PHOTO[:30]).save("small.png")
    for files, options, error, message in [
        (["map.tif"], {}, UsageError, "one image and one map"),
        (["image.tif", "map.tif"], {"labels": "map.tif"}, UsageError, "one image and one map"),
        (["image.tif", "map.tif"], {"checker": True}, UsageError, "either --overlay or --checker"),
        (["image.tif", "map.tif"], {"opacity": 50}, UsageError, "from 0 to 1"),
        (["image.tif", "map.tif"], {"opacity": 0.5, "overlay": False}, UsageError, "add --overlay"),
        (["map.tif", "map.tif"], {}, InputError, "needs an image"),
        (["small.png", "map.tif"], {}, InputError, "another grid"),
        (["image.tif", classes("far.tif", STRIPES, **shifted(900))], {}, InputError, "lies outside"),
    ]:
        with pytest.raises(error, match=message):
            drawn(*files, **{"overlay": True, **options})
    assert not Path("out.png").exists()


def test_the_command_takes_a_piped_map_and_does_not_load_matplotlib():
    arguments = ["--overlay", "--opacity", "0.25", "--size", "60"]
    result = run("show", "image.tif", "-", *arguments, stdin=Path("map.tif").read_bytes())
    assert_blended(np.asarray(Image.open(io.BytesIO(result.stdout)))[:60, :60], PHOTO, STRIPES, 0.25)
    assert not {"matplotlib", "torch"} & modules_loaded_by("show", "image.tif", "map.tif", *arguments, "-o", "a.png")
