"""Vecchia's approximation against the exact GP, finite differences and Monte Carlo."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from deepwarp.core.kernels import Feature, as_kernel
from deepwarp.core.parameters import from_vector, to_vector
from deepwarp.inference.exact.default_kernel import initial_covariance
from deepwarp.models.exact.calibration import Calibration
from deepwarp.models.exact.posterior import DensePosterior, ExactModel, WeightPosterior
from deepwarp.models.exact.solver import DenseSolver, TrainingSet
from deepwarp.models.neighbours.blocks import (
    NearestNeighbours,
    blocks,
    cluster_sample,
    kd_partition,
)
from deepwarp.models.neighbours.posterior import N_NEIGHBOURS, VecchiaPosterior
from deepwarp.models.neighbours.solver import VecchiaSolver
from deepwarp.runtime.backend import on_numpy

RNG = np.random.default_rng(0)
N, LEVELS = 400, 7
X = np.column_stack([RNG.standard_normal((N, 2)), RNG.integers(LEVELS, size=N) / LEVELS])
Y = np.sin(2 * X[:, 0]) + np.cos(20 * X[:, 2]) + 0.2 * RNG.standard_normal(N)
FEATURES = [Feature("", 0), Feature("", 1), Feature("", 2), Feature("", 2, n_levels=LEVELS)]
X = np.column_stack([X[:, :2], np.zeros(N), X[:, 2]])
CENTRE = initial_covariance(None, FEATURES, X)
THETA = to_vector(CENTRE) + 0.3 * RNG.standard_normal(11) - np.r_[1, 1, np.zeros(9)]
DEFAULT = from_vector(CENTRE, THETA)
PRODUCT = initial_covariance(as_kernel("matern32*periodic+linear"), FEATURES, X)
WEIGHT = 1.0 + np.arange(N) % 3
DATA, NEW = TrainingSet(X, Y, WEIGHT, 1 / WEIGHT), X[:30] + np.r_[0.2, -0.1, 0, 0]
POINTS = DEFAULT.scaled(X)
INDUCING = np.array([X[rows].mean(axis=0) for rows in kd_partition(POINTS, 16)])


@pytest.fixture(autouse=True)
def _on_numpy():
    with on_numpy():
        yield


def posteriors(n_given, n_neighbours, covariance=DEFAULT):
    whole = VecchiaSolver(covariance, DATA, blocks(POINTS, n_given), INDUCING)
    certain = np.zeros((len(to_vector(covariance)), 1))
    model = ExactModel((), covariance, certain, Calibration.identity(4), X, Y, whole.noise, True)
    beta = WeightPosterior(INDUCING, whole.beta_mean, whole.beta_root, n_neighbours)
    return VecchiaPosterior(model, beta), DensePosterior(model)


@pytest.mark.parametrize("covariance", [DEFAULT, PRODUCT], ids=["default", "product"])
@pytest.mark.parametrize("inducing", [None, INDUCING], ids=["alone", "inducing"])
def test_with_all_rows_as_neighbours_it_is_the_dense_solver(covariance, inducing):
    near = VecchiaSolver(covariance, DATA, blocks(POINTS, N), inducing)
    dense = DenseSolver(covariance, DATA)
    assert near.log_marginal_likelihood == pytest.approx(dense.log_marginal_likelihood, rel=1e-8)
    np.testing.assert_allclose(near.alpha, dense.alpha, atol=1e-6)
    np.testing.assert_allclose(near.leave_one_out(), dense.leave_one_out(), atol=1e-6)


@pytest.mark.parametrize("covariance", [DEFAULT, PRODUCT], ids=["default", "product"])
def test_with_all_rows_as_neighbours_it_predicts_as_the_dense_gp(covariance):
    near, dense = (own.predict(NEW) for own in posteriors(N, N, covariance))
    np.testing.assert_allclose(near.mean, dense.mean, atol=1e-6)
    np.testing.assert_allclose(near.total_variance, dense.total_variance, atol=1e-6)


def test_with_few_neighbours_it_comes_close():
    near, dense = (own.predict(NEW) for own in posteriors(48, N_NEIGHBOURS))
    assert 0 < np.abs((near.mean - dense.mean) / np.sqrt(dense.total_variance)).max() < 0.4
    np.testing.assert_allclose(near.total_variance, dense.total_variance, rtol=0.1)


@pytest.mark.parametrize(
    ("covariance", "more"),
    [
        (DEFAULT, {}),
        (DEFAULT, {"extra_noise": WEIGHT / 9, "noise_factor": 1 / WEIGHT}),
        (PRODUCT, {"known_noise": WEIGHT}),
    ],
)
def test_the_gradient_matches_finite_differences(covariance, more):
    solver, theta = (
        VecchiaSolver(covariance, DATA._replace(**more), blocks(POINTS, 20)),
        to_vector(covariance),
    )

    def value(step):
        return solver.with_covariance(from_vector(covariance, theta + step)).log_marginal_likelihood

    wanted = [(value(step) - value(-step)) / 2e-5 for step in 1e-5 * np.eye(len(theta))]
    np.testing.assert_allclose(solver.gradient, wanted, atol=1e-4)
    assert np.linalg.eigvalsh(solver.information).min() > -1e-9


def test_drawn_functions_have_the_exact_covariance():
    near, rng = posteriors(96, 64)[0], np.random.default_rng(1)
    at = near.predict(new := X[:1] + np.outer([0, 0.1, 0.3, 1, 6], [1, 0, 0, 0]))
    found = np.cov(np.hstack([near.sample(4, rng)(at) for _ in range(400)]))
    both = np.vstack([new, X])
    k = (DEFAULT.kernel + DEFAULT.basis[0])(both, both) + 1
    of_rows = k[5:, 5:] + np.diag(DEFAULT.noise_variance / WEIGHT)
    wanted = k[:5, :5] - k[:5, 5:] @ np.linalg.solve(of_rows, k[5:, :5])
    scale = np.sqrt(np.outer(*[np.diag(wanted)] * 2))
    np.testing.assert_allclose(found / scale, wanted / scale, atol=0.15)


def test_the_mean_has_no_step_where_the_neighbours_change():
    near = posteriors(48, 16)[0]
    along = [np.outer(np.linspace(0, 1, count), [1, 1, 0, 0]) for count in (400, 4000)]
    coarse, fine = (np.abs(np.diff(near.predict(x).mean)).max() for x in along)
    assert fine < 0.3 * coarse


def test_a_levels_effect_is_shrunk_by_its_count():
    counts = np.array([1, 3, 20])
    x = np.repeat(np.arange(3) / 3, counts)[:, None]
    (effects,) = initial_covariance(None, [Feature("", 0, n_levels=3)], x).basis
    phi, variance = effects.features(x)[:, -3:], effects.linear.value
    shrunk = np.sqrt(variance) * np.linalg.solve(phi.T @ phi + np.eye(3), phi.sum(0))
    np.testing.assert_allclose(shrunk, counts / (counts + 1 / variance))


def test_every_row_is_in_one_block_and_follows_its_neighbours():
    seen = set()
    for block in blocks(POINTS, 30):
        assert set(block.rows[: block.n_neighbours]) <= seen and not seen & set(block.own)
        seen |= set(block.own)
    assert len(seen) == N


def test_patches_are_as_dense_as_the_table():
    points = np.random.default_rng(2).uniform(size=(20_000, 2))
    gaps = [
        np.median(NearestNeighbours(p)(p, 2)[0][:, 1])
        for p in (points[cluster_sample(points, 1000)], points)
    ]
    assert gaps[0] == pytest.approx(gaps[1], rel=0.15)


@pytest.mark.parametrize("width", [2, 60])
def test_the_nearest_points_are_those_of_a_full_comparison(width):
    points = np.random.default_rng(3).standard_normal((200, width))
    wanted = np.argsort(cdist(points, points), axis=1)[:, 1:6]
    np.testing.assert_array_equal(NearestNeighbours(points).of_own_points(5), wanted)
