"""The part of `predict` that answers for videos, with a row for each frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

import numpy as np

from matcli.io.locations import STANDARD, Location, display_name, is_plain_file
from matcli.io.videos import open_video
from matcli.photo.answers import Answers
from matcli.photo.encoding import photo_encoder
from matcli.photo.inference import load_engine
from matcli.photo.model import Model
from matcli.photo.video_answers import DEFAULT_STEADY_SECONDS, Frame, answered, frames_of, mapped, steadied
from matcli.progress import track
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import COLOUR_ONLY, absolute
from matcli.training.hardware import Compute

type VideoInput = tuple[Location, Path | BufferedReader]  # A video as it was given, and its file or its live pipe.
type Drawer = Callable[[Frame, Row, float], None]  # Takes each frame, its row, and the frames a second.

_MANY_FRAMES = 1000  # A file's frames are not counted ahead, so this stands in for their number.


@dataclass(frozen=True)
class VideoOptions:
    """The options of `predict` for videos. `matcli.stages.predict.predict` explains them."""

    top_k: int
    dense: bool
    fps: float | None
    steady: float | None
    compute: Compute


class VideoPredictor:
    """Answers for the frames of `videos`. `name` is the model's, for messages.

    Attributes:
        columns: The columns of the rows.
        is_live: Whether the video is still arriving, so that each frame is answered before the next is read.
    """

    def __init__(self, videos: Sequence[VideoInput], model: Model, name: str, options: VideoOptions) -> None:
        self._videos = videos
        self._model = model
        self._options = options
        self._answers = Answers(model, name, options.top_k, ignore_labels=True)
        self._share_columns = [f"share_{class_name}" for class_name in model.classes] if options.dense else []
        *answer_columns, model_column = self._answers.columns(["path", "frame", "time"])
        self.columns = [*answer_columns, *self._share_columns, model_column]
        self.is_live = not isinstance(videos[0][1], Path)
        self._engine = load_engine(photo_encoder(model, name), None if self.is_live else _MANY_FRAMES, options.compute)

    def rows(self, draw: Drawer | None = None) -> Iterator[Row]:
        """Yield a row for each frame that is answered."""
        options = self._options
        seconds = DEFAULT_STEADY_SECONDS if options.steady is None else options.steady
        for location, source in self._videos:
            path = absolute(location) if is_plain_file(location) else STANDARD
            with open_video(source, display_name(location)) as video:
                frames = answered(frames_of(video, options.fps), self._model, self._engine, options.dense, video.name)
                frames = steadied(frames, seconds)
                if options.dense:
                    frames = mapped(frames, at_full_size=draw is not None, is_live=self.is_live)
                rate = min(options.fps or video.rate, video.rate)
                for frame in track(frames, "frames", None if self.is_live else video.frame_count(rate)):
                    row = self._row(frame, path)
                    if draw:
                        draw(frame, row, rate)
                    yield row

    def _row(self, frame: Frame, path: str) -> Row:
        row = {"path": path, "frame": str(frame.number), "time": f"{frame.time:.3f}", COLOUR_ONLY: "yes"}
        [row] = self._answers.rows([(row, frame.answer)])
        if frame.classes is not None:
            shares = np.bincount(frame.classes.ravel(), minlength=len(self._share_columns)) / frame.classes.size
            row |= {column: f"{share:.4f}" for column, share in zip(self._share_columns, shares, strict=True)}
        return row
