"""Helpers for the tests of the pages that pan and zoom."""

import io

import numpy as np
from PIL import Image


def drawn(page):
    """Wait until the canvases show what was asked for."""
    page.evaluate("() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def pixels_of(canvas):
    """What a canvas looks like on the screen, as height x width x RGB."""
    drawn(canvas.page)
    return np.asarray(Image.open(io.BytesIO(canvas.screenshot(scale="css"))).convert("RGB")).astype(int)


def centre_of(element):
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def slide_fingers(page, starts, ends):
    """Put a finger down on each of `starts`, slide them to `ends`, and lift them."""
    session = page.context.new_cdp_session(page)
    for step, share in enumerate(np.linspace(0, 1, 5)):
        places = np.multiply(starts, 1 - share) + np.multiply(ends, share)
        fingers = [{"x": x, "y": y, "id": number} for number, (x, y) in enumerate(places.tolist())]
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": fingers}
        )
    drawn(page)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    drawn(page)


def pinch(canvas, factor):
    """Spread two fingers about the middle of a canvas, to `factor` times their distance."""
    offsets = np.array([[-30, 0], [30, 0]])
    centre = centre_of(canvas)
    slide_fingers(canvas.page, centre + offsets, centre + factor * offsets)


def leave_and_come_back(page):
    page.goto("data:text/html,elsewhere")
    page.go_back()


def fits_the_window(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
