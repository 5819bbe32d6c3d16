"""imageio's PyAV plugin, through which FFmpeg decodes videos and the deep photos that Pillow would cut to 8 bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import av
import imageio.v3 as iio
from imageio.plugins.pyav import PyAVPlugin

from matcli.io.kinds import is_jpeg

# A playlist that poses as a video must not make FFmpeg open other files or addresses.
_NO_OTHER_FILES = {"protocol_whitelist": "none"}
_SHORT_PROBE = {"analyzeduration": "200000", "fpsprobesize": "2"}  # The usual one holds back seconds of video.


class _Plugin(PyAVPlugin):
    """imageio's plugin with access to its container, since it gives neither a frame's time stamp nor its rotation."""

    @property
    def container(self) -> av.container.InputContainer:
        """Return the open PyAV container."""
        assert self._container
        return self._container

    def close(self) -> None:
        """Close the file without the plugin's full garbage collection, which takes longer than decoding a photo."""
        if self._container is not None:
            self._container.close()
        self.request.finish()


@contextmanager
def open_container(path: Path) -> Iterator[av.container.InputContainer]:
    """Open a file that has at least one picture. Raises OSError or ValueError if FFmpeg cannot."""
    with path.open("rb") as stream:
        try:
            plugin = iio.imopen(stream, "r", plugin=_Plugin, options=dict(_NO_OTHER_FILES))
        except (OSError, IndexError) as error:
            raise ValueError("it has no picture that FFmpeg can decode") from error
        with plugin:
            try:
                yield plugin.container
            except av.FFmpegError as error:
                raise ValueError(error.strerror) from error


class _LivePipe:
    """A pipe for FFmpeg to read, which ends when a signal stops the stage during a read.

    PyAV would drop that exception, and wait for more of the video. It is kept as `stop` instead.
    """

    def __init__(self, pipe: BufferedReader) -> None:
        self._pipe = pipe
        self.stop: BaseException | None = None

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes, as soon as there are any."""
        try:
            return b"" if self.stop else self._pipe.read1(size)
        except (SystemExit, KeyboardInterrupt) as stop:
            self.stop = stop
            return b""


@contextmanager
def open_live_container(pipe: BufferedReader) -> Iterator[av.container.InputContainer]:
    """Open a video that is still arriving, as `open_container` does. imageio would wait for its end."""
    as_it_comes = _LivePipe(pipe)
    kind = "mjpeg" if is_jpeg(pipe.peek()) else None
    try:
        with av.open(as_it_comes, "r", kind, _NO_OTHER_FILES | _SHORT_PROBE) as container:
            if not container.streams.video:
                raise ValueError("it has no picture that FFmpeg can decode")
            yield container
    except av.FFmpegError as error:
        raise ValueError(error.strerror) from error
    finally:
        if as_it_comes.stop:
            raise as_it_comes.stop
