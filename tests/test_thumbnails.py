"""The thumbnails that the pages share."""

import base64
import io
import json

import numpy as np
from PIL import Image

from matcli.report.thumbnails import make_thumbnails


def decoded(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def test_a_thumbnail_shows_the_whole_photo(tmp_path):
    pixels = np.zeros((300, 900, 3), np.uint8)
    pixels[:, :100] = (250, 0, 0)
    Image.fromarray(pixels).save(tmp_path / "wide.png")
    thumbnails = make_thumbnails([{"path": str(tmp_path / "wide.png")}])
    picture = decoded(thumbnails.urls[str(tmp_path / "wide.png")])
    assert picture.size == (224, 75)
    assert np.allclose(picture.getpixel((5, 30)), (250, 0, 0), atol=10)
    assert thumbnails.note() == ""


def test_the_budget_goes_to_the_first_photos_and_missing_ones_are_told_from_cut_ones(photos):
    paths = [str(photos / name) for name in ("dots/03.jpg", "gone.jpg", "bars/00.jpg", "bars/01.jpg", "bars/02.jpg")]
    rows = [{"path": path} for path in (paths[0], *paths)] + [{"label": "no path"}]
    by_count = make_thumbnails(rows, max_count=2)
    assert list(by_count.urls) == paths[:3] and by_count.urls[paths[1]] is None
    assert (by_count.missing, by_count.cut, by_count.folder) == (1, 2, f"{photos}/")
    assert "missing for 1 of 5" in by_count.note() and "left out for 2 of 5" in by_count.note()
    size = len(json.dumps(by_count.page_data()["urls"]))
    assert make_thumbnails(rows, max_bytes=size) == by_count
    assert make_thumbnails(rows, max_bytes=size - 100).cut == 3
