"""A self-contained HTML page, which fetches nothing."""

import base64
import hashlib
import io
from collections.abc import Iterable
from html import escape
from importlib.resources import files

import numpy as np
from PIL import Image


def page(title: str, body: str, script: str | None = None) -> str:
    """`script` names a file beside this one. The page's policy lets nothing else run."""
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    if script:
        code = files(__package__).joinpath(script).read_text(encoding="utf-8")
        policy += f"; script-src 'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"
        body += f"<script>{code}</script>"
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
</body>
</html>
"""


def inline_image(picture: np.ndarray, description: str) -> str:
    """An <img> that carries an RGB picture: a photo on 0..1, or flat colours as uint8."""
    buffer, kind = io.BytesIO(), "png" if picture.dtype == np.uint8 else "jpeg"
    Image.fromarray(picture if kind == "png" else np.rint(picture * 255).astype(np.uint8)).save(
        buffer, kind, quality=85
    )
    content = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{content}">'


def table(style: str, header: str, rows: Iterable[str]) -> str:
    body = "<tbody>" + "\n".join(f"<tr>{row}</tr>" for row in rows) + "</tbody>"
    return f'<div class="scroll"><table class="{style}"><thead><tr>{header}</tr></thead>{body}</table></div>'


def percent(fraction: float | None) -> str:
    return "&ndash;" if fraction is None or np.isnan(fraction) else f"{fraction:.1%}"
