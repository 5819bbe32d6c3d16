"""Model files: one .safetensors with every weight, and a JSON description in its header."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, cast

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from matcli.errors import InputError, first_line
from matcli.hashing import short_hash
from matcli.io.locations import Location, display_name
from matcli.io.metadata import ModelMeta
from matcli.io.streams import seekable

FORMAT_VERSION = 2  # Every file of format 1 is also one of format 2.
SCENE_KIND = "scene-model"

_HEADER_KEY = "matcli"
_LENGTH_BYTES = 8  # A .safetensors file starts with the length of its JSON header.
# The NumPy dtype for each name that safetensors uses.
_DTYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "I8": "i1", "U8": "u1", "BOOL": "?"}


@dataclass(frozen=True)
class ModelFile:
    """An open model file.

    Attributes:
        name: What messages call the file.
        meta: The description in its header.
        content: The bytes of the whole file, memory-mapped copy-on-write.
    """

    name: str
    meta: ModelMeta
    content: np.ndarray

    def tensors(self, part: str) -> dict[str, np.ndarray]:
        """Return the tensors whose names start with `part` and a dot, by the rest of their names.

        They are views of the mapped file. The library's reader would copy hundreds of megabytes to classify one photo.
        """
        header, data = self._header_and_data
        prefix = part + "."
        tensors = {}
        for key, entry in header.items():
            if key.startswith(prefix):
                start, end = entry["data_offsets"]
                values = data[start:end].view(_DTYPES[entry["dtype"]])
                tensors[key.removeprefix(prefix)] = values.reshape(entry["shape"])
        return tensors

    @cached_property
    def _header_and_data(self) -> tuple[dict[str, Any], np.ndarray]:
        data_start = _LENGTH_BYTES + int.from_bytes(self.content[:_LENGTH_BYTES].tobytes(), "little")
        return json.loads(self.content[_LENGTH_BYTES:data_start].tobytes()), self.content[data_start:]


def open_model_file(stack: ExitStack, location: Location) -> ModelFile:
    """Open a model from a file or a pipe. A pipe's temporary copy lasts as long as `stack`."""
    return read_model(stack.enter_context(seekable(location)), display_name(location))


def read_model(path: Path, name: str) -> ModelFile:
    """Open the model file at `path`, which messages call `name`. Raises InputError if it is not a matcli model."""
    try:
        header = safe_open(path, framework="np").metadata() or {}  # Also checks that every tensor is there.
        meta = json.loads(header.get(_HEADER_KEY, "null"))
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(
            f"{name}: is cut off or is not a model file ({first_line(error)}); copy or train it again"
        ) from error
    if not isinstance(meta, dict) or "format" not in meta:
        raise InputError(f"{name}: holds weights but is not a matcli model; make one with `matcli train`")
    if meta["format"] not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{name}: has model format {meta['format']}, newer than this matcli; upgrade matcli")
    return ModelFile(name, cast(ModelMeta, meta), np.asarray(np.memmap(path, np.uint8, "c")))


def write_model(path: Path, parts: Mapping[str, Mapping[str, np.ndarray]], meta: ModelMeta) -> None:
    """Write a model file. `parts` holds each part's tensors by name, as `ModelFile.tensors` returns them."""
    tensors = {f"{part}.{key}": np.asarray(tensor, order="C") for part in parts for key, tensor in parts[part].items()}
    try:
        save_file(tensors, path, {_HEADER_KEY: json.dumps({"format": FORMAT_VERSION, **meta})})
    except SafetensorError as error:
        raise OSError(first_line(error)) from error


def fingerprint(description: Any, *arrays: np.ndarray) -> str:
    """Return a hash of a description that JSON can hold, and of the arrays' content."""
    contents = (np.ascontiguousarray(array).data for array in arrays)
    return short_hash(chain([json.dumps(description, sort_keys=True).encode()], contents))
