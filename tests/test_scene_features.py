"""The parts of the scene probe, each against an independent answer."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from affine import Affine
from rasterio.warp import Resampling, calculate_default_transform, reproject
from scipy import ndimage
from sklearn.linear_model import Ridge

from matcli.classifiers import grouped_ridge
from matcli.classifiers.grouped_ridge import ALWAYS_TRAINED_ON, GroupedRidge
from matcli.geo.rasters import open_raster
from matcli.nets.filters import blur, follow_edges
from matcli.satellite.above_ground import HeightsAboveGround
from matcli.scene.losses import dice_loss
from matcli.scene.probe.blocks import Blocks, choose_blocks
from matcli.scene.probe.fitting import estimate_priors
from matcli.scene.probe.samples import region_folds, sample_labels
from matcli.tiles import Window
from tests.scenes import UTM, write


def test_blur_is_scipys():
    planes = np.random.default_rng(0).random((2, 20, 31), np.float32)
    expected = ndimage.gaussian_filter(planes, (0, 3, 3), mode="nearest", truncate=3)
    np.testing.assert_allclose(blur(torch.from_numpy(planes), 3), expected, atol=1e-5)


def test_a_swollen_class_shrinks_back_to_the_guides_edges():
    inside = torch.zeros(60, 60)
    inside[20:40, 20:40] = 1
    swollen = blur(torch.from_numpy(ndimage.maximum_filter(inside, 5))[None], 3)[0]
    assert (swollen > 0.5).sum() > 1.3 * inside.sum()
    filtered = follow_edges(torch.stack([1 - swollen, swollen]), 2 * inside[None], (9, 3, 1))
    assert (filtered.argmax(0) == inside).all()
    np.testing.assert_allclose(filtered.sum(0), 1, atol=1e-5)


def test_grouped_ridge_is_scikit_learns_with_balanced_classes():
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [50, 20, 30])
    features = random.normal(size=(100, 6)) + labels[:, None] * [1, 0, -1, 0, 0, 0.5]
    groups = {"a": torch.tensor(features[:, :4]).float(), "b": torch.tensor(features[:, 4:]).float()}
    fit = GroupedRidge(groups, torch.tensor(labels), torch.full((100,), ALWAYS_TRAINED_ON), 3).fit({"a": -3, "b": 0})
    scaled = features * np.repeat([2.0**-3, 1], [4, 2])
    peer = Ridge(grouped_ridge._PENALTY).fit(
        scaled, np.eye(3)[labels], sample_weight=1 / (3 * np.bincount(labels)[labels])
    )
    scores = (features @ fit.weight.numpy() + fit.bias.numpy()) / grouped_ridge._UNVALIDATED_INVERSE_TEMPERATURE
    np.testing.assert_allclose(scores, peer.predict(scaled), atol=1e-3)


def test_a_group_that_only_identifies_the_polygon_is_turned_down():
    random = np.random.default_rng(0)
    regions = np.repeat(np.arange(24), 20)
    labels = regions % 2
    useful = (labels[:, None] + random.normal(0, 0.6, (480, 2))) / 1.1
    fingerprint = random.normal(size=(24, 100))[regions] / 10
    groups = {"useful": torch.tensor(useful).float(), "fingerprint": torch.tensor(fingerprint).float()}
    folds = torch.from_numpy(region_folds(labels, regions, random))
    fit = GroupedRidge(groups, torch.tensor(labels), folds, 24).fit({"useful": 0, "fingerprint": 0})
    assert (
        fit.levels["fingerprint"] < 0 <= fit.levels["useful"]
        and (fit.held_out_logits.argmax(1).numpy() == labels).mean() > 0.8
    )


def test_priors_are_found_by_a_sure_classifier_and_left_equal_by_an_unsure_one():
    random = np.random.default_rng(0)
    values = random.choice([0, 5, 10], 20_000, p=[0.7, 0.25, 0.05]) + random.normal(size=20_000)
    log_likelihoods = torch.tensor(-((values[:, None] - [0, 5, 10]) ** 2) / 2).float()
    np.testing.assert_allclose(estimate_priors(log_likelihoods), [0.7, 0.25, 0.05], atol=0.015)
    np.testing.assert_allclose(estimate_priors(log_likelihoods / 1000), 1 / 3, atol=0.015)


def test_a_point_is_sampled_beside_a_large_polygon_and_regions_stay_in_one_fold():
    labels = np.zeros((300, 300), np.uint16)
    labels[:100, :100] = labels[200:220, :20] = labels[150, 150] = 1
    labels[250:, 250:] = 2
    scene = SimpleNamespace(labels=labels, classes=np.array([-1, 0, 1]), areas=[0, 0], shape=labels.shape)
    random = np.random.default_rng(0)
    samples = sample_labels([scene], random)
    assert (labels[samples.rows, samples.columns] == samples.classes + 1).all() and (samples.rows == 150).sum() == 1
    folds = region_folds(samples.classes, samples.region_numbers(), random)
    components = ndimage.label(labels)[0][samples.rows, samples.columns]
    assert len(set(zip(components, folds, strict=True))) == len(set(folds)) == 4
    assert (folds[samples.classes == 1] == ALWAYS_TRAINED_ON).all()


@pytest.mark.parametrize("shape", [(1, 1), (288, 352), (513, 2000), (827, 449)])
def test_blocks_cover_a_scene_once_and_lie_in_what_is_seen(shape):
    blocks = Blocks(shape)
    numbers = np.full(blocks.cells.shape, -1)
    for number, block in enumerate(blocks.all):
        seen = blocks.seen_for(block)
        assert seen.overlap(block) == block and seen.overlap(blocks.cells) == seen and max(seen.shape) <= 32
        assert (numbers[block.slices()] == -1).all()
        numbers[block.slices()] = number
    rows, columns = np.indices(shape)
    assert (blocks.numbers_at(rows, columns) == numbers[rows // 16, columns // 16]).all()


def test_a_rare_class_survives_the_choice_of_blocks():
    counts = np.zeros((1000, 2))
    counts[:900, 0] = 1e5
    counts[950, 1] = 1
    chosen = choose_blocks(counts, 5, np.random.default_rng(0))
    assert len(chosen) == 5 and chosen[-1] == 950 and chosen[-2] < 900


def test_dice_loss_by_hand():
    scores = torch.tensor([[0.8, 0.4, 0.5], [0.2, 0.6, 0.5], [1e-9] * 3]).log()[None, :, None]
    expected = 1 - (2 * 0.8 / (1.2 + 1 + 1) + 2 * 0.6 / (0.8 + 1 + 1)) / 2
    assert dice_loss(scores, torch.tensor([[[0, 1, -1]]])).item() == pytest.approx(expected)


@pytest.mark.parametrize("form", ["same grid", "finer", "geographic"])
def test_heights_above_a_slope(form, here):
    objects = np.zeros((300, 700), np.float32)
    objects[100:120, 100:120] = 6
    objects[120:180, 490:550] = 10  # Wider than the narrow opening.
    surface = 1500 + np.linspace(0, 7, 700, dtype=np.float32) + objects
    place = UTM
    if form == "finer":
        surface, place = surface.repeat(4, 0).repeat(4, 1), UTM | {"transform": UTM["transform"] @ Affine.scale(0.25)}
    elif form == "geographic":
        transform, width, height = calculate_default_transform(
            UTM["crs"], "EPSG:4326", 700, 300, 500_000, 4_999_700, 500_700, 5_000_000
        )
        place = {"crs": "EPSG:4326", "transform": transform}
        warped = np.full((height, width), np.nan, np.float32)
        reproject(
            surface,
            warped,
            UTM["transform"],
            src_crs=UTM["crs"],
            dst_transform=transform,
            dst_crs=place["crs"],
            dst_nodata=np.nan,
            resampling=Resampling.bilinear,
        )
        surface = warped
    with open_raster(write("dsm.tif", surface, **place)) as dsm, open_raster(write("view.tif", objects, **UTM)) as view:
        heights = HeightsAboveGround(dsm, view)
        whole = heights.read(Window(0, 0, 300, 700))
        part = Window(97, 481, 50, 45)
        np.testing.assert_allclose(heights.read(part), whole[:, *part.slices()], atol=1e-3)
    is_inside = ndimage.maximum_filter(objects, 7) == ndimage.minimum_filter(objects, 7)
    is_inside[:3] = is_inside[-3:] = is_inside[:, :3] = is_inside[:, -3:] = False
    np.testing.assert_allclose(whole[2][is_inside], objects[is_inside], atol=0.7)
    assert whole[1, 110, 110] == pytest.approx(6, abs=0.3) and whole[1, 150, 520] < 0.5
