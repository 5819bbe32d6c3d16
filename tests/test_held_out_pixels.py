"""Holding out spatial blocks of a label raster."""

import os
from pathlib import Path

import numpy as np
import pytest
from skimage.measure import label

from matcli.errors import InputError
from matcli.stages.evaluate import evaluate
from matcli.stages.labels import labels
from matcli.stages.predict import predict
from matcli.stages.train import train
from tests.scenes import STRIPES, UTM, read, shifted, striped_scene, write

pytestmark = pytest.mark.usefixtures("here")


def split(file, test=0.3, **options):
    """The class ids, and which pixels are held out."""
    labels(file, "split.tif", test=test, **options)
    ids, use = read("split.tif")
    return ids, (use == 2) & (ids > 0)


def shares(ids, is_held_out):
    return np.array([is_held_out[ids == number].mean() for number in np.unique(ids[ids > 0])])


def cut_patches(ids, is_held_out):
    patches = label(ids)
    return len(set(patches[is_held_out].tolist()) & set(patches[~is_held_out].tolist()))


@pytest.mark.parametrize("seed", range(3))
def test_scattered_patches_stay_whole(seed):
    random = np.random.default_rng(seed)
    drawn = np.zeros((700, 1100), np.uint8)
    for top in range(0, 700, 100):
        for left in range(0, 1100, 100):
            height, width = random.integers(10, 80, 2)
            drawn[top : top + height, left : left + width] = random.integers(1, 5)
    ids, is_held_out = split(write("a.tif", drawn), seed=seed)
    assert (ids == drawn).all() and cut_patches(ids, is_held_out) == 0
    assert shares(ids, is_held_out) == pytest.approx(0.3, abs=0.12)


@pytest.mark.parametrize("test", [0.1, 0.3, 0.8])
def test_a_dense_mask_is_cut_into_blocks(test):
    file = write("a.tif", np.kron(STRIPES, np.ones((10, 10), np.uint8)))
    ids, is_held_out = split(file, test)
    assert shares(ids, is_held_out) == pytest.approx(test, abs=0.04)
    assert np.mean(is_held_out[1:] != is_held_out[:-1]) < 0.02  # Single pixels would give 0.18 or more.
    assert (split(file, test)[1] == is_held_out).all() and (split(file, test, seed=1)[1] != is_held_out).any()


def test_a_class_of_one_patch_is_cut_and_one_of_one_pixel_is_kept(caplog):
    drawn = STRIPES.copy()
    drawn[2:12, 2:4] = 4
    drawn[50, 50] = 5
    assert shares(*split(write("a.tif", drawn)))[3:].tolist() == [0.3, 0]
    assert "not tested: class 5" in caplog.text


def test_the_share_is_that_of_the_pixels_on_the_grid():
    like = write("like.tif", np.zeros((40, 90), np.uint8), **shifted(10, scale=0.5))
    assert shares(*split(write("a.tif", STRIPES, **UTM), like=like)) == pytest.approx(0.3, abs=0.12)


def test_a_models_labels_are_not_held_out_and_nothing_is_held_out_twice():
    sparse = write("a.tif", STRIPES * (np.arange(60) < 30)[:, None], **UTM)
    labels(sparse, "dense.tif", fill=write("map.tif", STRIPES, **UTM))
    _, is_held_out = split("dense.tif")
    assert is_held_out[:30].any() and (read("split.tif")[1, 30:] == 3).all()
    with pytest.raises(InputError, match="already has held-out labels"):
        labels("split.tif", "again.tif", test=0.3)
    with pytest.raises(InputError, match="no label by a person"):
        split(write("empty.tif", 0 * STRIPES))
    with pytest.raises(InputError, match="too few labels"):
        split(write("two.tif", np.uint8([[1, 2]])))


def test_an_image_on_no_map_is_scored_on_its_held_out_blocks():
    _, is_held_out = split(write("mask.tif", STRIPES), like=write("a.tif", striped_scene()))
    Path("scene.csv").write_text("path,mask\na.tif,split.tif\n")
    train("scene.csv", "m", arch="pixelnet", steps=50)
    predict("a.tif", "m", "map.tif")
    for truth in ("split.tif", "mask.tif"):
        assert evaluate("map.tif", os.devnull, truth=truth)["n"] == is_held_out.sum()


@pytest.mark.parametrize(("name", "classes", "max_cut"), [("indian-pines", 16, 7), ("jacksonville", 4, 5)])
def test_real_masks(name, classes, max_cut, real_data):
    ids, is_held_out = split(real_data / name / "truth.tif")
    assert shares(ids, is_held_out) == pytest.approx([0.3] * classes, abs=0.08)
    assert cut_patches(ids, is_held_out) <= max_cut  # Seven classes of Indian Pines have only one patch.
