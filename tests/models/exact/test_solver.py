"""The dense solver and posterior against plain formulas, finite differences and scikit-learn."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, Matern

from deepwarp.core.kernels import Feature, as_kernel
from deepwarp.core.parameters import from_vector, to_vector
from deepwarp.inference.exact.default_kernel import initial_covariance
from deepwarp.models.exact import covariance as covariances
from deepwarp.models.exact.calibration import Calibration
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.optimisation import optimise
from deepwarp.models.exact.posterior import DensePosterior, ExactModel
from deepwarp.models.exact.priors import HierarchicalPrior
from deepwarp.models.exact.solver import DenseSolver, TrainingSet
from deepwarp.runtime.backend import on_numpy

RNG = np.random.default_rng(0)
N = 110
X = np.column_stack([RNG.standard_normal((N, 2)), np.eye(3)[RNG.integers(3, size=N)]])
Y = np.sin(2 * X[:, 0]) + X[:, 2] + 0.2 * RNG.standard_normal(N)
GROUPS = [0, 1, 2, 2, 2]
FEATURES = [Feature("", group) for group in GROUPS]
CENTRE = initial_covariance(None, FEATURES, X)
THETA = to_vector(CENTRE) + 0.4 * RNG.standard_normal(11)
DEFAULT, DATA = from_vector(CENTRE, THETA), TrainingSet(X, Y, np.ones(N), np.ones(N))
WEIGHT = 1.0 + np.arange(N) % 3


@pytest.fixture(autouse=True)
def _in_three_blocks(monkeypatch):
    monkeypatch.setattr(covariances, "_CACHED", 1)
    with on_numpy():
        yield


def plain(a, b):
    """The default kernel, written out."""
    radial, (effects,) = DEFAULT.kernel, DEFAULT.basis
    lengthscale, relevance = radial.lengthscale.value[GROUPS], effects.relevance.value[GROUPS]
    r = cdist(a / lengthscale, b / lengthscale)
    k = radial.variance.value * (1 + 5**0.5 * r + 5 / 3 * r**2) * np.exp(-(5**0.5) * r)
    for j in range(2):
        bases = [np.exp(-0.5 * ((x[:, [j]] - np.linspace(-2, 2, 6)) / 0.8) ** 2) for x in (a, b)]
        first, second = (each - each.mean(axis=1, keepdims=True) for each in bases)
        k += effects.nonlinear.value * relevance[j] * first @ second.T
    return k + radial.rough.value * np.exp(-r) + effects.linear.value * (a * relevance) @ b.T + 1


def differences(function, theta):
    steps = 1e-5 * np.eye(len(theta))
    return np.transpose([(function(theta + h) - function(theta - h)) / 2e-5 for h in steps])


def posterior(covariance=DEFAULT, uncertainty=0.0):
    noise, root = np.full(N, covariance.noise.value), np.eye(len(to_vector(covariance)))
    rows = X, Y, noise, True
    return DensePosterior(
        ExactModel((), covariance, uncertainty * root, Calibration.identity(5), *rows)
    )


def test_a_weight_counts_as_so_many_copies():
    copies = np.repeat(np.arange(N), WEIGHT.astype(int))
    k = plain(X[copies], X[copies]) + DEFAULT.noise_variance * np.eye(len(copies))
    found = DenseSolver(DEFAULT, DATA._replace(weight=WEIGHT)).log_marginal_likelihood
    assert found == pytest.approx(stats.multivariate_normal(cov=k).logpdf(Y[copies]))


def test_it_is_scikit_learns_gp():
    parts = Matern(nu=2.5) + Matern(nu=0.5) + DotProduct()
    peer = GaussianProcessRegressor(parts, alpha=0.1, optimizer=None).fit(X, Y)
    ours = Covariance.of(as_kernel("matern52+matern12+linear", lengthscale=1).for_inputs(5), 0.1)
    found = DenseSolver(ours, DATA).log_marginal_likelihood
    assert found == pytest.approx(peer.log_marginal_likelihood_value_)
    at, (mean, std) = posterior(ours).predict(X[:5] + 0.3), peer.predict(X[:5] + 0.3, True)
    np.testing.assert_allclose([at.mean, at.variance], [mean, std**2], 1e-6)


@pytest.mark.parametrize("kernel", [None, "rbf", "linear+bias", "matern32*periodic+white+linear"])
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"weight": WEIGHT, "extra_noise": WEIGHT / 9, "noise_factor": 1 / WEIGHT},
        {"known_noise": WEIGHT},
    ],
)
def test_the_gradient_matches_finite_differences(kernel, more):
    start = DEFAULT if kernel is None else initial_covariance(as_kernel(kernel), FEATURES, X)

    def solver(theta):
        return DenseSolver(from_vector(start, theta), DATA._replace(**more))

    wanted = differences(lambda theta: solver(theta).log_marginal_likelihood, to_vector(start))
    np.testing.assert_allclose(solver(to_vector(start)).gradient, wanted, atol=1e-5)


@pytest.mark.parametrize("weight", [None, 0.06])
def test_the_priors_derivatives_match_finite_differences(weight):
    prior = HierarchicalPrior(CENTRE, weight).minorant(THETA)
    gradient, curvature = prior.derivatives(THETA)
    np.testing.assert_allclose(gradient, differences(prior.log_density, THETA), atol=1e-6)
    wanted = differences(lambda theta: -prior.derivatives(theta)[0], THETA)
    np.testing.assert_allclose(curvature, wanted, atol=1e-6)


def test_a_column_that_stands_far_out_is_hardly_pulled_back():
    centre = initial_covariance(None, [Feature("", j) for j in range(5)], X)
    prior, theta = HierarchicalPrior(centre), to_vector(centre)
    moved = [theta + far * np.eye(len(theta))[0] for far in (1.5, 9)]
    near, far = (-prior.minorant(own).derivatives(own)[0][0] for own in moved)
    assert 0 < far < near


def test_a_row_that_is_left_out_is_predicted_as_by_the_others():
    k = plain(X, X)
    gain = np.linalg.solve(k[1:, 1:] + DEFAULT.noise_variance * np.eye(N - 1), k[0, 1:])
    found = np.array(DenseSolver(DEFAULT, DATA).leave_one_out())[:, 0]
    np.testing.assert_allclose(found, [gain @ Y[1:], k[0, 0] - gain @ k[0, 1:]], 1e-6)


def test_newtons_method_finds_scipys_optimum_and_the_true_noise():
    prior = HierarchicalPrior(CENTRE, 1.0).minorant(THETA)

    def loss(theta):
        solver = DenseSolver(from_vector(CENTRE, theta), DATA)
        return -solver.log_marginal_likelihood - prior.log_density(theta)

    found = optimise(DenseSolver(DEFAULT, DATA), prior, 40)
    assert loss(found.theta) == pytest.approx(optimize.minimize(loss, THETA).fun, abs=0.2)
    assert np.exp(found.theta[-1] / 2) == pytest.approx(0.2, rel=0.2) and len(found.curve) < 25


def test_the_hyperparameters_move_the_mean_as_finite_differences_do():
    new = X[:4] + 0.3
    wanted = differences(lambda t: posterior(from_vector(CENTRE, t)).predict(new).mean, THETA)
    np.testing.assert_allclose(
        posterior(uncertainty=1).predict(new).mean_jacobian, wanted, atol=1e-6
    )


def test_drawn_functions_have_the_posteriors_covariance():
    new, gp = X[0] + np.outer([0.5, 1.5, 6], np.eye(5)[1]), posterior(uncertainty=0.5)
    at, rng, cross = gp.predict(new), np.random.default_rng(0), plain(new, X)
    k = plain(X, X) + DEFAULT.noise_variance * np.eye(N)
    wanted = (
        plain(new, new)
        - cross @ np.linalg.solve(k, cross.T)
        + at.mean_jacobian @ at.mean_jacobian.T
    )
    draws = np.hstack([gp.sample(4, rng)(at) for _ in range(400)])
    std = np.diag(wanted) ** 0.5
    np.testing.assert_allclose((np.cov(draws) - wanted) / np.outer(std, std), 0, atol=0.15)
