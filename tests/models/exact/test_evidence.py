"""The exact transformed GP against plain formulas, finite differences and scikit-learn."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

from deepwarp.models.exact import kernel as kernels
from deepwarp.models.exact.evidence import Evidence, Rows
from deepwarp.models.exact.kernel import ADDITIVE, NOISE, Kernel
from deepwarp.models.exact.newton import climb
from deepwarp.models.exact.posterior import Conditioned, Exact
from deepwarp.models.exact.priors import Prior
from deepwarp.models.exact.spread import Spread
from deepwarp.runtime.backend import on_numpy

RNG = np.random.default_rng(0)
N = 110
X = np.column_stack([RNG.standard_normal((N, 2)), np.eye(3)[RNG.integers(3, size=N)]])
Y = np.sin(2 * X[:, 0]) + X[:, 2] + 0.2 * RNG.standard_normal(N)
OWNER, CURVED = np.array([0, 1, 2, 2, 2]), np.arange(5) < 2
KERNEL = Kernel("matern52", OWNER, CURVED, Prior(3).mean + 0.5 * RNG.standard_normal(11))
ROWS = Rows(X, Y, np.ones(N), np.ones(N))
WEIGHT = 1.0 + np.arange(N) % 3


@pytest.fixture(autouse=True)
def _in_three_blocks(monkeypatch):
    monkeypatch.setattr(kernels, "_CELLS", 1)
    with on_numpy():
        yield


def plain(kernel, a, b):
    smooth, rough, linear, additive = np.exp(kernel.log[:4])
    reach, own = (np.exp(part)[OWNER] for part in np.split(kernel.log[5:], 2))
    r = cdist(a * reach**0.5, b * reach**0.5)
    k = smooth * (1 + 5**0.5 * r + 5 / 3 * r**2) * np.exp(-(5**0.5) * r) + rough * np.exp(-r)
    for j in range(2):
        bumps = [np.exp(-0.5 * ((x[:, [j]] - np.linspace(-2, 2, 6)) / 0.8) ** 2) for x in (a, b)]
        first, second = (each - each.mean(axis=1, keepdims=True) for each in bumps)
        k += additive * own[j] * first @ second.T
    return k + linear * (a * own) @ b.T + 1


def differences(function, log):
    steps = 1e-5 * np.eye(len(log))
    return np.transpose([(function(log + h) - function(log - h)) / 2e-5 for h in steps])


def conditioned(kernel=KERNEL, uncertainty=0.0):
    noise, factor = np.full(N, kernel.variance(NOISE)), uncertainty * np.eye(11)
    return Conditioned(Exact((), kernel, factor, Spread.even(5), X, Y, noise, True))


def test_a_weight_counts_as_so_many_copies():
    copies = np.repeat(np.arange(N), WEIGHT.astype(int))
    k = plain(KERNEL, X[copies], X[copies]) + KERNEL.variance(NOISE) * np.eye(len(copies))
    wanted = stats.multivariate_normal(cov=k).logpdf(Y[copies])
    assert Evidence(KERNEL, ROWS._replace(weight=WEIGHT)).value == pytest.approx(wanted)


def test_without_its_bumps_it_is_scikit_learns_gp():
    log = np.r_[0, 0, 0, -60, np.log(0.1), np.zeros(6)]
    parts = Matern(nu=2.5) + Matern(nu=0.5) + DotProduct()
    peer = GaussianProcessRegressor(parts, alpha=0.1, optimizer=None).fit(X, Y)
    kernel = KERNEL._replace(log=log)
    assert Evidence(kernel, ROWS).value == pytest.approx(peer.log_marginal_likelihood_value_)
    local, (mean, std) = conditioned(kernel).at(X[:5] + 0.3), peer.predict(X[:5] + 0.3, True)
    np.testing.assert_allclose([local.mean, local.variance], [mean, std**2], 1e-6)


@pytest.mark.parametrize("smoothness", ["matern52", "rbf"])
@pytest.mark.parametrize(
    "more", [{}, {"weight": WEIGHT, "added": WEIGHT / 9, "uneven": 1 / WEIGHT}, {"known": WEIGHT}]
)
def test_the_gradient_matches_finite_differences(smoothness, more):
    def evidence(log):
        return Evidence(KERNEL._replace(smoothness=smoothness, log=log), ROWS._replace(**more))

    wanted = differences(lambda log: evidence(log).value, KERNEL.log)
    np.testing.assert_allclose(evidence(KERNEL.log).gradient, wanted, atol=1e-5)


@pytest.mark.parametrize("prior", [Prior(3), Prior(3, (ADDITIVE,), ties=np.array([0.2, 1, 1.4]))])
def test_the_priors_derivatives_match_finite_differences(prior):
    gradient, curvature = prior.derivatives(KERNEL.log)
    np.testing.assert_allclose(gradient, differences(prior.log_density, KERNEL.log), atol=1e-6)
    wanted = differences(lambda log: -prior.derivatives(log)[0], KERNEL.log)
    np.testing.assert_allclose(curvature, wanted, atol=1e-6)


def test_a_row_that_is_left_out_is_predicted_as_by_the_others():
    k = plain(KERNEL, X, X)
    gain = np.linalg.solve(k[1:, 1:] + KERNEL.variance(NOISE) * np.eye(N - 1), k[0, 1:])
    found = np.array(Evidence(KERNEL, ROWS).left_out())[:, 0]
    np.testing.assert_allclose(found, [gain @ Y[1:], k[0, 0] - gain @ k[0, 1:]], 1e-6)


def test_newtons_method_ends_at_a_peak_with_the_true_noise():
    peak = climb(Evidence(KERNEL, ROWS), Prior(3), 40)
    gradient, curvature = peak.prior.derivatives(peak.kernel.log)
    here = Evidence(peak.kernel, ROWS)
    gradient, curvature = gradient + here.gradient, curvature + here.information
    assert 0.5 * gradient @ np.linalg.solve(curvature, gradient) < 0.2 and len(peak.curve) < 25
    assert peak.kernel.variance(NOISE) ** 0.5 == pytest.approx(0.2, rel=0.2)


def test_the_parameters_uncertainty_moves_the_mean_as_finite_differences_do():
    new = X[:4] + 0.3
    wanted = differences(lambda log: conditioned(KERNEL._replace(log=log)).at(new).mean, KERNEL.log)
    np.testing.assert_allclose(conditioned(uncertainty=1).at(new).drift, wanted, atol=1e-6)


def test_drawn_functions_have_the_posteriors_covariance():
    new, gp = X[0] + np.outer([0.5, 1.5, 6], np.eye(5)[1]), conditioned(uncertainty=0.5)
    local, rng, cross = gp.at(new), np.random.default_rng(0), plain(KERNEL, new, X)
    k = plain(KERNEL, X, X) + KERNEL.variance(NOISE) * np.eye(N)
    wanted = plain(KERNEL, new, new) - cross @ np.linalg.solve(k, cross.T)
    wanted += local.drift @ local.drift.T
    draws = np.hstack([gp.deviations(4, rng)(local) for _ in range(400)]).T
    std = np.diag(wanted) ** 0.5
    np.testing.assert_allclose(
        (np.cov(draws, rowvar=False) - wanted) / np.outer(std, std), 0, atol=0.15
    )
