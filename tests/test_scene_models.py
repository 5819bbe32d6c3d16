"""Training scene models and mapping with them, on simulated scenes."""

import math

import numpy as np
import pytest
import rasterio
import torch
from affine import Affine

from matcli.errors import InputError, UsageError
from matcli.imaging.spectra import QUANTILES, spectra_across_views
from matcli.nets import crf
from matcli.nets.trunks import Trunk
from matcli.scene.crops import CropSampler, LabelledScene
from matcli.scene.losses import pixel_loss
from matcli.scene.views import Views
from matcli.stages.anghist import anghist
from matcli.stages.evaluate import evaluate
from matcli.stages.info import info
from matcli.stages.match import match
from matcli.stages.predict import predict
from matcli.stages.train import train
from tests.scenes import UTM, read, write
from tests.support import TINY_BACKBONE, rows_of, run

BANDS = ["blue", "green", "red", "nir"]
SIDE, CELL, VIEWS = 192, 32, 6


def write_scene(folder, seed):
    """Classes 3 and 8 look alike in any one view: 3 keeps its brightness from view to view, and 8 changes it."""
    random, cells = np.random.default_rng(seed), (SIDE // CELL,) * 2
    folder.mkdir()
    place = {**UTM, "transform": UTM["transform"] @ Affine.translation(1000 * seed, 0)}

    def spread(values):
        return np.kron(values, np.ones((CELL, CELL), values.dtype))

    classes, steady = random.choice([3, 8], cells).astype(np.uint8), random.choice([60, 190], cells)
    flicker = random.permuted(np.broadcast_to(np.resize([60, 190], VIEWS)[:, None, None], (VIEWS, *cells)), axis=0)
    views = [
        write(
            folder / f"{n}.tif",
            (spread(level) + random.normal(0, 4, (4, SIDE, SIDE))).astype(np.uint8),
            BANDS,
            photometric="minisblack",
            **place,
        )
        for n, level in enumerate(np.where(classes == 3, steady, flicker))
    ]
    write(folder / "labels.tif", spread(classes), **place)
    write(folder / "segments.tif", spread(np.arange(1, classes.size + 1, dtype=np.uint32).reshape(cells)), **place)
    anghist(views, folder / "segments.tif", folder / "hist.npz")
    return views


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root, lines = tmp_path_factory.mktemp("scenes"), ["path,sample,mask,superpixels,anghist,split"]
    for seed, (name, side) in enumerate({"a": "train", "b": "train", "c": "test"}.items()):
        parts = f"{name},{name}/labels.tif,{name}/segments.tif,{name}/hist.npz,{side}"
        lines += [f"{view},{parts}" for view in write_scene(root / name, seed)]
    (root / "scenes.csv").write_text("\n".join(lines))
    return root


@pytest.fixture(scope="module")
def small(tiny):
    """Plain networks, since a closed-form start would map these scenes by itself."""
    return tiny | {"lr": 1e-3, "batch_size": 4, "plain": True}


@pytest.fixture(scope="module")
def anglnet(scenes, small):
    train(scenes / "scenes.csv", scenes / "anglnet.safetensors", arch="anglnet", steps=60, **small)
    return scenes / "anglnet.safetensors"


def held_out_accuracy(scenes, model, folder, **options):
    predict(scenes / "scenes.csv", model, folder / "maps.csv", split="test", out_dir=folder, **options)
    return evaluate(folder / "maps.csv", folder / "metrics.json")["pixel_accuracy"]


def inputs_of(scene):
    return {"superpixels": scene / "segments.tif", "anghist": scene / "hist.npz", "precision": "fp32"}


def test_the_histogram_branch_is_used(scenes, anglnet, small, tmp_path):
    assert held_out_accuracy(scenes, anglnet, tmp_path, multiview="none") > 0.9
    assert len(rows_of(tmp_path / "maps.csv")) == VIEWS
    train(scenes / "scenes.csv", tmp_path / "m", arch="anglnet", histograms=False, steps=60, **small)
    assert held_out_accuracy(scenes, tmp_path / "m", tmp_path, multiview="none") < 0.7


def test_pixelnet_reads_the_spectra_across_views(scenes, tmp_path):
    train(scenes / "scenes.csv", tmp_path / "m", arch="pixelnet", steps=50)
    assert held_out_accuracy(scenes, tmp_path / "m", tmp_path, crf=True) > 0.99


def test_votes_match_the_single_view_maps(scenes, small, tmp_path, monkeypatch):
    monkeypatch.setattr("matcli.scene.mapping.familiarity", lambda *_: 1)
    bright = np.where(read(scenes / "a/0.tif")[0] > 125, 3, 8).astype(np.uint8)  # So that the views disagree.
    (tmp_path / "one.csv").write_text(
        f"path,mask\n{scenes / 'a/0.tif'},{write(tmp_path / 'bright.tif', bright, **UTM)}"
    )
    train(tmp_path / "one.csv", tmp_path / "m", arch="fcn", steps=40, **small)
    views = []
    for number in range(3):
        pixels = read(scenes / f"c/{number}.tif")
        pixels[:, :10], pixels[:, :, : 40 * number] = 0, 0
        views.append(
            write(
                tmp_path / f"{number}.tif",
                pixels,
                BANDS,
                nodata=0,
                photometric="minisblack",
                **UTM | {"crs": "EPSG:32632"},
            )
        )
    predict(views, tmp_path / "m", tmp_path / "t.csv", out_dir=tmp_path / "single", multiview="none")
    predict(views, tmp_path / "m", tmp_path / "map.tif", confidence=tmp_path / "confidence.tif")
    single = np.array([read(tmp_path / f"single/{number}.tif") for number in range(3)])
    threes, eights, voted = (single == 3).sum(0), (single == 8).sum(0), read(tmp_path / "map.tif")
    assert (threes > eights).any() and (voted[threes > eights] == 3).all() and (voted[eights > threes] == 8).all()
    assert not voted[:10].any() and voted[10:].all()
    confidence = read(tmp_path / "confidence.tif")
    assert np.isnan(confidence[:10]).all()
    np.testing.assert_allclose(confidence[10:], (np.maximum(threes, eights) / np.maximum(threes + eights, 1))[10:])


@pytest.mark.parametrize("arch", ["fcn", "pspnet", "encnet", "mvcnet"])
def test_tiles_leave_no_seams(arch, scenes, small, tmp_path):
    train(scenes / "scenes.csv", tmp_path / "m", arch=arch, steps=10, bands="red,green", **small)
    view = write(
        tmp_path / "v.tif",
        np.tile(read(scenes / "c/0.tif"), (1, 1, 4))[:, :150, :701],
        BANDS,
        photometric="minisblack",
        **UTM,
    )
    for tile in (128, 1024):
        predict(
            view, tmp_path / "m", tmp_path / "map.tif", tile=tile, confidence=tmp_path / f"{tile}.tif", precision="fp32"
        )
    assert np.ptp(read(tmp_path / "128.tif")) > 0.01
    np.testing.assert_allclose(read(tmp_path / "128.tif"), read(tmp_path / "1024.tif"), atol=2e-3)


@pytest.mark.parametrize(
    "options", [{"stacks": 1, "dilation": True}, {"stacks": 3, "residual": False, "coarse_weight": 0}]
)
def test_ablations_train_and_map(options, scenes, small, tmp_path):
    train(scenes / "scenes.csv", tmp_path / "m", arch="anglnet", steps=30, **small, **options)
    assert held_out_accuracy(scenes, tmp_path / "m", tmp_path, multiview="average") > 0.8


def test_a_map_travels_through_a_pipe_and_keeps_its_ids(scenes, anglnet, tmp_path):
    parts = ("--superpixels", scenes / "c/segments.tif", "--anghist", scenes / "c/hist.npz")
    mapped = run("predict", "-m", anglnet, "-", *parts, stdin=(scenes / "c/0.tif").read_bytes()).stdout
    assert b'"miou"' in run("evaluate", "-", "--truth", scenes / "c/labels.tif", stdin=mapped).stdout
    with rasterio.MemoryFile(mapped) as memory, memory.open() as file:
        assert set(np.unique(file.read())) == {3, 8} and file.colormap(1)[3] != file.colormap(1)[8]


def test_pixels_trained_on_are_not_scored(scenes, anglnet, tmp_path):
    predict(scenes / "a/0.tif", anglnet, tmp_path / "map.tif", **inputs_of(scenes / "a"))
    with pytest.raises(InputError, match="was trained on"):
        evaluate(tmp_path / "map.tif", tmp_path / "m.json", truth=scenes / "a/labels.tif")
    with pytest.raises(InputError, match="label by a person"):
        evaluate(scenes / "a/labels.tif", tmp_path / "m.json", truth=tmp_path / "map.tif")


def test_other_imagery_is_refused_naming_both(scenes, anglnet, tmp_path):
    scene, pixels = scenes / "a", read(scenes / "a/0.tif")

    def refused(view, pattern, **changed):
        with pytest.raises(InputError, match=pattern):
            predict(view, anglnet, tmp_path / "map.tif", **inputs_of(scene) | changed)

    refused(write(tmp_path / "v.tif", pixels[:2], BANDS[:2], **UTM), "bands blue, green, but .* blue, green, red, nir")
    refused(write(tmp_path / "v.tif", pixels.astype(np.uint16), BANDS, **UTM), "in DN, but .* 8-bit")
    coarse = UTM | {"transform": UTM["transform"] @ Affine.scale(4), "photometric": "minisblack"}
    refused(write(tmp_path / "v.tif", pixels, BANDS, **coarse), "cells of 4 m, but .* 1 m")
    anghist(scene / "0.tif", scene / "segments.tif", tmp_path / "h.npz", bins=8)
    refused(scene / "0.tif", "has 8 bins .* has 16 bins", anghist=tmp_path / "h.npz")
    refused(
        scene / "0.tif",
        "other superpixels",
        superpixels=write(tmp_path / "s.tif", np.ones((SIDE, SIDE), np.uint32), **UTM),
    )
    assert not (tmp_path / "map.tif").exists()
    with pytest.raises(UsageError, match="--stacks is for --arch anglnet"):
        train(scenes / "scenes.csv", tmp_path / "m", arch="fcn", stacks=2)


def test_frames_matched_to_a_model_can_be_mapped(scenes, anglnet, tmp_path):
    frames = [
        write(tmp_path / f"{n}.tif", read(scenes / f"a/{n}.tif")[::-1] * np.float32(0.01) + 3, BANDS[::-1], **UTM)
        for n in range(VIEWS)
    ]
    match(frames, anglnet, out_dir=tmp_path / "matched")
    matched = sorted((tmp_path / "matched").iterdir())
    anghist(matched, scenes / "a/segments.tif", tmp_path / "h.npz", like=anglnet)
    predict(matched, anglnet, tmp_path / "map.tif", superpixels=scenes / "a/segments.tif", anghist=tmp_path / "h.npz")
    assert np.mean(read(tmp_path / "map.tif") == read(scenes / "a/labels.tif")) > 0.85


def test_augmentation_moves_image_superpixels_and_labels_alike():
    ids = np.kron(np.random.default_rng(0).integers(1, 3, (8, 8)), np.ones((25, 25))).astype(np.uint8)
    ids[0, 0] = 3
    padded = np.pad(ids.astype(np.float32), 200, constant_values=np.nan)
    scene = LabelledScene(
        ids,
        np.array([-1, 0, 1, 2]),
        {number: np.argwhere(ids == number + 1) for number in range(3)},
        np.array([2e4, 2e4, 1e3]),
        Views(
            ids.shape,
            [lambda window: padded[None, *window._replace(top=window.top + 200, left=window.left + 200).slices()]],
            read_segments=lambda window: ids[window.slices()],
            histograms=np.arange(4, dtype=np.float32)[:, None],
        ),
        start=np.stack([ids, 2 * ids], axis=2).astype(np.float16),
    )
    for crop in map(CropSampler([scene], 64, (0.5, 2), 1, [4], seed=0, area_power=0.5), range(20)):
        image = crop.views[0, ..., 0]
        is_flat = image == np.rint(image)
        assert is_flat.mean() > 0.3 and np.mean(image[is_flat] == crop.labels[is_flat] + 1) > 0.995
        assert (crop.histograms[0][..., 0] == crop.labels[2::4, 2::4] + 1).all()
        assert (crop.start[..., 1] == 2 * (crop.labels + 1)).all()


def test_unlabelled_pixels_carry_no_loss():
    scores, labels = torch.randn(1, 3, 8, 8, requires_grad=True), torch.full((1, 8, 8), -1)
    assert pixel_loss(scores, labels, torch.ones(3)) == 0
    labels[0, 2, 5] = 1
    loss = pixel_loss(scores, labels, torch.ones(3))
    loss.backward()
    assert loss.item() == pytest.approx(-scores[0, :, 2, 5].log_softmax(0)[1].item())
    assert scores.grad.abs().sum(1).count_nonzero() == 1


def test_adapted_first_layer_keeps_the_response_to_grey(random_weights):
    grey = torch.rand(1, 1, 64, 64)
    plain, wide = (
        Trunk(TINY_BACKBONE, bands, True, random_weights(TINY_BACKBONE)) for bands in ([""] * 3, [*BANDS, "x"])
    )
    torch.testing.assert_close(plain(grey.repeat(1, 3, 1, 1))[2], wide(grey.repeat(1, 5, 1, 1))[2])


def test_spectra_are_numpys_quantiles():
    views = np.random.default_rng(0).random((9, 2, 50), np.float32)
    views[views < 0.3], views[1:, :, 0], views[0, :, 0], views[..., 1] = np.nan, np.nan, 0.5, np.nan
    with pytest.warns(RuntimeWarning):
        expected = np.nanquantile(views, QUANTILES, axis=0).T
    np.testing.assert_allclose(spectra_across_views(views), expected, rtol=1e-5)


def test_crf_removes_speckle_and_keeps_edges():
    truth = (torch.arange(60) > 27).expand(40, 60).float()
    noisy = (truth * 0.3 + 0.35 + 0.15 * torch.randn(40, 60, generator=torch.Generator().manual_seed(0))).clamp(
        0.05, 0.95
    )
    assert ((noisy > 0.5) != truth).float().mean() > 0.1
    assert (crf.refine(torch.stack([1 - noisy, noisy]), 2 * truth[None]).argmax(0) == truth).all()


def test_the_paper_recipe_trains_scenes_as_the_thesis_does(scenes, tiny, tmp_path):
    train(scenes / "scenes.csv", tmp_path / "m", arch="anglnet", recipe="paper", epochs=8, **tiny)
    training = info(tmp_path / "m", tmp_path / "i.json")["training"]
    crops = 2 * VIEWS * SIDE**2 / tiny["size"] ** 2  # In the two training scenes.
    expected = {"optimiser": "sgd", "lr": 0.01, "batch_size": 16, "balance": 0, "area_power": 1}
    expected["steps"] = math.ceil(8 * crops / 16)
    assert {key: training["recipe"][key] for key in expected} == expected
    assert held_out_accuracy(scenes, tmp_path / "m", tmp_path) > 0.9
