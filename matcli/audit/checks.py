"""Running the checks of an audit, and keeping track of those that could not be run."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from matcli.audit.copies import Copies
from matcli.audit.data_set import Features, blank_photos
from matcli.audit.findings import BLANK_FRAME, DUPLICATE, LEAK, NEAR_DUPLICATE, OUTLIER, SUSPECT_LABEL, Finding
from matcli.audit.outliers import MIN_PHOTOS, outliers
from matcli.audit.points import standardised_points
from matcli.audit.suspect_labels import LabelJudge
from matcli.photo.duplicates import add_signatures
from matcli.photo.training_set import TrainingSet
from matcli.tables.csv_tables import Row
from matcli.tables.groups import NEAR_DUPLICATE_GROUP
from matcli.tables.labels import class_names
from matcli.tables.manifests import BLANK, is_yes
from matcli.tables.signatures import SIGNATURE

NEED_FEATURES = {SUSPECT_LABEL, OUTLIER}


@dataclass
class Audit:
    """Checks rows, and collects what it finds.

    Attributes:
        name: What messages call the data.
        rows: The rows. Findings refer to them by number.
        kinds: The kinds of finding to look for.
        findings: What has been found.
        notes: For some kinds, a phrase on what could not be checked, or on how far the check can be trusted.
    """

    name: str
    rows: Sequence[Row]
    kinds: Collection[str]
    findings: list[Finding] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)

    def check(self, features: Features | None) -> None:
        """Run the checks. Those in `NEED_FEATURES` need `features`."""
        add_signatures(self.rows)
        copies = Copies(self.rows)
        self._check_copies(copies)
        self._add(BLANK_FRAME, blank_photos(self.rows))
        if features and NEED_FEATURES.intersection(self.kinds):
            groups = copies.groups()
            for row, group in zip(self.rows, groups, strict=True):
                row[NEAR_DUPLICATE_GROUP] = str(group)  # No photo is judged by its own copy.
            numbers = np.flatnonzero([not is_yes(row, BLANK) for row in self.rows])
            if SUSPECT_LABEL in self.kinds:
                self._check_labels(features, numbers)
            if len(numbers) < MIN_PHOTOS:
                self._note(OUTLIER, f"not checked, since that needs {MIN_PHOTOS} photos")
            elif OUTLIER in self.kinds:
                points = standardised_points(features.vectors, features.emphasis, numbers)
                self.findings += outliers(points, np.array(groups)[numbers], numbers)

    def _add(self, kind: str, findings: Iterable[Finding]) -> None:
        """Take the findings of a lazy check, if its kind is wanted."""
        if kind in self.kinds:
            self.findings += findings

    def _note(self, kind: str, text: str) -> None:
        if kind in self.kinds:
            self.notes[kind] = text

    def _check_copies(self, copies: Copies) -> None:
        self._add(DUPLICATE, copies.duplicates())
        self._add(NEAR_DUPLICATE, copies.near_duplicates())
        self._add(LEAK, copies.leaks())
        if unread := sum(not row[SIGNATURE] for row in self.rows):
            self._note(NEAR_DUPLICATE, f"not checked for {unread:,} rows, whose photos cannot be read")
        sides = {row.get("split") for row in self.rows}
        if not ("train" in sides and sides & {"val", "test"}):
            self._note(LEAK, "not checked, since the data is not split")

    def _check_labels(self, features: Features, numbers: np.ndarray) -> None:
        labelled = [number for number in numbers.tolist() if self.rows[number].get("label")]
        if len(class_names((self.rows[number]["label"] for number in labelled), self.name)) < 2:
            self._note(SUSPECT_LABEL, "not checked, since that needs labelled photos of two classes")
            return
        examples = TrainingSet([self.rows[number] for number in labelled], self.name, seed=0)
        if examples.folds.max() < 0:
            self._note(SUSPECT_LABEL, "not checked, since no class has two different photos")
            return
        judge = LabelJudge(standardised_points(features.vectors, features.emphasis, np.array(labelled)), examples)
        self.findings += judge.suspects(labelled)
        notes = [f"the classifier that judges the labels agrees with {judge.agreement():.1%} of them"]
        if unchecked := len(labelled) - len(judge.judged):
            notes.append(f"{unchecked:,} photos are not checked, because their class has no other sample")
        if features.is_fine_tuned:
            notes.append("the encoder was fine-tuned, and may have learned the wrong labels of its own photos")
        self._note(SUSPECT_LABEL, "; ".join(notes))
