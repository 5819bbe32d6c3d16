"""Label rasters and masks as labelling tools and GIS programs save them."""

import os
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.warp import Resampling, calculate_default_transform, reproject

from matcli.errors import InputError
from matcli.stages.evaluate import evaluate
from matcli.stages.index import index
from matcli.stages.info import info
from matcli.stages.labels import labels
from matcli.stages.predict import predict
from matcli.stages.show import show
from matcli.stages.train import train
from tests.scenes import STRIPES, UTM, linear_rpc, polygons, read, shifted, striped_scene, write
from tests.support import rows_of

pytestmark = pytest.mark.usefixtures("here")
NAMES = "id,name\n1,roof\n2,road\n3,grass\n"
COLOURED = "id,name,color\n1,roof,#800000\n2,road,#008000\n3,grass,#808000\n"
COLOURS = np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0], [128, 128, 0]])
IDS = np.where(np.arange(60)[:, None] < 10, 0, STRIPES).astype(np.uint8)


def legend(text):
    Path("legend.csv").write_text(text)
    return "legend.csv"


def labelled(mask, text=None, **options):
    labels(mask, "out.tif", legend=text and legend(text), **options)
    return read("out.tif")


def with_palette(indices, colours):
    picture = Image.frombytes("P", indices.shape[::-1], indices.astype(np.uint8).tobytes())
    picture.putpalette(np.ravel(colours).tolist())
    return picture


@pytest.mark.parametrize("suffix", ["png", "tif", "bmp", "gif"])
@pytest.mark.parametrize("text", [None, NAMES, COLOURED, COLOURED.replace("#80", "#ff").replace("#00", "#30")])
def test_a_palette_of_class_ids_means_the_same_in_every_format(suffix, text):
    with_palette(IDS, COLOURS).save(f"mask.{suffix}", optimize=False)
    assert (labelled(f"mask.{suffix}", text) == IDS).all()


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_the_legends_colours_come_before_a_palettes_order(suffix):
    with_palette(3 - IDS, COLOURS[::-1]).save(f"mask.{suffix}")
    assert (labelled(f"mask.{suffix}", COLOURED) == IDS).all()
    with pytest.raises(InputError, match="--legend lacks"):
        labelled(f"mask.{suffix}", COLOURED.replace("#808000", "#0000ff"))


def test_palettes_that_are_numbered_differently_need_a_legend():
    for name, mask in (("a", with_palette(IDS, COLOURS)), ("b", with_palette(3 - IDS, COLOURS[::-1]))):
        write(f"{name}.tif", striped_scene()), mask.save(f"{name}.png")
    Path("scenes.csv").write_text("path,mask\na.tif,a.png\nb.tif,b.png\n")
    with pytest.raises(InputError, match="its palette has"):
        train("scenes.csv", "m", arch="pixelnet", steps=1)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "u2"])
def test_ids_may_be_stored_in_any_type(dtype):
    stored = IDS.astype(dtype)
    stored[:5] = {"f4": np.nan, "f8": -9999, "i2": -1, "u2": 0}[dtype]
    assert (labelled(write("mask.tif", stored, **UTM)) == IDS).all()


def test_fractions_are_unlabelled_with_a_legend_and_refused_without():
    mask = write("mask.tif", np.where(IDS == 0, 1.5, IDS), **UTM)
    assert (labelled(mask, NAMES) == IDS).all()
    with pytest.raises(InputError, match="not whole numbers"):
        labelled(mask)


@pytest.mark.parametrize("form", ["RGBA.png", "RGBA.tif", "LA.png", "P.png", "L.png", "half.png"])
def test_transparent_pixels_are_unlabelled_even_if_black_is_a_class(form):
    mode, text = (
        form.partition(".")[0],
        "id,name,color\n0,unlabelled,\n1,roof,#000000\n2,road,#808080\n3,grass,#ffffff\n",
    )
    greys, alpha = np.uint8([0, 0, 128, 255]), np.where(IDS > 0, 100 if mode == "half" else 255, 0).astype(np.uint8)
    if mode == "P":
        with_palette(IDS, greys.repeat(3)).save(form, transparency=0)
    elif mode == "L":
        Image.fromarray(np.where(IDS > 0, greys[IDS], 77).astype(np.uint8)).save(form, transparency=77)
    else:
        Image.fromarray(np.dstack([*[greys[IDS]] * (1 if mode == "LA" else 3), alpha])).save(form)
    assert (labelled(form, text) == IDS).all()


def test_ids_saved_as_grey_colours_are_ids():
    Image.fromarray(IDS).convert("RGB").save("mask.png")
    assert (labelled("mask.png", NAMES) == IDS).all() and (labelled("mask.png", COLOURED) == IDS).all()


def test_ids_outside_the_legend_are_unlabelled_and_counted(caplog):
    truth = STRIPES.astype(np.uint16)
    truth[:10], truth[10, :7], truth[11, :3] = 255, 128, 65535
    mapped = write("map.tif", STRIPES, **UTM)
    metrics = evaluate(mapped, os.devnull, truth=write("truth.tif", truth, **UTM), legend=legend(NAMES))
    assert (metrics["miou"], metrics["n"], metrics["outside_legend"]) == (1, 2990, 610)
    assert "610 pixels have ids that --legend lacks (128, 255, 65535)" in caplog.text


def test_class_zero_is_trained_mapped_scored_and_drawn(caplog):
    text = "id,name,color\n0,asphalt,#ff0000\n1,grass,\n2,water,\n7,glass,\n"
    write("a.tif", striped_scene(), **UTM), write("mask.tif", STRIPES - 1, **UTM)
    Path("scene.csv").write_text("path,mask\na.tif,mask.tif\n")
    train("scene.csv", "m", arch="pixelnet", steps=100, legend=legend(text))
    assert "no pixels to train on, and will not be mapped: glass" in caplog.text
    view = np.where(IDS == 0, np.nan, striped_scene(1))
    predict(write("b.tif", view, **shifted(1000)), "m", "map.tif")
    with rasterio.open("map.tif") as file:
        assert file.nodata == 255 and np.mean(file.read(1) == np.where(IDS == 0, 255, STRIPES - 1)) > 0.99
    truth = write("truth.tif", np.where(np.arange(60)[:, None] > 54, 255, STRIPES - 1).astype("u1"), **shifted(1000))
    for given in (legend(text), None):  # The map's own classes are a legend too.
        metrics = evaluate("map.tif", os.devnull, truth=truth, legend=given)
        assert metrics["n"] == 45 * 60 and metrics["per_class"]["asphalt"]["iou"] > 0.99
    show("map.tif", "map.png", size=60)
    assert Image.open("map.png").getpixel((5, 30)) == (255, 0, 0) != Image.open("map.png").getpixel((5, 5))


def test_a_polygon_can_name_class_zero():
    grid = write("grid.tif", STRIPES, **UTM)
    file = polygons(Path("p.geojson"), ((0, 0, 10, 10), {"class": 0}), ((20, 0, 30, 5), {"class": 1}))
    assert np.bincount(labelled(file, like=grid).ravel())[[0, 1, 255]].tolist() == [100, 50, 3450]
    assert np.count_nonzero(labelled(file, "id,name\n0,Unlabeled\n1,roof\n", like=grid)) == 50


def test_a_class_that_the_file_declares_as_nodata_is_ambiguous():
    with pytest.raises(InputError, match=r"declares 0 as nodata.*'asphalt'"):
        labelled(write("mask.tif", STRIPES - 1, nodata=0, **UTM), "id,name\n0,asphalt\n1,grass\n2,water\n")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_mask_is_turned_as_a_photo_is(orientation, suffix):
    exif, stored = Image.Exif(), Image.fromarray(np.random.default_rng(0).integers(1, 9, (20, 30), np.uint8))
    exif[274] = orientation
    (
        stored.save(f"mask.{suffix}", exif=exif),
        stored.convert("RGB").save("photo.jpg", exif=exif),
        stored.save("bare.png"),
    )
    stored.save("upright.png", exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open("upright.png")))
    assert (labelled(f"mask.{suffix}", like="photo.jpg") == upright).all()
    if orientation > 4:  # Only the stored pixels have this mask's shape.
        assert (labelled("bare.png", like="photo.jpg") == upright).all()


@pytest.mark.parametrize("crs", ["EPSG:32631", None])
@pytest.mark.parametrize("place", [shifted(7, -3), shifted(-4, 2, scale=2), shifted(0.3, 0.3, scale=0.25)])
def test_a_mask_on_another_grid_is_moved_as_gdal_moves_it(crs, place):
    ids, expected = np.random.default_rng(0).integers(1, 9, (60, 60), np.uint8), np.zeros((60, 60), np.uint8)
    grids = {"src_transform": place["transform"], "dst_transform": UTM["transform"]}
    reproject(ids, expected, src_crs=UTM["crs"], dst_crs=UTM["crs"], **grids)
    moved = labelled(write("mask.tif", ids, **place | {"crs": crs}), like=write("grid.tif", STRIPES, **UTM))
    assert (moved == expected).all()


def test_a_mask_in_another_crs_is_reprojected():
    ids = np.kron(np.random.default_rng(0).integers(1, 9, (7, 7)), np.ones((100, 100))).astype(np.uint8)
    grid = write("grid.tif", ids, **UTM)
    with rasterio.open(grid) as file:
        transform, width, height = calculate_default_transform(file.crs, "EPSG:4326", 1400, 1400, *file.bounds)
        warped = np.zeros((height, width), np.uint8)
        reproject(
            rasterio.band(file, 1), warped, dst_transform=transform, dst_crs="EPSG:4326", resampling=Resampling.nearest
        )
    assert np.mean(labelled(write("mask.tif", warped, crs="EPSG:4326", transform=transform), like=grid) == ids) > 0.998


def test_a_mask_that_cannot_be_placed_is_refused():
    mask = write("mask.tif", STRIPES, **UTM)
    with pytest.raises(InputError, match="lies outside"):
        labelled(mask, like=write("far.tif", STRIPES, **shifted(60)))
    with pytest.raises(InputError, match="not both on a map"):
        labelled(mask, like=write("raw.tif", STRIPES, rpcs=linear_rpc(60)))


def test_a_voc_export_is_scenes_with_masks():
    for folder in ("JPEGImages", "SegmentationClass", "SegmentationObject", "ImageSets/Segmentation"):
        Path("voc", folder).mkdir(parents=True)
    palette = np.zeros((256, 3), np.uint8)
    palette[:4], palette[255] = COLOURS, (224, 224, 192)
    for number in range(4):
        pixels = (striped_scene(number)[:3] * 1500).astype(np.uint8)
        Image.fromarray(np.moveaxis(pixels, 0, 2)).save(f"voc/JPEGImages/{number}.jpg", quality=98, subsampling=0)
        with_palette(np.where(IDS == 0, 255, STRIPES - 1), palette).save(f"voc/SegmentationClass/{number}.png")
    Path("voc/ImageSets/Segmentation/train.txt").write_text("0\n1\n2\n")
    Path("voc/ImageSets/Segmentation/val.txt").write_text("3\n")
    Path("voc/labelmap.txt").write_text(
        "# label:color_rgb:parts:actions\nbackground:0,0,0::\nroof:128,0,0::\nroad:0,128,0::\n"
    )
    index("voc", "voc.csv")
    assert [(row["mask"][-5:], row["split"]) for row in rows_of(Path("voc.csv"))][2:] == [
        ("2.png", "train"),
        ("3.png", "val"),
    ]
    train("voc", "m", arch="pixelnet", steps=100, legend="voc/labelmap.txt")
    assert info("m", os.devnull)["classes"] == ["background", "roof", "road"]
    predict("voc", "m", "maps.csv", split="val", out_dir="maps")
    metrics = evaluate("maps.csv", os.devnull, split="val")
    assert metrics["n"] == 3000 and metrics["pixel_accuracy"] > 0.95
