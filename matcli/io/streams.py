"""Reading from files or pipes, and writing outputs that are whole or absent."""

import errno
import json
import os
import re
import select
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO, TextIO, cast

from matcli.errors import InputError, UsageError, first_line
from matcli.io.locations import Location, display_name, is_plain_file, is_standard, is_virtual, real_path
from matcli.io.protection import note_read, replacing
from matcli.io.scratch import scratch_folder, temporary_file

MAX_JSON_BYTES = 256 << 20


def read_json(path: Path, name: str) -> Any:
    """Return the content of a JSON file, which messages call `name`. NaN and Infinity are read as strings."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{name}: is past the limit of {MAX_JSON_BYTES >> 20} MB for JSON; give a smaller file")
    try:
        return json.loads(path.read_bytes(), parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: is not valid JSON ({first_line(error)}); save it again") from error


def write_json(path: Path, content: Any) -> None:
    """Write indented JSON, with each list of numbers on one line so that a matrix is easy to read."""
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    text = re.sub(r"\[\n[-+\d\s.,e]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), text)
    path.write_text(text + "\n", encoding="utf-8")


def require_distinct_outputs(
    report: Location | None, target: Location | None, option: str = "--report", target_option: str = "-o"
) -> None:
    """Refuse a second output that would go where `target` goes. The message names the options that gave the two."""
    if report is not None and _same_target(report, target):
        raise UsageError(f"{option} and {target_option} name the same output; give two")


def _same_target(first: Location | None, second: Location | None) -> bool:
    if first is None or second is None or is_standard(first) or is_standard(second):
        return is_standard(first) and is_standard(second)
    return is_plain_file(first) and real_path(first) == real_path(second)


@contextmanager
def opened(source: Location) -> Iterator[BufferedReader]:
    """Yield a file, a named pipe or standard input as a stream, whose first bytes can be peeked at."""
    note_read([source])
    if not is_standard(source):
        require_existing(source)
        with Path(source).open("rb") as stream:
            yield stream
    elif sys.stdin is None:
        raise InputError("standard input: is closed; give a file, or a pipe")
    else:
        yield cast(BufferedReader, sys.stdin.buffer)


@contextmanager
def seekable(source: Location, pipe: BufferedReader | None = None) -> Iterator[Path]:
    """Yield a path at which `source` can be read in any order. A pipe is first copied to the temporary folder.

    If that has been `opened` already, give it as `pipe`.
    """
    note_read([source])
    if is_plain_file(source):
        if not is_virtual(source):
            require_existing(source)
        yield Path(source)
        return
    with temporary_file() as path, path.open("wb") as spool:
        with nullcontext(pipe) if pipe else opened(source) as stream:
            shutil.copyfileobj(stream, spool, 1 << 20)
        if not spool.tell():
            raise InputError(f"{display_name(source)}: is empty; check the command that feeds it")
        spool.flush()
        yield path


def require_existing(source: Location) -> None:
    """Raise InputError, with the cause, unless `source` leads to a file or a folder."""
    try:
        Path(source).stat()
    except (FileNotFoundError, NotADirectoryError) as error:
        cause = "is a link to something that is missing" if Path(source).is_symlink() else "no such file or folder"
        raise InputError(f"{source}: {cause}; check the path") from error
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}; check the path and its permissions") from error


@contextmanager
def output(target: Location | None, inputs: Iterable[Location | None] = (), binary: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write to, which becomes `target` when the block ends without an error.

    Enter it before the long work, so that a target that cannot be written fails at once.

    Args:
        target: A file, a named pipe or a device. None or `-` is standard output.
        inputs: Files that the output must not replace, and that no reader reports. See `protection.replacing`.
        binary: Refuse to write to a terminal.
    """
    if target is None or not is_plain_file(target):
        with _piped(target, binary) as scratch:
            yield scratch
        return
    final = real_path(target)
    if final.is_dir() or os.fspath(target).endswith(os.sep):
        raise InputError(f"{target}: is a folder; name a file to write")
    if final.is_symlink():
        raise InputError(f"{target}: is a link in a loop of links; remove it, or choose another name")
    with replacing(target, inputs), ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_folder(final)) / "output"
            scratch.touch()
        except OSError as error:
            raise InputError(f"{target}: cannot be written ({error.strerror}); choose another place") from error
        mode = stat.S_IMODE((final if final.exists() else scratch).stat().st_mode)
        yield scratch
        scratch.chmod(mode)
        move_into_place(scratch, final)


@contextmanager
def text_output(target: Location | None, is_live: bool) -> Iterator[TextIO]:
    """Yield a UTF-8 stream for `output`. If it `is_live` and goes to a pipe, it gets there as soon as it is flushed."""
    with ExitStack() as stack:
        file: Location | int
        if not is_live or is_plain_file(target):
            file = stack.enter_context(output(target))
        elif target is None or is_standard(target):
            require_standard_output()
            file = sys.stdout.fileno()
        else:
            file = target
        yield stack.enter_context(open(file, "a", encoding="utf-8", newline="", closefd=not isinstance(file, int)))


def move_into_place(finished: Path, target: Path) -> None:
    """Rename a file once its content is on the disk. After a power cut, `target` is then the old file or the new."""
    sync(finished)
    finished.replace(target)


def sync(path: Path) -> None:
    """Wait until a file's content is on the disk. This is also where a network file system reports a failed write."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP):  # A file system that cannot sync.
            raise
    finally:
        os.close(descriptor)


def require_standard_output() -> None:
    """Raise InputError if the process was started with standard output closed."""
    if sys.stdout is None:
        raise InputError("standard output: is closed; give -o FILE, or a pipe")


@contextmanager
def _piped(target: Location | None, binary: bool) -> Iterator[Path]:
    """Yield a temporary path, and send its content to a stream or a device when the block ends without an error."""
    if is_standard(target) or str(target) == "/dev/stdout":
        require_standard_output()
        if binary and is_standard(target) and sys.stdout.isatty():
            raise UsageError("the output is binary and would garble the terminal; give -o FILE, or a pipe")
    with temporary_file() as scratch:
        yield scratch
        try:
            if target is None or is_standard(target):
                sys.stdout.flush()
                # Bypass Python's buffer, which would try a failed write again when the process ends.
                _send(scratch, getattr(sys.stdout.buffer, "raw", sys.stdout.buffer))
            else:
                with Path(target).open("ab", buffering=0) as pipe:
                    _send(scratch, pipe)
        except OSError as error:
            error.filename = "standard output" if is_standard(target) else target
            raise


def _send(path: Path, stream: BinaryIO) -> None:
    """Copy a file to an unbuffered stream, which may take only a part of each write."""
    with path.open("rb") as finished:
        while block := memoryview(finished.read(1 << 20)):
            while block:
                written = stream.write(block)
                if written is None:  # A full pipe that its other user has made non-blocking.
                    select.select([], [stream], [])
                block = block[written or 0 :]
