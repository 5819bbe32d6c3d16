"""The columns that `predict` adds to a row of photos."""

import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePath

import numpy as np

from matcli.classifiers.choice import arrays_of
from matcli.classifiers.novelty import NOVEL_ABOVE
from matcli.errors import InputError, listing
from matcli.evaluation.model_column import MODEL, PRED_MODEL, model_column
from matcli.io.content_hashes import PHOTO_HASHES
from matcli.io.locations import STANDARD, display_name, is_plain_file
from matcli.io.models import fingerprint
from matcli.photo.memory import remembers
from matcli.photo.model import Answer, Model
from matcli.tables.csv_tables import Row
from matcli.tables.labels import class_key
from matcli.tables.manifests import BLANK, COLOUR_ONLY, NOVEL, TRAINED_ON, Manifest, is_yes

CLASS_LIST_NAME = "the list of classes"  # What messages call a model that is made of class names alone.

_ANSWER_COLUMN = re.compile(rf"(pred|prob)(_\d+)?|{NOVEL}|novelty|{COLOUR_ONLY}|{TRAINED_ON}")
_TIE_BREAK = 1e-6  # The weight of the mean probability beside a class's share of the votes.


def _input_columns(columns: Collection[str]) -> list[str]:
    """Return the columns that do not come from an earlier prediction."""
    earlier_model = model_column(columns)
    return [column for column in columns if column != earlier_model and not _ANSWER_COLUMN.fullmatch(column)]


def _recorded_name(name: str) -> str:
    """Return what the `model` column holds for the model that messages call `name`."""
    if name == CLASS_LIST_NAME:
        return "class-names"
    if name == display_name(STANDARD) or not is_plain_file(name):
        return "piped"
    return PurePath(name).name.encode(errors="replace").decode()  # A file's name need not be UTF-8, as a table must.


def require_classifier(model: Model, name: str) -> None:
    """Raise InputError if the model, which messages call `name`, is only an encoder."""
    if model.classifier is None:
        raise InputError(f"{name}: is an encoder with no classifier; train one with `matcli train DATA -m {name}`")


def joined_views(answers: Sequence[Answer], voting: bool) -> Answer:
    """Return one answer for several views: each class's mean probability, or with `voting` its share of the votes."""
    probabilities = np.array([answer.probabilities for answer in answers])
    joined = probabilities.mean(0)
    if voting:
        joined = np.bincount(probabilities.argmax(1), minlength=len(joined)) / len(answers) + _TIE_BREAK * joined
    return Answer(joined, float(np.median([answer.novelty for answer in answers])))


class Answers:
    """Turns rows with their vectors into rows with a model's answers."""

    def __init__(self, model: Model, name: str, top_k: int, ignore_labels: bool) -> None:
        require_classifier(model, name)
        self._model = model
        self._recorded_name = _recorded_name(name)
        self._ignore_labels = ignore_labels
        last_rank = min(top_k, len(model.classes))
        self._suffixes = ["", *(f"_{rank}" for rank in range(2, last_rank + 1))]
        self.fingerprint = fingerprint(model.classes, *arrays_of(model.classifier).values())

    def with_known_labels(self, manifest: Manifest) -> Iterator[Row]:
        """Yield the rows, and raise InputError at a label that is not a class of the model."""
        known = {"", *map(class_key, self._model.classes)}
        for row in manifest:
            if not self._ignore_labels and class_key(row.get("label", "")) not in known:
                raise InputError(
                    f"{manifest.name}: the label '{row['label']}' is unknown to the model, whose classes are "
                    f"{listing(self._model.classes)}; correct it, or pass --ignore-labels"
                )
            yield row

    def check_labels(self, manifest: Manifest) -> None:
        """Raise InputError if any label is not a class of the model."""
        deque(self.with_known_labels(manifest), maxlen=0)

    def checks_memory(self, columns: Sequence[str]) -> bool:
        """Return whether rows with these columns get `trained_on`. Only rows with labels can be scored."""
        return "label" in columns and bool(self._model.trained_photos.size)

    def columns(self, given: Sequence[str]) -> list[str]:
        """Return the output's columns, for input with the `given` ones."""
        columns = _input_columns(given)
        for suffix in self._suffixes:
            columns += [f"pred{suffix}", f"prob{suffix}"]
        if self._model.has_second_stream:
            columns.append(COLOUR_ONLY)
        if self.checks_memory(given):
            columns.append(TRAINED_ON)
        return [*columns, NOVEL, "novelty", PRED_MODEL if MODEL in columns else MODEL]

    def scored(self, encoded: Iterable[tuple[Row, np.ndarray]]) -> Iterator[tuple[Row, Answer]]:
        """Classify each row's feature vector, and yield the row with its class probabilities and its novelty."""
        for row, vector in encoded:
            yield row, self._model.answer(vector, is_yes(row, COLOUR_ONLY), is_yes(row, BLANK))

    def rows(self, scored: Iterable[tuple[Row, Answer]]) -> Iterator[Row]:
        """Yield each row with its best classes, its novelty, the model's name, and whether that was trained on it."""
        for row, (probabilities, novelty) in scored:
            row |= self._name_cells(row)
            best_first = np.argsort(-probabilities, kind="stable")
            for suffix, class_number in zip(self._suffixes, best_first, strict=False):
                row[f"pred{suffix}"] = self._model.classes[class_number]
                row[f"prob{suffix}"] = f"{probabilities[class_number]:.4f}"
            row[NOVEL] = "yes" if novelty > NOVEL_ABOVE else "no"
            row["novelty"] = f"{novelty:.4f}"
            if PHOTO_HASHES in row and self._model.trained_photos.size:
                row[TRAINED_ON] = "yes" if remembers(self._model.trained_photos, row) else "no"
            yield row

    def unanswered(self, row: Row) -> Row:
        """Return the row of a photo that could not be read: it has the model's name, and no earlier answers."""
        return {column: row[column] for column in _input_columns(row)} | self._name_cells(row)

    def _name_cells(self, row: Row) -> Row:
        """Return the cell that names the model. A row's own `model` cell is left as it is."""
        has_own_model = MODEL in row and model_column(row) != MODEL
        return {PRED_MODEL if has_own_model else MODEL: self._recorded_name}
