"""Outlines, brushes and mask pictures from labelling tools, against shapes that are worked out in closed form."""

import base64
import io
import os
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from matcli.errors import InputError
from matcli.geo.legends import LegendEntry
from matcli.stages.evaluate import evaluate
from matcli.stages.index import index
from matcli.stages.predict import predict
from matcli.stages.train import train
from tests.exports import (
    HEIGHT,
    WIDTH,
    X,
    Y,
    box,
    class_picture,
    coco,
    drawn,
    inside,
    listed,
    outline,
    painted,
    photos,
    rectangle,
    task,
    write,
)

pytestmark = pytest.mark.usefixtures("here")

SPLIT_OVAL = ((X - 24) ** 2 + 4 * (Y - 11) ** 2 < 150) & (abs(X - 22) > 2)
SPLIT_OVAL_BY_PYCOCOTOOLS = "i74?2N2O0O2O000O2_20`M00000001N10001N101N2NX2"
STROKE = inside(3, 2, 11, 4)
STROKE_BY_LABEL_STUDIO = list(bytes.fromhex("00000c80391bff014b00c3fff9fc030ffff0a73000"))


def runs(pixels):
    lengths = [len(list(run)) for _, run in groupby(pixels.ravel())]
    return [0, *lengths] if pixels.flat[0] else lengths


def labelme(*shapes, **more):
    entries = [dict(zip(("label", "shape_type", "points", "mask"), shape, strict=False)) for shape in shapes]
    return {"flags": {}, "shapes": entries, "imagePath": "a.jpg", "imageHeight": HEIGHT, "imageWidth": WIDTH} | more


def test_coco_polygons_hold_pixel_centres_and_the_smaller_lies_on_top():
    photos("images/a.jpg")
    triangle = ("wood", {"segmentation": [[0, 0, 20.2, 0, 0, 20.2], rectangle(35, 15, 99, 99)]})
    write("annotations/instances_default.json", coco({"a.jpg": [outline("glass", 2.4, 2, 6.6, 5), triangle]}))
    expected = painted(("wood", (X + Y < 20.2) | inside(35, 15, 99, 99)), ("glass", inside(2.4, 2, 6.6, 5)))
    assert (drawn(".") == expected).all()


@pytest.mark.parametrize("counts", [SPLIT_OVAL_BY_PYCOCOTOOLS, runs(SPLIT_OVAL.T)])
def test_coco_run_lengths(counts):
    photos("a.jpg")
    write("x.json", coco({"a.jpg": [("rust", {"segmentation": {"size": [HEIGHT, WIDTH], "counts": counts}})]}))
    assert (drawn("x.json") == painted(("rust", SPLIT_OVAL))).all()


def test_cvat_shapes_follow_their_z_order():
    photos("images/a.jpg")
    rle = ", ".join(map(str, runs(SPLIT_OVAL[4:18, 10:38])))
    write(
        "annotations.xml",
        f"""<annotations><image name="a.jpg" width="40" height="20">
        <mask label="rust" rle="{rle}" left="10" top="4" width="28" height="14" z_order="1"/>
        <polygon label="paint" points="12,8;16,8;16,12;12,12" z_order="0"/>
        <ellipse label="tar" cx="5" cy="10" rx="7.1" ry="2.1" rotation="90"/>
        <box label="sky" xtl="0" ytl="0" xbr="40" ybr="2"/></image></annotations>""",
    )
    ellipse = ((X - 5) / 2.1) ** 2 + ((Y - 10) / 7.1) ** 2 < 1
    assert (drawn(".") == painted(("paint", inside(12, 8, 16, 12)), ("rust", SPLIT_OVAL), ("tar", ellipse))).all()


def test_label_studio_percentages_brushes_and_turned_rectangles():
    photos("a.jpg")
    polygon = {"points": [[50, 50], [100, 50], [100, 75], [50, 75]], "polygonlabels": ["tile"]}
    brush = {"format": "rle", "rle": STROKE_BY_LABEL_STUDIO, "brushlabels": ["crack"]}
    turned = {"x": 25, "y": 50, "width": 20, "height": 15, "rotation": 90, "rectanglelabels": ["pipe"]}
    write("x.json", [task("/data/upload/3/0a1b2c3d-a.jpg", [polygon, brush, turned])])
    outlines = [("tile", inside(20, 10, 40, 15)), ("crack", STROKE)]
    assert (drawn("x.json") == painted(*outlines)).all()
    assert (drawn("x.json", use="filled-boxes") == painted(*outlines, ("pipe", inside(7, 10, 10, 18)))).all()


def test_pixels_on_which_annotators_disagree_are_unlabelled():
    photos("a.jpg")
    first, second, cancelled = (
        [{"points": [[left, 0], [right, 0], [right, 100], [left, 100]], "polygonlabels": [label]}]
        for label, left, right in [("sand", 0, 50), ("mud", 25, 75), ("ice", 0, 100)]
    )
    write("x.json", [task("a.jpg", first, second, (cancelled, {"was_cancelled": True}))])
    assert (drawn("x.json") == painted(("sand", X < 10), ("mud", (X > 20) & (X < 30)))).all()


def test_labelme_draws_in_order_and_ignores_what_it_is_told_to():
    photos("a.jpg")
    png = io.BytesIO()
    Image.fromarray(SPLIT_OVAL[4:18, 10:38].astype(np.uint8)).save(png, "PNG")
    shapes = [
        ("moss", "circle", [[12, 10], [12, 13.3]]),
        ("rust", "mask", [[10, 4], [37, 17]], base64.b64encode(png.getvalue()).decode()),
        ("__ignore__", "polygon", [[30, 0], [40, 0], [40, 20], [30, 20]]),
        ("wire", "line", [[0, 0], [9, 9]]),
    ]
    write("a.json", labelme(*shapes, imagePath="..\\old\\a.jpg"))
    expected = painted(("moss", np.hypot(X - 12, Y - 10) < 3.3), ("rust", SPLIT_OVAL), ("", X > 30))
    assert (drawn(".") == expected).all()
    assert (class_picture("a.jpg", "a.json") == expected).all()


@pytest.mark.parametrize(
    "corners",
    [
        "<x1>2</x1><y1>3</y1><x2>9</x2><y2>3</y2><x3>9</x3><y3>8</y3><x4>2</x4><y4>8</y4>",
        "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(2, 3), (9, 3), (9, 8), (2, 8)]),
    ],
)
def test_polygons_in_voc_xml(corners):
    photos("a.jpg")
    write("a.xml", f"<annotation><object><name>tar</name><polygon>{corners}</polygon></object></annotation>")
    assert (drawn(".") == painted(("tar", inside(2, 3, 9, 8)))).all()


def test_outlines_follow_the_exif_orientation_whichever_way_they_were_drawn():
    photos("a.jpg", orientation=6)
    expected = np.rot90(painted(("tar", inside(0, 0, 10, 5))), -1)
    write("stored.json", coco({"a.jpg": [outline("tar", 0, 0, 10, 5)]}))
    write("upright.json", coco({"a.jpg": [outline("tar", 15, 0, 20, 10)]}, size=(WIDTH, HEIGHT)))
    # Label Studio multiplies the upright photo's 75% to 100% and 0% to 25% by the stored size.
    write("stretched.json", coco({"a.jpg": [outline("tar", 30, 0, 40, 5)]}, info={"contributor": "Label Studio"}))
    Image.new("L", (HEIGHT, WIDTH)).save("map.png")  # A map has no orientation of its own.
    for file in ("stored.json", "upright.json", "stretched.json"):
        [(photo, mask)] = listed(file, "mask")
        assert (class_picture(photo, mask) == expected).all() and (class_picture("map.png", mask) == expected).all()


def test_an_upside_down_photo_is_treated_as_the_sideways_one_beside_it():
    photos("a.jpg", orientation=6)
    photos("b.jpg", orientation=3)
    write("x.json", coco({name: [outline("tar", 0, 0, 10, 5)] for name in ("a.jpg", "b.jpg")}))
    assert (class_picture(*listed("x.json", "mask")[1]) == painted(("tar", inside(30, 15, 40, 20)))).all()


def test_a_resized_photo_is_refused():
    photos("a.jpg")
    write("x.json", coco({"a.jpg": [outline("tar", 0, 0, 10, 5)]}, size=(40, 80)))
    with pytest.raises(InputError, match="labelled at 80 x 40 pixels, but has 40 x 20"):
        index("x.json", os.devnull)


def test_only_a_legend_makes_the_rest_background():
    photos("a b#1.jpg", "c.jpg")
    write("x.json", coco({"a b#1.jpg": [outline("crack", 0, 0, 10, 5)], "c.jpg": [outline("crack", 0, 0, 1, 1)]}))
    row = listed("x.json", "mask")[0]
    crack = ("crack", inside(0, 0, 10, 5))
    assert (class_picture(*row, {0: LegendEntry("crack", None)}) == painted(crack)).all()
    legend = {0: LegendEntry("background", None), 5: LegendEntry("crack", None)}
    assert (class_picture(*row, legend) == painted(("background", X > 0), crack)).all()


def test_boxes_beside_outlines_label_nothing_and_say_so(caplog):
    photos("a.jpg")
    write("x.json", coco({"a.jpg": [outline("tar", 0, 0, 10, 5), box("pipe", 20, 5, 10, 10)]}))
    assert (drawn("x.json") == painted(("tar", inside(0, 0, 10, 5)))).all()
    assert "not the boxes of 1 photos" in caplog.text


def test_roboflow_mask_pictures_get_their_names():
    photos("train/a_jpg.rf.0123456789abcdef0123456789abcdef.jpg")
    Image.fromarray(STROKE.astype(np.uint8) * 2).save("train/a_jpg.rf.0123456789abcdef0123456789abcdef_mask.png")
    write("train/_classes.csv", "Pixel Value, Class\n0, background\n1, patch\n2, crack")
    assert (drawn(".") == painted(("background", X > 0), ("crack", STROKE))).all()


@pytest.mark.parametrize(
    ("file", "text", "pixel"),
    [
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nbackground:0,0,0::\nsand:1,2,99::\nmud:9,200,9::",
            (9, 200, 9),
        ),
        ("labelmap.txt", "background:::\nsand:::\nmud:::\n", (0, 128, 0)),
        ("class_names.txt", "_background_\nsand\nmud", (2, 2, 2)),
    ],
)
def test_voc_mask_pictures_get_their_names(file, text, pixel):
    photos("JPEGImages/a.jpg")
    Path("SegmentationClass").mkdir()
    Image.fromarray((STROKE[..., None] * pixel).astype(np.uint8)).save("SegmentationClass/a.png")
    write(file, text)
    assert (drawn(".") == painted(("background", X > 0), ("mud", STROKE))).all()


def test_an_export_is_not_overwritten_by_a_stage_that_reads_its_outlines():
    photos("a.jpg", "b.jpg")
    write("x.json", coco({name: [outline("tar", 0, 0, 10, 5)] for name in ("a.jpg", "b.jpg")}))
    index("x.json", "m.csv")
    with pytest.raises(InputError, match="is also an input"):
        index("m.csv", "x.json")


def test_outlines_train_a_scene_model_and_score_its_maps():
    for side, edges in {"train": (10, 20, 30), "test": (15, 25)}.items():
        Path("export", side).mkdir(parents=True)
        for edge in edges:
            noise = np.random.default_rng(edge).integers(0, 30, (HEIGHT, WIDTH, 3))
            pixels = np.where((edge > X)[..., None], (200, 60, 40), (40, 160, 60)) + noise
            Image.fromarray(pixels.astype(np.uint8)).save(f"export/{side}/{edge}.png")
        entries = {f"{n}.png": [outline("brick", 0, 0, n, 20), outline("grass", n, 0, 40, 10)] for n in edges}
        write(f"export/{side}/_annotations.coco.json", coco(entries))
    train("export", "model", arch="pixelnet", steps=30)
    predict("export", "model", "maps.csv", split="test", out_dir="maps")
    metrics = evaluate("maps.csv", os.devnull)
    assert {name: scores["n"] for name, scores in metrics["per_class"].items()} == {"brick": 800, "grass": 400}
    assert metrics["pixel_accuracy"] > 0.97
