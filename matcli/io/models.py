"""Model files: one .safetensors with every weight, and a JSON description in its header."""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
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

FORMAT_VERSION = 1
SCENE_KIND = "scene-model"
_HEADER_KEY = "matcli"
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "I64": "<i8", "I32": "<i4", "U8": "u1", "BOOL": "?"}


@dataclass(frozen=True)
class ModelFile:
    name: str
    meta: ModelMeta
    content: np.ndarray  # The file's bytes, mapped.

    def tensors(self, part: str) -> dict[str, np.ndarray]:
        """Views of the mapped file: the library's reader would copy hundreds of megabytes to classify one photo."""
        start = 8 + int.from_bytes(self.content[:8].tobytes(), "little")
        data, prefix = self.content[start:], part + "."
        return {
            key.removeprefix(prefix): data[slice(*entry["data_offsets"])]
            .view(_TYPES[entry["dtype"]])
            .reshape(entry["shape"])
            for key, entry in json.loads(self.content[8:start].tobytes()).items()
            if key.startswith(prefix)
        }


def read_model(path: Path, name: str) -> ModelFile:
    try:
        header = safe_open(path, framework="np").metadata() or {}  # Also checks that every tensor is there.
        meta = json.loads(header.get(_HEADER_KEY, "null"))
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(
            f"{name}: is cut off or is not a model file ({first_line(error)}); copy or train it again"
        ) from error
    if not isinstance(meta, dict) or "format" not in meta:
        raise InputError(f"{name}: holds weights but is not a matcli model; make one with `matcli train`")
    if meta["format"] != FORMAT_VERSION:
        raise InputError(f"{name}: has model format {meta['format']}, newer than this matcli; upgrade matcli")
    return ModelFile(name, cast(ModelMeta, meta), np.asarray(np.memmap(path, np.uint8, "c")))


def write_model(path: Path, parts: Mapping[str, Mapping[str, np.ndarray]], meta: ModelMeta) -> None:
    tensors = {f"{part}.{key}": np.asarray(tensor, order="C") for part in parts for key, tensor in parts[part].items()}
    try:
        save_file(tensors, path, {_HEADER_KEY: json.dumps({"format": FORMAT_VERSION, **meta})})
    except SafetensorError as error:
        raise OSError(first_line(error)) from error


def fingerprint(description: Any, *arrays: np.ndarray) -> str:
    """Return a hash of a description that JSON can hold, and of the arrays' content."""
    contents = (np.ascontiguousarray(array).data for array in arrays)
    return short_hash(chain([json.dumps(description, sort_keys=True).encode()], contents))


def open_model_file(stack: ExitStack, location: Location) -> ModelFile:
    return read_model(stack.enter_context(seekable(location)), display_name(location))
