"""Videos as phones, editors and screen recorders save them."""

import os
import struct
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from matcli.errors import InputError
from matcli.stages.frames import frames
from tests.support import rows_of

pytestmark = pytest.mark.usefixtures("here")
TENTHS = list(range(60))


def write_video(name, tenths, audio_seconds=0, **options):
    """A frame at each of these tenths of a second, whose grey level is four times that number."""
    noise = np.random.default_rng(0).integers(0, 8, (len(tenths), 48, 64, 1), np.uint8)
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream("mpeg2video" if name.endswith(".ts") else "mpeg4", 10, {"qmax": "2"})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        sound = container.add_stream("aac", 8000) if audio_seconds else None
        for tenth, grain in zip(tenths, noise, strict=True):
            frame = av.VideoFrame.from_ndarray((grain + 4 * tenth).repeat(3, 2))
            frame.pts, frame.time_base = tenth, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * audio_seconds), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
    return name


def seconds_shown(video):
    """For a frame of each second: its stated time, and the second of the recording that it shows."""
    frames(video, "frames", "m.csv", fps=1, gap=0)
    greys = [np.mean(Image.open(row["path"])) for row in rows_of(Path("m.csv"))]
    return [(float(row["time"]), round(grey / 40)) for row, grey in zip(rows_of(Path("m.csv")), greys, strict=True)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mov", "a.ts"])
def test_a_variable_rate_video_is_whole(name):
    slowing = [*range(20), *range(20, 60, 10), 59]
    assert seconds_shown(write_video(name, slowing)) == [(second, second) for second in range(6)]


def test_sound_may_run_on_after_the_last_frame():
    assert len(seconds_shown(write_video("a.mkv", TENTHS, audio_seconds=12))) == 6


def test_a_video_trimmed_by_an_edit_list_is_whole():
    content = bytearray(Path(write_video("a.mp4", TENTHS)).read_bytes())
    [timescale] = struct.unpack_from(">I", content, content.rindex(b"mdhd") + 16)
    edit = content.rindex(b"elst") + 12
    [length] = struct.unpack_from(">I", content, edit)
    struct.pack_into(">Ii", content, edit, length // 2, 3 * timescale)  # As `ffmpeg -ss 3 -c copy` does.
    Path("a.mp4").write_bytes(content)
    assert seconds_shown("a.mp4") == [(0, 3), (1, 4), (2, 5)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize("share", [0.45, 0.7])
def test_a_cut_off_video_is_refused(name, share):
    write_video(name, TENTHS, **({"movflags": "faststart"} if name == "a.mp4" else {}))
    os.truncate(name, int(Path(name).stat().st_size * share))
    with pytest.raises(InputError, match="copy it again"):
        seconds_shown(name)
