"""Listing the exports of labelling tools: each photo's file, class, sample and side, and the refusals."""

import json
import os
from pathlib import Path

import pytest

from matcli.datasets.sources import photo_manifest
from matcli.errors import InputError, UsageError
from matcli.stages.index import index
from matcli.stages.info import info
from matcli.stages.split import split
from tests.exports import box, coco, listed, outline, photos, task, write
from tests.support import modules_loaded_by, refusal, rows_of

pytestmark = pytest.mark.usefixtures("here")

TWO = [("a.jpg", "brick"), ("b.jpg", "wood")]


def choice(*labels):
    return [{"choices": list(labels)}]


def voc(file_name, *labels):
    bounds = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9.5</xmax><ymax>9</ymax></bndbox>"
    part = f"<part><name>hand</name>{bounds}</part>"
    objects = "".join(f"<object>{part}<name>{label}</name>{bounds}</object>" for label in labels)
    return f"<annotation><filename>{file_name}</filename>{objects}</annotation>"


def copy_of(name, number):
    return f"{name}_jpg.rf.{number:032x}.jpg"


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("t.csv", "filename,class\na.jpg,brick\nb.jpg,wood\n"),
        ("t.csv", "Survey\nClass;Image\nbrick;C:\\Users\\me\\a.jpg\nwood;C:\\Users\\me\\B.JPG\n"),
        ("t.csv", "image_id,label\na,brick\nb,wood\n"),
        (
            "t.csv",
            "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,40,20,brick,1,1,5,5\nb.jpg,40,20,wood,1,1,5,5",
        ),
        ("_classes.csv", "filename, Unlabeled, brick, path, wood\na.jpg, 0, 1, 0, 0\nb.jpg, 0, 0, 0, 1\n"),
        (
            "t.csv",
            "annotation_id,annotator,id,image,surface\n1,1,1,/data/upload/1/0a1b2c3d-a.jpg,brick\n2,1,2,b.jpg,wood",
        ),
        (
            "t.json",
            [{"image": name, "id": 1, "kind": label, "annotator": 1, "annotation_id": 1} for name, label in TWO],
        ),
        ("t.json", [task(f"https://example.invalid/{name}?key=1", choice(label)) for name, label in TWO]),
        ("t.json", [task(name, [{"taxonomy": [["solid", label]]}]) for name, label in TWO]),
        ("t.json", coco({name: [(label, {})] for name, label in TWO})),
        ("t.json", coco({name: [box(label), box(label, 5, 5, 2, 2)] for name, label in TWO})),
        (
            "annotations.xml",
            '<annotations><image name="a.jpg"><tag label="brick"/></image>'
            '<image name="b"><tag label="wood"/></image></annotations>',
        ),
    ],
)
def test_classes_of_whole_photos_from_a_file_or_its_folder(file, content):
    photos("export/images/a.jpg", "export/images/b.jpg")
    write(f"export/{file}", content)
    expected = [(f"export/images/{name}", label) for name, label in TWO]
    assert listed(f"export/{file}", "label") == listed("export", "label") == expected


def test_a_manifest_may_call_its_labels_class_and_a_table_keeps_its_other_columns():
    photos("a.jpg", "b.jpg")
    write("m.csv", "path,Class\na.jpg,brick\nb.jpg,wood\n")
    assert listed("m.csv", "label") == listed("m.csv", "Class") == TWO
    write("t.csv", "image,class,split,site\na.jpg,path,Validation,x\nb.jpg,wood,train,y\n")
    assert listed("t.csv", "label", "split", "site") == [("a.jpg", "path", "val", "x"), ("b.jpg", "wood", "train", "y")]


def test_labelme_flags_and_photos_that_nobody_labelled(caplog):
    photos("a.jpg", "b.jpg", "c.jpg")
    for name, label in TWO:
        flags = {"__ignore__": False, "glass": False, label: True}
        write(f"{name[0]}.json", {"flags": flags, "shapes": [], "imagePath": name})
    assert listed(".", "label") == TWO
    assert "left out 1 photos that get no label: c.jpg" in caplog.text
    manifest = photo_manifest([(".", Path(), "folder")], with_unlabelled=True)
    assert [row["label"] for row in manifest] == ["brick", "wood", ""]


def test_voc_boxes_pair_by_file_name_and_keep_the_split():
    photos("JPEGImages/a.jpg", "JPEGImages/b.jpg")
    write("Annotations/a.xml", voc("b.jpg", "brick", "Brick"))
    write("Annotations/b.xml", voc("b.jpg", "wood"))
    for name, text in {"train": "a", "val": "b", "trainval": "a\nb"}.items():
        write(f"ImageSets/Main/{name}.txt", text)
    assert listed(".", "label", "split") == [
        ("JPEGImages/a.jpg", "Brick", "train"),
        ("JPEGImages/b.jpg", "wood", "val"),
    ]


def test_voc_lists_of_each_class():
    photos("JPEGImages/a.jpg", "JPEGImages/b.jpg")
    for name, text in {"default": "a\nb", "red_brick_default": "a  1\nb -1", "wood_default": "a -1\nb  1"}.items():
        write(f"ImageSets/Main/{name}.txt", text)
    assert listed(".", "label") == [("JPEGImages/a.jpg", "red_brick"), ("JPEGImages/b.jpg", "wood")]


def test_the_same_name_on_two_sides_is_two_photos():
    photos("x/images/Train/1.jpg", "x/images/Test/1.jpg", "y/train2017/1.jpg", "y/val2017/1.jpg")
    images = (f'<image name="1.jpg" subset="{side}"><tag label="{side}ing"/></image>' for side in ("Train", "Test"))
    write("x/annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    assert listed("x", "label", "split") == [
        ("x/images/Train/1.jpg", "Training", "train"),
        ("x/images/Test/1.jpg", "Testing", "test"),
    ]
    for side in ("train", "val"):
        write(f"y/annotations/instances_{side}2017.json", coco({"1.jpg": [box("brick")]}))
        write(f"y/annotations/person_keypoints_{side}2017.json", coco({"1.jpg": [box("person")]}))
    assert listed("y", "split") == [("y/train2017/1.jpg", "train"), ("y/val2017/1.jpg", "val")]
    Path("y/val2017/1.jpg").unlink()
    with pytest.raises(InputError, match=r"instances_val2017.json: names the photo 1\.jpg"):
        index("y", os.devnull)


@pytest.mark.parametrize("form", ["table", "folders"])
def test_roboflow_copies_are_one_sample_and_stay_together(form):
    rows = [(label, copy_of(n, 2 * n + copy)) for label in ("brick", "wood") for n in range(4) for copy in (0, 1)]
    if form == "table":
        rows = [(label, label + name) for label, name in rows]
        photos(*(f"rf/train/{name}" for _, name in rows))
        lines = (f"{name}, {label == 'brick':d}, {label == 'wood':d}" for label, name in rows)
        write("rf/train/_classes.csv", "\n".join(["filename, brick, wood", *lines]))
    else:
        photos(*(f"rf/train/{label}/{name}" for label, name in [*rows, ("Unlabeled", copy_of(9, 9))]))
        write("rf/README.roboflow.txt", "")
    split("rf", "split.csv", test=0.5)
    result = rows_of(Path("split.csv"))
    assert [row["label"] for row in result] == [label for label, _ in rows]
    assert [row["split"] for row in result[::2]] == [row["split"] for row in result[1::2]]
    assert len({row["sample"] for row in result}) == 8


def test_a_roboflow_name_on_two_sides_is_reported(caplog):
    photos(f"train/brick/{copy_of('a', 1)}", f"valid/brick/{copy_of('a', 2)}")
    assert [side for _, side in listed(".", "split")] == ["train", "val"]
    assert "several sides of the split" in caplog.text


def test_label_studio_names_lead_to_the_photos_that_were_uploaded():
    photos("mine/béton armé (1).jpg", "mine/north/a+b.jpg", "mine/south/a+b.jpg", "mine/99aabbcc__c d.jpg")
    names = [
        "/data/upload/3/0a1b2c3d-b%C3%A9ton_arm%C3%A9_1.jpg",
        "/data/local-files/?d=survey%5Csouth%5Ca%2Bb.jpg",
        "s3://bucket/c%20d.jpg",
    ]
    write("x.json", [task(name, choice("brick")) for name in names])
    assert listed("x.json") == [("mine/béton armé (1).jpg",), ("mine/south/a+b.jpg",), ("mine/99aabbcc__c d.jpg",)]


def test_label_studio_annotators(caplog):
    photos(*(f"{name}.jpg" for name in "abcde"))
    tasks = [
        task("a.jpg", choice("brick"), choice("brick"), (choice("wood"), {"was_cancelled": True})),
        task("b.jpg", choice("brick"), (choice("wood"), {"ground_truth": True})),
        task("c.jpg", choice("brick"), choice("wood")),
        task("d.jpg", (choice("wood"), {"was_cancelled": True})),
        task("e.jpg") | {"predictions": [{"result": [{"value": choice("wood")[0]}]}]},
    ]
    write("x.json", tasks)
    assert listed("x.json", "label") == TWO
    assert "disagree, such as c.jpg (brick, wood)" in caplog.text and "left out 3 photos" in caplog.text


def test_photos_with_several_classes_are_refused_until_the_classes_are_settled():
    photos("a.jpg", "b.jpg", "c.jpg")
    write("t.csv", "filename,class\na.jpg,brick;wet\nb.jpg,wood\nb.jpg,wet\nc.jpg,wet\n")
    with pytest.raises(InputError, match=r"2 of 3 photos have several classes.*a.jpg \(brick, wet\).*--classes"):
        index("t.csv", os.devnull)
    write("drop.csv", "from,to\nwet,\n")
    assert listed("t.csv", "label", classes="drop.csv") == TWO


def test_boxes_of_several_classes_are_refused_until_their_use_is_chosen():
    photos("a.jpg")
    write("x.json", coco({"a.jpg": [box("brick"), box("wood")]}))
    with pytest.raises(InputError, match="--use filled-boxes"):
        index("x.json", os.devnull)
    assert listed("x.json", "mask", use="filled-boxes") == [("a.jpg", "x.json#&boxes")]
    with pytest.raises(InputError, match="has no tags"):
        index("x.json", os.devnull, use="tags")
    with pytest.raises(UsageError, match="--use is for"):
        index("listed.csv", os.devnull, use="tags")


def test_only_the_names_of_whole_sides_give_a_split():
    photos("one/a.jpg", "one/test_1.jpg", "two/my-test/train_images/1.jpg", "two/my-test/val_images/1.jpg")
    for stem in ("a", "test_1"):
        write(f"one/{stem}.json", {"flags": {"brick": True}, "shapes": [], "imagePath": f"old-{len(stem)}.jpg"})
    assert info("one", os.devnull)["columns"] == ["path", "label"]
    for side in ("train", "val"):
        write(f"two/my-test/{side}.csv", "image,class\n1.jpg,brick")
    assert listed("two", "split") == [(f"two/my-test/{side}_images/1.jpg", side) for side in ("train", "val")]


def test_class_folders_stay_class_folders_beside_other_files(caplog):
    photos("p/brick/a.jpg", "p/wood/b.jpg", "flat/a.jpg")
    write("p/t.csv", "filename,class\na.jpg,x\nb.jpg,y\n")
    assert listed("p", "label") == [("p/brick/a.jpg", "brick"), ("p/wood/b.jpg", "wood")]
    assert "not the labels in t.csv" in caplog.text
    assert listed("p", "label", layout="annotations") == [("p/brick/a.jpg", "x"), ("p/wood/b.jpg", "y")]
    write("flat/predictions.csv", "path,label,pred\na.jpg,x,y\n")
    write("flat/a.jpg.json", {"title": "a.jpg", "description": "shapes"})
    assert info("flat", os.devnull)["columns"] == ["path"]


WHOLE = coco({"a.jpg": [outline("brick", 0, 0, 5, 5)]})


def with_annotation(**keys):
    return WHOLE | {"annotations": [WHOLE["annotations"][0] | keys]}


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("x.json", json.dumps(WHOLE)[:-40], "not valid JSON"),
        ("_annotations.coco.json", "", "is empty|not valid JSON"),
        ("x.json", with_annotation(category_id=7), "category_id 7, which the file does not list"),
        ("x.json", with_annotation(image_id=7), "image_id 7"),
        ("x.json", with_annotation(segmentation=[[1, 2, 3, 4, 5]]), "odd number"),
        ("x.json", with_annotation(segmentation=[[1, 2, 3, 4, 5, float("nan")]]), "impossible coordinate"),
        ("x.json", with_annotation(segmentation={"size": [20, 40], "counts": "i74?2N2"}), "do not add up"),
        ("x.json", with_annotation(segmentation={"size": [9, 9], "counts": [81]}), "9 x 9 pixels, unlike"),
        ("x.json", WHOLE | {"images": [{"id": 0}]}, "lacks 'file_name'"),
        ("x.json", coco({"a.jpg": [], "gone.jpg": [], "lost.jpg": []}), "photo gone.jpg, .* 1 more"),
        ("x.json", coco({"east/c.jpg": []}), "names the photo east/c.jpg"),
        ("x.json", coco({"D:\\c.jpg": []}), "could be any of"),
        ("x.json", [task(f"/data/upload/1/0000000{n}-a.jpg", choice("x")) for n in (1, 2)], "one photo is missing"),
        ("x.json", [task("a.jpg", [{"x": 1, "y": 1, "keypointlabels": ["x"]}])], "has only points"),
        ("a.xml", voc("a.jpg", "brick")[:-20], "not valid XML"),
        ("a.xml", voc("a.jpg", ""), "where a name belongs"),
        ("x.xml", '<annotations><track id="0"/></annotations>', "CVAT for images"),
        ("_classes.csv", "filename, brick, wood\na.jpg, 2, 0\n", "'2' under 'brick'"),
        ("_classes.csv", "filename, brick, wood\na.jpg, 1", "'' under 'wood'"),
        ("t.csv", "filename,class\ngone.jpg,x\n", "names the photo gone.jpg"),
        ("t.csv", "filename,class,split\na.jpg,x,train\na.jpg,x,test\n", "both train and test"),
    ],
)
def test_a_bad_export_is_refused_with_its_cause(file, content, cause):
    photos("x/a.jpg", "x/images/north/c.jpg", "x/images/south/c.jpg")
    write(f"x/{file}", content)
    for source in ("x", f"x/{file}"):
        with pytest.raises(InputError, match=cause) as raised:
            index(source, os.devnull)
        assert "\n" not in str(raised.value)


def test_voc_without_its_photos_is_refused():
    photos("SegmentationClass/a.png", "SegmentationClass/b.png")
    write("ImageSets/Segmentation/default.txt", "a\nb\n")
    assert "without JPEGImages/" in refusal("index", ".")
    photos("JPEGImages/a.jpg")
    with pytest.raises(InputError, match="JPEGImages/ lacks: b;"):
        index(".", os.devnull)


def test_a_plain_folder_loads_no_reader():
    photos("brick/a.jpg", "wood/b.jpg")
    assert not {"numpy", "PIL", "matcli.geo.annotations.reading"} & modules_loaded_by("index", ".")
