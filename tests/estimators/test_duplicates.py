"""How copied rows count. `test_defaults` has what the default model makes of them."""

import numpy as np
import pandas as pd
import pytest
from fits import FITS, unfitted
from helpers import small, wave
from marks import slow

from deepwarp.analysis.splits import at_random
from deepwarp.data.dataset import (
    deduplicate_samples,
    independent_share,
    merge_duplicates,
    replicate_groups,
)
from deepwarp.data.observations import Observations

X, Y = wave(60, noise=0.5)
ROWS, RNG = np.arange(60), np.random.default_rng(0)
PASTED = {
    "three times": np.tile(ROWS, 3),
    "fifty times": np.tile(ROWS, 50),
    "a few rows, often": np.r_[ROWS, np.tile(ROWS[:10], 9)],
    "resampled": np.r_[ROWS, RNG.integers(60, size=90)],
}


@pytest.mark.parametrize("digits", [0, 9])
@pytest.mark.parametrize("how", PASTED)
def test_a_duplicated_row_is_one_observation(how, digits):
    rows = PASTED[how]
    np.testing.assert_allclose(
        np.bincount(rows, independent_share(X[rows], Y.round(digits)[rows])), 1
    )


def test_a_duplicate_that_went_through_float32_is_one_observation():
    x, y = (np.concatenate([a, a.astype(np.float32)]) for a in (X, Y))
    assert independent_share(x, y).sum() < 65


@pytest.mark.parametrize("count", [2, 5, 25])
def test_replicates_that_agree_by_chance_all_count(count):
    x, signal = (a.repeat(count, axis=0) for a in wave(60, noise=0))
    y = np.round(signal + np.random.default_rng(1).normal(0, 0.6, len(x)))
    np.testing.assert_array_equal(independent_share(x, y), 1)
    np.testing.assert_allclose(independent_share(np.tile(x, (3, 1)), np.tile(y, 3)), 1 / 3)


def test_a_few_settings_with_many_equal_observations_are_believed():
    rows = np.repeat(ROWS[:4], 100)
    assert independent_share(X[rows], Y[rows]).sum() == pytest.approx(100)


def test_weights_keep_their_proportions_and_make_no_observations():
    weight = RNG.uniform(0.2, 1.8, 60)
    np.testing.assert_array_equal(independent_share(X, Y, weight / weight.mean() - 1e-9), 1)
    np.testing.assert_allclose(independent_share(X, Y, 1000 * weight), 60 / (1000 * weight.sum()))


def test_merged_rows_keep_their_precision():
    x, y = np.array([[0.0], [1], [0], [0], [1]]), np.array([5.0, 6, 5, 7, 6])
    std = np.sqrt([[1.0], [2], [3], [1], [0]])
    rows, _, held_out = merge_duplicates(
        Observations(x, y[:, None], np.array([1.0, 1, 3, 1, 1]), None, std)
    )
    assert (list(rows.y[:, 0]), list(rows.weight), list(held_out)) == (
        [5, 6, 7],
        [4, 2, 1],
        [0.25, 1, 1],
    )
    np.testing.assert_allclose(rows.std[:, 0] ** 2 / rows.weight, [0.5, 0, 1])


@pytest.mark.parametrize("share", [None, 0.2])
def test_a_held_out_row_takes_along_all_with_its_inputs(share):
    rows = PASTED["resampled"]
    split = at_random(replicate_groups(pd.DataFrame(X[rows])), share, 0)
    for train, test in split.folds:
        assert len(train) + len(test) == len(rows) and not np.isin(rows[test], rows[train]).any()


@pytest.mark.parametrize("column", [list("abcdefghij") * 6, [1.0, 2.0, 3.0] * 20])
def test_settings_that_cannot_predict_one_another_are_split_by_row(column):
    assert list(replicate_groups(pd.DataFrame({"input": column, "constant": 1}))) == list(range(60))


def test_ties_of_rare_events_all_count():
    x, y = RNG.integers(400, size=(1000, 1)), RNG.poisson(0.05, 1000)
    np.testing.assert_array_equal(independent_share(1.0 * x, 1.0 * y), 1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["regressor", slow("classifier"), slow("collapsed"), "lvm"])
def test_every_estimator_learns_as_much_from_a_duplicated_table_as_from_one(name):
    data = FITS[name][2]
    once, thrice = (unfitted(name).fit(*(np.concatenate([a] * n) for a in data)) for n in (1, 3))
    assert thrice.lower_bound_ == pytest.approx(once.lower_bound_, rel=0.1, abs=5)
    for layer in getattr(thrice, "layers_", ()):
        np.testing.assert_allclose(layer.mean, np.tile(layer.mean[:64], (3, 1)), atol=1e-6)


def test_samples_of_a_few_codes_repeat_by_chance():
    assert len(deduplicate_samples(1.0 * RNG.integers(3, size=(500, 3)))) == 500


def test_under_a_known_noise_a_weight_is_a_precision():
    x, y = wave(30)
    shape = {"n_layers": 1, "n_inducing": "auto", "n_members": 1, "max_iter": 200}
    weighted = small(noise=0.2, **shape).fit(x, y, np.full(30, 4))
    precise = small(noise=0.1, **shape).fit(x, y)
    np.testing.assert_allclose(
        *(m.predict(X, True, noise=False) for m in (weighted, precise)), 1e-6
    )
