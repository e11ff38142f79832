"""How good class probabilities are, and simple models to hold them against."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from deepwarp.arrays import Floats, Ints
from deepwarp.data.scaling import Scaling

_UNKNOWN = 1e-3  # the probability that counts for a class which training did not have


def positions(classes: Iterable[object], labels: Iterable[object]) -> Ints:
    """Each label's place among the classes, by its text, or -1."""
    return pd.Index(list(map(str, classes))).get_indexer(list(map(str, labels)))


def by_row(probabilities: Floats, truth: Ints) -> pd.DataFrame:
    right = truth[:, None] == np.arange(probabilities.shape[1])
    given = np.where(truth < 0, _UNKNOWN, np.sum(probabilities * right, axis=1))
    brier = np.sum((probabilities - right) ** 2, axis=1) + (truth < 0)
    scores = {"log_loss": -np.log(np.maximum(given, 1e-15)), "brier": brier}
    return pd.DataFrame(scores | {"accuracy": probabilities.argmax(axis=1) == truth})


def baselines(x: Floats, truth: Ints, x_new: Floats) -> dict[str, Floats]:
    """The probabilities of logistic regression, and the classes' shares."""
    scaling = Scaling.of(x)
    line = LogisticRegression(max_iter=1000).fit(scaling.apply(x), truth)
    shares = np.tile(np.bincount(truth) / len(truth), (len(x_new), 1))
    return {
        "linear": line.predict_proba(np.clip(scaling.apply(x_new), -1e9, 1e9)),
        "average": shares,
    }
