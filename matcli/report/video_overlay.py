"""Writing the video of `predict --overlay`: each frame with its class map blended in and a caption under it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from matcli.errors import UsageError
from matcli.geo.legends import colour_of, numbered_legend, rgb
from matcli.io import streams
from matcli.io.locations import Location
from matcli.report.fonts import legible
from matcli.threads import thread_count

_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska"}
_TIME_BASE = Fraction(1, 1000)
_OPACITY = 0.5
_MIN_LISTED_SHARE = 0.01
_MIN_FONT_SIZE = 12  # In pixels.
_WIDTH_IN_FONT_SIZES = 45
_BACKGROUND = (24, 24, 24)


class OverlayVideo:
    """An H.264 video of frames, each with its map blended in and with two lines of text under it."""

    def __init__(self, container: av.container.OutputContainer, classes: Sequence[str]) -> None:
        self._container = container
        self._classes = classes
        colours = [colour_of(*item) for item in numbered_legend(classes).items()]
        self._palette = np.array([rgb(colour) for colour in colours], np.uint8)
        self._stream: av.VideoStream | None = None
        self._last_stamp = -1

    def add(self, pixels: np.ndarray, time: float, rate: float, caption: str, classes: np.ndarray | None) -> None:
        """Add a frame at `time` seconds, of a video with about `rate` frames a second.

        `classes` has the index of each pixel's class, if the frame has a map.
        """
        sheet = self._drawn(pixels, caption, classes)
        if self._stream is None:
            stream = self._container.add_stream(
                "libx264", Fraction(rate).limit_denominator(1001), {"preset": "veryfast"}
            )
            assert isinstance(stream, av.VideoStream)
            stream.codec_context.width, stream.codec_context.height = sheet.size
            stream.codec_context.pix_fmt = "yuv420p"
            stream.codec_context.time_base = _TIME_BASE
            stream.codec_context.thread_count = thread_count()
            self._stream = stream
        frame = av.VideoFrame.from_ndarray(np.asarray(sheet), "rgb24")
        frame.time_base = _TIME_BASE
        frame.pts = self._last_stamp = max(round(time / _TIME_BASE), self._last_stamp + 1)
        self._container.mux(self._stream.encode(frame))

    def finish(self) -> None:
        """Write the frames that the codec still holds."""
        if self._stream:
            self._container.mux(self._stream.encode())

    def _drawn(self, pixels: np.ndarray, caption: str, classes: np.ndarray | None) -> Image.Image:
        """Return the picture of one frame. Its sides are even, as H.264 needs."""
        picture = Image.fromarray(pixels)
        font_size = max(picture.width // _WIDTH_IN_FONT_SIZES, _MIN_FONT_SIZE)
        line = 2 * round(0.75 * font_size)
        height = picture.height + (1 if classes is None else 2) * line
        sheet = Image.new("RGB", (picture.width + picture.width % 2, height + height % 2), _BACKGROUND)
        draw = ImageDraw.Draw(sheet)
        _write(draw, caption, font_size // 2, picture.height + line // 2, font_size)
        if classes is not None:
            picture = Image.blend(picture, Image.fromarray(self._palette.take(classes, axis=0)), _OPACITY)
            shares = np.bincount(classes[::4, ::4].ravel()) / classes[::4, ::4].size
            left = font_size // 2
            middle = picture.height + 3 * line // 2
            for index in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares >= _MIN_LISTED_SHARE)]:
                box = (left, middle - font_size // 2, left + font_size, middle + font_size // 2)
                draw.rectangle(box, tuple(self._palette[index].tolist()), "white")
                left = _write(draw, self._classes[index], left + 4 * font_size // 3, middle, font_size) + font_size
        sheet.paste(picture)
        return sheet


_legible = lru_cache(maxsize=4096)(legible)


def _write(draw: ImageDraw.ImageDraw, text: str, left: int, middle: int, font_size: int) -> int:
    """Draw a line of text, and return where it ends. Each word is looked up once, since that takes milliseconds."""
    for word in text.split():
        word, font = _legible(word, font_size)
        draw.text((left, middle), word, "white", font, anchor="lm")
        left += round(font.getlength(word + " "))
    return left


@contextmanager
def overlay_video(target: Location, classes: Sequence[str]) -> Iterator[OverlayVideo]:
    """Yield a video to add frames to, which becomes `target` when the block ends without an error."""
    kind = _CONTAINERS.get(Path(target).suffix.lower())
    if kind is None:
        raise UsageError(f"{target}: --overlay writes a video; name it {', '.join(_CONTAINERS)}")
    with ExitStack() as stack:
        scratch = stack.enter_context(streams.output(target, binary=True))
        video = OverlayVideo(stack.enter_context(av.open(str(scratch), "w", kind)), classes)
        yield video
        video.finish()
