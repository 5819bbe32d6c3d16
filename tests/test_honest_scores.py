"""No score counts what a model has learned, and no held-out row vanishes from one."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image
from rasterio.vrt import WarpedVRT

from matcli.errors import InputError
from matcli.stages.diffimg import diffimg
from matcli.stages.evaluate import evaluate
from matcli.stages.features import features
from matcli.stages.index import index
from matcli.stages.info import info
from matcli.stages.predict import predict
from matcli.stages.split import split
from matcli.stages.train import train
from tests.scenes import STRIPES, UTM, shifted, striped_scene, write
from tests.support import rows_of, run, textured_photo

pytestmark = pytest.mark.usefixtures("here")


def table(name, header, *rows):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return name


def rows(name):
    return rows_of(Path(name))


def noise_photos(count=10):
    """Two classes that nothing tells apart, so that a model can only remember them."""
    for number, name in enumerate(("brick", "sand")):
        Path("photos", name).mkdir(parents=True)
        for photo in range(count):
            textured_photo(1000 * number + photo).save(f"photos/{name}/{photo}.png")
    return "photos"


@pytest.mark.parametrize("duplicate", [shutil.copy, os.link, lambda source, name: name.symlink_to(source.resolve())])
def test_copies_and_links_stay_on_one_side_and_are_known_as_leaks(duplicate):
    for photo in list(Path(noise_photos()).glob("*/*.png")):
        duplicate(photo, photo.with_name(f"again {photo.name}"))
    split("photos", "s.csv", test=0.5)
    assert len({(Path(row["path"]).read_bytes(), row["split"]) for row in rows("s.csv")}) == 20
    assert sum(row["split"] == "test" for row in rows("s.csv")) == 20
    train("photos", "m", arch="lbp")
    assert info("m", os.devnull)["training"]["validation_accuracy"] < 0.85  # Its own folds keep them together too.
    leaking = table("l.csv", "path,split", ("photos/sand/1.png", "train"), ("photos/sand/again 1.png", "test"))
    with pytest.raises(InputError, match=r"a copy, a link.*both train and test"):
        index(leaking, os.devnull)


@pytest.mark.parametrize("column", ["capture", "offset"])
def test_captures_and_pairs_stay_on_one_side_and_are_known_as_leaks(column):
    def tie(group, view):
        return group if column == "capture" else f"{group}-{(view + 1) % 3}.png"

    listed = [(f"{group}-{view}.png", "ab"[group % 2], tie(group, view)) for group in range(8) for view in range(3)]
    split(table("m.csv", f"path,label,{column}", *listed), "s.csv", test=0.5)
    assert len({(row["path"][0], row["split"]) for row in rows("s.csv")}) == 8
    with pytest.raises(InputError, match="both train and test"):
        index(table("l.csv", f"path,label,{column},split", (*listed[0], "train"), (*listed[1], "test")), os.devnull)


def test_an_official_list_loses_the_training_copy_of_a_test_photo(caplog):
    shutil.move(noise_photos(3), "images")
    shutil.copy("images/sand/0.png", "images/sand/2.png")
    Path("labels").mkdir()
    for number, side in enumerate(("train", "val", "test")):
        Path(f"labels/{side}1.txt").write_text(f"brick/{number}.png\nsand/{number}.png\n")
    index(".", "m.csv", fold=1)
    assert [row["path"][7:] for row in rows("m.csv") if row["label"] == "sand"] == ["sand/1.png", "sand/2.png"]
    assert "left out 1 training photos" in caplog.text


@pytest.mark.parametrize("through_features", [False, True])
def test_another_split_scores_only_the_photos_that_the_model_has_not_seen(through_features):
    split(noise_photos(), "0.csv", test=0.5)
    shutil.copytree("photos", "moved")
    split("moved", "1.csv", test=0.5, seed=1)
    unseen = sum(a["split"] == b["split"] == "test" for a, b in zip(rows("0.csv"), rows("1.csv"), strict=True))
    train("0.csv", "m", arch="lbp")
    source = "1.csv"
    if through_features:
        features("0.csv", "m", "0.npz"), features("1.csv", "m", source := "1.npz")
        shutil.rmtree("photos"), shutil.rmtree("moved")
        train("0.npz", "m")
    predict(source, "m", "p.csv", split="test")
    metrics = evaluate("p.csv", os.devnull, report="r.html")
    assert 0 < metrics["n"] == unseen == 10 - metrics["trained_on"] < 10
    assert "the model was trained on them" in Path("r.html").read_text()
    assert ",".join(rows("p.csv")[0]) == "path,label,split,pred,prob,trained_on,novel,novelty,model"


def test_a_model_cannot_be_scored_on_its_training_folder():
    train(noise_photos(3), "m", arch="lbp")
    predict("photos", "m", "p.csv")
    with pytest.raises(InputError, match="trained on every photo"):
        evaluate("p.csv", os.devnull)


def test_what_an_encoder_was_fine_tuned_on_stays_known(manifest, photos, tiny):
    train(manifest, "tuned", arch="cnn", epochs=0, **tiny)
    listed = [(manifest.parent / row["path"], row["label"]) for row in rows_of(manifest) if row["split"] == "test"]
    train(table("rest.csv", "path,label", *listed[::2]), "refitted", model="tuned")
    features("rest.csv", "tuned", "rest.npz"), features(photos, "tuned", "all.npz")
    train("rest.npz", "classifier")
    for source, model in ((photos, "refitted"), ("all.npz", "classifier")):
        predict(source, model, "p.csv")
        assert evaluate("p.csv", os.devnull)["n"] == 6


def test_val_rows_can_be_scored():
    listed = [
        ("a", "a", "s1", "val"),
        ("a", "b", "s2", "Validation"),
        ("b", "b", "s3", "test"),
        ("b", "b", "s4", "train"),
    ]
    table("p.csv", "label,pred,sample,split", *listed)
    metrics = json.loads(run("evaluate", "p.csv", "--split", "val").stdout)
    assert (metrics["n"], metrics["accuracy"]) == (2, 0.5)
    with pytest.raises(InputError, match="both train and val"):
        evaluate(table("q.csv", "label,pred,sample,split", *listed, ("a", "a", "s1", "train")), os.devnull, split="val")


def test_a_skipped_test_photo_counts_as_wrong(manifest, model):
    listed = [(manifest.parent / row["path"], row["label"], row["split"]) for row in rows_of(manifest)]
    table("m.csv", "path,label,split", ("gone.jpg", "bars", "test"), *listed, ("lost.jpg", "dots", "test"))
    predict("m.csv", model, "p.csv", split="test", skip_unreadable=True)
    metrics = evaluate("p.csv", os.devnull)
    assert (metrics["n"], metrics["unanswered"], metrics["accuracy"]) == (14, 2, 12 / 14)


def coloured_pairs(failing_from=12):
    """Red and blue surfaces, of which the last 8 are for testing. Later pairs show two unrelated surfaces."""
    listed = []
    for number in range(20):
        tint = np.array([(1, 0.4, 0.4), (0.4, 0.4, 1)][number % 2])
        base, other = (np.asarray(textured_photo(seed, 96)) * tint for seed in (number, 99 + number))
        Image.fromarray(base[:92, :92].astype(np.uint8)).save(f"{number}a.png")
        Image.fromarray((base if number < failing_from else other)[2:94, 2:94].astype(np.uint8)).save(f"{number}b.png")
        offset = f"{number}b.png" if number < 19 else ""
        listed.append((f"{number}a.png", offset, ("red", "blue")[number % 2], "train" if number < 12 else "test"))
    return table("views.csv", "path,offset,label,split", *listed)


@pytest.mark.parametrize(
    "options",
    [
        {"stream": "diff"},
        {"arch": "tean"},
        {"arch": "dain", "fusion": "intermediate"},
        {"arch": "dain", "multiview": "pooling", "views": 2},
    ],
)
def test_a_pair_that_does_not_register_is_classified_from_its_colour_view(options, tiny):
    diffimg(coloured_pairs(failing_from=14), None, "pairs.csv", out_dir="diffs")
    train("pairs.csv", "m", **options, **tiny)
    features("pairs.csv", "m", "f.npz")
    for source in ("pairs.csv", "views.csv", "f.npz"):
        predict(source, "m", "p.csv", split="test")
        metrics = evaluate("p.csv", os.devnull, report="r.html")
        assert (metrics["n"], metrics["colour_only"], metrics["accuracy"]) == (8, 6, 1)
    assert "6 of the scored photos have no usable pair" in Path("r.html").read_text()


def test_a_stale_difference_is_made_again_or_refused(tiny):
    def vectors(source):
        features(source, "m", "f.npz", split="test")
        return np.load("f.npz")["features"]

    diffimg(coloured_pairs(failing_from=20), None, "pairs.csv", out_dir="diffs")
    train("pairs.csv", "m", stream="diff", **tiny)
    before, dates = vectors("pairs.csv"), Path("12b.png").stat()
    Image.open("12b.png").point(lambda value: value * 0.7).save("12b.png")
    os.utime("12b.png", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    after = vectors("pairs.csv")
    assert np.allclose(after, vectors("views.csv")) and not np.allclose(after[0], before[0])
    first, second = rows("pairs.csv")[:2]
    with pytest.raises(InputError, match="made from other photos"):
        predict(table("swapped.csv", "path,diff", (first["path"], second["diff"])), "m", "p.csv")


@pytest.mark.parametrize(
    "options", [{"arch": "dep"}, {"arch": "cnn", "recipe": "paper", "epochs": 2, "batch_size": 32}]
)
def test_a_fine_tuned_model_claims_no_more_than_it_can_know(options, tiny):
    """With labels that nothing predicts, an honest prob is one half, however well the training photos were learned."""
    split(noise_photos(150), "s.csv", test=0.25)
    train("s.csv", "m", **options, **tiny | {"size": 32, "lr": 0.01})
    predict("s.csv", "m", "p.csv", split="test")
    assert np.mean([float(row["prob"]) for row in rows("p.csv")]) < 0.62


@pytest.fixture(scope="module")
def half_trained(tmp_path_factory):
    """A model that learned from the top 30 rows of the striped scene."""
    folder = tmp_path_factory.mktemp("half")
    write(folder / "a.tif", striped_scene(), **UTM)
    write(folder / "labels.tif", STRIPES * (np.arange(60) < 30)[:, None], **UTM)
    (folder / "scene.csv").write_text("path,mask\na.tif,labels.tif\n")
    train(folder / "scene.csv", folder / "m", arch="pixelnet", steps=50)
    return folder / "m"


def test_training_pixels_are_known_on_any_grid(half_trained):
    truth = write("truth.tif", STRIPES, **UTM)
    predict(write("crop.tif", striped_scene(1)[:, 7:, 3:], **shifted(3, 7)), half_trained, "map.tif")
    metrics = evaluate("map.tif", os.devnull, truth=truth)
    assert (metrics["n"], metrics["trained_on"]) == (30 * 57, 23 * 57)
    with (
        rasterio.open(write("a.tif", striped_scene(1), **UTM)) as file,
        WarpedVRT(file, crs="EPSG:32632", nodata=np.nan) as warped,
    ):
        write("warped.tif", warped.read(), crs=warped.crs, transform=warped.transform)
    predict("warped.tif", half_trained, "map.tif")
    assert evaluate("map.tif", os.devnull, truth=truth)["n"] == pytest.approx(1800, rel=0.03)
    predict(write("next.tif", striped_scene(1), **shifted(60)), half_trained, "map.tif")
    assert evaluate("map.tif", os.devnull, truth=write("t.tif", STRIPES, **shifted(60)))["n"] == 3600


def test_training_pixels_off_any_map_are_known_by_their_image():
    write("a.tif", striped_scene()), write("labels.tif", STRIPES * (np.arange(60) < 30)[:, None])
    train(table("scene.csv", "path,mask", ("a.tif", "labels.tif")), "m", arch="pixelnet", steps=50)
    for seed, scored in ((0, 1800), (1, 3600)):
        predict(write("b.tif", striped_scene(seed), compress="deflate"), "m", "map.tif")
        assert evaluate("map.tif", os.devnull, truth=write("truth.tif", STRIPES))["n"] == scored


def test_ground_that_several_maps_show_counts_once_in_the_areas():
    def area(*maps):
        figures = evaluate(maps, os.devnull, truth=maps)["per_class"]["class 1"]
        assert figures["area"] == pytest.approx(figures["mapped_pixels"], rel=0.01)
        return figures["mapped_pixels"]

    whole, clouded = write("a.tif", STRIPES, **UTM), write("b.tif", STRIPES * (np.arange(60) < 30)[:, None], **UTM)
    assert area(whole, clouded) == 1200
    assert area(whole, write("lower.tif", STRIPES, **shifted(0, 40))) == 2000
    assert area(whole, write("beside.tif", STRIPES, **shifted(60))) == 2400
