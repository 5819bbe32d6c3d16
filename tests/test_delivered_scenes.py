"""How a folder of deliveries becomes views."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from matcli.errors import InputError
from matcli.satellite.images import open_image
from matcli.satellite.vendors.deliveries import delivered_scenes
from matcli.stages.index import index
from tests.deliveries import airbus, landsat, made, maxar, numbers, on_map, planet, sentinel2
from tests.scenes import write
from tests.support import rows_of, touch

pytestmark = pytest.mark.usefixtures("here")
VIEWS = Path("scene/views")
COLOURS = np.uint8([numbers(band) for band in range(3)])


def views():
    problems = []
    [scene] = delivered_scenes(VIEWS.parent, problems)
    assert problems == []
    return scene.views


def bands_of(parts, **options):
    names = []
    for part in parts:
        with open_image(str(part), **options) as raster:
            names.append(len(raster.bands))
    return names


def test_a_strip_is_one_view_without_its_twins():
    for part in (1, 2):
        maxar(VIEWS / "MUL", part=part)
        maxar(VIEWS / "PAN", "P1BS", "P", part=part)
    maxar(VIEWS / "SWR", "A1BS", "S1 S2 S3", catalogue="104A010001")
    maxar(VIEWS / "PSH", "S2AS", "R G B", panSharpenAlgorithm='"UNB"')
    maxar(VIEWS / "alone", "S2AS", "R G B", catalogue="1040010002", part=3, panSharpenAlgorithm='"UNB"')
    write(VIEWS / "MUL/20JAN04120001-M1BS-01_P001-BROWSE.JPG", COLOURS, driver="JPEG", **on_map(1))
    strip, sharpened = views()
    assert bands_of(strip.parts) == [4, 4] and bands_of(strip.pan_parts, pan=True) == [1, 1]
    assert strip.cloud_cover == pytest.approx(0.15) and len(strip.files) == 8
    assert (bands_of(sharpened.parts), sharpened.pan_parts) == ([3], [])


def test_the_pan_rule_and_cloud_cover_hold_for_every_vendor():
    for spectral in ("P", "MS", "PMS"):
        airbus(VIEWS / f"airbus/IMG_{spectral}", spectral)
    landsat(VIEWS / "landsat")
    planet(VIEWS / "planet")
    sentinel2(VIEWS / "sentinel")
    found = views()
    assert [bands_of(view.parts) for view in found] == [[4], [6], [4], [10]]
    assert [bands_of(view.pan_parts, pan=True) for view in found] == [[1], [1], [], []]
    assert [view.cloud_cover for view in found] == [0.12, 0.3, 0.07, 0.25]
    assert [round(view.off_nadir) for view in found] == [9, 0, 4, 8]
    assert any("udm2" in file.name for file in found[2].files)
    (VIEWS / "planet/20200104_100000_12_24a1_metadata.json").write_text('{"properties": {"cloud_cover": 0.5}}')
    assert views()[2].cloud_cover == 0.5


def test_frames_of_one_pass_are_parts_and_other_passes_are_views():
    for row, day in ((30, 4), (31, 4), (30, 20)):
        landsat(VIEWS / "landsat", row=row, day=day)
    for time, east in (("095959", 0), ("100001", 30), ("113500", 0)):
        planet(VIEWS / "planet", time=time, east=east)
    sentinel2(VIEWS / "sentinel")
    sentinel2(VIEWS / "sentinel", tile="31TFL", east=120)
    assert [len(view.parts) for view in views()] == [2, 1, 2, 1, 2]


def test_copies_of_a_delivery_are_one_view():
    unpacked = landsat(VIEWS / "a", level=2)
    landsat(VIEWS / "level-1")
    archive = Path(shutil.make_archive(VIEWS / "a", "gztar", VIEWS / "a")).absolute()
    [view] = views()
    assert view.parts == [unpacked.absolute()] and view.name == unpacked.name.removesuffix("_MTL.txt")
    shutil.rmtree(VIEWS / "a")
    [view] = views()
    assert view.files == [archive] and bands_of(view.parts) == [6]
    assert sorted(file.name for file in VIEWS.iterdir()) == ["a.tar.gz", "level-1"]


def test_any_raster_on_a_map_is_a_view():
    for name, driver in (("a.gtif", "GTiff"), ("b.bsq", "ENVI"), ("c.png", "PNG"), ("d.gpkg", "GPKG")):
        write(made(VIEWS) / name, COLOURS, driver=driver, **on_map(1))
    for year in ("2020", "2021"):
        write(made(VIEWS / year) / "ortho.tif", COLOURS, **on_map(1))
    shutil.make_archive(VIEWS / "2020", "zip", VIEWS / "2020")
    write(VIEWS / "a_pan.tif", COLOURS[0], **on_map(1))
    write(VIEWS / "a_pansharpened.tif", COLOURS, **on_map(1))
    write(VIEWS / "a_preview.tif", COLOURS, **on_map(1))
    write(VIEWS / "logo.png", COLOURS, driver="PNG")
    touch(VIEWS, "README", "licence.pdf", "Thumbs.db")
    found = views()
    assert [view.name for view in found] == ["a", "b", "c", "d", "ortho", "ortho"]
    assert [part.name for part in found[0].pan_parts] == ["a_pan.tif"]
    index("scene", "views.csv")
    assert len(rows_of(Path("views.csv"))) == 6


def test_a_users_mask_goes_with_its_view():
    image = write(made(VIEWS) / "a.tif", COLOURS, **on_map(1))
    strip = maxar(VIEWS)
    landsat(VIEWS / "folder")
    shutil.make_archive(VIEWS / "packed", "zip", planet("elsewhere").parent)
    names = [f"{strip.stem}_mask.tif", f"{image.stem}_fmask.tif", "packed.mask.tif", "folder_cloud.geojson"]
    for name in names[:3]:
        write(VIEWS / name, COLOURS[0])
    touch(VIEWS, names[3])
    found = views()
    assert [[mask.name for mask in view.masks[view.parts[0]]] for view in found] == [[name] for name in names]
    assert all(view.masks[view.parts[0]][0] in view.files for view in found)


def test_all_problems_are_reported_together():
    landsat(VIEWS / "good", day=20)
    landsat(VIEWS / "short")
    next((VIEWS / "short").glob("*_B5.TIF")).unlink()
    airbus(VIEWS / "other", mission="PER")
    write(VIEWS / "nowhere.tif", COLOURS)
    touch(VIEWS, "empty.tif", "cut.zip")
    touch(VIEWS.parent, "dsm.tif", "dsm.img")
    made("bare/views")
    problems = []
    bare, scene = delivered_scenes(Path(), problems)
    assert (len(bare.views), len(scene.views), scene.dsm) == (0, 1, None)
    causes = [
        "holds no delivery",
        "damaged archive",
        "empty.tif: is not",
        "neither RPCs",
        "unsupported",
        "nir band",
        "keep the",
    ]
    assert len(problems) == len(causes) and all(any(cause in line for line in problems) for cause in causes)
    with pytest.raises(InputError, match=r"(?s)damaged archive.*nir band"):
        index("scene", "views.csv")
    with pytest.raises(InputError, match="has no <scene>/views/"):
        delivered_scenes(VIEWS, problems)
