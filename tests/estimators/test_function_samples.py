from copy import deepcopy

import numpy as np
import pytest
from helpers import DATA, simulator, small, wave
from marks import slow
from scipy import stats

from deepwarp import DeepGPRegressor, load

X, Y = wave()
NEW = np.vstack([wave(6, seed=1)[0], [[3.0, 3.0], [3.1, 3.0]]])


def agree(draws, dist):
    """Within four standard errors in the mean, and 15% in the spread."""
    error = (draws.mean(axis=-1) - dist.mean()) / dist.std() * draws.shape[-1] ** 0.5
    np.testing.assert_array_less(np.abs(error), 4)
    np.testing.assert_allclose(draws.std(axis=-1), dist.std(), rtol=0.15)


def test_functions_agree_with_the_distribution_and_with_themselves(fitted):
    agree(fitted.sample_functions(600, random_state=0)(NEW), fitted.predict_dist(NEW, noise=False))
    functions = fitted.sample_functions(20, random_state=0)
    np.testing.assert_allclose(functions(NEW[::-1][:3]), functions(NEW)[::-1][:3], atol=1e-9)


@pytest.mark.slow
def test_drawn_observations_agree_with_the_distribution(fitted):
    agree(fitted.sample_y(NEW, 600), fitted.predict_dist(NEW))


@pytest.mark.parametrize("name", [slow("format-1"), slow("format-1-bayesian"), "format-1-blend"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_draws_pass_through_flows_warps_and_varying_noise(name):
    model = load(DATA / f"{name}.dw")
    dist, draws = model.predict_dist(NEW[:6]), model.sample_y(NEW[:6], 400)
    levels = dist.cdf(draws.T)
    assert max(stats.kstest(own, "uniform").statistic for own in levels.T) < 0.13


def test_the_covariance_of_one_layer_is_the_closed_form(x64):
    model = small(n_layers=1).fit(X, Y)
    mean, cov = model.predict(NEW, return_cov=True)
    layer = model.model_.layers[0]
    x, root = (NEW - X.mean(axis=0)) / X.std(axis=0), np.tril(layer.q_root[0])
    a = np.linalg.solve(np.linalg.cholesky(layer.kuu()), layer.kernel(layer.inducing, x))
    exact = layer.kernel(x, x) + a.T @ (root @ root.T - np.eye(len(a))) @ a
    exact = (exact + model.model_.likelihood.noise_variance * np.eye(8)) * Y.var()
    std = np.sqrt(np.diag(exact))
    np.testing.assert_allclose(cov / np.outer(std, std), exact / np.outer(std, std), atol=0.1)
    np.testing.assert_allclose([mean, np.diag(cov) ** 0.5], model.predict(NEW, return_std=True))
    assert cov[-1, -2] > 0.5 * cov[-1, -1]


def test_without_noise_the_mean_passes_through_the_runs(emulator, tmp_path):
    x, y = simulator()
    emulator.save(tmp_path / "m.dw")
    mean, std = load(tmp_path / "m.dw").predict(x, return_std=True)
    assert np.abs(mean - y).max() < 1e-3 and std.max() < 2e-3
    new, truth = simulator(200, seed=1)
    dist = emulator.predict_dist(new)
    assert (
        np.median(dist.std()) > 5 * std.max() and np.mean(abs(dist.cdf(truth) - 0.5) < 0.475) > 0.8
    )
    draws = emulator.sample_functions(800, random_state=0)(np.vstack([x, new[:8]]))
    assert np.abs(draws[: len(x)] - y[:, None]).max() < 1e-2
    error = (draws[len(x) :].mean(axis=1) - dist.mean()[:8]) / dist.std()[:8]
    assert np.abs(error).max() < 0.15


@pytest.mark.parametrize(
    "members", [{"n_members": 0}, {"n_members": 1, "exact_gp": False, "max_iter": 200}], ids=str
)
def test_without_noise_drawn_functions_have_the_predictive_spread(members):
    """In a stack, a member of little weight has most of the variance and few of the draws."""
    model = DeepGPRegressor(noise=0, random_state=0, **members).fit(*simulator())
    new = simulator(8, seed=1)[0]
    spread = model.sample_functions(400, random_state=0)(new).std(axis=1)
    assert np.median(spread / model.predict_dist(new).std()) == pytest.approx(1, abs=0.15)


def test_the_gradient_is_the_simulators(emulator):
    x = 0.6 * simulator(20, seed=1)[0]
    slopes = np.column_stack([2 * np.cos(2 * x[:, 0]), np.full(20, 0.5)])
    np.testing.assert_allclose(emulator.predict_gradient(x), slopes, atol=0.1)


def test_a_row_with_more_known_noise_counts_for_less(emulator):
    x, y = simulator()
    off = np.arange(len(y)) == 3
    model = DeepGPRegressor(**emulator.get_params() | {"noise": 10.0 * off}).fit(x, y + 5 * off)
    assert np.abs(model.predict(x) - y).max() < 0.3


def test_runs_that_contradict_each_other_are_pointed_out(emulator):
    x, y = simulator()
    with pytest.warns(UserWarning, match="misses some rows"):
        DeepGPRegressor(**emulator.get_params()).fit(np.r_[x, x[:1] + 1e-7], np.r_[y, y[0] + 1])


def test_a_known_noise_that_is_far_too_small_is_pointed_out():
    with pytest.warns(UserWarning, match="more than the given noise allows"):
        small(n_layers=1, noise=0.02, likelihood="auto").fit(*wave(300, noise=0.5))


def test_known_noise_on_many_rows_is_not_learned():
    x, y = wave(300)
    std = np.where(x[:, 0] > 0, 0.05, 1.0)
    noisy = wave(300, noise=0)[1] + std * np.random.default_rng(1).standard_normal(300)
    dist = small(n_layers=1, noise=std, likelihood="auto").fit(x, noisy).predict_dist(x)
    np.testing.assert_allclose(dist.noise_var(), np.mean(std**2))
    assert np.std((dist.mean() - y)[x[:, 0] > 0]) < 0.12


def test_a_warm_start_goes_on_from_the_fitted_model(fitted):
    x, y = map(np.concatenate, zip(wave(), wave(40, seed=2), strict=True))
    warm = deepcopy(fitted).set_params(warm_start=True, max_iter=50).fit(x, y)
    with pytest.warns(UserWarning, match="afresh"):
        cold = deepcopy(fitted).set_params(warm_start=True, max_iter=50).fit(x[:, [0, 1, 1]], y)
    assert warm.lower_bound_ > cold.lower_bound_ + 50
    assert warm.score(*wave(seed=1)) > 0.98
