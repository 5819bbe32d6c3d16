"""What a page needs for `web/zoom_view.js`, with which the map report and the explorer pan and zoom."""

ZOOM_SCRIPTS = ("vendor/d3-zoom.js", "zoom_view.js", "colours.js", "page_state.js")
ZOOM_STYLE = "zoom_view.css"

ZOOM_BUTTONS = (
    '<button type="button" id="zoom-in" aria-label="Zoom in">+</button>'
    '<button type="button" id="zoom-out" aria-label="Zoom out">&minus;</button>'
    '<button type="button" id="zoom-fit">Fit</button>'
)
ZOOM_HELP = (
    "Scroll, pinch or press + and &minus; to zoom. Drag, or hold Shift with the arrow keys, to move. "
    "Press 0 to see it all."
)
