"""Listing and reading the files in zip and tar archives, without unpacking them.

A file in an archive has the path by which GDAL opens it, such as `/vsizip/{/data/a.zip}/folder/b.tif`. The functions
here take such paths and ordinary ones alike.
"""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from lzma import LZMAError
from pathlib import Path, PurePosixPath

from matcli.errors import InputError, first_line
from matcli.io.folders import walk
from matcli.io.kinds import has_photo_suffix
from matcli.io.locations import Location, file_states

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
MAX_MEMBERS = 100_000

# Listing a tar.gz file decompresses all of it, so what it may hold is limited. Imagery shrinks to a third or so.
_MAX_EXPANSION = 200
_ALWAYS_ALLOWED_BYTES = 256 << 20
_MAX_HEADER_BYTES = 1 << 20  # Of a tar header that extends the next one, which is read into memory.
_MAX_PLAIN_NAME = 100  # The room for a name in a tar header.
_TAR_SIGNATURE = (257, b"ustar")  # Its position and its bytes.
_MEMBER = re.compile(
    r"/vsi(?:zip|tar)/(?:\{(?P<braced>.+)\}|(?P<bare>.+?\.(?:zip|tar|tar\.gz|tgz)))(?:/(?P<inner>.*))?", re.IGNORECASE
)
# What the standard library raises for a damaged, an encrypted or an oddly compressed archive.
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, LZMAError, EOFError, OSError, ValueError, RuntimeError)

_Entry = zipfile.ZipInfo | tarfile.TarInfo


class _CheckedHeader(tarfile.TarInfo):
    """A tar header that refuses an absurd size before the bytes behind it are read."""

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        path = Path(str(archive.name))
        limit = max(_MAX_EXPANSION * path.stat().st_size, _ALWAYS_ALLOWED_BYTES) - self.offset
        if self.size > (limit if self.isreg() else _MAX_HEADER_BYTES):
            raise InputError(f"{path}: unpacks to far more than imagery would; check where it came from")
        return super()._proc_member(archive)  # type: ignore[misc]


def archive_format(path: Path) -> str | None:
    """Return "zip" or "tar" if a file on disk is such an archive, and otherwise None."""
    if not path.is_file():
        return None
    position, signature = _TAR_SIGNATURE
    with path.open("rb") as stream:
        head = stream.read(position + len(signature))
    if head.startswith(b"PK\3\4") or path.suffix.lower() == ".zip":
        return "zip"
    return "tar" if head[position:] == signature or path.name.lower().endswith(ARCHIVE_SUFFIXES) else None


def split_member(location: Location) -> tuple[Path, PurePosixPath] | None:
    """Return the local archive that a path leads into and the rest of the path, or None for any other path."""
    found = _MEMBER.fullmatch(str(location))
    if not (found and (archive := Path(found["braced"] or found["bare"])).is_file()):
        return None
    return archive, PurePosixPath(found["inner"] or "")


def as_path(location: Location) -> Path:
    """Return a file's absolute path, in one spelling for all of GDAL's ways to name a file in an archive."""
    member = split_member(location)
    return _root(member[0]) / member[1] if member else Path(location).absolute()


def on_disk(path: Path) -> Path:
    """Return the archive that holds a file, or the file itself if it lies in none."""
    member = split_member(path)
    return member[0] if member else path


def shown(path: Path) -> str:
    """Return a path as messages give it, in which an archive looks like a folder."""
    member = split_member(path)
    return str(member[0] / member[1] if member else path)


def files_below(folder: Path) -> list[Path]:
    """Return the files at any depth in a folder, an archive, or a folder in an archive. Hidden files are left out."""
    if folder.is_dir():
        return [folder.joinpath(*parts) for _, *parts in walk(folder, bool)]
    if member := split_member(folder) or (archive_format(folder) and (folder, PurePosixPath())):
        archive, inner = member
        root = _root(archive)
        return [root / name for name in _members(archive, file_states([archive])) if name.is_relative_to(inner)]
    return []


def files_in(folder: Path) -> list[Path]:
    """Return the files that are directly in a folder, which may lie in an archive or be missing."""
    if split_member(folder):
        return [file for file in files_below(folder) if file.parent == folder]
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(folder.iterdir())
    return []


def read_start(path: Path, size: int) -> bytes:
    """Return up to `size` bytes from the start of a file."""
    if member := split_member(path):
        return _read_member(*member, size, file_states(member[:1]))
    with path.open("rb") as stream:
        return stream.read(size)


def _root(archive: Path) -> Path:
    """Return the path of an archive's top folder. Without the braces, `Path` would lose the archive's first slash."""
    return Path(f"/vsi{archive_format(archive)}/{{{archive.absolute()}}}")


@lru_cache(maxsize=64)
def _members(archive: Path, state: str) -> dict[PurePosixPath, _Entry]:
    """Return an archive's regular files by name, sorted. `state` keeps the cache from serving a changed file."""
    members = {}
    with _opened(archive) as opened:
        entries: Iterable[_Entry] = opened.infolist() if isinstance(opened, zipfile.ZipFile) else opened
        for count, entry in enumerate(entries):
            if count >= MAX_MEMBERS:
                raise InputError(f"{archive}: holds more than {MAX_MEMBERS:,} files; unpack the delivery from it")
            if isinstance(entry, zipfile.ZipInfo):
                name, is_file = PurePosixPath(entry.filename.replace("\\", "/")), not entry.filename.endswith("/")
            else:
                name, is_file = PurePosixPath(entry.name), entry.isreg()
                if "path" in entry.pax_headers and len(entry.name) > _MAX_PLAIN_NAME and has_photo_suffix(entry.name):
                    raise InputError(f"{archive}: has long names in pax format, which GDAL does not read; unpack it")
            # This also passes over names that lead out of the archive.
            is_hidden = any(part.startswith((".", "/", "__MACOSX")) for part in name.parts)
            if is_file and name.parts and not is_hidden and not re.search(r"[\x00-\x1f]", str(name)):
                members[name] = entry
    return dict(sorted(members.items()))


@lru_cache(maxsize=4)
def _read_member(archive: Path, name: PurePosixPath, size: int, state: str) -> bytes:
    """Return the start of a file in an archive. It is cached, since a tar.gz is decompressed up to the file."""
    entry = _members(archive, state).get(name)
    with _opened(archive) as opened:
        if isinstance(opened, zipfile.ZipFile) and isinstance(entry, zipfile.ZipInfo):
            return opened.open(entry).read(size)
        if isinstance(opened, tarfile.TarFile) and isinstance(entry, tarfile.TarInfo):
            return stream.read(size) if (stream := opened.extractfile(entry)) else b""
    raise InputError(f"{archive}: holds no {name}; check the name")


@contextmanager
def _opened(archive: Path) -> Iterator[zipfile.ZipFile | tarfile.TarFile]:
    """Open an archive, and turn any failure to read it into InputError."""
    try:
        is_zip = archive_format(archive) == "zip"
        with zipfile.ZipFile(archive) if is_zip else tarfile.open(archive, tarinfo=_CheckedHeader) as opened:
            yield opened
    except _DAMAGE as error:
        cause = first_line(error)
        raise InputError(f"{archive}: is a cut-off or damaged archive ({cause}); download it again") from error
