"""Reading the frames of a video, upright, from a file or from a live pipe."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import av
import numpy as np

from matcli.errors import InputError, first_line
from matcli.io.ffmpeg import open_container, open_live_container
from matcli.threads import thread_count

SLACK_SECONDS = 1e-3  # This allows for the rounding of time stamps.

# Containers state their length only roughly. A file may fall short of it by these seconds plus this share.
_MAX_MISSING_SECONDS = 0.5
_MAX_MISSING_SHARE = 0.02
_USUAL_RATE = 25  # Frames a second, for a stream that states no rate.


class Video:
    """The first video stream of a file, to be read once from start to end."""

    def __init__(self, container: av.container.InputContainer, name: str, is_live: bool = False) -> None:
        self.name = name
        self._container = container
        self._stream = container.streams.video[0]
        self._stream.codec_context.thread_type = "SLICE" if is_live else "AUTO"  # The other kind holds frames back.
        self._stream.codec_context.thread_count = thread_count()
        self._frame: av.VideoFrame | None = None

    @property
    def rate(self) -> float:
        """The frame rate that FFmpeg finds for the video, in frames a second, or 25 if it finds none."""
        return float(self._stream.guessed_rate or _USUAL_RATE)

    def frame_count(self, rate: float) -> int | None:
        """Return about how many frames it has at `rate` frames a second, if it states its length."""
        return round(self._stated_seconds() * rate) or None

    def times(self) -> Iterator[float]:
        """Yield each frame's time in seconds from the first, as it is reached. Raises if the file is cut off."""
        interval = 1 / self.rate
        first = None
        time = -interval
        for frame in self._frames():
            self._frame = frame
            time = time + interval if frame.time is None else frame.time  # A raw stream has no stamps.
            first = time if first is None else first
            yield time - first
        if first is None:
            raise InputError(f"{self.name}: has no frame that can be decoded; copy it again")

    def frame(self) -> np.ndarray:
        """Return the frame just reached as height x width x RGB, upright and with square pixels."""
        frame = self._frame
        assert frame
        width = round(frame.width * (self._stream.sample_aspect_ratio or 1))
        pixels = frame.to_ndarray(format="rgb24", width=width, height=frame.height)
        return np.rot90(pixels, round(frame.rotation / 90))

    def _frames(self) -> Iterator[av.VideoFrame]:
        """Decode the stream, and compare how far the file reaches with the length that it states.

        The number of frames is no guide: a trimmed video keeps frames that it does not show, and phones vary the rate.
        """
        start = (self._container.start_time or 0) / av.time_base
        reached = start
        for packet in self._container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and packet.time_base:
                reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream is self._stream:
                if packet.is_corrupt and self._container.format.name != "mpegts":  # Broadcasts lose packets and go on.
                    raise ValueError("a frame is incomplete")
                yield from self._stream.decode(packet)
        stated = self._stated_seconds()
        missing = stated - (reached - min(start, 0))
        if reached > start and missing > _MAX_MISSING_SECONDS + _MAX_MISSING_SHARE * stated:
            raise InputError(
                f"{self.name}: ends after {reached - start:.1f} of its {stated:.1f} seconds; copy it again"
            )

    def _stated_seconds(self) -> float:
        """Return the length that the file states, or 0 if it states none."""
        if self._container.format.name == "avi":  # FFmpeg fits the duration to what is left of a cut-off file.
            return float(self._stream.frames * (self._stream.time_base or 0))
        return (self._container.duration or 0) / av.time_base


@contextmanager
def open_video(source: Path | BufferedReader, name: str) -> Iterator[Video]:
    """Open a video in a file or a live pipe. Damage that shows while it is read raises InputError too."""
    try:
        with open_container(source) if isinstance(source, Path) else open_live_container(source) as container:
            yield Video(container, name, is_live=not isinstance(source, Path))
    except ValueError as error:
        raise InputError(
            f"{name}: is cut off or is not a video that can be read ({first_line(error)}); copy it again, or save it "
            "as MP4"
        ) from error
