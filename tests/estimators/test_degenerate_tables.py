"""The tables keep to the shapes of `fits`, so that few of them need compiling."""

import re

import numpy as np
import pytest
from fits import FITS, unfitted
from hypothesis import given, settings
from hypothesis import strategies as st
from marks import slow, slow_except
from odd_tables import FORMS, TWISTS, outcome, table
from scipy.spatial.distance import pdist

KINDS = ["regressor", "classifier", "collapsed", "lvm"]
RESHAPING = ["one row", "two rows", "some gaps", "mostly gaps", "empty column", "all constant"]
USUAL = [name for name in TWISTS if name not in RESHAPING]


# What must be refused, by whom, and in which words. Every other table must be fitted.
REFUSED = {
    "infinite input": (KINDS, "inf"),
    "no rows": (KINDS, "0 sample|no rows"),
    "missing target": (["regressor", "collapsed"], "NaN at row 0"),
    "constant target": (["classifier"], "one class"),
    "target of zeros": (["classifier"], "one class"),
    "tiny target": (["classifier"], "one class"),
    "far from zero": (["classifier"], "one class"),
    "one row": (["classifier", "lvm"], "one class|constant"),
    "all constant": (["lvm"], "constant"),
    "empty column": (["lvm"], "no value at all"),
}


def awkward(kind, twists, form="array", seed=0):
    return table(twists, form, seed, FITS[kind][2][0].shape, labels=kind == "classifier")


def is_quick(kind, twist):
    """`make test` has every refusal, and the regressor's fits that need no program of their own."""
    if kind in REFUSED.get(twist, [()])[0]:
        return True
    return kind == "regressor" and twist not in ("mostly gaps", "empty column")


def is_unusable(kind, x, y):
    x, y = np.asarray(x, float), np.asarray(y, float)
    if not len(x) or np.isinf(x).any():
        return True
    if kind == "lvm":
        return not np.ptp(x, axis=0).any()
    return len(np.unique(y)) < 2 if kind == "classifier" else not np.isfinite(y).all()


@pytest.mark.parametrize(
    ("kind", "twist"),
    [
        (kind, twist) if is_quick(kind, twist) else slow(kind, twist)
        for kind in KINDS
        for twist in TWISTS
        if twist in USUAL or kind == "regressor" or kind in REFUSED.get(twist, [()])[0]
    ],
)
def test_each_awkward_table_is_fitted_or_refused_as_it_must_be(kind, twist):
    refusal = outcome(unfitted(kind), *awkward(kind, [twist]))
    kinds, words = REFUSED.get(twist, ([], ""))
    assert re.search(words, refusal or "fitted") if kind in kinds else refusal is None


@pytest.mark.parametrize("kind", slow_except(KINDS, "regressor"))
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(
    twists=st.sets(st.sampled_from(USUAL), min_size=2, max_size=3),
    form=st.sampled_from(list(FORMS)),
    seed=st.integers(0, 1000),
)
def test_only_a_table_that_cannot_be_used_is_refused(kind, twists, form, seed):
    data = awkward(kind, twists, form, seed)
    assert (outcome(unfitted(kind), *data) is not None) == is_unusable(kind, *data)


def test_too_few_paths_for_honest_intervals_are_mentioned():
    with pytest.warns(UserWarning) as caught:
        unfitted("collapsed", n_predict_samples=1).fit(*FITS["collapsed"][2])
    assert any("far too narrow" in str(warning.message) for warning in caught)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_rows_a_hair_apart_get_distinct_inducing_points():
    rng = np.random.default_rng(0)
    x = np.arange(200.0)[:, None] % 5 + 1e-8 * rng.standard_normal((200, 2))
    model = unfitted("regressor", max_iter=1, learning_rate=1e-12)
    model.fit(x, x[:, 0] + 0.1 * rng.standard_normal(200))
    assert pdist(model.model_.layers[0].inducing).min() > 1e-3
