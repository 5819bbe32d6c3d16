"""The `frames` stage, which turns videos into pairs of frames and a manifest."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from matcli.datasets.sources import open_sources
from matcli.errors import InputError
from matcli.hashing import short_hash
from matcli.io import streams
from matcli.io.locations import Location, as_list, display_name
from matcli.io.names import plain_name
from matcli.io.videos import SLACK_SECONDS, Video, open_video
from matcli.progress import log, track
from matcli.stages import stage_function
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import absolute, write_manifest
from matcli.threads import ordered_map


@stage_function
def frames(
    videos: Location | Sequence[Location],
    out_dir: Location,
    output: Location | None = None,
    *,
    fps: float = 2,
    gap: float = 0.1,
    size: int | None = None,
    label: str | None = None,
    sample: str | None = None,
) -> None:
    """Save frames of videos as JPEG files, each with a later frame as its offset view, and list them in a manifest.

    Args:
        videos: The video files.
        out_dir: The folder in which each video gets a subfolder for its frames.
        output: The manifest to write. None or `-` is standard output.
        fps: How many frames to keep for each second of video.
        gap: The time in seconds from a frame to its offset view. With 0, the frames have none.
        size: Shrink the frames so that their shorter side has at most this many pixels.
        label: The class of all the frames.
        sample: The name of the surface that all the videos show. By default, each video is a sample of its own.
    """
    videos = as_list(videos)
    rows = []
    with ExitStack() as stack:
        scratch = stack.enter_context(streams.output(output))
        for location, path, kind in track(open_sources(stack, videos), "videos", len(videos)):
            if kind == "folder":
                raise InputError(f"{location}: is a folder; give the videos in it")
            name = _capture_name(location, path)
            shared = {"label": label or "", "sample": sample or name, "capture": name}
            with open_video(path, display_name(location)) as video:
                frame_rows = _extract(video, Path(out_dir, name), fps, gap, size)
            rows += [row | shared | {"view": str(view)} for view, row in enumerate(frame_rows)]
        columns = ["path", "offset", "label", "sample", "capture", "view", "time"]
        if not label:
            columns.remove("label")
        write_manifest(scratch, output, columns, rows)
    log.info(f"{len(rows):,} frames")


def _capture_name(location: Location, path: Path) -> str:
    """Return a video's file name with a hash of its first megabyte and size, since cameras reuse their names."""
    with path.open("rb") as stream:
        content = short_hash([stream.read(1 << 20), str(path.stat().st_size).encode()])[:8]
    return f"{plain_name(Path(location).stem)}-{content}"


def _extract(video: Video, folder: Path, fps: float, gap: float, size: int | None) -> list[Row]:
    """Save the first frame of every 1/`fps` seconds and its offset view, and return a row for each such pair."""
    rows: list[Row] = []

    def wanted_frames() -> Iterator[tuple[str, np.ndarray]]:
        """Yield the path and the pixels of each frame to save, and fill in `rows` on the way."""
        unpaired: list[tuple[float, Row]] = []  # The rows that wait for their offset view, with their times.
        last_interval = -1
        for number, time in enumerate(video.times()):
            path = absolute(f"{number:06}.jpg", folder)
            due = [row for start, row in unpaired if time + SLACK_SECONDS >= start + gap]
            unpaired = unpaired[len(due) :]
            for row in due:
                row["offset"] = path
            interval = int((time + SLACK_SECONDS) * fps)
            is_base = interval > last_interval
            if is_base:
                last_interval = interval
                rows.append({"path": path, "offset": "", "time": f"{time:.3f}"})
                if gap:
                    unpaired.append((time, rows[-1]))
            if is_base or due:
                yield path, video.frame()

    for _ in ordered_map(lambda frame: _save_frame(*frame, size), wanted_frames()):
        pass
    return rows


def _save_frame(path: str, pixels: np.ndarray, size: int | None) -> None:
    """Save height x width x RGB uint8 as a JPEG whose shorter side is at most `size`."""
    picture = Image.fromarray(pixels)
    if size and (scale := size / min(picture.size)) < 1:
        picture = picture.resize((round(picture.width * scale), round(picture.height * scale)), reducing_gap=2)
    with streams.output(path) as scratch:
        picture.save(scratch, "JPEG", quality=95, subsampling=0)
