"""Writing the cross-validated predictions of a model's training photos, for `train --held-out`."""

from collections.abc import Sequence
from pathlib import Path

from matcli.classifiers.calibration import softmax
from matcli.errors import InputError
from matcli.io.locations import Location
from matcli.photo.answers import Answers
from matcli.photo.classifier_fitting import Trained
from matcli.photo.model import Answer
from matcli.progress import log
from matcli.tables.captures import capture_columns
from matcli.tables.manifests import NOVEL, TRAINED_ON, write_manifest

# The final model was trained on these rows, and its threshold of novelty was set by them.
_NOT_HELD_OUT = (TRAINED_ON, NOVEL, "novelty")


def write_held_out(scratch: Path, target: Location, trained: Trained, columns: Sequence[str], model_name: str) -> None:
    """Write the training rows, which have these `columns`, as predictions whose `split` is `val`."""
    model = trained.model
    logits = trained.held_out_logits()
    if not logits:
        raise InputError("--held-out: no photo can be held out; give each class two samples, or two videos")
    if left_out := len(trained.rows) - len(logits):
        log.warning(f"--held-out leaves out {left_out:,} photos, whose class has no other sample to learn from")
    if model.encoder and model.encoder.spec.pools_views:
        columns = capture_columns(columns)
    answers = Answers(model, model_name, top_k=1, ignore_labels=True)
    written = [name for name in answers.columns([*dict.fromkeys([*columns, "split"])]) if name not in _NOT_HELD_OUT]
    scored = (
        (trained.rows[number] | {"split": "val"}, Answer(softmax(logits[number]), novelty=0))
        for number in sorted(logits)
    )
    write_manifest(scratch, target, written, answers.rows(scored))
