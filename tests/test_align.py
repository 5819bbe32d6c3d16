import json

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from scipy import ndimage

from matcli.errors import InputError
from matcli.imaging.grey import Grey, transform_points
from matcli.imaging.registration import pyramid as registration
from matcli.imaging.registration.lucas_kanade import RegistrationError
from matcli.imaging.registration.pyramid import register
from matcli.stages.align import align
from matcli.stages.orthorectify import orthorectify
from tests.scenes import UTM, ground, linear_rpc, read, shifted, texture, write
from tests.support import modules_loaded_by, refusal

BASE = texture((300, 360))


def seen_through(matrix, image=BASE):
    """The image in which the base's pixel p lies at matrix p."""
    rows, columns = np.indices(image.shape)
    return ndimage.map_coordinates(image, transform_points(np.linalg.inv(matrix), columns, rows)[::-1], cval=np.nan)


def corner_error(found, matrix, shape=BASE.shape):
    corners = np.array([0, shape[1]] * 2), np.repeat([0, shape[0]], 2)
    return np.abs(transform_points(np.array(found), *corners) - transform_points(matrix, *corners)).max()


def shift(across, down):
    return np.array([[1, 0, across], [0, 1, down], [0, 0, 1.0]])


@pytest.mark.parametrize("seed", range(6))
def test_shift_is_found_through_gaps_clouds_and_other_light(seed):
    random = np.random.default_rng(seed)
    matrix = shift(*random.uniform(-30, 30, 2))
    other = seen_through(matrix) ** 1.3 * np.linspace(0.5, 1, 360) + 200
    other[texture(BASE.shape, seed + 1) > 1040] = np.nan
    other[40:130, 200:300] = 20 * texture((90, 100), 50)
    base = np.where(texture(BASE.shape, seed + 1) > 1040, np.nan, BASE)
    assert corner_error(register(Grey.of(base), Grey.of(other), "translation").matrix, matrix) < 0.05


@pytest.mark.parametrize(
    ("motion", "matrix"),
    [
        ("affine", [[1.02, 0.05, -12], [-0.04, 0.99, 9], [0, 0, 1]]),
        ("affine", [[-0.8, 0.6, 230], [-0.6, -0.8, 380], [0, 0, 1]]),
        ("homography", [[1.03, 0.02, 60], [0.01, 1.02, -35], [1e-4, -8e-5, 1]]),
    ],
)
def test_larger_motions(motion, matrix):
    fit = register(Grey.of(BASE), Grey.of(seen_through(np.array(matrix))), motion)
    assert corner_error(fit.matrix, np.array(matrix)) < 0.1 and fit.correlation > 0.9


def test_large_image_is_refined_on_patches(monkeypatch):
    monkeypatch.setattr(registration, "_OVERVIEW_SIDE", 128)
    image, matrix = texture((900, 800)), shift(17.3, -8.6)
    assert (
        corner_error(
            register(Grey.of(image), Grey.of(seen_through(matrix, image)), "affine").matrix, matrix, image.shape
        )
        < 0.03
    )


@pytest.mark.parametrize("motion", registration.MOTIONS)
def test_a_failed_fit_is_an_error(motion):
    stripes = np.tile(BASE[0], (300, 1))
    unrelated = [(BASE[:side, :side], texture((side, side), seed)) for seed in range(1, 5) for side in (40, 100, 300)]
    for base, other in [
        *unrelated,
        (BASE, 0 * BASE + 7),
        (BASE, BASE * np.nan),
        (stripes, stripes),
        (BASE[:5], BASE[:5]),
    ]:
        with pytest.raises(RegistrationError):
            register(Grey.of(base), Grey.of(other), motion)


def test_biased_rpcs_are_corrected(tmp_path):
    picture, like = texture((256, 256)).astype(np.uint16), write(tmp_path / "like.tif", BASE[:256, :256], **ground(256))
    for name, bias in (("true", 0), ("biased", 3e-5)):
        image = write(tmp_path / "image.tif", picture, rpcs=linear_rpc(256, longitude=10 + bias))
        orthorectify(image, tmp_path / f"{name}.tif", height=0, like=like)
    arguments = [tmp_path / "biased.tif", "--ref", tmp_path / "true.tif", "--report", tmp_path / "fit.json"]
    assert "torch" not in modules_loaded_by("align", *arguments, "-o", tmp_path / "a.tif")
    assert corner_error(json.loads((tmp_path / "fit.json").read_text())["matrix"], shift(3, 0)) < 0.02
    np.testing.assert_allclose(read(tmp_path / "a.tif")[:, :253], picture[:, :253], atol=1)


def test_image_on_another_grid_lands_on_the_references(tmp_path):
    place = ground()
    coarse = BASE[20:280, 30:330].reshape(130, 2, 150, 2).mean((1, 3))
    wrong = place["transform"] @ Affine.translation(33, 18) @ Affine.scale(2)
    image, ref = (
        write(tmp_path / "i.tif", coarse, crs=place["crs"], transform=wrong),
        write(tmp_path / "r.tif", BASE, **place),
    )
    fit = align(image, ref, tmp_path / "a.tif")
    assert corner_error(fit["matrix"], np.array([[0.5, 0, -15.25], [0, 0.5, -10.25], [0, 0, 1]])) < 0.05
    assert np.corrcoef(read(tmp_path / "a.tif")[22:278, 32:328].ravel(), BASE[22:278, 32:328].ravel())[0, 1] > 0.98


@pytest.mark.parametrize("motion", [None, "flow"])
def test_image_in_another_crs_is_reprojected_and_moved(tmp_path, motion):
    ref = write(tmp_path / "r.tif", BASE, **shifted(0, scale=30))
    misplaced = write(tmp_path / "m.tif", BASE, **shifted(90, -45, scale=30))
    orthorectify(misplaced, tmp_path / "degrees.tif", crs="EPSG:4326", res=2e-4, resampling="cubic")
    fit = align(tmp_path / "degrees.tif", ref, tmp_path / "a.tif", motion=motion)
    assert fit["final_correlation"] > 0.999
    assert np.abs(read(tmp_path / "a.tif") - BASE)[5:-5, 5:-5].mean() < 1


@pytest.mark.parametrize(("relief", "expected"), [(0, "translation"), (3, "flow"), (12, "flow")])
def test_flow_is_chosen_only_where_one_shift_does_not_fit(tmp_path, relief, expected):
    rows, columns = np.indices(BASE.shape)
    hill = relief * np.exp(-((rows - 150) ** 2 + (columns - 180) ** 2) / 90**2)
    changed = ndimage.map_coordinates(BASE, [rows + hill, columns + 2], mode="nearest") + 0.4 * texture(BASE.shape, 1)
    paths = write(tmp_path / "i.tif", changed, **UTM), write(tmp_path / "r.tif", BASE, **UTM)
    fit = align(*paths, tmp_path / "a.tif")
    result = read(tmp_path / "a.tif")
    reached = np.corrcoef(result[np.isfinite(result)], BASE[np.isfinite(result)])[0, 1]
    assert fit["settings"]["motion"] == expected and reached > 0.9
    assert fit["final_correlation"] == pytest.approx(reached, abs=0.005)


@pytest.mark.parametrize(("height", "is_suspect"), [(4, False), (40, True)])
def test_a_shift_of_tens_of_metres_suggests_the_height_datum(tmp_path, caplog, height, is_suspect):
    picture = BASE[:256, :256].astype(np.uint16)
    like = write(tmp_path / "like.tif", picture, **ground(256))
    for name, east in (("a", 0.0), ("b", 0.6)):
        view = write(tmp_path / "view.tif", picture, rpcs=linear_rpc(256, east, south=0.01))
        orthorectify(view, tmp_path / f"{name}.tif", height=height, like=like)
    align(tmp_path / "b.tif", tmp_path / "a.tif", tmp_path / "out.tif")
    assert ("27 m apart" in caplog.text and "--geoid" in caplog.text) == is_suspect


def test_ventoux_lines_up_on_srtm_by_default(real_data, tmp_path):
    views = [real_data / f"ventoux/pan_{number}.tif" for number in (1, 2)]
    terrain = {"dsm": real_data / "ventoux/N44E005.hgt", "geoid": real_data / "geoid/egm96_15.gtx"}
    orthorectify(views[0], tmp_path / "1.tif", **terrain)
    orthorectify(views[1], tmp_path / "2.tif", like=tmp_path / "1.tif", **terrain)
    align(tmp_path / "2.tif", tmp_path / "1.tif", tmp_path / "a.tif")
    pair = np.array([read(tmp_path / "1.tif"), read(tmp_path / "a.tif")])
    assert np.corrcoef(pair[:, pair.all(0)])[0, 1] > 0.95


def test_flow_follows_a_wobble_without_seams(tmp_path):
    image = texture((200, 1200))
    rows, columns = np.indices(image.shape)
    wobbled = ndimage.map_coordinates(
        image, [rows + 1.2 * np.sin(columns / 70), columns + 4 + np.cos(rows / 50)], mode="nearest"
    )
    paths = write(tmp_path / "w.tif", 0.5 * wobbled, **ground()), write(tmp_path / "r.tif", image, **ground())
    errors = {}
    for motion in ("affine", "flow"):
        align(*paths, tmp_path / "a.tif", motion=motion)
        errors[motion] = np.abs(2 * read(tmp_path / "a.tif") - image)[10:-10, 10:-10].mean(0)
    assert errors["flow"].mean() < 0.15 * errors["affine"].mean()
    assert errors["flow"][1010:1018].mean() < 2 * errors["flow"].mean()


def test_unrelated_images_leave_no_output(tmp_path):
    paths = [write(tmp_path / f"{seed}.tif", texture((200, 200), seed), **ground()) for seed in (0, 1)]
    assert "cannot be registered" in refusal("align", paths[0], "--ref", paths[1], "-o", tmp_path / "a.tif")
    assert not (tmp_path / "a.tif").exists()
    assert align(*paths, tmp_path / "a.tif", keep_unmatched=True)["settings"]["motion"] == "none"
    np.testing.assert_array_equal(read(tmp_path / "a.tif"), read(paths[0]))


def test_drone_frames_register_and_distant_ones_do_not(real_data, tmp_path):
    first, second, last = (real_data / f"drone/DJI_00{number}.JPG" for number in (18, 19, 23))
    fit = align(second, first, tmp_path / "a.tif", motion="flow")
    grey = [np.asarray(Image.open(first).convert("L"), float), read(tmp_path / "a.tif").mean(0)]
    assert 0.5 < fit["overlap"] < 0.7 and np.corrcoef(np.array(grey)[:, grey[1] > 0])[0, 1] > 0.5  # Trees lean.
    with pytest.raises(InputError, match="cannot be registered"):
        align(last, first, tmp_path / "a.tif")
