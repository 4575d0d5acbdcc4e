"""Fit imodels' HSTreeClassifierCV for `benchmarks.classifying`, in an environment of its own.

imodels 3.0.4 needs scikit-learn older than 1.10. This script imports nothing from the project. It
reads pickled requests from standard input, and writes each pickled result to standard output.
"""

import pickle
import sys
from contextlib import redirect_stdout
from typing import Any

import imodels
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier


def predict_probabilities(tree_count: int, seed: int, X: Any, y: Any, X_test: Any) -> Any:
    """Return the probabilities of a shrunk tree or forest, or None if imodels rejects the data."""
    if tree_count == 1:
        estimator = DecisionTreeClassifier(random_state=seed)
    else:
        estimator = RandomForestClassifier(tree_count, random_state=seed)
    try:
        return imodels.HSTreeClassifierCV(estimator).fit(X, y).predict_proba(X_test)
    except ValueError:  # a class is missing from a fold
        return None


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        with redirect_stdout(sys.stderr):
            result = predict_probabilities(*pickle.load(sys.stdin.buffer))
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()
