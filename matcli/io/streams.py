"""Where stages read and write: files or pipes, with outputs that are whole or absent."""

import hashlib
import json
import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from matcli import __version__
from matcli.errors import InputError, UsageError, first_line
from matcli.io.scratch import scratch_folder, temporary_file

Location = str | os.PathLike[str]
STANDARD = "-"
MOST_JSON_BYTES = 256 << 20


def is_standard(location: Location | None) -> bool:
    return location is None or os.fspath(location) == STANDARD


def as_list(inputs: Location | Sequence[Location]) -> list[Location]:
    return list(inputs) if isinstance(inputs, Sequence) and not isinstance(inputs, str) else [inputs]


def display_name(location: Location) -> str:
    return "standard input" if is_standard(location) else os.fspath(location)


def is_plain_file(location: Location | None) -> bool:
    """False for standard streams, named pipes and devices, which have no folder of their own and cannot seek."""
    if location is None or is_standard(location):
        return False
    path = Path(location)
    if str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/")):
        return False
    return not path.exists() or path.is_file() or path.is_dir()


def file_states(locations: Iterable[Location | None]) -> str:
    """Changes when one of the files does. Pipes, folders and missing files do not count."""
    states = hashlib.sha256()
    for location in filter(None, locations):
        with suppress(OSError):
            if stat.S_ISREG((found := Path(location).stat()).st_mode):
                states.update(b"%d %d;" % (found.st_size, found.st_mtime_ns))
    return states.hexdigest()[:16]


def provenance(stage: str, **settings: Any) -> dict[str, Any]:
    """What every file says about its making."""
    return {"stage": stage, "version": __version__, "settings": settings}


def read_json(path: Path, name: str) -> Any:
    if path.stat().st_size > MOST_JSON_BYTES:
        raise InputError(f"{name}: is past the limit of {MOST_JSON_BYTES >> 20} MB for JSON; give a smaller file")
    try:
        return json.loads(path.read_bytes(), parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: is not valid JSON ({first_line(error)}); save it again") from error


def write_json(path: Path, content: Any) -> None:
    """Indented, with each list of numbers on one line so that a matrix reads as one."""
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    text = re.sub(r"\[\n[-+\d\s.,e]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), text)
    path.write_text(text + "\n", encoding="utf-8")


def keep_apart(report: Location | None, target: Location | None, option: str = "--report") -> None:
    """Refuse a second output that would go where the stage's own output goes."""
    if report is not None and _same_target(report, target):
        raise UsageError(f"{option} and -o name the same output; give two")


def _same_target(first: Location | None, second: Location | None) -> bool:
    if first is None or second is None or is_standard(first) or is_standard(second):
        return is_standard(first) and is_standard(second)
    return is_plain_file(first) and Path(first).resolve() == Path(second).resolve()


@contextmanager
def seekable(source: Location) -> Iterator[Path]:
    """`source` as a path that can be read at will. A pipe is spooled to the temporary folder."""
    if is_plain_file(source):
        if not Path(source).exists():
            raise InputError(f"{source}: no such file or folder; check the path")
        yield Path(source)
        return
    with temporary_file() as path, path.open("wb") as spool:
        if is_standard(source):
            shutil.copyfileobj(sys.stdin.buffer, spool, 1 << 20)
        else:
            with Path(source).open("rb") as pipe:
                shutil.copyfileobj(pipe, spool, 1 << 20)
        if not spool.tell():
            raise InputError(f"{display_name(source)}: is empty; check the command that feeds it")
        spool.flush()
        yield path


def protect_inputs(target: Location | None, inputs: Iterable[Location | None]) -> None:
    """Refuse a target that is one of the inputs, under whatever name."""
    if target is None or not is_plain_file(target) or not Path(target).exists():
        return
    existing = Path(target).stat()
    for source in inputs:
        with suppress(OSError):  # A missing input is reported by whoever reads it.
            if source and os.path.samestat(existing, os.fstat(0) if is_standard(source) else Path(source).stat()):
                raise InputError(f"{target}: is also an input, and would be lost; choose another output name")


@contextmanager
def output(target: Location | None, inputs: Iterable[Location | None] = (), binary: bool = False) -> Iterator[Path]:
    """A scratch path to write. It becomes `target` (standard output if None) when the block ends without an error.

    Enter it before the long work, so that a target that cannot be written fails at once.
    """
    if target is None or not is_plain_file(target):
        with _piped(target, binary) as scratch:
            yield scratch
        return
    final = Path(target).resolve()
    if final.is_dir() or os.fspath(target).endswith(os.sep):
        raise InputError(f"{target}: is a folder; name a file to write")
    protect_inputs(target, inputs)
    with ExitStack() as stack:
        try:
            scratch = stack.enter_context(scratch_folder(final)) / "output"
            scratch.touch()
        except OSError as error:
            raise InputError(f"{target}: cannot be written ({error.strerror}); choose another place") from error
        mode = stat.S_IMODE((final if final.exists() else scratch).stat().st_mode)
        yield scratch
        scratch.chmod(mode)
        scratch.replace(final)


@contextmanager
def _piped(target: Location | None, binary: bool) -> Iterator[Path]:
    if binary and is_standard(target) and sys.stdout.isatty():
        raise UsageError("the output is binary and would garble the terminal; give -o FILE, or a pipe")
    with temporary_file() as scratch:
        yield scratch
        with scratch.open("rb") as finished:
            if target is None or is_standard(target):
                shutil.copyfileobj(finished, sys.stdout.buffer, 1 << 20)
                sys.stdout.buffer.flush()
            else:
                with Path(target).open("ab") as pipe:
                    shutil.copyfileobj(finished, pipe, 1 << 20)
