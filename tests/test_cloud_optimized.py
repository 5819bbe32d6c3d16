"""Maps and confidence rasters are Cloud Optimized GeoTIFFs. tifffile checks their layout, independently of GDAL."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile

from matcli.errors import InputError, UsageError
from matcli.geo.cloud_optimized import cloud_optimized_writer
from matcli.geo.geotiffs import Layout
from matcli.geo.rasters import Grid
from matcli.stages.info import info
from matcli.stages.predict import predict
from matcli.tiles import tiles
from tests.class_maps import small_disk
from tests.scenes import UTM, read, write

pytestmark = pytest.mark.usefixtures("here")
RELEASED = Path(__file__).with_name("released")
MODEL = RELEASED / "0.2.0/pixelnet.safetensors"


def assert_cloud_optimized(path, shapes):
    with tifffile.TiffFile(path) as file:
        pages = list(file.pages)
        assert [page.shape for page in pages] == shapes
        assert all(page.is_tiled and page.compression == tifffile.COMPRESSION.ADOBE_DEFLATE for page in pages)
        offsets = [page.offset for page in pages] + [offset for page in pages[::-1] for offset in page.dataoffsets]
    assert offsets == sorted(offsets)  # All the headers, and then the pixels from the smallest overview on.
    with rasterio.open(path) as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"


def view(rows=1, columns=1):
    """The simulated view that the model was trained on, repeated."""
    pixels = np.tile(read(RELEASED / "inputs/view0.tif"), (1, rows, columns))
    return write("view.tif", pixels, ["blue", "green", "red", "nir"], **UTM)


def write_with(pixels, palette=None, **creation):
    layout = Layout(Grid(pixels.shape, UTM["transform"], None), pixels.dtype, ["a"], 0, {}, palette=palette)
    with cloud_optimized_writer(Path("out.tif"), layout, creation) as write_tile:
        for tile in tiles(pixels.shape, (300, 700)):
            write_tile(tile, pixels[None, *tile.slices()])


def test_maps_and_confidence_keep_their_classes_colours_and_description(capfdbinary):
    predict(view(2, 17), MODEL, "maps.csv", out_dir="maps", confidence="confidence")
    [mapped] = Path("maps").glob("*.tif")
    predict(view(), MODEL)
    Path("piped.tif").write_bytes(capfdbinary.readouterr().out)
    for path in (mapped, Path("confidence", mapped.name)):
        assert_cloud_optimized(path, [(128, 1088), (64, 544), (32, 272)])
    assert_cloud_optimized("piped.tif", [(64, 64)])
    assert (read(mapped) == np.tile(read("piped.tif"), (2, 17))).all()
    assert info(mapped, "i.json")["classes"] == info(RELEASED / "0.2.0/pixelnet.tif", "i.json")["classes"]
    with rasterio.open(mapped) as ours, rasterio.open(RELEASED / "0.2.0/pixelnet.tif") as released:
        assert (ours.colormap(1), ours.nodata, ours.crs) == (released.colormap(1), released.nodata, released.crs)
    assert "<Category>roof<" in Path(f"{mapped}.aux.xml").read_text() and len(list(Path("maps").iterdir())) == 2


def test_overviews_hold_the_commonest_class_and_the_mean_of_the_valid_values():
    block = np.uint8([[9, 1], [1, 1]]), np.float32([[0, 0.25], [0.5, 0.75]])
    for pixels, palette, expected in zip(block, [{9: (1, 2, 3, 255)}, None], [1, 0.5], strict=True):
        write_with(np.tile(pixels, (4, 300)), palette)
        assert (tifffile.imread("out.tif", key=1) == expected).all()


def test_creation_options_still_apply():
    predict(view(), MODEL, "map.tif", confidence="c.tif", co={"compress": "lzw", "blockxsize": "32"})
    for path in ("map.tif", "c.tif"):
        with rasterio.open(path) as file:
            assert (file.compression.name, file.block_shapes) == ("lzw", [(64, 32)])
    pixels = np.random.default_rng(0).random((600, 600), np.float32)
    write_with(pixels, TILED="NO", COMPRESS="NONE")
    assert (read("out.tif") == pixels).all() and Path("out.tif").stat().st_size > pixels.nbytes
    with pytest.raises(UsageError, match="--co"):
        predict("view.tif", MODEL, "wrong.tif", co={"NO_SUCH_OPTION": "1"})


@pytest.mark.parametrize("share", [0.3, 0.75, 0.9, 0.999])
def test_a_full_disk_is_noticed_in_the_draft_its_overviews_and_the_copy(share):
    pixels = np.random.default_rng(0).random((600, 600), np.float32)
    write_with(pixels, COMPRESS="NONE", BLOCKXSIZE="304", BLOCKYSIZE="304")
    with small_disk(share * Path("out.tif").stat().st_size), pytest.raises(InputError, match="cannot be written"):
        write_with(pixels, COMPRESS="NONE", BLOCKXSIZE="304", BLOCKYSIZE="304")
    assert not list(Path().glob(".*"))
