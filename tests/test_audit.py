"""`audit` finds the faults that are planted in a data set, and its page shows them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn import model_selection
from sklearn.linear_model import Ridge

from matcli.classifiers.leave_one_out import left_out_scores
from matcli.errors import InputError, UsageError
from matcli.stages.audit import audit
from matcli.stages.train import train
from tests.support import PHONE, landscape, modules_loaded_by, rows_of, save_as

pytestmark = pytest.mark.usefixtures("here")
COPIES = "duplicate,near-duplicate,leak,blank"
MARKUP = "<img src=x onerror=alert(1)>"


def found(path="findings.csv"):
    return [(row["finding"], row["path"], row["other"]) for row in rows_of(Path(path))]


@pytest.fixture
def planted():
    for number in range(8):
        save_as(landscape(number), f"photos/{'ab'[number % 2]}/{number}.jpg")
    shutil.copy("photos/a/0.jpg", "photos/b/same.jpg")
    save_as(landscape(1).crop((10, 0, 160, 112)), "photos/b/cropped.png")
    save_as(Image.new("RGB", (80, 60), (3, 2, 4)), "photos/a/night.jpg")
    Path("photos/a/cut.jpg").write_bytes(Path("photos/a/2.jpg").read_bytes()[:2000])


def test_each_planted_fault_is_found_once_and_the_surest_come_first(planted):
    counts = audit("photos", "out/findings.csv", only=COPIES)
    assert found("out/findings.csv") == [
        ("unreadable", "../photos/a/cut.jpg", ""),
        ("duplicate", "../photos/b/same.jpg", "../photos/a/0.jpg"),
        ("blank", "../photos/a/night.jpg", ""),
        ("near-duplicate", "../photos/b/cropped.png", "../photos/b/1.jpg"),
    ]
    assert counts == {"unreadable": 1, "duplicate": 1, "leak": 0, "blank": 1, "near-duplicate": 1}
    duplicate = rows_of(Path("out/findings.csv"))[1]
    assert (duplicate["label"], duplicate["other_label"]) == ("b", "a")
    assert not {"torch", "onnxruntime"} & modules_loaded_by("audit", "photos", "--only", COPIES)


def test_an_encoder_finds_the_same_faults(planted, photos):
    train(photos, "encoder", arch="lbp", classifier="none")
    audit("photos", "quick.csv", only=COPIES)
    audit("photos", "findings.csv", model="encoder")
    assert [finding for finding in found() if finding[0] != "suspect-label"] == found("quick.csv")


def test_leaks_by_copy_by_near_duplicate_and_by_sample(planted):
    lines = ["a/0.jpg,train,", "b/1.jpg,train,", "a/2.jpg,train,wall", "b/3.jpg,test,", "a/4.jpg,test,wall"]
    lines += ["b/same.jpg,val,", "b/cropped.png,test,", "b/5.jpg,test,floor", "b/7.jpg,val,floor"]
    Path("photos/split.csv").write_text("\n".join(["path,split,sample", *lines]))
    audit("photos/split.csv", "photos/findings.csv", only="leak")
    assert found("photos/findings.csv") == [
        ("leak", "a/4.jpg", "a/2.jpg"),
        ("leak", "b/same.jpg", "a/0.jpg"),
        ("leak", "b/cropped.png", "b/1.jpg"),
    ]


def test_wrong_labels_and_strays_among_feature_rows_without_photos():
    random = np.random.default_rng(0)
    truth = np.arange(150) % 3
    vectors = random.normal(size=(3, 600))[truth] + random.normal(size=(150, 600))
    vectors[[50, 51]] = 3 * random.normal(size=600)  # A stray and its copy, which must not hide each other.
    labels = np.array(list("abc"))[truth]
    labels[[7, 90]] = "c", "b"
    labels[[50, 51]] = ""
    np.savez("features.npz", features=vectors, label=labels)
    audit("features.npz", "findings.csv")
    assert {(row["finding"], row["path"], row["suggestion"]) for row in rows_of(Path("findings.csv"))} == {
        ("duplicate", "row 52", ""),
        ("outlier", "row 51", ""),
        ("outlier", "row 52", ""),
        ("suspect-label", "row 8", "b"),
        ("suspect-label", "row 91", "a"),
    }


def test_bad_requests_are_refused_and_no_photo_is_replaced(planted):
    with pytest.raises(UsageError, match="near-duplicate"):
        audit("photos", only="twins")
    with pytest.raises(InputError, match="none of its 1 photos can be read"):
        audit("photos/a/cut.jpg", only=COPIES)
    before = Path("photos/a/0.jpg").read_bytes()
    with pytest.raises((InputError, UsageError), match=r"0\.jpg"):
        audit("photos", "findings.csv", report="photos/a/0.jpg", only=COPIES)
    assert Path("photos/a/0.jpg").read_bytes() == before


def test_the_page_shows_each_pair_on_a_phone_and_names_stay_text(planted, open_page):
    Path("photos/b").rename(f"photos/{MARKUP}")
    audit("photos", "findings.csv", report="audit.html", only=COPIES)
    page = open_page("audit.html", **PHONE)
    page.tap('a[href="#near-duplicate"]')
    pair = page.locator("#near-duplicate .finding")
    assert pair.locator(".path").all_inner_texts() == [f"{MARKUP}/cropped.png", f"{MARKUP}/1.jpg"]
    assert pair.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)") == [150, 160]
    assert "not split" in page.inner_text("#leak")
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_trashnet_has_three_photos_in_two_classes(real_data):
    audit(real_data / "trashnet", "findings.csv", only="duplicate")
    rows = rows_of(Path("findings.csv"))
    assert len(rows) == 3
    assert all(row["label"] != row["other_label"] for row in rows)
    assert all(Path(row["path"]).read_bytes() == Path(row["other"]).read_bytes() for row in rows)


def test_leaving_out_groups_in_closed_form_agrees_with_refitting():
    random = np.random.default_rng(0)
    rows = random.standard_normal((60, 8), np.float32)
    rows -= rows.mean(0)
    targets = random.standard_normal((60, 3), np.float32)
    groups = random.permutation([*[0] * 20, *[1] * 5, *range(2, 37)])
    expected = model_selection.cross_val_predict(
        Ridge(alpha=1), rows, targets, groups=groups, cv=model_selection.LeaveOneGroupOut()
    )
    np.testing.assert_allclose(left_out_scores(rows, targets, groups), expected, atol=1e-4)
