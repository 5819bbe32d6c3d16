"""Copies that were saved again, resized or cropped, and frames of one video, stay on one side of every split."""

import logging
import shutil
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist
from skimage.metrics import structural_similarity

from matcli.classifiers.cell_search import CellSearch
from matcli.errors import InputError
from matcli.evaluation.near_duplicates import MIN_SIMILARITY_TO_GROUP, MIN_SIMILARITY_TO_REPORT, NearDuplicateSearch
from matcli.imaging.signature_matching import similarities
from matcli.imaging.signatures import signature_of
from matcli.io.models import read_model
from matcli.stages.features import features
from matcli.stages.split import split
from matcli.stages.train import train
from matcli.tables.disjoint_sets import DisjointSets
from matcli.tables.splits import held_out_samples
from tests.support import landscape, modules_loaded_by, rows_of, save_as

pytestmark = pytest.mark.usefixtures("here")


def signatures(photos):
    return np.array([signature_of(np.asarray(photo)) for photo in photos])


def save_videos(videos=4, frames=6):
    """Two classes of videos that pan slowly. The first and the last frame of one are too far apart to match."""
    for video in range(2 * videos):
        scene = landscape(video, (260, 120))
        for frame in range(frames):
            save_as(scene.crop((12 * frame, 0, 12 * frame + 160, 120)), f"photos/{'ab'[video % 2]}/{video}-{frame}.jpg")


def sides_by_video(path):
    sides = defaultdict(set)
    for row in rows_of(Path(path)):
        sides[Path(row["path"]).stem.split("-")[0]].add(row["split"])
    return sides


def test_slight_crops_match_their_own_photo_and_no_other():
    random = np.random.default_rng(0)
    photos = [landscape(seed) for seed in range(16)]
    crops = []
    for photo in photos:
        left, top, right, bottom = random.uniform(0, 0.1, 4) * np.tile(photo.size, 2)
        size = random.integers(60, 900, 2).tolist()
        crops.append(photo.resize(size, Image.BICUBIC, (left, top, photo.width - right, photo.height - bottom)))
    originals, copies = signatures(photos), signatures(crops)
    assert similarities(originals, copies, 0).min() > MIN_SIMILARITY_TO_REPORT
    assert similarities(copies, originals, 0).min() > MIN_SIMILARITY_TO_REPORT
    assert similarities(originals, np.roll(copies, 1, 0), 0).max() < MIN_SIMILARITY_TO_GROUP


def test_depth_and_exposure_do_not_change_a_signature():
    photo = np.asarray(landscape(0))
    for form in (photo.astype(np.uint16) * 16, photo.astype(np.float32) / 700):
        assert np.abs(signature_of(form).astype(int) - signature_of(photo)).max() <= 1


def test_smooth_samples_of_other_colours_on_one_backdrop_do_not_match():
    chips = [landscape(0), landscape(0)]
    for chip, colour in zip(chips, ("#b03020", "#2060b0"), strict=True):
        chip.paste(colour, (30, 20, 130, 100))
    first, second = signatures(chips)[:, None]
    assert similarities(first, second, 0) < MIN_SIMILARITY_TO_GROUP


def test_many_still_frames_do_not_hide_their_link_to_others():
    scene = landscape(0, (200, 120))
    random = np.random.default_rng(0)
    frames = [np.asarray(scene.crop((left, 0, left + 160, 120))) for left in [0] * 12 + [12] * 12]
    noisy = [frame + random.normal(0, 2, frame.shape) for frame in frames]
    groups = DisjointSets(25)
    links = NearDuplicateSearch(signatures([*noisy, landscape(1)]), MIN_SIMILARITY_TO_REPORT).links(groups)
    assert groups.roots() == [0] * 24 + [24]
    assert len(links) == 23


@pytest.mark.parametrize(("count", "min_recall"), [(3, 1), (700, 1), (9000, 0.98)])
def test_the_search_in_cells_agrees_with_brute_force(count, min_recall):
    random = np.random.default_rng(0)
    points = random.standard_normal((count, 8), np.float32)
    groups = random.permutation(count) // 2
    queries = random.permutation(count)[:300]
    _, distances = CellSearch(points).nearest(queries, groups, 3)
    exact = np.where(groups[queries, None] == groups, np.inf, cdist(points[queries], points))
    assert np.isclose(distances, np.sort(exact)[:, :3], atol=1e-3).mean() >= min_recall


def test_split_keeps_each_video_on_one_side_and_says_so(caplog):
    save_videos()
    caplog.set_level(logging.INFO, "matcli")
    for options in ({}, {"seed": 1}, {"folds": 2, "fold": 2}):
        split("photos", "split.csv", **options)
        assert all(len(sides) == 1 for sides in sides_by_video("split.csv").values())
    assert "8 groups of near-duplicates, with 48 photos" in caplog.text
    assert "`sample`" in caplog.text
    split("photos", "split.csv", ignore_near_duplicates=True)
    assert any(len(sides) == 2 for sides in sides_by_video("split.csv").values())


def test_the_order_of_the_rows_does_not_change_the_split():
    save_videos()
    split("photos", "forwards.csv")
    header, *lines = Path("forwards.csv").read_text().splitlines()
    Path("reversed.csv").write_text("\n".join([header, *lines[::-1]]))
    split("reversed.csv", "backwards.csv", resplit=True)
    assert rows_of(Path("backwards.csv"))[::-1] == rows_of(Path("forwards.csv"))


def test_a_loose_copy_stays_with_the_sample_that_it_comes_from():
    for number in range(8):
        save_as(landscape(number), f"photos/a/sample{number}/{number}-original.png")
        save_as(landscape(number).reduce(2), f"photos/a/{number}-copy.jpg")
    split("photos", "split.csv", test=0.5)
    assert Counter(map(tuple, sides_by_video("split.csv").values())) == {("train",): 4, ("test",): 4}


def test_samples_that_are_given_are_trusted():
    save_videos(videos=1)
    with pytest.raises(InputError, match="--ignore-near-duplicates"):
        split("photos", "split.csv")
    lines = [f"{path},{path.parent.name},{path.stem}" for path in Path("photos").glob("*/*")]
    Path("own.csv").write_text("\n".join(["path,label,sample", *lines]))
    split("own.csv", "split.csv", test=0.5)
    assert Counter(row["split"] for row in rows_of(Path("split.csv"))) == {"train": 6, "test": 6}


def test_a_long_video_does_not_swell_the_test_side():
    sizes = {"video": 60, **dict.fromkeys(map(str, range(40)), 1)}
    assert sum(map(sizes.get, held_out_samples({"a": list(sizes)}, 0.25, sizes))) == 25


def test_training_and_feature_files_know_the_groups_without_the_photos():
    save_videos()
    split("photos", "split.csv")
    train("photos", "model", arch="lbp")
    features("photos", "model", "all.npz")
    shutil.rmtree("photos")
    split("all.npz", "split.npz")
    assert np.load("split.npz")["split"].tolist() == [row["split"] for row in rows_of(Path("split.csv"))]
    train("all.npz", "from-features")
    for name in ("model", "from-features"):
        assert read_model(Path(name), name).meta["training"]["samples"] == 8


def test_split_loads_no_heavy_library():
    save_videos(videos=2, frames=2)
    assert not {"torch", "numba", "scipy", "cv2", "onnxruntime"} & modules_loaded_by("split", "photos")


def test_real_frames_that_follow_each_other_closely_stay_together(real_data):
    split(real_data / "road-surfaces", "split.csv")
    rows = rows_of(Path("split.csv"))
    greys = [np.asarray(Image.open(row["path"]).convert("L").reduce(4)) for row in rows]
    borders = [number for number in range(1, len(rows)) if rows[number]["split"] != rows[number - 1]["split"]]
    assert len(borders) > 20
    assert max(structural_similarity(greys[number], greys[number - 1]) for number in borders) < 0.8
