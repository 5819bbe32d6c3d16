"""The report of `evaluate` on photos, as Chromium shows it."""

import csv
import os
import shutil
from collections import Counter
from functools import partial

import pytest

from matcli.report import evidence
from matcli.stages.evaluate import evaluate
from tests.support import PHONE

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;"
# The label, the answer and the other model's answer of each photo. All the photos are called IMG_0001.jpg.
ANSWERS = [
    *[("brick", "brick", "brick")] * 26,
    *[("brick", "stone", "brick")] * 4,
    ("stone", "brick", "brick"),
    ("stone", MARKUP, "brick"),
    ("stone", "", "stone"),
    ("stone", "stone", MARKUP),
    (MARKUP, MARKUP, MARKUP),
]
CLIPBOARD = {"permissions": ["clipboard-read", "clipboard-write"]}


def write_rows(path, rows):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([("path", "label", "pred", "prob", "model"), *rows])
    return path


def report_on(folder, rows, **options):
    evaluate(write_rows(folder / "new.csv", rows), os.devnull, report=folder / "report.html", **options)
    return folder / "report.html"


@pytest.fixture(scope="module")
def report(photos, tmp_path_factory):
    """A report on ANSWERS. Photo N is in the folder N, the later ones are surer, and number 29 is missing."""
    folder = tmp_path_factory.mktemp("report")
    for number in set(range(len(ANSWERS))) - {29}:
        (folder / str(number)).mkdir()
        shutil.copy(sorted(photos.glob("*/*.jpg"))[number], folder / f"{number}/IMG_0001.jpg")
    rows = [(f"{n}/IMG_0001.jpg", label, new, 0.6 + n / 100, MARKUP) for n, (label, new, _) in enumerate(ANSWERS)]
    old = [(f"{n}/IMG_0001.jpg", label, old, 0.5, "old.safetensors") for n, (label, _, old) in enumerate(ANSWERS)]
    return report_on(folder, rows, against=write_rows(folder / "old.csv", old))


def shown_numbers(place):
    return [int(name.split("/")[0]) for name in place.locator(".path").all_inner_texts()]


def test_every_count_leads_to_that_many_photos_and_each_cell_to_its_own(report, open_page):
    opened = open_page(report).evaluate("""() => [...document.querySelectorAll("[data-show]")].map((button) => {
        button.click();
        const dialog = document.querySelector("dialog");
        while (!dialog.querySelector(".more").hidden) dialog.querySelector(".more").click();
        const numbers = [...dialog.querySelectorAll(".path")].map((path) => parseInt(path.textContent));
        dialog.close();
        dialog.remove();
        return { text: button.textContent, title: button.title, isCell: !!button.closest(".matrix"), numbers };
    })""")
    assert all(one["numbers"] for one in opened)
    counts = [one for one in opened if one["text"].isdecimal()]
    assert len(counts) > 20 and all(int(one["text"]) == len(one["numbers"]) for one in counts)
    cells = {one["title"]: sorted(one["numbers"]) for one in opened if one["isCell"]}
    assert cells == {
        "brick classified correctly": list(range(26)),
        "brick taken for stone": [26, 27, 28, 29],
        "stone taken for brick": [30],
        f"stone taken for {MARKUP}": [31],
        "stone classified correctly": [33],
        f"{MARKUP} classified correctly": [34],
    }
    others = {one["title"]: sorted(one["numbers"]) for one in opened}
    assert others["Broken photos"] == [26, 27, 28, 29, 32] and others["Photos without an answer"] == [32]
    assert others["The other model's mistakes"] == [30, 31, 33]


def test_the_worst_come_first_and_names_stay_text(report, open_page):
    page = open_page(report)
    assert page.locator("#classes + p + div tbody th").all_inner_texts() == ["stone", "brick", MARKUP]
    assert shown_numbers(page.locator(".gallery").last) == [32, 31, 30, 29, 28, 27, 26]
    text = page.inner_text("body")
    assert f"Model: {MARKUP}" in text and f"Photos: {report.parent}/" in text and "old.safetensors" in text
    assert "The difference may be chance (p = 0.219)" in text and "missing for 1 of 35 photos" in text
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth === 96)")


def test_a_finger_opens_a_cell_and_copies_a_path(report, open_page):
    page = open_page(report, **PHONE, **CLIPBOARD)
    page.locator(".matrix").get_by_title("brick taken for stone").tap()
    dialog = page.get_by_role("dialog")
    assert shown_numbers(dialog) == [28, 27, 26, 29] and "missing or unreadable" in dialog.inner_text()
    dialog.get_by_text("Copy path").nth(1).tap()
    assert page.evaluate("navigator.clipboard.readText()") == f"{report.parent}/27/IMG_0001.jpg"
    dialog.get_by_text("Copy all paths").tap()
    assert len(page.evaluate("navigator.clipboard.readText()").splitlines()) == 4
    dialog.get_by_text("Close").tap()
    assert not dialog.is_visible()


def test_the_keyboard_reaches_every_cell_and_tabs_past_the_matrix(report, open_page):
    page = open_page(report)
    page.locator("#classes + p + div button").first.focus()
    page.keyboard.press("Tab")
    reached = set()
    for key in 3 * ["ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowRight", "ArrowDown"]:
        page.keyboard.press(key)
        reached.add(page.get_attribute(".matrix :focus", "title"))
    assert len(reached) == page.locator(".matrix button").count() == 6
    title = page.get_attribute(":focus", "title")
    page.keyboard.press("Enter")
    assert page.inner_text("dialog h2") == title
    page.keyboard.press("Escape")
    assert page.get_attribute(".matrix :focus", "title") == title
    page.keyboard.press("Tab")
    assert page.locator(".matrix :focus").count() == 0


def test_the_theme_follows_the_system(report, open_page):
    page = open_page(report)
    brightness = """() => ["color", "backgroundColor"].map(
        (name) => Number(getComputedStyle(document.body)[name].match(/\\d+/)[0]))"""
    text, background = page.evaluate(brightness)
    page.emulate_media(color_scheme="dark")
    dark_text, dark_background = page.evaluate(brightness)
    assert max(text, dark_background) < 50 and min(background, dark_text) > 200


def test_a_phone_keeps_the_names_of_39_classes_whole_and_in_view(tmp_path, open_page):
    names = [f"painted_cover_with_a_long_name_{number}" for number in range(39)]
    rows = [(f"{n}.jpg", names[n % 39], names[n * 7 // 8 % 39], 0.5, "m") for n in range(156)]
    page = open_page(report_on(tmp_path, rows), **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    clipped = "th => th.scrollWidth > th.clientWidth || th.scrollHeight > th.clientHeight + 1"
    assert page.evaluate(f"[...document.querySelectorAll('th')].filter({clipped}).length") == 0
    box = page.locator(".scroll:has(.matrix)")
    assert (
        box.evaluate("""box => {
        box.scrollIntoView();
        box.scrollTo(1e5, 1e5);
        const isOnTop = (cell) => {
            const { x, y, width, height } = cell.getBoundingClientRect();
            return cell.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        };
        const corners = box.querySelectorAll("thead th:last-child, tbody tr:last-child > :is(th, :last-child)");
        return [box.scrollLeft > 500, box.scrollTop > 500, ...[...corners].map(isOnTop)];
    }""")
        == [True] * 5
    )


def test_a_small_budget_gives_each_confusion_a_photo_and_says_what_is_cut(photos, tmp_path, open_page, monkeypatch):
    monkeypatch.setattr(evidence, "_MAX_LIST_BYTES", 1000)
    monkeypatch.setattr(evidence, "make_thumbnails", partial(evidence.make_thumbnails, max_count=18))
    answers = ["b"] * 30 + list("cdefgh")  # The rare confusions are also the least confident.
    paths = sorted(photos.glob("*/*.jpg"))
    page = open_page(report_on(tmp_path, [(paths[n], "a", answers[n], 1 - n / 50, "m") for n in range(36)]))
    notices = " ".join(page.locator(".notice").all_inner_texts())
    assert "Thumbnails are left out" in notices and "of the 36 photos" in notices
    pictured = page.evaluate("photos.filter((photo) => thumbnailUrl(pathOf(photo))).map((photo) => photo.pred)")
    assert sorted(Counter(pictured).values()) == [1] * 6 + [12]
    page.locator(".matrix").get_by_title("a taken for b").click()
    assert "there may be more; 12 with a thumbnail" in page.inner_text("dialog")
    assert "left out to keep the page small" in page.inner_text("dialog")


def test_a_large_matrix_keeps_the_most_confused_classes(tmp_path, open_page):
    rows = [(f"{n}.jpg", f"c{n}", f"c{n}", "", "") for n in range(300)] + [("x.jpg", "c98", "c99", "", "")]
    page = open_page(report_on(tmp_path, rows))
    assert page.locator(".matrix tbody tr").count() == 100 and "out of 300" in page.inner_text("body")
    assert page.get_attribute(".matrix .wrong button", "title") == "c98 taken for c99"
    last_class = page.locator("#classes + p + div tbody th").last
    assert not last_class.is_visible()
    page.get_by_text("Show all 300 rows").click()
    assert last_class.is_visible()


def test_several_runs_without_paths(tmp_path, open_page):
    for name, answer in (("1.csv", "a"), ("2.csv", "b")):
        (tmp_path / name).write_text(f"label,pred\na,{answer}\n")
    evaluate([tmp_path / "1.csv", tmp_path / "2.csv"], os.devnull, report=tmp_path / "r.html")
    page = open_page(tmp_path / "r.html")
    assert "no path column" in page.inner_text("body")
    page.get_by_title(f"Photos of {tmp_path}/2.csv").click()
    assert page.locator("dialog figure").all_inner_texts() == [f"a taken for b\nin {tmp_path}/2.csv"]
