"""The frame and the building blocks of a self-contained HTML page, which fetches nothing."""

import base64
import hashlib
import io
import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

import numpy as np
from PIL import Image


def page(title: str, body: str, styles: Sequence[str] = (), scripts: Sequence[str] = (), data: object = None) -> str:
    """Return a whole HTML page with the plain text `title` and the HTML `body`.

    `styles` and `scripts` name files in `web/`, which follow `page.css` and `page.js`. The scripts run in order, share
    their globals, and find `data` as `pageData`. The page's content security policy lets nothing else run.
    """
    style = "".join(map(_web_file, ("page.css", *styles)))
    codes = [_web_file(name) for name in ("page.js", *scripts)]
    digests = (base64.b64encode(hashlib.sha256(code.encode()).digest()).decode() for code in codes)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src {allowed}"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{escape(title)}</title>
<style>{style}</style>
</head>
<body>
<h1>{escape(title)}</h1>
{body}
<script type="application/json" id="page-data">{script_json(data)}</script>
{"".join(f"<script>{code}</script>" for code in codes)}
</body>
</html>
"""


def script_json(data: object) -> str:
    """Return compact JSON in ASCII, in which no text can close a <script> element."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _web_file(name: str) -> str:
    return files(__package__).joinpath("web", name).read_text(encoding="utf-8")


def data_url(picture: np.ndarray, kind: str, quality: int = 85) -> str:
    """Return a height x width x 3 uint8 picture as a data URL. `kind` is `png`, `jpeg` or `webp`."""
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, kind, quality=quality)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def table(style: str, header: str, rows: Iterable[str]) -> str:
    """Return a table with the CSS class `style`, which scrolls while its header and its row headings stay in view.

    `header` and each of `rows` are the HTML of their cells.
    """
    body = "<tbody>" + "\n".join(f"<tr>{row}</tr>" for row in rows) + "</tbody>"
    content = f'<table class="{style}"><thead><tr>{header}</tr></thead>{body}</table>'
    return f'<div class="scroll">{content}</div>'


def percent(fraction: float | None) -> str:
    """Return a fraction as a percentage with one decimal, or a dash for None and NaN."""
    return "&ndash;" if fraction is None or np.isnan(fraction) else f"{fraction:.1%}"
