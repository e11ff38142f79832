"""Each quick way to predict agrees with its plain twin."""

import io
import time

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import solve_triangular
from sklearn.metrics.pairwise import nan_euclidean_distances

from deepwarp import DeepGPRegressor, kernels
from deepwarp.analysis.effects import MAX_PERMUTED, permutation_importance
from deepwarp.core import correlations
from deepwarp.core.conditional import whitening
from deepwarp.core.kernels import HiddenLayer, HiddenUnit, Kernel, LaplaceProduct
from deepwarp.core.kernels.stationary import MaternMixture
from deepwarp.core.parameters import Positive
from deepwarp.data.columns.imputation import _partial_distances
from deepwarp.data.columns.typed_rows import read_typed
from deepwarp.data.validation import as_table
from deepwarp.estimators.trained import fitted_of
from deepwarp.predictive import interpolation
from deepwarp.runtime import progress
from deepwarp.runtime.backend import on_numpy

RNG = np.random.default_rng(0)
MIXTURE = MaternMixture([0.7, 1.3, 2.0], 1.2, 0.3)
UNITS = (
    HiddenUnit(RNG.normal(size=3), Positive(0.8), "arcsinh", 1.5, (0, 2), (1.0, 0.5)),
    HiddenUnit(RNG.normal(size=4), Positive(1.1), "tanh", 1.0, (1,), (0.7,), ((0.0,), (1.0,))),
)


@pytest.mark.parametrize(
    "kernel",
    [
        MIXTURE,
        kernels.RationalQuadratic([1.5], columns=[1]),
        kernels.Matern12(1.0).replace(groups=(0, 1, 1)).for_inputs(3),
        HiddenLayer(MIXTURE, UNITS),
        MIXTURE + LaplaceProduct(Positive(0.5), Positive(2.0), (0.2, 0.3, 0.5)),
    ],
)
def test_a_kernel_against_fixed_rows_has_the_values_and_differences_of_its_formula(kernel):
    b, alpha = RNG.normal(size=(9, 3)), RNG.normal(size=9)
    a = np.vstack([RNG.normal(size=(4, 3)), b[:1]])
    with on_numpy():
        (k, differentiate), plain = kernel.against(b, alpha)(a), Kernel.gram(kernel, a[:4], b)
        np.testing.assert_allclose(k[:4], plain.value, atol=1e-12)
        np.testing.assert_allclose(k[4, 0], kernel.diagonal(b)[0], rtol=1e-14)
        np.testing.assert_allclose(
            differentiate()[:4], plain.differentiate()(alpha[None], 1), atol=1e-7
        )
        assert np.isfinite(differentiate()).all()


def test_the_default_kernel_in_place_is_the_sum_of_its_two_parts():
    r2 = np.append(0, RNG.exponential(3, 20))
    with on_numpy():
        plain = 1.2 * correlations.matern52(r2) + 0.3 * correlations.matern12(r2)
        np.testing.assert_allclose(MIXTURE.covariance(r2), plain, rtol=1e-13)


def test_block_substitution_is_a_triangular_solve():
    root, rows = np.linalg.cholesky(np.cov(RNG.normal(size=(300, 400)))), RNG.normal(size=(5, 300))
    np.testing.assert_allclose(
        whitening(root)(rows), solve_triangular(root, rows.T, lower=True).T, atol=1e-10
    )


def test_distances_with_gaps_are_scikit_learns():
    a, b = (np.where(RNG.random((n, 4)) < 0.4, np.nan, RNG.normal(size=(n, 4))) for n in (20, 30))
    np.testing.assert_allclose(
        _partial_distances(a, b), nan_euclidean_distances(a, b, squared=True), atol=1e-12
    )


@pytest.fixture(scope="module")
def mixed():
    x = pd.DataFrame(
        {"x": RNG.random(30), "n": range(30), "kind": [*"abc"] * 10, "on": [True, False] * 15}
    )
    return DeepGPRegressor(n_members=0, time=None).fit(x, np.exp(x.x + RNG.normal(0, 0.2, 30))), x


def test_typed_rows_read_as_parsed_ones_and_others_are_left_to_the_parser(mixed):
    encoding, x = (
        fitted_of(mixed[0]).encoding,
        mixed[1].assign(x=lambda own: own.x.mask(own.n == 1)),
    )
    np.testing.assert_equal(
        read_typed(encoding, x, by_name=True), encoding.read(as_table(x, "X", ()))
    )
    for odd in (x.assign(kind="A "), x.assign(x="1,5"), x.assign(x=np.inf), x.iloc[:, ::-1], x[:0]):
        assert read_typed(encoding, odd, by_name=True) is None


def test_a_distribution_is_indexed_as_an_array_of_its_rows(mixed):
    whole = mixed[0].predict_dist(mixed[1])
    for rows in (3, -1, slice(2, 9, 3), [5, 1], whole.mean() > 1.5):
        for ask in (
            lambda d: d.mean(),
            lambda d: d.model_var(),
            lambda d: d.interval()[1],
            lambda d: d.cdf(2),
        ):
            assert np.shape(ask(whole[rows])) == np.shape(ask(whole)[rows])
            np.testing.assert_allclose(ask(whole[rows]), ask(whole)[rows], rtol=1e-6)
    assert whole[3].pdf(np.arange(1, 8)).shape == (7,) and whole[3].rvs(4).shape == (4,)
    assert len(list(whole[:3])) == 3
    for bad in (30, (1, 2), slice(0)):
        with pytest.raises(IndexError):
            whole[bad]


def test_one_row_of_several_outputs_keeps_its_outputs():
    x = RNG.random((20, 1))
    whole = DeepGPRegressor(n_members=0).fit(x, RNG.normal(np.c_[x, -x], 0.1)).predict_dist(x)
    np.testing.assert_allclose(whole[4].interval(0.9), np.array(whole.interval(0.9))[:, 4])


@pytest.mark.parametrize("column", range(3))
def test_interpolated_imputations_give_what_all_of_them_do(column, monkeypatch):
    """The first input acts smoothly, the second as a wave, and the third not at all."""
    rng = np.random.default_rng(1)
    x, new = rng.random((520, 3)), rng.random((40, 3))
    y = rng.normal(3 * x[:, 0] ** 2 + np.sin(14 * x[:, 1]), 0.2)
    model, new[1:, column] = DeepGPRegressor(n_members=0, effort="fast").fit(x, y), np.nan
    assert interpolation.pays(fitted_of(model).posterior)
    quick = model.predict_dist(new)
    quick = np.array([quick.mean(), quick.std(), *quick.interval()])
    monkeypatch.setattr(interpolation, "pays", lambda _: False)
    plain = model.predict_dist(new)
    np.testing.assert_array_less(
        np.abs(quick - [plain.mean(), plain.std(), *plain.interval()]) / plain.std(), 0.08
    )


def test_one_thread_and_several_predict_the_same(mixed, monkeypatch):
    rows, found = mixed[1].sample(1500, replace=True, random_state=0), []
    for count in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        found.append(mixed[0].predict_dist(rows).interval())
    np.testing.assert_array_equal(*found)


def test_a_wide_tables_important_columns_are_found_through_their_groups():
    x, calls = RNG.normal(size=(30, 20 * MAX_PERMUTED)), []

    def errors(copies):
        calls.append(len(copies))
        return np.abs((copies - x)[..., [7, 2000]] @ [2, 1])

    importance = permutation_importance(errors, x, x, 0).mean(axis=0)
    assert np.flatnonzero(importance).tolist() == [7, 2000] and sum(calls) == 2 * MAX_PERMUTED + 1


def test_a_clock_shows_on_a_terminal_only_once_the_work_has_lasted(monkeypatch):
    monkeypatch.setattr("sys.stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    monkeypatch.setattr(progress, "DELAY", 3600)
    with progress.clock("Brief"):
        pass
    monkeypatch.setattr(progress, "DELAY", 0)
    with progress.clock("Long"), progress.clock("Inner"):
        while not terminal.getvalue():
            time.sleep(0.01)
    assert (
        terminal.getvalue().split()[:2] == ["Long:", "00:00"] and "Inner" not in terminal.getvalue()
    )
