"""The tables keep to the shapes of `fits`, so that few of them need compiling."""

import numpy as np
import pytest
from awkward import FORMS, TWISTS, outcome, table
from fits import FITS, unfitted
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from deepwarp.core.inducing import inducing_points

KINDS = ["regressor", "classifier", "collapsed", "lvm"]
RESHAPING = ["one row", "two rows", "some gaps", "mostly gaps", "empty column", "all constant"]
USUAL = [name for name in TWISTS if name not in RESHAPING]


def tried(kind, twists, form="array", seed=0):
    data = table(twists, form, seed, FITS[kind][2][0].shape, labels=kind == "classifier")
    return outcome(unfitted(kind), *data)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    twists=st.sets(st.sampled_from(USUAL), min_size=1, max_size=3),
    form=st.sampled_from(list(FORMS)),
    seed=st.integers(0, 1000),
)
def test_an_awkward_table_gives_a_sensible_answer_or_a_clear_error(kind, twists, form, seed):
    refusal = tried(kind, twists, form, seed)
    assert refusal is None or len(refusal.split()) > 5


@pytest.mark.parametrize("kind", KINDS)
def test_what_breaks_a_cholesky_factor_elsewhere_is_fitted(kind):
    for twist in ("copied rows", "rows 1e-8 apart", "unlike scales", "huge inputs", "one spike"):
        assert tried(kind, [twist]) is None, twist


def test_too_few_paths_for_honest_intervals_are_mentioned():
    with pytest.warns(UserWarning) as caught:
        unfitted("collapsed", n_predict_samples=1).fit(*FITS["collapsed"][2])
    assert any("far too narrow" in str(warning.message) for warning in caught)


@pytest.mark.filterwarnings("error")
def test_rows_a_hair_apart_get_distinct_inducing_points():
    rng = np.random.default_rng(0)
    x = np.arange(60.0)[:, None] % 5 + 1e-8 * rng.standard_normal((60, 2))
    assert pdist(inducing_points(x, 12, rng)).min() > 1e-3
