"""A fitted texture manifold (thesis 3.5): it places vectors in two dimensions, with numpy alone."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from matcli.classifiers.neighbour_index import NeighbourIndex
from matcli.errors import InputError, first_line
from matcli.io.metadata import ModelMeta, Provenance
from matcli.io.models import ModelFile, write_model
from matcli.threads import ordered_map

KIND = "manifold"
_BLOCK = 512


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
        def network(values: np.ndarray) -> np.ndarray:
            for number, (weight, bias) in enumerate(self.layers):
                values = (np.maximum(values, 0, out=values) if number else values) @ weight
                values += bias
            return values

        return _in_blocks(network, projected[:, :-1])

    def place(self, vectors: np.ndarray) -> Placed:
        projected = self.projection(vectors)
        index = NeighbourIndex(self.known)
        by_class = _in_blocks(
            lambda rows: np.minimum.reduceat(index.squared_distances(rows), self.starts, axis=1), projected
        )
        nearest = np.argsort(by_class, axis=1, kind="stable")[:, :3]
        return Placed(self.positions(projected), nearest, np.sqrt(by_class.min(1)) / self.usual_distance)


def _in_blocks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """A block on each thread, so that the steps between matrix products use every core too."""
    with threadpool_limits(1):
        return np.concatenate(list(ordered_map(function, np.array_split(rows, len(rows) // _BLOCK + 1))))


def save_manifold(path: Path, manifold: Manifold, made_by: Provenance) -> None:
    parts = {
        "projection": manifold.projection._asdict(),
        "weights": {str(number): weight for number, (weight, _) in enumerate(manifold.layers)},
        "biases": {str(number): bias for number, (_, bias) in enumerate(manifold.layers)},
        "known": {"vectors": manifold.known, "starts": manifold.starts},
    }
    meta: ModelMeta = {
        "kind": KIND,
        **made_by,
        "usual_distance": manifold.usual_distance,
        "classes": manifold.classes,
        "order": manifold.order,
        "fingerprint": manifold.fingerprint,
    }
    write_model(path, parts, meta)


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
            file.meta["usual_distance"],
            file.meta["classes"],
            file.meta["order"],
            file.meta["fingerprint"],
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{file.name}: is incomplete ({first_line(error)}); fit it again") from error
