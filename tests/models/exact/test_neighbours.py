"""Vecchia's approximation against the exact GP, finite differences and Monte Carlo."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from deepwarp.models.exact.evidence import Evidence, Rows
from deepwarp.models.exact.kernel import NOISE, Kernel
from deepwarp.models.exact.posterior import Conditioned, Exact, Shared
from deepwarp.models.exact.priors import Prior
from deepwarp.models.exact.spread import Spread
from deepwarp.models.neighbours.blocks import blocks, centres, patches
from deepwarp.models.neighbours.evidence import Vecchia
from deepwarp.models.neighbours.nearest import Nearest
from deepwarp.models.neighbours.posterior import Nearby
from deepwarp.runtime.backend import on_numpy

RNG = np.random.default_rng(0)
N, LEVELS = 400, 7
X = np.column_stack([RNG.standard_normal((N, 2)), RNG.integers(LEVELS, size=N) / LEVELS])
Y = np.sin(2 * X[:, 0]) + np.cos(20 * X[:, 2]) + 0.2 * RNG.standard_normal(N)
LOG = Prior(3).mean + 0.5 * RNG.standard_normal(11) + np.r_[np.zeros(5), 2, 2, np.zeros(4)]
KERNEL = Kernel("matern52", np.arange(3), np.arange(3) < 2, LOG, ((2, LEVELS),))
WEIGHT = 1.0 + np.arange(N) % 3
ROWS, POINTS, NEW = Rows(X, Y, WEIGHT, 1 / WEIGHT), KERNEL.scaled(X), X[:30] + np.r_[0.2, -0.1, 0]
INDUCING = centres(POINTS, 16)


@pytest.fixture(autouse=True)
def _on_numpy():
    with on_numpy():
        yield


def predictors(n_given, n_neighbours):
    whole = Vecchia(KERNEL, ROWS, blocks(POINTS, n_given), INDUCING)
    model = Exact((), KERNEL, np.zeros((11, 11)), Spread.even(3), X, Y, whole.noise, True)
    shared = Shared(INDUCING, whole.beta, whole.spread, n_neighbours)
    return Nearby(model, shared), Conditioned(model)


@pytest.mark.parametrize("inducing", [None, INDUCING])
def test_with_all_rows_as_neighbours_it_is_the_exact_gp(inducing):
    near, exact = Vecchia(KERNEL, ROWS, blocks(POINTS, N), inducing), Evidence(KERNEL, ROWS)
    assert near.value == pytest.approx(exact.value, rel=1e-8)
    np.testing.assert_allclose(near.alpha, exact.alpha, atol=1e-6)
    np.testing.assert_allclose(near.left_out(), exact.left_out(), atol=1e-6)


def test_and_it_predicts_as_that_does():
    near, exact = (predictor.at(NEW) for predictor in predictors(N, N))
    np.testing.assert_allclose([near.mean, near.total], [exact.mean, exact.total], atol=1e-6)


def test_with_few_neighbours_it_comes_close():
    near, exact = (predictor.at(NEW) for predictor in predictors(48, 48))
    assert 0 < np.abs((near.mean - exact.mean) / np.sqrt(exact.total)).max() < 0.4
    np.testing.assert_allclose(near.total, exact.total, rtol=0.1)


@pytest.mark.parametrize(
    "more", [{}, {"added": WEIGHT / 9, "uneven": 1 / WEIGHT}, {"known": WEIGHT}]
)
def test_the_gradient_matches_finite_differences(more):
    here = Vecchia(KERNEL, ROWS._replace(**more), blocks(POINTS, 20))
    up, down = (
        np.array([here.under(KERNEL._replace(log=LOG + h)).value for h in sign * np.eye(11)])
        for sign in (1e-5, -1e-5)
    )
    np.testing.assert_allclose(here.gradient, (up - down) / 2e-5, atol=1e-4)
    assert np.linalg.eigvalsh(here.information).min() > -1e-9


def test_drawn_functions_have_the_exact_covariance():
    near, rng = predictors(96, 64)[0], np.random.default_rng(1)
    new = X[:1] + np.outer([0, 0.1, 0.3, 1, 6], [1, 0, 0])
    local = near.at(new)
    found = np.cov(np.hstack([near.deviations(4, rng)(local) for _ in range(400)]))
    old, there = KERNEL.lift(X), KERNEL.lift(new)
    k, cross = KERNEL(old, old) + np.diag(KERNEL.variance(NOISE) / WEIGHT), KERNEL(there, old)
    wanted = KERNEL(there, there) - cross @ np.linalg.solve(k, cross.T)
    scale = np.sqrt(np.outer(*[np.diag(wanted)] * 2))
    np.testing.assert_allclose(found / scale, wanted / scale, atol=0.15)


def test_the_mean_has_no_step_where_the_neighbours_change():
    near = predictors(48, 16)[0]
    along = [np.outer(np.linspace(0, 1, count), [1, 1, 0]) for count in (400, 4000)]
    coarse, fine = (np.abs(np.diff(near.at(x).mean)).max() for x in along)
    assert fine < 0.3 * coarse


def test_a_levels_effect_is_shrunk_by_its_count():
    counts, variance = np.array([1, 3, 20]), 0.5
    x = np.repeat(np.arange(3) / 3, counts)[:, None]
    log = np.r_[-60, -60, np.log(variance), -60, 0, 0, 0]
    kernel = Kernel("matern52", np.zeros(1, int), np.zeros(1, bool), log, ((0, 3),))
    effects = kernel.lift(x).phi[:, 1:4]
    shrunk = np.sqrt(variance) * np.linalg.solve(effects.T @ effects + np.eye(3), effects.sum(0))
    np.testing.assert_allclose(shrunk, counts / (counts + 1 / variance))


def test_every_row_is_in_one_block_and_follows_its_neighbours():
    seen = set()
    for block in blocks(POINTS, 30):
        assert set(block.rows[: block.n_given]) <= seen and not seen & set(block.own)
        seen |= set(block.own)
    assert len(seen) == N


def test_patches_are_as_dense_as_the_table():
    points = np.random.default_rng(2).uniform(size=(20_000, 2))
    gaps = [np.median(Nearest(p)(p, 2)[0][:, 1]) for p in (points[patches(points, 1000)], points)]
    assert gaps[0] == pytest.approx(gaps[1], rel=0.15)


@pytest.mark.parametrize("width", [2, 60])
def test_the_nearest_points_are_those_of_a_full_comparison(width):
    points = np.random.default_rng(3).standard_normal((200, width))
    wanted = np.argsort(cdist(points, points), axis=1)[:, 1:6]
    np.testing.assert_array_equal(Nearest(points).others(np.arange(200), 5), wanted)
