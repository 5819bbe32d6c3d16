"""The features of its training photos that a model keeps, so that `train --add` needs none of those photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from matcli.hashing import digest
from matcli.io.content_hashes import PHOTO_HASHES
from matcli.photo.training_set import TrainingSet
from matcli.tables.csv_tables import Row
from matcli.tables.groups import group_names
from matcli.tables.manifests import COLOUR_ONLY, is_yes
from matcli.training.sampling import balanced_choice

_MAX_BYTES = 256 << 20
_HASHED = "\0"  # Starts a sample's name that is a hash already. No table can hold this character.


@dataclass(frozen=True)
class KeptExamples:
    """Labelled feature vectors. They hold neither a photo's name nor its pixels.

    Attributes:
        vectors: Float32 rows x features.
        labels: Each row's index into the model's classes.
        groups: The hash of the name of each row's sample, as 8 bytes.
        photos: The hash of each row's first photo, as 8 bytes.
        is_unpaired: Whether each row lacks the second stream that its encoder takes.
    """

    vectors: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    photos: np.ndarray
    is_unpaired: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, examples: TrainingSet, seed: int) -> KeptExamples:
        """Keep the rows of a training set, or past the limit an even choice of them."""
        chosen = balanced_choice(examples.labels, _MAX_BYTES // (4 * vectors.shape[1]), seed)
        rows = [examples.rows[number] for number in chosen]
        names = [_group_hash(name) for name in group_names(examples.rows)]
        return cls(
            np.asarray(vectors[chosen], np.float32),
            examples.labels[chosen],
            _as_bytes([names[number] for number in chosen]),
            _as_bytes([_first_hash(row) for row in rows]),
            np.array([is_yes(row, COLOUR_ONLY) for row in rows]),
        )

    def joined_with(
        self, classes: Sequence[str], new: Sequence[Row], new_vectors: np.ndarray
    ) -> Iterator[tuple[Row, np.ndarray]]:
        """Yield these examples as rows, and then the `new` ones. A photo that is given again counts only anew."""
        given_again = set(map(_first_hash, new))
        for number, vector in enumerate(self.vectors):
            photo = self.photos[number].tobytes().hex()
            if photo not in given_again:
                row = {
                    "label": classes[self.labels[number]],
                    "sample": _HASHED + self.groups[number].tobytes().hex(),
                    COLOUR_ONLY: "yes" if self.is_unpaired[number] else "no",
                    PHOTO_HASHES: photo,
                }
                yield row, vector
        for row, name, vector in zip(new, group_names(new), new_vectors, strict=True):
            yield row | {"sample": _HASHED + _group_hash(name)}, vector.astype(np.float32)


def _group_hash(name: str) -> str:
    return name.removeprefix(_HASHED) if name.startswith(_HASHED) else digest(name)


def _first_hash(row: Row) -> str:
    return row[PHOTO_HASHES].split()[0]


def _as_bytes(hashes: Sequence[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8).reshape(-1, 8)
