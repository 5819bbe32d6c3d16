"""A self-contained HTML page: no script, and nothing fetched."""

import base64
import io
from html import escape
from importlib.resources import files

import numpy as np
from PIL import Image


def page(title: str, body: str) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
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
    """An <img> that carries an RGB picture on 0..1."""
    buffer = io.BytesIO()
    Image.fromarray(np.rint(picture * 255).astype(np.uint8)).save(buffer, "JPEG", quality=85)
    return (
        f'<img alt="{escape(description)}" src="data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}">'
    )


def percent(fraction: float | None) -> str:
    return "&ndash;" if fraction is None or np.isnan(fraction) else f"{fraction:.1%}"
