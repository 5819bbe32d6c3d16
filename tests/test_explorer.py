"""The manifold's colours and mosaic, and its explorer in a browser."""

from itertools import combinations

import numpy as np
import pytest
from PIL import Image
from skimage.color import deltaE_ciede2000, rgb2lab, rgb2xyz

from matcli.geo.legends import rgb
from matcli.report import explorer
from matcli.report.manifolds import Points, draw_mosaic
from tests.gestures import centre_of, drawn, fits_the_window, leave_and_come_back, pinch, pixels_of
from tests.support import PHONE

# Five photos in one plain colour each: one in the middle, and one near each corner.
PHOTOS = {
    "middle": ((0, 0), (255, 255, 0), {"label": "brick"}),
    "north-west": ((-1, 1), (200, 200, 200), {"label": "brick"}),
    "north-east": ((1, 1), (200, 200, 200), {"label": "moss"}),
    "south-west": ((-1, -1), (200, 200, 200), {"nearest": "moss", "novel": "no", "novelty": "0.40"}),
    "<south-east>": ((1, -0.9), (200, 200, 200), {"nearest": "moss", "novel": "yes", "novelty": "2.50"}),
}
NO_BACKGROUND = np.zeros((0, 2))


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    root = tmp_path_factory.mktemp("explorer")
    rows = []
    for name, (_, colour, row) in PHOTOS.items():
        Image.new("RGB", (64, 48), colour).save(root / f"{name}.png")
        rows.append(row | {"path": str(root / f"{name}.png")})
    return Points(rows, np.array([position for position, _, _ in PHOTOS.values()], float), NO_BACKGROUND)


@pytest.fixture(scope="module")
def html(points, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "m.html"
    explorer.write_explorer(path, points)
    return path


def named_photo(page):
    return page.inner_text("#tip .path").removesuffix(".png")


def middle_thumbnail_side(page):
    page.wait_for_timeout(50)  # For it to be decoded.
    return np.sqrt((np.abs(pixels_of(page.locator("#map")) - PHOTOS["middle"][1]).max(2) < 30).sum())


def tip_is_in_the_window(page):
    drawn(page)
    box = page.locator("#tip").bounding_box()
    size = page.viewport_size
    return all(0 <= box[start] <= size[length] - box[length] for start, length in (("x", "width"), ("y", "height")))


def test_39_classes_are_far_apart_on_both_themes_and_in_the_mosaic(tmp_path):
    rows = [{"label": f"class {number}"} for number in range(39)]
    points = Points(rows, np.array(list(np.ndindex(3, 13)), float), NO_BACKGROUND)
    colours = np.array(list(map(rgb, points.colours)), np.uint8)
    assert min(deltaE_ciede2000(*pair) for pair in combinations(rgb2lab(colours), 2)) > 15
    luminances = rgb2xyz(colours)[:, 1] + 0.05
    assert (1.05 / luminances).min() > 2 and (luminances / (rgb2xyz(np.uint8([20, 24, 30]))[1] + 0.05)).min() > 2
    draw_mosaic(tmp_path / "m.png", points)
    used = {colour for count, colour in Image.open(tmp_path / "m.png").convert("RGB").getcolors(1 << 20) if count > 99}
    assert used >= set(map(rgb, points.colours))


def test_the_page_says_how_many_thumbnails_are_cut(points, tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "MAX_COUNT", 3)
    explorer.write_explorer(tmp_path / "m.html", points)
    text = (tmp_path / "m.html").read_text()
    assert text.count("data:image/webp") == 3 and "left out for 2 of 5 photos" in text


def test_a_trackpad_zooms_gently_and_thumbnails_grow(html, open_page):
    page = open_page(html)
    small = middle_thumbnail_side(page)
    page.mouse.move(*centre_of(page.locator("#map")))
    assert named_photo(page) == "middle" and page.locator("#tip .copy").is_hidden()
    page.evaluate("""() => {
        const { left, top, width, height } = map.getBoundingClientRect();
        const options = { deltaY: -4, clientX: left + width / 2, clientY: top + height / 2, cancelable: true };
        for (let count = 0; count < 30; count++) map.dispatchEvent(new WheelEvent("wheel", options));
    }""")
    assert 1.05 < page.evaluate("view.zoom") < 1.5
    page.click("#zoom-in")
    page.click("#zoom-in")
    assert small > 25 and middle_thumbnail_side(page) > 2 * small


def test_the_keyboard_names_photos_and_copies_a_path(points, html, open_page):
    page = open_page(html, permissions=["clipboard-read", "clipboard-write"], color_scheme="dark")
    page.focus("#map")
    page.keyboard.press("ArrowRight")
    assert named_photo(page) == "middle" and page.inner_text("#tip b") == "brick"
    page.keyboard.press("ArrowRight")
    assert named_photo(page) == "<south-east>" and page.inner_text("#tip b") == "moss?" and tip_is_in_the_window(page)
    assert "A guess" in page.inner_text("#tip") and "novelty of 2.50" in page.inner_text("#tip")
    page.mouse.move(*centre_of(page.locator("#map")))
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == points.rows[-1]["path"]
    page.keyboard.press("Escape")
    assert page.locator("#tip").is_hidden()
    page.keyboard.press("+")
    assert page.evaluate("view.zoom") == pytest.approx(2)


def test_filters_agree_with_the_drawing_after_back(html, open_page):
    page = open_page(html)
    for kind, count in (("novel", 1), ("guessed", 2), ("all", 5)):
        page.select_option("#kind", kind)
        assert page.inner_text("#count").startswith(f"{count} of 5")
    page.fill("#search", "West")
    assert page.inner_text("#count").startswith("2 of 5")
    page.fill("#search", "")
    page.uncheck("#filters input >> nth=0")
    page.mouse.move(0, 0)
    leave_and_come_back(page)
    assert [tick.is_checked() for tick in page.locator("#filters input").all()] == [False, True]
    assert middle_thumbnail_side(page) == 0 and page.inner_text("#count").startswith("3 of 5")


def test_touch_names_and_zooms_on_a_phone(html, open_page):
    page = open_page(html, **PHONE)
    canvas = page.locator("#map")
    side = canvas.bounding_box()["width"]
    canvas.tap(position={"x": side - 15, "y": 15})
    assert named_photo(page) == "north-east" and tip_is_in_the_window(page) and fits_the_window(page)
    page.tap("#tip .close")
    pinch(canvas, 3)
    assert page.locator("#tip").is_hidden() and page.evaluate("view.zoom") == pytest.approx(3, rel=0.05)
