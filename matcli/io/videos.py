"""Frames of a video, upright."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from matcli.errors import InputError
from matcli.threads import thread_count

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
import cv2

_MOST_MISSING = 0.1  # Containers count their frames only roughly.


class Video:
    def __init__(self, capture: cv2.VideoCapture, name: str) -> None:
        self._capture, self.name = capture, name

    def times(self) -> Iterator[float]:
        """Each frame's time in seconds, as it is reached. Phones vary their frame rate, so it is not counted."""
        expected, count = self._capture.get(cv2.CAP_PROP_FRAME_COUNT), 0
        while self._capture.grab():
            count += 1
            yield self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if count < max((1 - _MOST_MISSING) * expected - 2, 1):
            raise InputError(f"{self.name}: ends after {count} of its {expected:.0f} frames; copy it again")

    def frame(self) -> np.ndarray:
        """The one just reached, as RGB."""
        return cv2.cvtColor(self._capture.retrieve()[1], cv2.COLOR_BGR2RGB)


@contextmanager
def open_video(path: Path, name: str) -> Iterator[Video]:
    capture = cv2.VideoCapture(f"file:{path.absolute()}", cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, thread_count()])
    try:
        if not capture.isOpened():
            raise InputError(f"{name}: is cut off or is not a video that can be read; save it as MP4")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield Video(capture, name)
    finally:
        capture.release()
