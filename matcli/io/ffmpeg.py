"""imageio's PyAV plugin, through which FFmpeg decodes videos and the deep photos that Pillow would cut to 8 bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import imageio.v3 as iio
from imageio.plugins.pyav import PyAVPlugin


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
            # A playlist that poses as a video must not make FFmpeg open other files or addresses.
            plugin = iio.imopen(stream, "r", plugin=_Plugin, options={"protocol_whitelist": "none"})
        except (OSError, IndexError) as error:
            raise ValueError("it has no picture that FFmpeg can decode") from error
        with plugin:
            try:
                yield plugin.container
            except av.FFmpegError as error:
                raise ValueError(error.strerror) from error
