"""Unknown photos, and frames that show nothing."""

import numpy as np
import pytest
from PIL import Image

from matcli.classifiers.choice import fit_classifier
from matcli.classifiers.novelty import fit_novelty
from matcli.imaging.blank import is_blank
from matcli.stages.features import features
from matcli.stages.predict import predict
from tests.support import rows_of, textured_photo


@pytest.mark.parametrize(("kind", "count"), [("linear", 150), ("linear", 6), ("logistic", 60), ("knn", 60)])
def test_few_known_rows_and_most_unknown_ones_are_flagged(kind, count):
    alarms, flagged = [], []
    for seed in range(5):
        random = np.random.default_rng(seed)
        centres = random.normal(size=(4, 40))
        labels = np.repeat(range(3), count)
        vectors = centres[labels] + random.normal(0, 0.7, (len(labels), 40))
        folds = np.arange(len(labels)) % 5
        classifier, validation = fit_classifier(kind, vectors, labels, folds, None)
        novelty = fit_novelty(vectors, labels, folds, None, validation)
        new = centres[np.repeat(range(4), 100)] + random.normal(0, 0.7, (400, 40))
        is_novel = np.array([novelty(vector, classifier.logits(vector)) > 0.5 for vector in new])
        alarms.append(is_novel[:300].mean())
        flagged.append(is_novel[300:].mean())
    assert 0.005 < np.mean(alarms) < 0.08 and np.mean(flagged) > 0.8


def test_blank_and_dark_frames_are_told_from_faint_textures():
    noise = np.random.default_rng(0).normal(size=(224, 224, 3))
    weave = np.indices((224, 224, 3))[0] % 2
    assert all(map(is_blank, [0 * noise, 0 * noise + [0.2, 0.4, 1], 0.5 + 0.006 * noise, 0.02 + 0.015 * noise]))
    assert not any(map(is_blank, [0.5 + 0.05 * weave, 0.08 + 0.03 * noise, np.asarray(textured_photo(0)) / 2550]))


def test_predict_flags_them_from_photos_and_from_features_alike(model, manifest, here):
    Image.new("RGB", (96, 72), "grey").save("grey.png")
    Image.new("RGB", (96, 72), (4, 3, 6)).save("dark.png")
    Image.fromarray(np.uint8(np.indices((72, 96))[1, ..., None] // 12 % 2 * [255, 0, 0])).save("other.png")
    inputs = ["grey.png", "dark.png", "other.png", manifest]
    predict(inputs, model, "p.csv")
    rows = rows_of(here / "p.csv")
    assert [(row["novel"], row["novelty"]) for row in rows[:2]] == [("yes", "1.0000")] * 2
    assert rows[2]["novel"] == "yes" and sum(row["novel"] == "yes" for row in rows[3:]) <= 2
    features(inputs, model, "f.npz")
    predict("f.npz", model, "f.csv")
    assert rows_of(here / "f.csv") == rows
