"""The classifiers on fixed features, on simulated Gaussian classes."""

import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeClassifier

from matcli.classifiers import standardisation
from matcli.classifiers.calibration import softmax
from matcli.classifiers.choice import fit_classifier
from matcli.classifiers.cross_validation import Fold
from matcli.classifiers.linear import fit_linear
from matcli.classifiers.ridge import PENALTIES, DualRidge, PrimalRidge
from matcli.classifiers.standardisation import Standardised
from matcli.evaluation.metrics import calibration_error


def gaussian_classes(count, width, seed, spread=1.0):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 4
    centres = np.random.default_rng(0).normal(size=(4, width)) * spread / np.sqrt(width)
    return (5 + centres[labels] + random.normal(size=(count, width))).astype(np.float32), labels


@pytest.mark.parametrize(("count", "width"), [(40, 100), (100, 30)])
def test_solvers_agree_with_scikit_learn(count, width, monkeypatch):
    monkeypatch.setattr(standardisation, "_BLOCK", 16)
    vectors, labels = gaussian_classes(count, width, 1, spread=3)
    standard = (vectors - vectors.mean(0, dtype=float)) / vectors.std(0, dtype=float) / np.sqrt(width)
    targets = np.eye(4)[labels]
    held = np.arange(0, count, 3)
    kept = np.setdiff1d(np.arange(count), held)
    for solver in (DualRidge, PrimalRidge):
        scores = list(solver(Standardised(vectors, None), targets.__getitem__).held_out_scores(Fold(held, held[1:])))
        expected = Ridge(PENALTIES[7]).fit(standard[kept], targets[kept]).predict(standard[held[1:]])
        np.testing.assert_allclose(scores[7], expected, atol=1e-5)
    fitted, validation = fit_linear(vectors, labels, np.arange(count) % 5)
    logits = vectors @ fitted.weight.T + fitted.bias
    expected = Ridge(validation.chosen["penalty"]).fit(standard, targets).predict(standard)
    assert np.corrcoef(logits.ravel(), expected.ravel())[0, 1] > 0.99999


@pytest.mark.parametrize(("count", "width"), [(40, 100), (100, 30)])
def test_a_prior_leaves_its_residuals_to_the_regression(count, width):
    vectors, labels = gaussian_classes(count, width, 1, spread=3)
    prior = np.random.default_rng(0).normal(0, 0.02, (4, 10))
    fitted, validation = fit_linear(vectors, labels, np.arange(count) % 5, prior=prior)
    standard = (vectors - vectors.mean(0)) / vectors.std(0) / np.sqrt(width)
    known = vectors[:, :10] @ prior.T
    expected = known + Ridge(validation.chosen["penalty"]).fit(standard, np.eye(4)[labels] - known).predict(standard)
    np.testing.assert_allclose(fitted.logits(vectors) / validation.inverse_temperatures, expected, atol=1e-3)


@pytest.mark.parametrize("spread", [1, 2, 4])
def test_probabilities_are_calibrated_on_new_rows(spread):
    fitted, _ = fit_linear(*gaussian_classes(600, 50, 1, spread), np.arange(600) % 5)
    vectors, labels = gaussian_classes(8000, 50, 2, spread)
    probabilities = softmax(fitted.logits(vectors))
    assert calibration_error(probabilities.max(1), probabilities.argmax(1) == labels) < 0.04


def test_constant_features_and_single_photos_are_sound():
    vectors = np.array([[1, 0, 7], [0, 1, 7]], np.float32)
    fitted, validation = fit_linear(vectors, np.array([0, 1]), np.array([-1, -1]))
    assert validation.accuracy is None
    assert softmax(fitted.logits(vectors)).argmax(1).tolist() == [0, 1]


def test_rare_classes_are_not_drowned():
    vectors, labels = gaussian_classes(400, 600, 1, spread=8)
    kept = (labels < 2) | (np.arange(400) < 24)
    fitted, _ = fit_linear(vectors[kept], labels[kept], np.arange(kept.sum()) // 4 % 5)
    plain = RidgeClassifier(600).fit(vectors[kept], labels[kept])
    vectors, labels = gaussian_classes(400, 600, 2, spread=8)
    assert np.mean(softmax(fitted.logits(vectors)).argmax(1) == labels) > plain.score(vectors, labels) + 0.05


def fit_to_counts(name, counts):
    """The probabilities and labels of new rows, and the validation, after a fit to so many rows of each class."""
    vectors, labels = gaussian_classes(400, 600, 1, spread=12)
    rows = np.concatenate([np.flatnonzero(labels == label)[:count] for label, count in enumerate(counts)])
    folds = np.concatenate([np.arange(count) % 5 if count > 1 else [-1] for count in counts])
    fitted, validation = fit_classifier(name, vectors[rows].clip(0), labels[rows], folds, None)
    vectors, labels = gaussian_classes(400, 600, 2, spread=12)
    is_known = labels < len(counts)
    return softmax(np.array([fitted.logits(row) for row in vectors[is_known].clip(0)])), labels[is_known], validation


@pytest.mark.parametrize("name", ["linear", "logistic", "knn", "exp-chi2"])
@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (20, 1), (10, 10, 10, 1)])
def test_a_class_of_one_row_is_learned(name, counts):
    probabilities, labels, _ = fit_to_counts(name, counts)
    recalls = [np.mean(probabilities[labels == label].argmax(1) == label) for label in range(len(counts))]
    assert min(recalls) > 0.8


def test_holding_out_only_one_class_gives_no_accuracy():
    assert fit_to_counts("linear", (20, 1))[2].accuracy is None


def test_a_single_neighbour_claims_no_certainty():
    assert fit_to_counts("knn", (1, 1, 1, 1))[0].max() < 0.7


def test_few_rows_of_measurements_keep_no_trace_of_their_units():
    vectors = np.random.default_rng(0).normal(size=(4, 40))
    [(_, plain)] = Standardised(vectors, None).blocks()
    [(_, rescaled)] = Standardised(vectors * np.geomspace(1e-3, 1e3, 40), None).blocks()
    np.testing.assert_allclose(plain, rescaled)


@pytest.mark.parametrize("name", ["linear", "knn"])
def test_memory_does_not_grow_with_rows_times_classes(name):
    random = np.random.default_rng(0)
    labels = np.arange(10_000) % 2000
    centres = random.normal(size=(2000, 64))
    vectors = (centres[labels] + 0.3 * random.normal(size=(10_000, 64))).astype(np.float32)
    tracemalloc.start()
    classifier, validation = fit_classifier(name, vectors, labels, np.arange(10_000) // 2000, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6 and validation.accuracy > 0.95
    assert softmax(classifier.logits(centres[1234])).argmax() == 1234
