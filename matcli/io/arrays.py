"""Arrays that may be larger than memory, and the self-describing .npz files that hold them."""

import errno
import json
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from matcli.errors import InputError, first_line
from matcli.io.scratch import temporary_file

# An array of this size or more is unpacked into a temporary file and memory-mapped.
_MIN_MAPPED_BYTES = 64 << 20
_MAX_DESCRIPTION_BYTES = 64 << 20
# What zipfile, NumPy and json raise for a damaged file.
_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError, TypeError, EOFError, RuntimeError, TokenError, OSError)


def stack_on_disk(rows: Iterable[np.ndarray]) -> np.ndarray:
    """Return what `np.stack` would, as a read-only memory map of an unnamed temporary file.

    The rows must agree in shape and dtype. With no rows, the result is 0 x 0 float32.
    """
    with tempfile.TemporaryFile(prefix="matcli-") as spool:
        count = 0
        for row in rows:
            spool.write(np.ascontiguousarray(row).data)
            count += 1
        if not count:
            return np.empty((0, 0), np.float32)
        spool.flush()
        return np.memmap(spool, row.dtype, "r", shape=(count, *row.shape))


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], meta: Mapping[str, Any]) -> None:
    """Write named arrays to an uncompressed .npz file, with `meta` as JSON in the array named `meta`."""
    # Unlike np.savez, this stamps no time on the members, so the same result is the same file.
    with zipfile.ZipFile(path, "w") as archive:
        for key, array in {**arrays, "meta": np.array(json.dumps(meta))}.items():
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def array_names(path: Path) -> list[str]:
    """Return the names of the arrays in an .npz file. A damaged file has none; `read_arrays` reports the damage."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]
    return []


def read_arrays(path: Path, name: str) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays in an .npz file, and its description, which is empty for a file from another program.

    `name` is what messages call the file.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            _check_sizes(members, name)
            arrays = {member.filename.removesuffix(".npy"): _read_member(archive, member) for member in members}
        if not arrays:
            raise InputError(f"{name}: is an archive or a workbook, not an .npz file; unpack it, or save it as CSV")
        meta = dict(json.loads(str(arrays.pop("meta", "{}"))))
        return arrays, meta
    except _DAMAGE_ERRORS as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # The disk is at fault, and not the file.
            raise
        raise InputError(f"{name}: is not a whole .npz of plain arrays ({first_line(error)}); make it again") from error


def _check_sizes(members: list[zipfile.ZipInfo], name: str) -> None:
    """Refuse arrays that would not fit in the temporary folder, and a description that is too large to parse."""
    size = sum(member.file_size for member in members)
    if size > _MIN_MAPPED_BYTES and size > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        raise InputError(f"{name}: unpacks to {size / 1e9:.3g} GB, and TMPDIR has {free / 1e9:.3g}; make room")
    if any(member.filename == "meta.npy" and member.file_size > _MAX_DESCRIPTION_BYTES for member in members):
        raise ValueError(f"its description is past the limit of {_MAX_DESCRIPTION_BYTES >> 20} MB")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """Return one array of an .npz file. A large one is memory-mapped and read-only."""
    with archive.open(member) as stream:
        if member.file_size < _MIN_MAPPED_BYTES:
            return np.lib.format.read_array(stream, allow_pickle=False)
        with temporary_file() as path, path.open("wb") as spool:
            shutil.copyfileobj(stream, spool, 1 << 20)
            spool.flush()
            return np.load(path, mmap_mode="r", allow_pickle=False)
