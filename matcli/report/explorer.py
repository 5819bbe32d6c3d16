"""The page on which a manifold can be explored. `web/explorer.js` runs it."""

from dataclasses import replace
from html import escape
from pathlib import Path

import numpy as np

from matcli.report.manifolds import Points
from matcli.report.page import page, script_json
from matcli.report.thumbnails import MAX_BYTES, MAX_COUNT, Thumbnails, make_thumbnails, shared_folder
from matcli.report.zoom_view import ZOOM_BUTTONS, ZOOM_HELP, ZOOM_SCRIPTS, ZOOM_STYLE

_MAX_DATA_BYTES = 18_000_000  # This leaves room under 20 MB for the scripts and the list of classes.
_EXTENT = 100_000  # Positions are stored as whole numbers up to this.
_SCRIPTS = (*ZOOM_SCRIPTS, "photo_card.js", "explorer_plot.js", "explorer_tip.js", "explorer.js")


def write_explorer(path: Path, points: Points) -> None:
    """Write a self-contained HTML page on which the manifold can be zoomed, searched and filtered."""
    paths = [row.get("path", "") for row in points.rows]
    folder = shared_folder(paths)
    data = {
        "extent": _EXTENT,
        "positions": _stored(points.positions),
        "background": _stored(points.background),
        "labels": points.labels.tolist(),
        "classes": points.classes,
        "colours": points.colours,
        "centres": _class_centres(points),
        "guessed": np.flatnonzero(points.is_guessed).tolist(),
        "novel": np.flatnonzero(points.is_novel).tolist(),
        "novelty": [row.get("novelty", "") for row in points.rows] if points.is_novel.any() else [],
        "folder": folder,
        "paths": [photo.removeprefix(folder) for photo in paths],
    }
    order = _thumbnail_order(points)
    thumbnails = _thumbnails(points, order, _MAX_DATA_BYTES - len(script_json(data)))
    data["thumbnails"] = thumbnails.page_data()
    data["pictured"] = [point for point in order if thumbnails.urls.get(paths[point])]
    html = page("Texture manifold", _body(points, thumbnails), [ZOOM_STYLE, "explorer.css"], _SCRIPTS, data)
    path.write_text(html, encoding="utf-8")


def _stored(positions: np.ndarray) -> list[list[int]]:
    """Return points x 2 positions in the unit square as a list of x and a list of y, in whole numbers."""
    return np.rint(positions.T * _EXTENT).astype(int).tolist()


def _class_centres(points: Points) -> list[int]:
    """Return, for each class, the point nearest to its median, where its name is written."""
    centres = []
    for label in range(len(points.classes)):
        members = np.flatnonzero(points.labels == label)
        positions = points.positions[members]
        centres.append(int(members[np.square(positions - np.median(positions, axis=0)).sum(1).argmin()]))
    return centres


def _thumbnail_order(points: Points) -> list[int]:
    """Return the points that may get a thumbnail, with the most wanted first.

    Those are points spread over the map, so that it is covered at any zoom, and the novel ones.
    """
    random = np.random.default_rng(0)
    shuffled = random.permutation(len(points.rows))
    coarse, middling, fine = (points.central_points(cells)[0] for cells in (16, 32, 64))
    novel = shuffled[points.is_novel[shuffled]][: MAX_COUNT // 3]
    wanted = np.concatenate([coarse, novel, middling, random.permutation(fine), shuffled])
    return list(dict.fromkeys(wanted.tolist()))[:MAX_COUNT]


def _thumbnails(points: Points, order: list[int], max_bytes: int) -> Thumbnails:
    """Return the thumbnails of as many of the points in `order` as fit. All the other photos count as cut."""
    made = make_thumbnails((points.rows[point] for point in order), min(max_bytes, MAX_BYTES))
    photos = {row["path"] for row in points.rows if row.get("path")}
    return replace(made, cut=len(photos) - len(made.urls))


def _body(points: Points, thumbnails: Thumbnails) -> str:
    """Return the page's elements."""
    return f"""<noscript><p class="notice">This page needs JavaScript.</p></noscript>
<div class="toolbar">{ZOOM_BUTTONS}<button type="button" id="next-photo">Next photo</button>{_kind_choice(points)}
<input type="search" id="search" placeholder="Search paths" aria-label="Search paths" autocomplete="off">
<label><input type="checkbox" id="with-thumbnails" checked autocomplete="off">Thumbnails</label>
<label><input type="checkbox" id="with-names" checked autocomplete="off">Names</label></div>
<div class="explorer"><div>
<canvas id="map" tabindex="0" role="application" aria-label="The manifold" aria-describedby="help"></canvas>
<div id="tip" aria-live="polite" hidden></div>
<div class="key"><span id="count" role="status"></span>{_marks_key(points)}</div></div>
<div><button type="button" id="toggle">All or none</button><div id="filters">{_class_filters(points)}</div></div></div>
<p id="help">Photos that look alike lie close together, and the axes have no meaning. Point at a photo to name it.
Click it, tap it or move to it with the arrow keys to pin its card, and press Escape to close that. {ZOOM_HELP}</p>
{thumbnails.note()}"""


def _kind_choice(points: Points) -> str:
    """Return the list that filters by novel photos and by guessed classes. It is hidden if there are neither."""
    kinds = {"all": "All photos"}
    if count := points.is_novel.sum():
        kinds |= {"novel": f"Novel only ({count:,})", "familiar": "Not novel"}
    if count := points.is_guessed.sum():
        kinds |= {"guessed": f"Guessed class only ({count:,})", "unguessed": "Not guessed"}
    options = "".join(f'<option value="{kind}">{title}</option>' for kind, title in kinds.items())
    hidden = " hidden" if len(kinds) == 1 else ""
    return f'<select id="kind" aria-label="Kind of photo" autocomplete="off"{hidden}>{options}</select>'


def _marks_key(points: Points) -> str:
    """Return what the marks mean, for those that this manifold has."""
    meanings = {
        "guessed": points.is_guessed.any() and "Hollow or dashed: the class is a guess",
        "novel": points.is_novel.any() and "Novel: unlike the photos of the saved manifold",
        "known": len(points.background) and "A photo of the saved manifold",
    }
    return "".join(f'<span><span class="mark {mark}"></span>{text}</span>' for mark, text in meanings.items() if text)


def _class_filters(points: Points) -> str:
    """Return a line for each class: its tick, colour, name and number of photos, and a button to show it alone."""
    counts = np.bincount(points.labels)
    return "".join(
        f'<div><label><input type="checkbox" checked autocomplete="off">'
        f'<span class="swatch" style="background:{colour}"></span><span>{name}</span><small>{count:,}</small></label>'
        f'<button type="button" aria-label="Only {name}">only</button></div>'
        for name, colour, count in zip(map(escape, points.classes), points.colours, counts, strict=True)
    )
