"""The kernel of group effects, and the projection onto monotone functions."""

import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator
from sklearn.isotonic import IsotonicRegression

from deepwarp.core.kernels import GroupEffects, Hierarchical, Kernel, Matern52
from deepwarp.core.parameters import from_vector, to_vector
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.solver import DenseSolver, TrainingSet
from deepwarp.models.lattice import Lattice
from deepwarp.runtime.backend import on_numpy

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(12, 2)), RNG.integers(-1, 3, 12), np.arange(12) % 2])


@pytest.fixture(autouse=True)
def numpy_backend():
    with on_numpy():
        yield


def kernel():
    effects = GroupEffects.of([2], [0, 1]), GroupEffects.of([2, 3], []).replace(inflation=1.3)
    start = Hierarchical(Matern52().for_inputs(4), effects, (2, 3))
    theta = to_vector(start)
    return from_vector(start, theta + np.random.default_rng(1).normal(0.5, 0.5, len(theta)))


def test_it_is_the_formula_within_a_group_and_zero_between_groups():
    effects = kernel().effects[0]
    c, wanted = effects.curves, np.zeros((12, 12))
    for i, j in np.ndindex(wanted.shape):
        if X[i, 2] == X[j, 2] >= 0:
            a, b = X[i, :2], X[j, :2]
            s = np.sqrt(3) * np.linalg.norm((a - b) / c.lengthscale.value)
            amplitudes = np.exp(c.growth @ (np.tanh(a / 2) + np.tanh(b / 2)) / 2)
            curve = c.variance.value * amplitudes * (1 + s) * np.exp(-s)
            wanted[i, j] = (
                effects.level.value + c.slope.value @ ((a - c.pivot) * (b - c.pivot)) + curve
            )
    np.testing.assert_allclose(effects(X, X), wanted, atol=1e-12)
    np.testing.assert_allclose(kernel().diagonal(X), np.diag(kernel()(X, X)), atol=1e-12)
    np.testing.assert_allclose(kernel().batched(X[None])[0], kernel()(X, X), atol=1e-12)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("broadcast", [False, True])
def test_its_derivatives_are_central_differences(axis, broadcast):
    a, b, weight = X[:7], X[2:], np.random.default_rng(2).normal(size=(7, 10))
    weight = np.take(weight, [0], 1 - axis) if broadcast else weight
    fast, plain = (gram(kernel(), a, b) for gram in (Hierarchical.gram, Kernel.gram))
    np.testing.assert_allclose(
        fast.differentiate()(weight, axis), plain.differentiate()(weight, axis), atol=1e-7
    )


def test_drawn_effects_have_its_covariance_and_repeat():
    effects, rng = kernel().effects[0], np.random.default_rng(3)
    paths = [effects.sample_paths(4, 200, rng) for _ in range(100)]
    draws = np.hstack([path(X) for path in paths])
    np.testing.assert_allclose(draws @ draws.T / 20_000, effects(X, X), atol=0.03)
    np.testing.assert_allclose(paths[0](X[::-3]), paths[0](X)[::-3], atol=1e-12)


def test_leaving_groups_out_equals_fitting_without_them():
    whole, y, ones = kernel(), RNG.normal(size=12), np.ones(12)
    covariance = Covariance.of(whole.population, 0.3).replace(effects=whole.effects)
    group = X[:, 2].astype(int)
    found = DenseSolver(covariance, TrainingSet(X, y, ones, ones)).leave_groups_out(group)
    k = whole(X, X) + 1
    for own in group == np.unique(group)[:, None]:
        gain = k[own][:, ~own] @ np.linalg.inv(k[~own][:, ~own] + 0.3 * np.eye(np.sum(~own)))
        wanted = gain @ y[~own], np.diag(k[own][:, own] - gain @ k[~own][:, own])
        np.testing.assert_allclose(np.array(found)[:, own], wanted, atol=1e-7)


def test_the_projection_is_scikit_learns_isotonic_regression():
    lattice = Lattice((0,), (-1,), (np.arange(9.0),))
    values, precision = RNG.normal(size=(5, 18)), RNG.uniform(0.1, 5, 18)
    found = lattice.project(values, precision)
    for k, line in np.ndindex(5, 2):
        own = slice(9 * line, 9 * line + 9)
        peer = IsotonicRegression(increasing=False)
        wanted = peer.fit_transform(np.arange(9), values[k, own], sample_weight=precision[own])
        np.testing.assert_allclose(found[k, own], wanted, atol=1e-9)


def test_a_projected_lattice_is_ordered_along_every_column_and_interpolated_linearly():
    x = RNG.uniform(size=(40, 3))
    lattice = Lattice.of(x, [(0, 1), (1, -1), (2, 1)])
    points, interpolation = lattice.around(x)
    values = lattice.project(RNG.normal(size=(4, len(points))), RNG.uniform(0.1, 5, len(points)))
    for axis, sign in enumerate(lattice.signs, 1):
        assert (sign * np.diff(values.reshape(4, *lattice.shape), axis=axis)).min() > -1e-9
    peer = RegularGridInterpolator(lattice.knots, values[0].reshape(lattice.shape))
    np.testing.assert_allclose(interpolation @ values[0], peer(x), atol=1e-12)
