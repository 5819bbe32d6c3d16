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
from matcli.io.videos import Video, open_video
from matcli.progress import log, track
from matcli.stages import stage_function
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import absolute, write_manifest
from matcli.threads import ordered_map

_SLACK = 1e-3  # Seconds; time stamps are rounded.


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
    """Save `fps` frames a second, each with the frame `gap` seconds later as its offset view, and list them."""
    videos, rows = as_list(videos), []
    with ExitStack() as stack:
        scratch = stack.enter_context(streams.output(output))
        for location, path, kind in track(open_sources(stack, videos), "videos", len(videos)):
            if kind == "folder":
                raise InputError(f"{location}: is a folder; give the videos in it")
            name = _name(location, path)
            shared = {"label": label or "", "sample": sample or name, "capture": name}
            with open_video(path, display_name(location)) as video:
                own = _extract(video, Path(out_dir, name), fps, gap, size)
            rows += [row | shared | {"view": str(view)} for view, row in enumerate(own)]
        columns = ["path", "offset", *["label"] * bool(label), "sample", "capture", "view", "time"]
        write_manifest(scratch, output, columns, rows)
    log.info(f"{len(rows):,} frames")


def _name(location: Location, path: Path) -> str:
    """Cameras reuse their file names, so a hash of the content tells videos apart."""
    with path.open("rb") as stream:
        content = short_hash([stream.read(1 << 20), str(path.stat().st_size).encode()])[:8]
    return f"{plain_name(Path(location).stem)}-{content}"


def _extract(video: Video, folder: Path, fps: float, gap: float, size: int | None) -> list[Row]:
    rows: list[Row] = []

    def wanted() -> Iterator[tuple[str, np.ndarray]]:
        waiting: list[tuple[float, Row]] = []
        last_slot = -1
        for number, time in enumerate(video.times()):
            path, slot = absolute(f"{number:06}.jpg", folder), int((time + _SLACK) * fps)
            due = [row for start, row in waiting if time + _SLACK >= start + gap]
            waiting = waiting[len(due) :]
            for row in due:
                row["offset"] = path
            if slot > last_slot:
                rows.append({"path": path, "offset": "", "time": f"{time:.3f}"})
                waiting += [(time, rows[-1])] if gap else []
            if slot > last_slot or due:
                yield path, video.frame()
            last_slot = max(slot, last_slot)

    def save(job: tuple[str, np.ndarray]) -> None:
        picture = Image.fromarray(job[1])
        if size and (scale := size / min(picture.size)) < 1:
            picture = picture.resize((round(picture.width * scale), round(picture.height * scale)), reducing_gap=2)
        with streams.output(job[0]) as scratch:
            picture.save(scratch, "JPEG", quality=95, subsampling=0)

    for _ in ordered_map(save, wanted()):
        pass
    return rows
