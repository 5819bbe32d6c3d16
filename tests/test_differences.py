"""diffimg, frames and the GTOS layout."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

from matcli.errors import InputError
from matcli.imaging.differences import difference, fit_pair
from matcli.imaging.registration.lucas_kanade import RegistrationError
from matcli.imaging.registration.whitened import best_shifts, brightness_planes
from matcli.stages.diffimg import diffimg
from matcli.stages.frames import frames
from matcli.stages.index import index
from tests.class_maps import small_disk
from tests.support import modules_loaded_by, refusal, rows_of, run, touch


def surface(seed, shape=(160, 200)):
    noise = np.random.default_rng(seed).normal(size=(*shape, 3))
    field = ndimage.gaussian_filter(noise, (1.5, 1.5, 1)) + 3 * ndimage.gaussian_filter(noise, (6, 6, 1))
    return (128 + 30 * field / field.std()).clip(0, 255).astype(np.uint8)


def save_pair(folder, seed, name="a.png"):
    folder.mkdir(parents=True, exist_ok=True)
    whole = surface(seed)
    Image.fromarray(whole[:150, :190]).save(folder / name)
    Image.fromarray(whole[3:153, 5:195] + 10).save(folder / f"o{name}")
    return folder / name, folder / f"o{name}"


@pytest.mark.parametrize("seed", range(6))
def test_known_warps_are_recovered_and_subtracted_as_scipy_does(seed):
    random, base = np.random.default_rng(seed), surface(seed)
    matrix = cv2.getRotationMatrix2D((100, 80), random.uniform(-5, 5), random.uniform(0.97, 1.03))
    matrix[:, 2] += random.uniform(-15, 15, 2)
    offset = cv2.warpAffine(base * np.float32(0.9), matrix, (200, 160), flags=cv2.INTER_CUBIC, borderMode=2)
    offset = offset.clip(0, 255).round().astype(np.uint8)
    found, corners = fit_pair(base, offset).matrix, np.array([[0, 199, 0, 199], [0, 0, 159, 159], [1, 1, 1, 1]])
    assert np.abs(found[:2] @ corners - matrix @ corners).max() < 0.25
    x, y = np.einsum("ij,jhw->ihw", found[:2], [*np.indices((160, 200))[::-1], np.ones((160, 200))])
    warped = ndimage.map_coordinates(offset[..., 1].astype(float), [y, x], order=1, cval=np.nan)
    inside = np.isfinite(warped)
    assert np.allclose(
        difference(base, offset, found)[..., 1][inside], (warped - base[..., 1])[inside] / 255, atol=1e-5
    )


def test_a_quarter_turn_falls_back_to_keypoints():
    base = surface(0, (200, 200))
    assert np.allclose(fit_pair(base, np.rot90(base)).matrix, [[0, 1, 0], [-1, 0, 199], [0, 0, 1]], atol=0.1)


def test_sign_scale_and_overlap_of_both_formats(tmp_path):
    pair = save_pair(tmp_path, 0)
    diffimg(*pair, tmp_path / "d.tif", report=tmp_path / "fit.json")
    signed, fit = tifffile.imread(tmp_path / "d.tif"), json.loads((tmp_path / "fit.json").read_text())
    assert np.allclose(fit["matrix"], [[1, 0, -5], [0, 1, -3], [0, 0, 1]], atol=0.03)
    assert np.isnan(signed[:3]).all() and np.allclose(signed[4:-1, 6:-1], 10 / 255, atol=0.004)
    assert not {"torch", "numba"} & set(modules_loaded_by("diffimg", *pair, "-o", tmp_path / "d.png"))
    assert np.abs(np.asarray(Image.open(tmp_path / "d.png")) / 255 - 0.5 - np.nan_to_num(signed) / 2).max() < 0.003
    assert json.loads(run("info", tmp_path / "d.png").stdout)["kind"] == "differential-image"
    assert "cannot be registered" in refusal(
        "diffimg", pair[0], save_pair(tmp_path / "b", 1)[0], "-o", tmp_path / "x.tif"
    )


def test_a_batch_keeps_names_apart_marks_failures_and_skips_what_is_done(tmp_path):
    first, second = save_pair(tmp_path / "one", 0), save_pair(tmp_path / "two", 1)
    lines = [first, second, (first[0], second[1]), (first[1], "")]
    (tmp_path / "m.csv").write_text("path,offset\n" + "".join(f"{a},{b}\n" for a, b in lines))
    command = ("diffimg", tmp_path / "m.csv", "--out-dir", tmp_path / "diffs")
    result = run(*command)
    rows = rows_of(result.stdout)
    assert [row["registered"] for row in rows] == ["yes", "yes", "no", "no"]
    assert b"1 pairs failed and 1 rows have no offset" in result.stderr
    assert sorted(map(str, (tmp_path / "diffs").iterdir())) == sorted(row["diff"] for row in rows[:2])
    os.utime(second[1], (1e9, 1e9))
    assert b"2 differences, 2 of them up to date" in run(*command).stderr
    Image.open(second[1]).point(lambda value: value - 1).save(second[1])
    assert b"2 differences, 1 of them up to date" in run(*command).stderr


def test_a_full_disk_names_the_folder_of_the_differences(here):
    base, offset = save_pair(here, 0)
    (here / "m.csv").write_text(f"path,offset\n{base},{offset}\n")
    run("diffimg", base, offset, "-o", "one.tif")  # So that the kernels are compiled while there is room.
    with small_disk(100_000):
        assert ": diffs or pairs.csv: " in refusal("diffimg", "m.csv", "--out-dir", "diffs", "-o", "pairs.csv")
    assert not list((here / "diffs").iterdir())


def test_gtos_names_index_completely(real_data, tmp_path):
    names = (real_data / "gtos-lists/file-names.txt").read_text().split()
    touch(tmp_path / "color_imgs", *names)
    shutil.copytree(real_data / "gtos-lists", tmp_path / "labels")
    for fold in range(1, 6):
        index(tmp_path, tmp_path / "m.csv", fold=fold, pairing="none" if fold == 1 else None)
        rows = rows_of(tmp_path / "m.csv")
        train, test = ([row for row in rows if row["split"] == side] for side in ("train", "test"))
        assert not {row["sample"] for row in train} & {row["sample"] for row in test}
        assert len({row["label"] for row in rows}) == 39
        if fold == 1:
            assert [len({row["capture"] for row in side}) for side in (train, test)] == [1320, 489]
            listed = {row["capture"].lower() for row in rows}
            assert len(rows) == sum(name.partition("/")[0].lower() in listed for name in names)


def test_pairing_rules_and_class_mapping(tmp_path):
    touch(tmp_path, *(f"color_imgs/n_sample00{s}_01/sample00{s}_01_i0{v}n.jpg" for s in (1, 2) for v in range(3)))
    touch(tmp_path, "labels/train1.txt").joinpath("labels/train1.txt").write_text("Mud/n_sample001_01 1\n")
    (tmp_path / "labels/test1.txt").write_text("ice/n_sample002_01 2\n")
    (tmp_path / "map.csv").write_text("From;To\nmud;soil\nice;\n")
    for pairing, expected in {"even-odd": ["01", "2"], "odd-even": ["0", "12"], "next": ["01", "12"]}.items():
        index(tmp_path, tmp_path / "m.csv", fold=1, pairing=pairing, classes=tmp_path / "map.csv")
        rows = rows_of(tmp_path / "m.csv")
        assert [row["view"] + row["offset"][-6:-5] for row in rows] == expected
        assert {row["label"] for row in rows} == {"soil"}


def test_frames_are_upright_paired_and_one_sample(tmp_path):
    video, whole = tmp_path / "walk.mp4", surface(0, (64, 200))
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 10, (96, 64))
    for step in range(20):
        writer.write(np.ascontiguousarray(whole[:, 2 * step :][:, :96, ::-1]))
    writer.release()
    content = bytearray(video.read_bytes())
    at = content.rindex(b"tkhd") + 44  # The track's matrix: a quarter turn clockwise, as a phone stores it.
    content[at : at + 20] = np.array([0, 1 << 16, 0, -(1 << 16), 0], ">i4").tobytes()
    video.write_bytes(content)
    frames(video, tmp_path / "frames", tmp_path / "m.csv", label="gravel")
    rows = rows_of(tmp_path / "m.csv")
    assert [row["time"] for row in rows] == ["0.000", "0.500", "1.000", "1.500"]
    assert len({row["sample"] for row in rows}) == 1
    for column, step in (("path", 5), ("offset", 6)):
        frame = np.asarray(Image.open(tmp_path / rows[1][column]), float)
        assert np.abs(frame - np.rot90(whole[:, 2 * step :][:, :96], -1)).mean() < 8
    video.write_bytes(content[:2000])
    with pytest.raises(InputError, match="cut off"):
        frames(video, tmp_path / "frames", tmp_path / "m.csv")


def weave(seed):
    """Threads with a period of 9 pixels, and irregularities that are this piece's own."""
    rows, columns = np.indices((300, 300))
    flaws = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=rows.shape), 1)
    grey = 128 + 20 * (np.sin(rows * 0.7) + np.sin(columns * 0.7)) + 14 * flaws / flaws.std()
    return np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3)


@pytest.mark.parametrize("seed", range(3))
def test_another_piece_of_the_same_weave_is_refused(seed):
    with pytest.raises(RegistrationError):
        fit_pair(weave(seed)[:200, :200], weave(seed + 10)[:200, :200])


@pytest.mark.parametrize("linear", [[[0.85, 0], [0, 1]], [[1, 0], [0, 1.18]]])
def test_a_tilted_weave_is_registered_on_the_right_threads(linear):
    matrix = np.column_stack([linear, [-31, -24]]).astype(float)
    offset = cv2.warpAffine(weave(0), matrix, (200, 200), flags=cv2.INTER_CUBIC)
    noisy = (offset + np.random.default_rng(1).normal(0, 25, (200, 200, 1))).clip(0, 255).astype(np.uint8)
    corners = np.array([[0, 199, 0, 199], [0, 0, 199, 199], [1] * 4])
    assert np.abs((fit_pair(weave(0)[:200, :200], noisy).matrix[:2] - matrix) @ corners).max() < 1
    planes = [brightness_planes(np.float32(view[..., 0])) for view in (weave(0)[:200, :200], noisy)]
    guess = best_shifts(*planes, [(1, 1), (0.85, 1), (1, 1.18)])[0]
    assert np.abs((guess[:2] - matrix) @ corners).max() < 1


def test_a_cloth_is_not_matched_further_along_its_threads():
    random = np.random.default_rng(0)
    thicknesses = random.normal(0, 20, (200, 1))  # Each thread keeps its own across both pieces.
    cloth = 128 + thicknesses + 20 * np.sin(np.arange(400) * 0.7) + random.normal(0, 25, (200, 400))
    cloth = np.dstack([cloth.clip(0, 255).astype(np.uint8)] * 3)
    with pytest.raises(RegistrationError):
        fit_pair(cloth[:, :200], cloth[:, 200:])


@pytest.mark.parametrize("motion", ["translation", "affine", "homography"])
def test_facets_that_change_their_brightness_are_registered_by_their_edges(motion):
    random = np.random.default_rng(0)
    facets = ndimage.distance_transform_edt(random.random((260, 260)) > 0.01, return_indices=True)[1]
    base, offset = (np.dstack([random.integers(20, 235, (260, 260), np.uint8)[*facets]] * 3) for _ in range(2))
    fit = fit_pair(base[:201, :199], offset[37:240, 52:250], motion)
    middle = fit.matrix @ [125, 120, 1]
    assert np.allclose(middle[:2] / middle[2], [125 - 52, 120 - 37], atol=0.5)
    assert abs(fit.correlation) < 0.2


def test_a_small_overlap_is_found_and_a_tiny_one_is_refused():
    whole = weave(0)
    fit = fit_pair(whole[:180, :180], whole[110:290, 115:295])
    assert np.allclose(fit.matrix @ [150, 150, 1], [35, 40, 1], atol=0.1)
    assert fit.overlap == pytest.approx(70 * 65 / 180**2, abs=0.015)
    with pytest.raises(RegistrationError, match="share only 8%"):
        fit_pair(whole[:170, :170], whole[120:290, 122:292])


@pytest.mark.parametrize("perspective", [0, 2e-4, -3e-3])
def test_a_large_deep_photo_is_subtracted_as_scipy_does_up_to_its_edges(perspective):
    base = surface(0, (300, 600))
    offset = surface(1, (280, 580)).astype(np.uint16) * 257
    matrix = np.array([[1.02, 0.03, -8.3], [-0.2, 0.98, 36.1], [perspective, -perspective / 9, 1]])
    x, y, depth = np.einsum("ij,jhw->ihw", matrix, [*np.indices((300, 600))[::-1], np.ones((300, 600))])
    x, y = np.array([x, y]) / np.where(depth > 1e-6, depth, 1e-6)
    expected = ndimage.map_coordinates(offset[..., 2] / 65535, [y, x], order=1, mode="nearest") - base[..., 2] / 255
    distance_outside = np.maximum(np.abs(x - 289.5) - 290, np.abs(y - 139.5) - 140)
    expected[distance_outside > 0] = np.nan
    is_clear = np.abs(distance_outside) > 1e-6
    assert np.allclose(difference(base, offset, matrix)[is_clear, 2], expected[is_clear], atol=5e-5, equal_nan=True)


@pytest.mark.parametrize("linear", [[[1.01, 0.05], [-0.05, 1.01]], [[0.84, 0], [0, 1]]])
def test_a_large_overexposed_pair_is_registered_to_a_quarter_of_a_pixel(linear):
    base = cv2.resize(surface(0, (256, 256)), (512, 512), interpolation=cv2.INTER_CUBIC)
    matrix = np.column_stack([linear, [-21.3, 17.6]])
    offset = cv2.warpAffine(base, matrix, (512, 512), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    corners = np.array([[0, 511, 0, 511], [0, 0, 511, 511], [1] * 4])
    assert np.abs((fit_pair(base, cv2.convertScaleAbs(offset, alpha=1.6)).matrix[:2] - matrix) @ corners).max() < 0.25
