"""The report on maps: its previews, its imagery, and its viewer in a browser."""

import base64
import io
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from pyproj import Transformer

from matcli.errors import InputError, UsageError
from matcli.evaluation import map_previews
from matcli.evaluation.boundaries import common_codes
from matcli.geo.imagery_links import find_image, imagery_links, stored_links
from matcli.geo.legends import ID_COUNT, UNLABELLED
from matcli.geo.rasters import open_raster
from matcli.report import maps
from matcli.stages.evaluate import evaluate
from matcli.stages.predict import predict
from matcli.stages.train import train
from matcli.tiles import tiles
from tests.class_maps import legend_file
from tests.gestures import centre_of, drawn, fits_the_window, leave_and_come_back, pinch, pixels_of, slide_fingers
from tests.scenes import write
from tests.support import PHONE

pytestmark = pytest.mark.usefixtures("here")

GRID = {"crs": "EPSG:32617", "transform": Affine(0.5, 0, 500_000, 0, -0.5, 3_000_000)}
NAMES = ("road", "</script><img src=x>", "water")
TRUTH = np.tile(np.repeat(np.uint8([1, 2, 3]), 20), (60, 1))
# Red on the left and green on the right, with more blue at the bottom.
IMAGE = np.array([(TRUTH == 1) * 200, (TRUTH == 3) * 200, np.indices(TRUTH.shape)[0] // 30 * 100], np.uint8) + 20


def report(mapped=TRUTH, truth=TRUTH, **options):
    files = write("map.tif", mapped, **GRID), write("truth.tif", truth, **GRID)
    evaluate(files[0], os.devnull, truth=files[1], legend=legend_file(*NAMES), report="r.html", **options)
    return Path("r.html")


def twelve_scenes():
    """Only the eleventh is wrong, in a block of 2 x 3 pixels where water is taken for road."""
    wrong = TRUTH.copy()
    wrong[10:12, 50:53] = 1
    write("truth.tif", TRUTH, **GRID)
    rows = [f"{write(f's{number}.tif', wrong if number == 11 else TRUTH, **GRID)},truth.tif" for number in range(1, 13)]
    Path("maps.csv").write_text("\n".join(["path,mask", *rows]))
    evaluate("maps.csv", os.devnull, legend=legend_file(*NAMES), report="r.html", imagery=write("i.tif", IMAGE, **GRID))
    return Path("r.html")


def scenes_in(path="r.html"):
    return json.loads(re.search(r'id="page-data">(.*?)</script>', Path(path).read_text())[1])["scenes"]


def shows_the_image(scene, image=IMAGE, tolerance=4):
    picture = Image.open(io.BytesIO(base64.b64decode(scene["imagery"].partition(",")[2])))
    return np.abs(np.moveaxis(np.asarray(picture), 2, 0) - image.astype(int)).mean() < tolerance


def settled(page):
    page.wait_for_selector("#viewer[aria-busy=false]")
    drawn(page)
    return page


def pane(page, name):
    return page.locator(f"[data-pane={name}] canvas")


def pixel_read_out(page):
    return tuple(map(int, re.search(r"column (\d+), row (\d+)", page.inner_text("#readout")).groups()))


def is_red(pixels):
    return pixels[..., 0] - pixels[..., 1:].max(-1) > 50


@pytest.mark.parametrize("tile", [(512, 512), (13, 9)])
def test_a_preview_agrees_with_brute_force_for_any_tiling(tile):
    random = np.random.default_rng(0)
    truth = random.choice([1, 2, UNLABELLED], (43, 38), p=[0.1, 0.1, 0.8]).astype(np.uint16)
    mapped = np.where(random.random(truth.shape) < 0.8, truth, random.choice([3, UNLABELLED], truth.shape))
    builder = map_previews.PreviewBuilder(truth.shape, 4, common_codes({}, {}))
    for window in tiles(truth.shape, tile):
        builder.add(builder.reduce(window, truth[window.slices()], mapped[window.slices()]))
    numbers = np.arange(ID_COUNT) % UNLABELLED
    planes = builder.finished().planes(numbers, numbers)
    assert planes.shape == (5, 11, 10)
    for row, column in np.ndindex(11, 10):
        cell = np.s_[4 * row : 4 * row + 4, 4 * column : 4 * column + 4]
        pairs = list(zip(numbers[truth[cell]].ravel(), numbers[mapped[cell]].ravel(), strict=True))
        scored = [pair for pair in pairs if all(pair)]
        wrong = [pair for pair in scored if pair[0] != pair[1]]
        labelled = [pair for pair in pairs if pair[0]]
        assert tuple(planes[:2, row, column]) in (labelled or pairs)
        assert tuple(planes[2:4, row, column]) in (wrong or scored or labelled or pairs)
        assert planes[4, row, column] == -(-100 * len(wrong) // max(len(scored), 1))


def test_imagery_may_be_on_another_grid_or_have_other_numbers(monkeypatch):
    wider = np.pad(IMAGE.repeat(3, 1).repeat(3, 2), [(0, 0), (30, 9), (60, 0)], constant_values=255)
    transform = GRID["transform"] @ Affine.translation(-20, -10) @ Affine.scale(1 / 3)
    assert shows_the_image(scenes_in(report(imagery=write("i.tif", wider, crs=GRID["crs"], transform=transform)))[0])
    [scene] = scenes_in(report(imagery=write("i.tif", IMAGE * np.uint16(40), **GRID)))
    assert shows_the_image(scene, (IMAGE > 20) * 255)
    monkeypatch.setattr(map_previews, "_MAX_CELLS", 900)
    assert shows_the_image(scenes_in(report(imagery=write("i.tif", IMAGE, **GRID)))[0], IMAGE[:, ::2, ::2], 9)


def test_imagery_that_does_not_fit_is_refused():
    elsewhere = write("far.tif", IMAGE, crs=GRID["crs"], transform=Affine.translation(900, 0) @ GRID["transform"])
    for image in (elsewhere, write("photo.tif", IMAGE[:, :30])):
        with pytest.raises(InputError, match=f"{image}: does not show the ground of map.tif"):
            report(imagery=image)
    with pytest.raises(UsageError, match="once for each"):
        report(imagery=[elsewhere] * 2)
    assert not Path("r.html").exists()


def test_a_predicted_map_leads_to_its_imagery_from_anywhere(here, monkeypatch):
    Path("job/views").mkdir(parents=True)
    monkeypatch.chdir("job")
    cloudy = IMAGE.copy()
    cloudy[:, :20] = 0
    views = [write("views/a.tif", cloudy, nodata=0, **GRID), write("views/b.tif", IMAGE, nodata=0, **GRID)]
    labels = write("labels.tif", TRUTH * (np.arange(60) >= 50)[:, None], **GRID)
    train(views, "m.safetensors", labels=labels, arch="pixelnet", steps=1)
    predict(views, "m.safetensors", "maps/first.tif")
    monkeypatch.chdir(here)
    predict([here / "job" / view for view in views], "job/m.safetensors", here / "job/maps/second.tif")
    assert Path("job/maps/first.tif").read_bytes() == Path("job/maps/second.tif").read_bytes()

    Path("job").rename("moved")
    Path("a/b").mkdir(parents=True)
    arguments = {"truth": write("a/b/truth.tif", TRUTH, **GRID), "report": "r.html"}
    evaluate("moved/maps/first.tif", os.devnull, **arguments)
    assert shows_the_image(scenes_in()[0]) and str(here) not in Path("r.html").read_text()
    with pytest.raises(InputError, match="would be lost"):
        evaluate("moved/maps/first.tif", os.devnull, **arguments | {"report": "moved/views/a.tif"})
    Path("moved/views/b.tif").unlink()
    write("moved/views/a.tif", IMAGE[:1], **GRID)
    evaluate("moved/maps/first.tif", os.devnull, **arguments)
    assert scenes_in()[0]["imagery"] is None and "a.tif was not found" in scenes_in()[0]["imageryNote"]


def test_a_link_that_would_spell_out_a_whole_path_is_a_name_to_look_for_near_the_truth(here):
    for folder in ("images", "masks"):
        Path(folder).mkdir()
    write("masks/a.tif", TRUTH)
    with open_raster(write("images/a.tif", IMAGE)) as image:
        [link] = imagery_links([image], "/another-top-folder/map.tif")
        assert imagery_links([image], "-") == [link] and link["path"] == "a.tif"
    assert find_image(link, "/another-top-folder/map.tif", "masks/a.tif") == here / "images/a.tif"
    assert stored_links({"imagery": [link, {"path": 3}, None]}) == [link] and stored_links({"imagery": 3}) == []


def test_small_areas_are_in_square_metres():
    mapped = np.ones((220, 220), np.uint8)
    mapped[:10, :10] = 2
    mapped[-1, -1] = 3
    assert re.findall(r"<td>([\d.]+ (?:ha|m&sup2;))", report(mapped, mapped).read_text()) == [
        "1.21 ha",
        "25 m&sup2;",
        "0.25 m&sup2;",
    ]


def test_the_best_scenes_lose_their_pictures_and_the_page_says_so(monkeypatch):
    budget = twelve_scenes().stat().st_size - 5000
    monkeypatch.setattr(maps, "_MAX_PAGE_BYTES", budget)
    text = twelve_scenes().read_text()
    shown = [scene["name"] for scene in scenes_in()]
    assert shown[0] == "s11.tif" and len(shown) < 12 and len(text.encode()) < budget + 500
    assert f"left out for the best {12 - len(shown)} of the 12 scenes" in text and "<th>s12.tif</th>" in text
    assert "Mike Bostock" in text and "Permission to use" in text


@pytest.mark.parametrize("max_page_bytes", [maps._MAX_PAGE_BYTES, 0], ids=["with pictures", "without pictures"])
def test_every_row_of_a_long_table_of_scenes_can_be_shown(open_page, monkeypatch, max_page_bytes):
    monkeypatch.setattr(maps, "_MAX_PAGE_BYTES", max_page_bytes)
    content = Path(write("truth.tif", TRUTH, **GRID)).read_bytes()
    names = [f"s{number}.tif" for number in range(201)]
    for name in names:
        Path(name).write_bytes(content)
    Path("maps.csv").write_text("path,mask\n" + "".join(f"{name},truth.tif\n" for name in names))
    evaluate("maps.csv", os.devnull, legend=legend_file(*NAMES), report="r.html")
    page = open_page(Path("r.html"))
    last_scene = page.locator(".scenes tbody tr").last
    assert not last_scene.is_visible()
    page.get_by_text("Show all 201 rows").click(timeout=5000)
    assert last_scene.is_visible()


def test_the_worst_scene_comes_first_and_figures_lead_to_their_pixels(open_page):
    page = settled(open_page(twelve_scenes()))
    rows = page.locator(".scenes tbody tr").all_inner_texts()
    assert len(rows) == 12 and rows[0].split()[:2] == ["s11.tif", f"{1 - 6 / 3600:.1%}"]
    page.click("#next-scene")
    assert not is_red(pixels_of(pane(settled(page), "errors"))).any()

    page.locator(".matrix button", has_text=re.compile("^6$")).click()
    assert "water taken for road: 6 labelled pixels" in settled(page).inner_text("#selection")
    marks = is_red(pixels_of(pane(page, "errors")))
    assert np.argwhere(marks).mean(0) / len(marks) * 60 == pytest.approx([11, 51.5], abs=0.5)
    page.click("#next-place")
    column, row = pixel_read_out(page)
    assert 50 <= column < 53 and 10 <= row < 12
    assert page.inner_text("#readout").split()[:4] == ["Map:", "road", "Truth:", "water"]

    page.locator(".figures th button").nth(1).click()
    assert f"{NAMES[1]}: 1,200 labelled pixels, true or mapped, of 14,400" in settled(page).inner_text("#selection")
    page.select_option("#scene", "4")
    settled(page)
    leave_and_come_back(page)
    assert settled(page).input_value("#scene") == "4" and NAMES[1] in page.inner_text("#selection")


def test_the_panes_zoom_together_and_read_out_coordinates(open_page):
    page = settled(open_page(report(), color_scheme="dark"))
    assert "There is no imagery" in page.inner_text("#scene-notes")
    side = pane(page, "map").bounding_box()["width"]
    spot = {"x": side * 45.5 / 60, "y": side * 15.5 / 60}
    pane(page, "map").hover(position=spot)
    longitude, latitude = Transformer.from_crs(GRID["crs"], 4326, always_xy=True).transform(500_022.75, 2_999_992.25)
    readout = page.inner_text("#readout")
    assert pixel_read_out(page) == (45, 15) and "x 500022.75, y 2999992.25 in EPSG:32617" in readout
    degrees = re.search(r"([\d.]+)° N, ([\d.]+)° W", readout).groups()
    assert list(map(float, degrees)) == pytest.approx([latitude, -longitude], abs=3e-7)

    page.mouse.wheel(0, -1000)  # Four times.
    drawn(page)
    pane(page, "truth").hover(position={"x": spot["x"] - side / 3, "y": spot["y"]})
    assert pixel_read_out(page) == (40, 15)
    scale = page.locator("[data-pane=errors] .scale")
    assert scale.inner_text() == "1 m" and scale.bounding_box()["width"] == pytest.approx(4 * side / 30, rel=0.02)

    pane(page, "errors").focus()
    for key in ("ArrowLeft", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert pixel_read_out(page) == (39, 17) and NAMES[1] in page.inner_text("#readout")
    page.keyboard.press("0")
    drawn(page)
    assert scale.inner_text() == "5 m"


def test_a_thin_error_shows_on_a_phone_and_touch_zooms(open_page, monkeypatch):
    monkeypatch.setattr(map_previews, "_MAX_CELLS", 250_000)
    truth = np.ones((1000, 1000), np.uint8)
    mapped = truth.copy()
    mapped[301] = 3
    page = settled(open_page(report(mapped, truth), **PHONE))
    canvas = pane(page, "errors")
    marks = is_red(pixels_of(canvas))
    assert fits_the_window(page) and "cells of 2 \N{MULTIPLICATION SIGN} 2" in page.inner_text("#scene-notes")
    assert marks.any(0).mean() > 0.95 and np.argwhere(marks)[:, 0].mean() / len(marks) == pytest.approx(0.3, abs=0.01)

    side = canvas.bounding_box()["width"]
    pinch(canvas, 2)
    centre = centre_of(canvas)
    slide_fingers(page, [centre], [centre + np.array([side / 4, 0])])
    canvas.tap(position={"x": side / 4, "y": side / 2})
    assert pixel_read_out(page) == pytest.approx((250, 500), abs=6)
