"""Polygons as GIS programs save them."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from pyogrio import raw

from matcli.errors import InputError
from matcli.stages.grid import grid as make_grid
from matcli.stages.info import info
from matcli.stages.labels import labels
from tests.scenes import STRIPES, UTM, convert_vectors, polygons, read, write
from tests.support import refusal

pytestmark = pytest.mark.usefixtures("here")
BOXES = [(0, 0, 10, 10), (20, 0, 30, 5), (40, 0, 44, 5), (0, 20, 2, 22)]


def drawn(**fields):
    items = [(box, {name: values[index] for name, values in fields.items()}) for index, box in enumerate(BOXES)]
    return polygons(Path("p.geojson"), *items)


def areas(file, **options):
    """The pixels of each class, by its name or else its id."""
    labels(file, "out.tif", like=write("grid.tif", STRIPES, **UTM), **options)
    ids = read("out.tif")
    return {one["name"] or one["id"]: np.sum(ids == one["id"]) for one in info("out.tif", os.devnull)["classes"]}


CLASSES = ["béton", "roof", "roof", "béton"]
EXPECTED = {"béton": 104, "roof": 70}


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.shp.zip", "a.fgb", "without-prj.shp"])
def test_every_vector_format_gives_the_same_labels(name, caplog):
    caplog.set_level("INFO", "matcli")
    file = convert_vectors(drawn(Class=CLASSES), name, **({"driver": "ESRI Shapefile"} if "zip" in name else {}))
    Path("without-prj.prj").unlink(missing_ok=True)
    assert areas(file) == EXPECTED and "its field 'class'" in caplog.text


def test_an_area_of_interest_may_be_any_vector_file():
    make_grid(write("a.tif", STRIPES, **UTM), "grid.tif", aoi=convert_vectors(drawn(), "aoi.gpkg"), res=1)
    assert read("grid.tif").shape == (22, 44)


def test_one_layer_of_several_must_be_named():
    convert_vectors(drawn(**{"class": CLASSES}), "a.gpkg", layer="training")
    raw.write("a.gpkg", None, [np.array(["x"], object)], ["qml"], layer="layer_styles", append=True)
    assert areas("a.gpkg") == EXPECTED
    convert_vectors(drawn(**{"class": list("aaab")}), "a.gpkg", layer="draft", append=True)
    with pytest.raises(InputError, match=r"training, draft.*--layer"):
        areas("a.gpkg")
    assert areas("a.gpkg", layer="Training") == EXPECTED


def test_invalid_polygons_are_repaired():
    def feature(name, *corners):
        ring = [UTM["transform"] @ corner for corner in corners]
        return {
            "type": "Feature",
            "properties": {"class": name},
            "geometry": {"type": "Polygon", "coordinates": [ring]},
        }

    document = json.loads(drawn().read_text())
    document["features"] = [
        feature("bow tie", (0, 0), (40, 40), (40, 0), (0, 40), (0, 0)),
        feature("unclosed", (2, 15), (8, 15), (8, 25), (2, 25)),
        feature("flat", (50, 0), (55, 0), (50, 0), (50, 0)),
        {"type": "Feature", "properties": {"class": "empty"}, "geometry": None},
    ]
    Path("p.geojson").write_text(json.dumps(document))
    found = areas("p.geojson")
    assert found.keys() == {"bow tie", "unclosed"} and found["unclosed"] == 60 and abs(found["bow tie"] - 740) <= 40


@pytest.mark.parametrize(
    "fields",
    [
        {"class": CLASSES, "name": list("abcd"), "id": [1, 2, 3, 4]},
        {"class_id": [7, 3, 3, 7], "class_name": CLASSES},
        {"class": [7, 3, 3, 7], "Label": CLASSES},
        {"class": [None] * 4, "material": CLASSES},
        {"name": CLASSES, "height": [1.5, 1.5, 2, 2]},
    ],
)
def test_the_class_field_is_found_where_only_one_is_plausible(fields):
    assert areas(drawn(**fields)) == EXPECTED


@pytest.mark.parametrize(
    "fields",
    [
        {"class": ["building", "building", "road", "road"], "material": CLASSES},
        {"class": ["a", "b", "b", "a"], "material": CLASSES},
        {"name": list("abcd"), "material_": CLASSES},
    ],
)
def test_no_guess_is_made_between_plausible_fields(fields):
    with pytest.raises(InputError, match=r"could be in any of the fields.*--field"):
        areas(drawn(**fields))
    assert areas(drawn(**fields), field=list(fields)[1].upper()) == EXPECTED


def test_a_legend_tells_which_field_holds_its_classes():
    Path("legend.csv").write_text("id,name\n1,béton\n2,roof\n")
    assert areas(drawn(label=list("aabb"), material=CLASSES), legend="legend.csv") == EXPECTED


@pytest.mark.parametrize("damaged", ["a.shp", "a.dbf", "a.shx", "a.gpkg", "p.geojson"])
def test_a_cut_off_file_loses_no_polygon_in_silence(damaged):
    source = drawn(**{"class": CLASSES})
    file = source if damaged == "p.geojson" else convert_vectors(source, "a.gpkg" if "gpkg" in damaged else "a.shp")
    os.truncate(damaged, Path(damaged).stat().st_size * 4 // 5)
    assert str(file) in refusal("labels", file, "--like", write("grid.tif", STRIPES, **UTM), "-o", "out.tif")


def test_a_feature_that_gdal_would_pass_over_is_refused():
    file = drawn(**{"class": CLASSES})
    file.write_text(file.read_text().replace('"Feature"', '"feature"', 1))
    with pytest.raises(InputError, match="1 of its features lack"):
        areas(file)


@pytest.mark.parametrize("target", ["out.gpkg", "out.geojson"])
def test_classified_outlines_keep_their_attributes(target):
    kept = {
        "fid": [9, 8, 7, 6],
        "storeys": [1, None, 3, 4],
        "note": ["a", None, "=1", "é"],
        "flat": [True, False, None, True],
    }
    labels(drawn(**kept), target, from_map=write("map.tif", STRIPES, **UTM))
    meta, _, _, columns = raw.read(target)
    fields = {
        name: [None if v != v else v for v in column.tolist()]
        for name, column in zip(meta["fields"], columns, strict=True)
    }
    assert fields.items() >= (kept | {"class": list("1231"), "checked": [False] * 4}).items()
    assert meta["dtypes"][1].startswith("int")
    assert areas(target)[2] == 50


def test_real_shapefile_and_geopackage(real_data):
    for name in ("chiapas", "jacksonville"):
        shutil.copytree(real_data / name, name, ignore=shutil.ignore_patterns("views"))
    labels("chiapas/training_data.shp", "a.tif", like="chiapas/LE70220491999322EDC01_stack.gtif")
    assert len(info("a.tif", os.devnull)["classes"]) == 5
    labels("jacksonville/labels.gpkg", "b.tif", like="jacksonville/truth.tif", legend="jacksonville/legend.csv")
    ids = read("b.tif")
    assert np.mean(ids[ids > 0] == read("jacksonville/truth.tif")[ids > 0]) > 0.99
