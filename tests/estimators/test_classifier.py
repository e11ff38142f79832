import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import small_classifier, unequal_weights, wave
from scipy.special import softmax
from sklearn.base import clone
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepwarp import DeepGPClassifier, load

NAMES = np.array(["high", "low", "middle"])


def labelled(n, seed):
    """Rows, their labels and the true probabilities."""
    x, signal = wave(n, seed, noise=0)
    p = softmax(np.column_stack([3 * signal, -3 * signal, np.ones(n)]), axis=1)
    chosen = (np.random.default_rng(9 + seed).random((n, 1)) > p.cumsum(axis=1)).sum(axis=1)
    return x, NAMES[chosen], p


@pytest.mark.parametrize("last_layer", ["gps", "flows"])
def test_probabilities_are_near_the_true_ones(last_layer, tmp_path):
    (x, y, _), (new, _, truth) = labelled(600, 0), labelled(300, 1)
    small_classifier(last_layer=last_layer).fit(x, pd.Series(y, name="kind")).save(
        tmp_path / "m.dw"
    )
    model = load(tmp_path / "m.dw")
    assert np.abs(model.predict_proba(new) - truth).mean() < 0.06
    assert np.mean(model.predict(new) == NAMES[truth.argmax(axis=1)]) > 0.85
    assert (list(model.classes_), model.target_name_) == (list(NAMES), "kind")
    known, unknown = model.predict_proba([[0.8, 0], [np.nan, 0]])[:, 0]
    assert known > 0.75 and 0.2 < unknown < 0.55


@pytest.mark.parametrize(
    ("y", "message"),
    [(["a"] * 3, "only one class"), (["a", None, "b"], "row 1"), ([0.5, 1.2, 3], "continuous")],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        small_classifier().fit([[1], [2], [3]], y)


@pytest.mark.slow
@parametrize_with_checks(
    [small_classifier(n_layers=1, max_iter=100)], expected_failed_checks=unequal_weights
)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_check(estimator, check):
    check(estimator)


def test_a_clone_and_a_pickle_give_the_same_probabilities():
    x, y, _ = labelled(60, 0)
    model = DeepGPClassifier(random_state=0).fit(x, y)
    for copy in (clone(model).fit(x, y), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(x), model.predict_proba(x))
