"""Model files: one .safetensors with every weight, and a JSON description in its header."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from matcli.errors import InputError, first_line

FORMAT_VERSION = 1
_HEADER_KEY = "matcli"


@dataclass(frozen=True)
class ModelFile:
    """Tensors are read on request, so that a stage pays only for the part it uses."""

    name: str
    meta: dict[str, Any]
    _reader: Any

    def tensors(self, part: str) -> dict[str, np.ndarray]:
        prefix = part + "."
        keys = [key for key in self._reader.keys() if key.startswith(prefix)]  # noqa: SIM118 - not a dict
        return {key.removeprefix(prefix): self._reader.get_tensor(key) for key in keys}


def read_model(path: Path, name: str) -> ModelFile:
    try:
        reader = safe_open(path, framework="np")
        header = reader.metadata() or {}
        meta = json.loads(header.get(_HEADER_KEY, "null"))
    except (SafetensorError, OSError, ValueError) as error:
        raise InputError(
            f"{name}: is cut off or is not a model file ({first_line(error)}); copy or train it again"
        ) from error
    if not isinstance(meta, dict) or "format" not in meta:
        raise InputError(f"{name}: holds weights but is not a matcli model; make one with `matcli train`")
    if meta["format"] != FORMAT_VERSION:
        raise InputError(f"{name}: has model format {meta['format']}, newer than this matcli; upgrade matcli")
    return ModelFile(name, meta, reader)


def write_model(path: Path, parts: Mapping[str, Mapping[str, np.ndarray]], meta: Mapping[str, Any]) -> None:
    tensors = {f"{part}.{key}": np.asarray(tensor, order="C") for part in parts for key, tensor in parts[part].items()}
    try:
        save_file(tensors, path, {_HEADER_KEY: json.dumps({"format": FORMAT_VERSION, **meta})})
    except SafetensorError as error:
        raise OSError(first_line(error)) from error


def fingerprint(description: Any, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
