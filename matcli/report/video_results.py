"""Writing what `predict` finds in videos: a row for each frame, and the overlay video."""

from collections.abc import Sequence
from contextlib import ExitStack
from os import PathLike
from typing import TextIO

from matcli.errors import UsageError
from matcli.io import streams
from matcli.io.locations import Location
from matcli.photo.model import Model
from matcli.photo.video_answers import Frame
from matcli.photo.video_prediction import Drawer, VideoInput, VideoOptions, VideoPredictor
from matcli.tables.csv_tables import Row, flushing_writer
from matcli.tables.manifests import NOVEL, base_folder, is_yes, rebased


def write_video_results(
    videos: Sequence[VideoInput],
    model: Model,
    name: str,
    output: Location | TextIO | None,
    overlay: Location | None,
    options: VideoOptions,
) -> None:
    """Write a row for each frame, and the overlay video. `output` may be a stream that is open already."""
    if overlay and len(videos) > 1:
        raise UsageError("--overlay takes one video")
    predictor = VideoPredictor(videos, model, name, options)
    stop = None
    with ExitStack() as stack:
        if isinstance(output, str | PathLike | None):
            streams.require_distinct_outputs(overlay, output, "--overlay")
            base = base_folder(output)
            output = stack.enter_context(streams.text_output(output, predictor.is_live))
        else:
            base = None
        draw = _overlay_drawer(stack, overlay, model) if overlay else None
        send = flushing_writer(output, predictor.columns)
        try:
            for row in predictor.rows(draw):
                send(rebased(row, base) if base else row)
        except (SystemExit, KeyboardInterrupt) as signalled:
            if not predictor.is_live:
                raise
            stop = signalled  # A live video usually ends in this way, so its outputs are finished first.
    if stop:
        raise stop


def _overlay_drawer(stack: ExitStack, target: Location, model: Model) -> Drawer:
    """Open the overlay video, and return the function that adds a frame to it."""
    from matcli.report.video_overlay import overlay_video

    video = stack.enter_context(overlay_video(target, model.classes))

    def draw(frame: Frame, row: Row, rate: float) -> None:
        caption = "unknown" if is_yes(row, NOVEL) else f"{row['pred']} {float(row['prob']):.0%}"
        video.add(frame.pixels, frame.time, rate, caption, frame.classes)

    return draw
