"""A fitted texture manifold (thesis 3.5): it places vectors in two dimensions, with numpy alone."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from matcli.errors import InputError, first_line
from matcli.io.models import ModelFile, write_model

KIND = "manifold"
_BLOCK = 1024


class Projection(NamedTuple):
    """Onto the leading principal components."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """The components, and then the length of what they leave out, by which a strange photo stands apart."""
        parts, step = [], max(min(_BLOCK, 2**24 // len(self.mean)), 1)
        for start in range(0, len(vectors), step):
            rows = (vectors[start : start + step] - self.mean).astype(np.float32, copy=False) * self.scale
            kept = rows @ self.axes
            rest = np.linalg.vecdot(rows, rows) - np.linalg.vecdot(kept, kept)
            parts.append(np.column_stack([kept, np.sqrt(rest.clip(0)) * (self.axes.shape[1] < len(self.mean))]))
        return np.concatenate(parts)


class Placed(NamedTuple):
    positions: np.ndarray
    nearest: np.ndarray  # The numbers of up to three classes, the nearest first.
    novelty: np.ndarray  # Above 1 for a vector that resembles nothing seen.


@dataclass(frozen=True)
class Manifold:
    """`known` holds some projected vectors of the fit, sorted by class; `starts` is where each class begins in it."""

    projection: Projection
    layers: list[tuple[np.ndarray, np.ndarray]]
    known: np.ndarray
    starts: np.ndarray
    usual_distance: float
    classes: list[str]
    order: list[str]
    fingerprint: str | None

    def positions(self, projected: np.ndarray) -> np.ndarray:
        parts = []
        for start in range(0, len(projected), _BLOCK):
            values = projected[start : start + _BLOCK, :-1]
            for number, (weight, bias) in enumerate(self.layers):
                values = (np.maximum(values, 0, out=values) if number else values) @ weight
                values += bias
            parts.append(values)
        return np.concatenate(parts)

    def place(self, vectors: np.ndarray) -> Placed:
        projected = self.projection(vectors)
        nearest, least = [], []
        for start in range(0, len(projected), _BLOCK):
            by_class = squared_distances(projected[start : start + _BLOCK], self.known, self.starts)
            nearest.append(np.argsort(by_class, axis=1, kind="stable")[:, :3])
            least.append(by_class.min(1))
        novelty = np.sqrt(np.concatenate(least)) / self.usual_distance
        return Placed(self.positions(projected), np.concatenate(nearest), novelty)


def squared_distances(rows: np.ndarray, others: np.ndarray, starts: np.ndarray | None = None) -> np.ndarray:
    """With `starts`, only the least within each run of `others`."""
    ones = np.ones(len(rows), rows.dtype)
    partial = np.column_stack([-2 * rows, ones]) @ np.column_stack([others, np.linalg.vecdot(others, others)]).T
    partial = partial if starts is None else np.minimum.reduceat(partial, starts, axis=1)
    partial += np.linalg.vecdot(rows, rows)[:, None]
    return np.maximum(partial, 0, out=partial)


def save_manifold(path: Path, manifold: Manifold, made_by: dict[str, Any]) -> None:
    parts = {
        "projection": manifold.projection._asdict(),
        "weights": {str(number): weight for number, (weight, _) in enumerate(manifold.layers)},
        "biases": {str(number): bias for number, (_, bias) in enumerate(manifold.layers)},
        "known": {"vectors": manifold.known, "starts": manifold.starts},
    }
    meta = {name: getattr(manifold, name) for name in ("usual_distance", "classes", "order", "fingerprint")}
    write_model(path, parts, {"kind": KIND, **made_by, **meta})


def load_manifold(file: ModelFile) -> Manifold:
    if file.meta.get("kind") != KIND:
        raise InputError(f"{file.name}: is a {file.meta.get('kind')}; give a manifold made by `embed-manifold --save`")
    try:
        weights, biases, known = map(file.tensors, ("weights", "biases", "known"))
        return Manifold(
            Projection(**file.tensors("projection")),
            [(weights[number], biases[number]) for number in sorted(weights)],
            known["vectors"],
            known["starts"],
            *(file.meta[name] for name in ("usual_distance", "classes", "order", "fingerprint")),
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{file.name}: is incomplete ({first_line(error)}); fit it again") from error
