import numpy as np
import pytest
from sklearn.linear_model import Ridge as Theirs

from deepwarp.models.linear import Factors, Ridge
from deepwarp.predictive.latent.imputation import HeldOutErrors, ViewStack


@pytest.mark.parametrize("n_inputs", [5, 40])
def test_each_cell_is_what_a_ridge_without_its_row_and_column_gives(n_inputs):
    rng = np.random.default_rng(0)
    table, inputs = 3 + rng.normal(size=(15, n_inputs + 2)), np.arange(n_inputs)
    rows, own = table[[4, 9]] + rng.normal(size=(2, n_inputs + 2)), np.array([4, 9])
    columns = np.array([0, 3, n_inputs + 1])
    ours = Ridge(table, inputs, np.ones((15, 1))).predictor(rows, own)(columns, 0.3)
    centred = table[:, inputs] - table[:, inputs].mean(axis=0)
    penalty = 0.3 * np.sum(centred**2) / min(centred.shape)
    for row, place, found in zip(rows, own, ours, strict=True):
        for column, cell in zip(columns, found, strict=True):
            rest, others = np.delete(table, place, axis=0), inputs[inputs != column]
            fit = Theirs(penalty).fit(rest[:, others], rest[:, column])
            assert cell == pytest.approx(fit.predict(row[None, others])[0])


def test_a_new_row_gets_the_ridge_of_all_rows():
    rng = np.random.default_rng(0)
    table, row = rng.normal(size=(15, 7)), rng.normal(size=(1, 7))
    table -= table.mean(axis=0)
    ours = Ridge(table, np.arange(6), np.ones((15, 1))).predictor(row, np.array([-1]))
    theirs = Theirs(np.sum(table[:, :6] ** 2) / 6).fit(table[:, :6], table[:, 6])
    assert ours(np.array([6]), 1.0)[0] == pytest.approx(theirs.predict(row[:, :6]))


def test_wide_noise_is_not_predicted_from_the_other_rows_adding_up_to_it():
    table, own = np.random.default_rng(0).normal(size=(20, 500)), np.arange(20)
    table -= table.mean(axis=0)
    guess = Ridge(table, np.arange(499), np.ones((20, 1))).predictor(table, own)
    assert np.mean((guess(np.arange(500), 1e-4) - table) ** 2) > 1


def test_sparse_factors_come_close_to_knowing_the_signal_and_leave_noise_alone():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(100, 3)) @ (rng.normal(size=(3, 200)) * (rng.random((3, 200)) < 0.3))
    noise = rng.uniform(0.3, 1, 200)
    y, hidden = signal + noise * rng.normal(size=signal.shape), rng.random(signal.shape) < 0.2
    model = Factors.of(cells := np.where(hidden, np.nan, y), [np.arange(200)], 60)
    guess = model.predict(cells)
    assert np.mean((guess - y)[hidden] ** 2) < 1.05 * np.mean((signal - y)[hidden] ** 2)
    assert guess[:, ~signal.any(axis=0)].std() < 0.05  # least squares would give 0.13
    assert np.corrcoef(model.noise, noise**2)[0, 1] > 0.9


def test_a_blend_has_the_weights_of_least_variance_and_each_columns_own_spread():
    rng, spread = np.random.default_rng(0), np.array([1.0, 3.0])
    columns = np.arange(20_000) % 2
    errors = rng.normal(size=(20_000, 2)) * [1, 2] * spread[columns, None]
    errors = np.c_[errors, 2 * errors[:, 0] + errors[:, 1]]  # of no use
    blend = ViewStack.of(
        [HeldOutErrors(errors, np.full(20_000, 2.0), np.arange(20_000) // 50, columns)], 2
    )
    np.testing.assert_allclose(blend.weights, [0.8, 0.2, 0], atol=0.02)
    np.testing.assert_allclose(2 * blend.variance_factor, 0.8 * spread**2, rtol=0.05)
