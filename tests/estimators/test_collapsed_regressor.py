import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from deepwarp import CollapsedDeepGPRegressor, load, rank_depths

FALLBACK_LIKELIHOODS = np.array([0.02, 200.0, 0.05])


def small(**arguments):
    shape = {"latent_dims": 1, "n_inducing": 12, "n_init": 1, "n_predict_samples": 32}
    return CollapsedDeepGPRegressor(**shape | {"random_state": 0} | arguments)


def curves(n, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n, 1))
    h = np.tanh(2 * x)
    return x, np.hstack([h, 1000 * np.sin(2 * h) + 5000, h**2]) + FALLBACK_LIKELIHOODS * rng.normal(
        size=(n, 3)
    )


@pytest.fixture(scope="module")
def model():
    x, y = curves(64, 0)
    y[::2, 2] = np.nan
    return small().fit(x, pd.DataFrame(y, columns=["p", "q", "r"]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([small(n_inducing=6, max_iter=30, shared_noise=True)])
def test_scikit_learn_check(estimator, check):
    check(estimator)


def test_each_output_gets_its_own_noise_and_honest_intervals(model):
    x, y = curves(400, 1)
    dist = model.predict_dist(x)
    np.testing.assert_allclose(np.sqrt(dist.noise_var()[0]), FALLBACK_LIKELIHOODS, rtol=0.4)
    lower, upper = dist.interval(0.95)
    assert np.all(np.abs(np.mean((lower < y) & (y < upper), axis=0) - 0.94) < 0.055)
    assert np.all(
        np.sqrt(np.mean((model.predict(x) - y) ** 2, axis=0)) < 1.4 * FALLBACK_LIKELIHOODS
    )


def test_the_distribution_of_several_outputs_is_consistent(model):
    x, y = curves(100, 1)
    dist = model.predict_dist(x)
    levels = np.reshape([0.1, 0.7], (2, 1, 1))
    np.testing.assert_allclose(dist.cdf(dist.ppf(levels)), levels + 0 * y, atol=1e-8)
    step = 1e-4 * FALLBACK_LIKELIHOODS
    slope = (dist.cdf(y + step) - dist.cdf(y - step)) / (2 * step)
    np.testing.assert_allclose(dist.pdf(y), slope, rtol=1e-4)
    draws = dist.rvs(4000, random_state=0)
    np.testing.assert_allclose(draws.std(axis=0), dist.std(), rtol=0.08)
    drawn = np.abs(draws - y).mean(axis=0) - 0.5 * np.abs(draws - draws[::-1]).mean(axis=0)
    np.testing.assert_allclose(dist.crps(y), drawn, rtol=0.15)
    latent = model.predict(x, return_std=True, noise=False)[1]
    np.testing.assert_allclose(latent**2, dist.model_var())
    np.testing.assert_array_equal(model.predict_dist(x[90:]).logpdf(y[90:]), dist.logpdf(y)[90:])


def test_save_and_load(model, tmp_path):
    x = curves(5, 1)[0]
    model.save(tmp_path / "m.dw")
    np.testing.assert_array_equal(load(tmp_path / "m.dw").predict(x, True), model.predict(x, True))


@pytest.mark.slow
def test_a_jump_stays_sharp_at_either_depth():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (64, 1))
    y = (x[:, 0] > 0) + 0.02 * rng.normal(size=64)
    table = rank_depths(small(latent_dims=(1, 1), n_inducing=(12, 12, 12), n_init=3), x, y)
    assert sorted(table.index) == [1, 2]
    for fitted in table.model:
        np.testing.assert_allclose(fitted.predict([[-0.6], [-0.2], [0.2]]), [0, 0, 1], atol=0.04)


def test_a_constant_target_is_predicted():
    x = curves(64, 0)[0]
    np.testing.assert_allclose(small().fit(x, np.full(64, 3.0)).predict(x[:2]), 3.0)


def test_mistakes_are_named():
    x, y = curves(20, 0)
    with pytest.raises(ValueError, match="no value at all: 1"):
        small().fit(x, y * [1, np.nan, 1])
    with pytest.raises(ValueError, match="y contains NaN at row 0"):
        small().fit(x, np.r_[np.nan, y[1:, 0]])
    with pytest.raises(ValueError, match="the model has 2 layer"):
        small(kernel=("rbf",)).fit(x, y)
