"""Expectation propagation against weighted draws and SciPy."""

import numpy as np
import pytest
from scipy import stats

from deepwarp.core.intervals import Intervals
from deepwarp.core.kernels import RBF
from deepwarp.likelihoods import Gaussian, Poisson
from deepwarp.models.dsvi.interpolation import censored_log_density
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.ep import ExpectationPropagation, noise_free_sites
from deepwarp.models.exact.solver import DenseSolver, TrainingSet
from deepwarp.runtime.backend import on_numpy

X = np.array([0.0, 0.5, 3.0, 1.0, 1.3, 2.2])
COVARIANCE = np.exp(-0.5 * np.subtract.outer(X, X) ** 2) + 0.05 * np.eye(6)
Y, SIDE = np.array([0.4, 0.1, 0.8, 0.0, 0.0, 1.0]), np.array([0, 0, 0, -1, -1, 1.0])
TARGETS = Intervals.censored(Y, SIDE)
PRIOR = Covariance.of(RBF(1.5).for_inputs(1), 0.1)


@pytest.fixture(autouse=True)
def _on_numpy():
    with on_numpy():
        yield


def test_truncated_moments_match_scipy():
    ends = [(-np.inf, -9), (-np.inf, 2), (-0.2, 0.1), (-3, 5), (6, 7), (-25, -24), (40, np.inf)]
    lower, upper = np.array(ends, float).T
    found = Intervals(lower, upper).truncated_moments(np.ones(7), np.full(7, 4.0))
    wanted = stats.truncnorm.stats((lower - 1) / 2, (upper - 1) / 2, 1, 2)
    np.testing.assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize(
    ("likelihood", "targets"),
    [
        (Gaussian(), Intervals.censored(np.zeros(4), np.array([1, 1, -1, 1]))),
        (Gaussian(), Intervals(np.array([-np.inf, 0, 1, 1]), np.array([0, 1, 2, np.inf]))),
        (Poisson(), Intervals(*[np.array([0.0, 3, 1, 6])] * 2)),
    ],
    ids=["classes", "ordered classes", "counts"],
)
def test_expectation_propagation_matches_weighted_draws(likelihood, targets):
    x, ones = np.linspace(-1, 1, 4)[:, None], np.ones(4)
    ep = ExpectationPropagation(likelihood, targets, centre=0.5)
    data = ep.initialise(TrainingSet(x, 0 * ones, ones, ones, 0.15 * ones))
    for _ in range(30):
        data = ep.sweep(DenseSolver(PRIOR, data))
    k = PRIOR.kernel(x, x) + 1 + 0.15 * np.eye(4)
    z = np.random.default_rng(0).multivariate_normal(np.zeros(4), k, 400_000)
    inside = (targets.lower < 0.5 + z) & (targets.upper > 0.5 + z)
    each = stats.poisson.pmf(targets.lower, np.exp(0.5 + z)) if likelihood.is_discrete else inside
    mean = np.average(z, axis=0, weights=each.prod(axis=1))
    gain = k @ np.linalg.inv(k + np.diag(data.extra_noise))
    np.testing.assert_allclose(gain @ data.y, mean, atol=0.03)
    variance = np.average((z - mean) ** 2, axis=0, weights=each.prod(axis=1))
    np.testing.assert_allclose(np.diag(k - gain @ k), variance, rtol=0.12)


def test_it_stops_at_its_fixed_point_though_each_site_is_weak():
    x, ones = np.linspace(-1, 1, 300)[:, None], np.ones(300)
    counts = 1.0 * np.random.default_rng(0).poisson(0.05, 300)
    ep = ExpectationPropagation(Poisson(), Intervals(counts, counts), -3, 0.5)
    data = ep.initialise(TrainingSet(x, 0 * ones, ones, ones, 0 * ones))
    stopped = fixed = ep.converge(DenseSolver(PRIOR, data))
    for _ in range(40):
        fixed = fixed.with_data(ep.sweep(fixed))
    mean, variance = fixed.leave_one_out()
    assert (np.abs(stopped.leave_one_out()[0] - mean) < 0.15 * np.sqrt(variance)).all()


def given(y, added, rows):
    """The mean and covariance of the censored rows, once these have been read."""
    own = COVARIANCE[rows][:, rows] + np.diag(added[rows])
    gain = np.linalg.solve(own, COVARIANCE[rows, 3:]).T
    return gain @ y[rows], COVARIANCE[3:, 3:] - gain @ COVARIANCE[rows, 3:]


@pytest.fixture(scope="module")
def beyond():
    """The draws of the censored rows that lie beyond their bounds, and their share."""
    draws = np.random.default_rng(0).multivariate_normal(*given(Y, 0 * Y, slice(3)), 10**6)
    kept = (SIDE[3:] * (draws - Y[3:]) > 0).all(axis=1)
    return draws[kept], kept.mean()


def test_noise_free_sites_give_the_moments_of_the_truncated_normal(beyond):
    y, added = noise_free_sites(COVARIANCE, TARGETS, False)
    mean, covariance = given(y, added, slice(6))
    np.testing.assert_array_equal([y[:3], added[:3]], [Y[:3], np.zeros(3)])
    np.testing.assert_allclose(mean, beyond[0].mean(axis=0), atol=0.01)
    np.testing.assert_allclose(np.diag(covariance) ** 0.5, beyond[0].std(axis=0), rtol=0.05)


def test_a_certain_row_leaves_no_room_inside_its_bound():
    mean, covariance = given(*noise_free_sites(COVARIANCE, TARGETS, True), slice(6))
    assert (SIDE[3:] * (mean - Y[3:]) > 3.9 * np.diag(covariance) ** 0.5).all()


def test_the_evidence_is_a_density_times_the_chance_beyond_the_bounds(beyond):
    root, rng = np.linalg.cholesky(COVARIANCE), np.random.default_rng(0)
    density = stats.multivariate_normal(cov=COVARIANCE[:3, :3]).pdf(Y[:3])
    found = np.exp([censored_log_density(root, Y, SIDE, rng) for _ in range(300)])
    assert found.mean() == pytest.approx(density * beyond[1], rel=0.04)
    plain = stats.multivariate_normal(cov=COVARIANCE).logpdf(Y)
    assert censored_log_density(root, Y, 0 * SIDE, rng) == pytest.approx(plain)
