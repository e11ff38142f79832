from functools import partial

import jax
import numpy as np
import pytest
from helpers import jiggled, wave
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from deepwarp import flows, nn
from deepwarp.core.flows.host import apply
from deepwarp.core.likelihoods import Warped
from deepwarp.likelihoods import Gaussian, Heteroscedastic, StudentT
from deepwarp.models.dsvi import exact
from deepwarp.training.terms import SumOfTerms, flatten

pytestmark = pytest.mark.usefixtures("x64")

X, Y = wave(9)
ROWS = exact.TrainingRows.of(X, Y, np.ones(9))


def bound(model):
    _, (term, *of_term) = exact.terms(model, ROWS)
    return float(jax.jit(term)(*of_term))


def test_normal_noise_gives_scikit_learns_gp():
    model = exact.start(X, Y, Gaussian(0.1))
    peer = GaussianProcessRegressor(Matern(2**0.5, nu=2.5), alpha=0.1, optimizer=None)
    assert bound(model) == pytest.approx(peer.fit(X, Y).log_marginal_likelihood_value_)
    posterior, new = exact.posterior(model, ROWS), wave(4, seed=1)[0]
    mean, std = peer.predict(new, return_std=True)
    np.testing.assert_allclose(posterior.marginals(posterior.factor(), new), [mean, std**2], 1e-5)
    mean, std = peer.fit(X[1:], Y[1:]).predict(X[:1], return_std=True)
    np.testing.assert_allclose(
        np.array(posterior.left_out(np.ones(9)))[:, :1], [mean, std**2], 1e-5
    )


def varying():
    likelihood = Heteroscedastic(StudentT(0.2, 5), nn.Layer(X[:3], q_scale=0.5))
    return jiggled(exact.start(X, Y, likelihood), 0.2)


def test_the_bound_under_varying_heavy_noise_matches_monte_carlo():
    """f, g and each row's precision are drawn from q, and log p / q is averaged."""
    model, rng, shape = varying(), np.random.default_rng(0), (200_000, 9)
    noise, layer = model.likelihood.noise, model.likelihood.layer
    k, r = np.asarray(model.kernel(X, X)), exact.posterior(model, ROWS).noise
    gain = k @ np.linalg.inv(k + np.diag(r))
    q_f = stats.multivariate_normal(gain @ Y, k - gain @ k)
    q_tau = stats.gamma((noise.df + 1) / 2, scale=2 * model.weight.value / (noise.df + 1))
    mean, variance = np.asarray(layer.marginals(X))[..., 0]
    f, tau, g = (
        q_f.rvs(shape[0], rng),
        q_tau.rvs(shape, rng),
        rng.normal(mean, variance**0.5, shape),
    )
    spread = noise.noise_variance * (noise.df - 2) / noise.df * np.exp(g) / tau
    of_tau = stats.gamma.logpdf(tau, noise.df / 2, scale=2 / noise.df) - q_tau.logpdf(tau)
    total = np.sum(stats.norm.logpdf(Y, f, np.sqrt(spread)) + of_tau, axis=1)
    total += stats.multivariate_normal(cov=k).logpdf(f) - q_f.logpdf(f)
    assert bound(model) == pytest.approx(total.mean(), abs=4 * total.std() / shape[0] ** 0.5)


def warped():
    return jiggled(exact.start(X, Y, Warped(Gaussian(0.1), flows.SinhArcsinh())), 0.2)


def test_a_warp_gives_the_density_of_the_warped_targets_times_its_slope():
    model = warped()
    z, up, down = (apply(model.likelihood.warp, Y + step) for step in (0, 1e-6, -1e-6))
    covariance = np.asarray(model.kernel(X, X)) + model.likelihood.noise_variance * np.eye(9)
    wanted = stats.multivariate_normal(cov=covariance).logpdf(z) + np.log((up - down) / 2e-6).sum()
    assert bound(model) == pytest.approx(wanted)


@pytest.mark.parametrize("make", [varying, warped])
def test_gradients_match_finite_differences_over_several_blocks(monkeypatch, make):
    monkeypatch.setattr(exact, "_BLOCK", 5)
    model = make()
    objective, vector = (
        SumOfTerms(model, partial(exact.terms, rows=ROWS), small=True),
        flatten(model),
    )
    steps = 1e-5 * np.eye(len(vector))
    differences = [(objective(vector + h)[0] - objective(vector - h)[0]) / 2e-5 for h in steps]
    np.testing.assert_allclose(objective(vector)[1], differences, atol=1e-5)
    assert flatten(exact.step_sizes(model)).shape == vector.shape
