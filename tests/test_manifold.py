"""The `embed-manifold` stage, on simulated clusters."""

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist, squareform
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.manifold._t_sne import _joint_probabilities, _kl_divergence

from matcli.classifiers.neighbour_index import NeighbourIndex
from matcli.errors import InputError
from matcli.io.models import read_model
from matcli.manifold import tsne
from matcli.manifold.affinities import affinities
from matcli.manifold.forces import attraction, repulsion
from matcli.manifold.model import load_manifold
from matcli.stages.embed_manifold import embed_manifold
from matcli.stages.evaluate import evaluate
from matcli.stages.info import info
from tests.support import modules_loaded_by, rows_of

NAMES = ["b", "</script><img src=x>", "$a_{$", "c"]


def clusters(path, seed, count=60, shift=0):
    """Four classes in a row, in the order of NAMES."""
    labels = np.arange(4 * count) % 4
    vectors = np.random.default_rng(seed).normal(size=(len(labels), 20))
    vectors[:, 0] += 9 * labels
    vectors[:, 1] += shift
    np.savez(path, features=vectors, label=np.array(NAMES)[labels])
    return path


def positions(table):
    return np.array([[row["x"], row["y"]] for row in rows_of(table)], float)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    root = tmp_path_factory.mktemp("manifold")
    embed_manifold(clusters(root / "f.npz", 0), root / "f.csv", save=root / "m.safetensors", plot=root / "m.html")
    return root


def test_neighbours_are_exact():
    rows, others = np.random.default_rng(0).normal(size=(2, 700, 9)).astype(np.float32)
    (numbers, distances), expected = NeighbourIndex(others).nearest(rows, 5), cKDTree(others).query(rows, 5)
    assert (numbers == expected[1]).mean() > 0.999 and np.allclose(distances, expected[0], atol=1e-4)


def test_new_points_join_their_class_and_move_no_old_one(fitted, tmp_path):
    files = [fitted / "f.npz", clusters(tmp_path / "new.npz", 1, 25), clusters(tmp_path / "odd.npz", 2, 5, shift=12)]
    loaded = modules_loaded_by("embed-manifold", *files, "-m", fitted / "m.safetensors", "-o", tmp_path / "all.csv")
    assert not loaded & {"torch", "sklearn"}
    old, every, rows = positions(fitted / "f.csv"), positions(tmp_path / "all.csv"), rows_of(tmp_path / "all.csv")
    assert np.allclose(every[:240], old, atol=2e-4)
    assert np.mean(cKDTree(old).query(every[240:340])[1] % 4 == np.arange(100) % 4) > 0.97
    assert all(row["nearest"] == row["label"] for row in rows[:340])
    assert sum(row["novel"] == "yes" for row in rows[240:340]) <= 5
    assert all(row["novel"] == "yes" for row in rows[340:])


def test_affinities_are_those_of_scikit_learn():
    points = np.random.default_rng(0).normal(size=(61, 5)).astype(np.float32)
    expected = squareform(_joint_probabilities(cdist(points, points, "sqeuclidean"), 20, 0))
    assert np.allclose(affinities(points, 20).toarray(), expected, rtol=0.01, atol=1e-7)


@pytest.mark.parametrize(("spread", "tolerance"), [(1e-4, 0.01), (1, 0.01), (10, 0.12)])
def test_the_forces_are_the_exact_gradient_of_scikit_learn(spread, tolerance):
    random = np.random.default_rng(0)
    probabilities = affinities(random.normal(size=(500, 5)).astype(np.float32), 10)
    layout = random.normal(0, spread, (500, 2)).astype(np.float32)
    _, gradient = _kl_divergence(layout.ravel().astype(float), squareform(probabilities.toarray()), 1, 500, 2)
    pulls = [attraction(probabilities, *layout.T.copy(), rows) for rows in (slice(0, 123), slice(123, 500))]
    push = repulsion(layout)
    error = np.concatenate(pulls) + push + gradient.reshape(-1, 2) / 4
    assert np.linalg.norm(error) < tolerance * np.linalg.norm(push)


def test_digits_keep_their_neighbours_and_those_left_out_of_the_layout_join_them(tmp_path, monkeypatch):
    monkeypatch.setattr(tsne, "_MAX_LANDMARKS", 1000)
    vectors, labels = load_digits(return_X_y=True)
    np.savez(tmp_path / "f.npz", features=vectors)
    embed_manifold(tmp_path / "f.npz", tmp_path / "p.csv")
    points = positions(tmp_path / "p.csv")
    assert trustworthiness(vectors, points, n_neighbors=10) > 0.98
    assert np.mean(labels[cKDTree(points).query(points, 2)[1][:, 1]] == labels) > 0.96


def test_a_point_gets_the_same_place_alone_and_a_strange_one_stays_on_the_layout(fitted):
    manifold = load_manifold(read_model(fitted / "m.safetensors", ""))
    vectors = np.random.default_rng(0).normal(size=(60, 20)) * np.geomspace(1, 1000, 60)[:, None]
    together = manifold.place(vectors).positions
    alone = [manifold.positions(manifold.projection(vector[None]))[0] for vector in vectors]
    assert np.allclose(alone, together, atol=1e-3)
    assert cKDTree(positions(fitted / "f.csv")).query(together)[0].max() < 0.3


@pytest.mark.parametrize("vectors", [np.arange(8.0)[:, None], np.repeat(np.eye(2), 100, axis=0)], ids=["few", "copies"])
def test_degenerate_features_are_laid_out(vectors, tmp_path):
    np.savez(tmp_path / "f.npz", features=vectors)
    embed_manifold(tmp_path / "f.npz", tmp_path / "p.csv")
    points = positions(tmp_path / "p.csv")
    assert np.isfinite(points).all() and len(np.unique(points, axis=0)) == len(np.unique(vectors, axis=0))


@pytest.mark.parametrize("method", ["mlp", "parametric"])
def test_a_perceptron_separates_classes_is_saved_and_draws_a_mosaic(method, fitted, tmp_path, monkeypatch):
    monkeypatch.setattr("matcli.manifold.perceptron_fitting._HIDDEN_WIDTHS", (64, 64, 128))
    model = tmp_path / "m.safetensors"
    embed_manifold(fitted / "f.npz", tmp_path / "p.csv", method=method, save=model, plot=tmp_path / "m.png")
    embed_manifold(fitted / "f.npz", tmp_path / "again.csv", model=model)
    points = positions(tmp_path / "p.csv")
    assert np.allclose(positions(tmp_path / "again.csv"), points, atol=2e-4)
    assert np.mean(cKDTree(points).query(points, 2)[1][:, 1] % 4 == np.arange(240) % 4) > 0.97
    assert np.asarray(Image.open(tmp_path / "m.png").convert("RGB")).std() > 10


def test_its_order_sorts_the_confusion_matrix(fitted, tmp_path):
    (tmp_path / "p.csv").write_text("label,pred\n" + "".join(f"{name},{name}\n" for name in NAMES))
    metrics = evaluate(tmp_path / "p.csv", tmp_path / "m.json", order=fitted / "m.safetensors")
    assert metrics["classes"] == info(fitted / "m.safetensors", tmp_path / "i.json")["order"]
    assert metrics["classes"] in (NAMES, NAMES[::-1])


def test_class_names_stay_text_in_the_page(fitted, open_page):
    page = open_page(fitted / "m.html")
    assert sorted(page.locator("#filters label span:not(.swatch)").all_inner_texts()) == sorted(NAMES)
    page.click("#next-photo")
    page.click("#next-photo")
    assert page.inner_text("#tip figcaption").splitlines() == [NAMES[1], "Row 2 of the table"]
    assert page.locator("img").count() == 0


def test_other_features_are_refused(fitted, tmp_path):
    np.savez(tmp_path / "f.npz", features=np.ones((9, 7)))
    with pytest.raises(InputError, match=r"7 features.*takes 20"):
        embed_manifold(tmp_path / "f.npz", tmp_path / "p.csv", model=fitted / "m.safetensors")
    with pytest.raises(InputError, match="all the features are the same"):
        embed_manifold(tmp_path / "f.npz", tmp_path / "p.csv")
