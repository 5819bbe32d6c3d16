"""A model's answers for the frames of a video, steadied over time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from matcli.imaging.blank import is_blank
from matcli.imaging.edge_filter import class_map, working_shape
from matcli.io.videos import SLACK_SECONDS, Video
from matcli.photo.array_input import lone_picture
from matcli.photo.dense import cell_answers
from matcli.photo.inference import Engine
from matcli.photo.model import Answer, Model
from matcli.threads import ordered_map

DEFAULT_STEADY_SECONDS = 0.3

_NO_ANSWER = Answer(np.zeros(0), 0)


@dataclass
class Frame:
    """One frame of a video, with what is known of it so far.

    Attributes:
        number: Its number in the video, from 0.
        time: Its time in seconds from the first frame.
        pixels: Height x width x RGB.
        is_blank: Whether it shows nothing.
        answer: The answer for the whole frame.
        cells: The probabilities of its cells, as rows x columns x classes, if it is to be mapped.
        classes: The index of each pixel's class, if it has been mapped.
    """

    number: int
    time: float
    pixels: np.ndarray
    is_blank: bool = False
    answer: Answer = _NO_ANSWER
    cells: np.ndarray | None = None
    classes: np.ndarray | None = None


def frames_of(video: Video, fps: float | None) -> Iterator[Frame]:
    """Yield every frame, or the first of each 1/`fps` seconds."""
    last_interval = -1
    for number, time in enumerate(video.times()):
        interval = int((time + SLACK_SECONDS) * fps) if fps else number
        if interval != last_interval:
            last_interval = interval
            yield Frame(number, time, video.frame())


def answered(frames: Iterator[Frame], model: Model, engine: Engine, dense: bool, name: str) -> Iterator[Frame]:
    """Yield the frames with their answers, and if `dense` with those of their cells. `name` is the video's."""
    if dense:
        for frame, answers in cell_answers(model, engine, frames, lambda one: one.pixels, quick=True):
            frame.answer, frame.cells, frame.is_blank = answers
            yield frame
        return
    assert model.encoder
    spec = model.encoder.spec

    def load(frame: Frame) -> np.ndarray:
        picture = lone_picture(spec, frame.pixels, name)
        frame.is_blank = is_blank(picture)
        return picture

    for frame, vector in engine.encode(frames, load):
        frame.answer = model.answer(vector, colour_only=True, is_blank=frame.is_blank)
        yield frame


def steadied(frames: Iterator[Frame], seconds: float) -> Iterator[Frame]:
    """Yield the frames with their answers averaged with earlier ones, whose weight falls by 1/e in `seconds`.

    A blank frame keeps its own answer, and has no part in those of the others.
    """
    earlier = None
    for frame in frames:
        if not frame.is_blank:
            if earlier and seconds:
                weight = math.exp(-abs(frame.time - earlier.time) / seconds)
                new, old = frame.answer, earlier.answer
                frame.answer = Answer(
                    new.probabilities + weight * (old.probabilities - new.probabilities),
                    new.novelty + weight * (old.novelty - new.novelty),
                )
                if frame.cells is not None and earlier.cells is not None and frame.cells.shape == earlier.cells.shape:
                    frame.cells += weight * (earlier.cells - frame.cells)
            earlier = frame
        yield frame


def mapped(frames: Iterator[Frame], at_full_size: bool, is_live: bool) -> Iterator[Frame]:
    """Yield the frames with the class of each pixel. A smaller map is enough to measure the classes' shares."""

    def with_classes(frame: Frame) -> Frame:
        assert frame.cells is not None
        shape = frame.pixels.shape[0], frame.pixels.shape[1]
        frame.classes = class_map(frame.cells, frame.pixels, shape if at_full_size else working_shape(shape))
        return frame

    return ordered_map(with_classes, frames, 1 if is_live else None)
