import json
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from matcli.datasets.layouts import detect_layout
from matcli.datasets.splits import sample_of
from matcli.errors import InputError
from matcli.io import streams
from matcli.io.manifests import Manifest
from matcli.io.streams import Location, display_name, write_json
from matcli.stages.inputs import Source, open_sources, photo_manifest


def info(file: Location, output: Location | None = None) -> dict[str, Any]:
    """Say what a file or a folder is, write that as JSON, and return it."""
    with ExitStack() as stack:
        scratch = stack.enter_context(streams.output(output, [file]))
        description = _describe(open_sources(stack, [file])[0])
        write_json(scratch, description)
    return description


def _describe(source: Source) -> dict[str, Any]:
    location, path, kind = source
    name = display_name(location)
    if kind == "model":
        from matcli.io.models import read_model

        return {key: value for key, value in read_model(path, name).meta.items() if key != "graph_weights"}
    if kind == "arrays":
        from matcli.io.features import read_features

        file = read_features(path, location)
        return {"kind": "features", **file.meta, "dimensions": file.vectors.shape[1], **_census(file.manifest)}
    if kind == "photo":
        from matcli.io.photos import describe_photo

        return {"kind": "photo", **describe_photo(path)}
    if kind == "json":
        return _read_json(path, name)
    manifest = photo_manifest([source])
    if kind == "folder":
        return {"kind": "folder", "layout": detect_layout(path), **_census(manifest)}
    return {"kind": "predictions" if "pred" in manifest.columns else "manifest", **_census(manifest)}


def _read_json(path: Path, name: str) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes(), parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: is not valid JSON ({error}); make it again") from error
    return content if "kind" in content else {"kind": "json", "keys": list(content)}


def _census(manifest: Manifest) -> dict[str, Any]:
    rows, samples = 0, set()
    counts: dict[str, Counter[str]] = {"label": Counter(), "split": Counter()}
    for row in manifest:
        rows += 1
        samples.add(sample_of(row, rows))
        for column, count in counts.items():
            count.update([row[column]] if row.get(column) else [])
    classes, splits = (dict(sorted(count.items())) for count in counts.values())
    return {"n": rows, "columns": manifest.columns, "samples": len(samples), "classes": classes, "splits": splits}
