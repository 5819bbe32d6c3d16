"""The rows of feature files with the most suspect label first, by each of cleanlab's ways.

python label_issues.py OUT.json FEATURES.npz...
"""

import json
import sys
from pathlib import Path

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler, normalize


def rankings(path):
    file = np.load(path)
    labels = np.unique(file["label"], return_inverse=True)[1]
    vectors = normalize(StandardScaler().fit_transform(file["features"]) * file["emphasis"])
    classifiers = {f"logistic, C={c}": LogisticRegression(alpha=1 / c, max_iter=1000) for c in (1, 10)}
    classifiers["10 neighbours"] = KNeighborsClassifier(10, metric="cosine")
    for name, classifier in classifiers.items():
        probabilities = cross_val_predict(classifier, vectors, labels, cv=5, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            scores = get_label_quality_scores(labels, probabilities, method=method)
            yield f"{name}, {method}", np.argsort(scores, kind="stable").tolist()


Path(sys.argv[1]).write_text(json.dumps([dict(rankings(path)) for path in sys.argv[2:]]))
