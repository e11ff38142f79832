"""The kernels that only exact GPs use, against their formulas and finite differences."""

import numpy as np
import pytest

from deepwarp.core import kernels as k
from deepwarp.core.parameters import Positive, from_vector, to_vector
from deepwarp.runtime.backend import on_numpy

RNG = np.random.default_rng(0)
POINTS = RNG.standard_normal((9, 3))
LAST = k.MaternMixture([1.0, 2.0], 0.7, 0.2).replace(groups=(0, 1, 1))
CENTRES = ((0.0, 0.5), (1.0, -1.0))
UNITS = (
    k.HiddenUnit(RNG.normal(0, 0.3, 5), Positive(0.8), "tanh", 2.0, (2, 0), (0.5, 1.5), CENTRES),
    k.HiddenUnit(np.array([0.7, -0.2]), Positive(1.3), "arcsinh", 3.0, (1,), (1.0,)),
    k.HiddenUnit(RNG.normal(size=4), Positive(0.5), "identity", 0.5, (0, 1, 2), (1.0, 2.0, 0.3)),
)
KERNELS = {
    "layer": k.HiddenLayer(LAST, UNITS),
    "cokriging": k.Cokriging(LAST, np.array([0.4, -0.3]), (2, 0)),
    "trees": k.LaplaceProduct(Positive(0.6), Positive(1.5), (0.5, 0.2, 0.3)),
    "interactions": k.Interactions(Positive(0.3), (0,), (1, 2)),
}


@pytest.fixture(autouse=True)
def _on_numpy():
    with on_numpy():
        yield


def matern52(r):
    return (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r)


def test_a_hidden_layer_is_the_last_kernel_of_the_inputs_and_the_units():
    def outputs(x):
        z = np.array([0.5 * x[2], 1.5 * x[0]])
        bases = [matern52(np.linalg.norm(z - centre)) for centre in CENTRES]
        step = 0.8 * np.tanh(2 * np.dot([*z, 1, *bases], UNITS[0].weights))
        linear = 0.25 * np.dot([x[0], 2 * x[1], 0.3 * x[2], 1], UNITS[2].weights)
        return np.array([*x / [1, 2, 2], step, 1.3 * np.arcsinh(2.1 * x[1] - 0.6), linear])

    r = np.linalg.norm(outputs(POINTS[0]) - outputs(POINTS[1]))
    found = KERNELS["layer"](POINTS[:1], POINTS[1:2])
    assert found[0, 0] == pytest.approx(0.7 * matern52(r) + 0.2 * np.exp(-r))


@pytest.mark.parametrize("name", KERNELS)
def test_the_fast_paths_equal_the_plain_call_and_its_differences(name):
    kernel, a, b = KERNELS[name], POINTS[:5], POINTS[5:]
    theta, weight = to_vector(kernel), np.random.default_rng(1).standard_normal((5, 4))
    up, down = (
        [from_vector(kernel, t)(a, b) for t in theta + s * np.eye(len(theta))]
        for s in (1e-6, -1e-6)
    )
    jacobian, gram = np.moveaxis(np.subtract(up, down) / 2e-6, 0, 2), kernel.gram(a, b)
    whole = kernel.batched(POINTS[None])[0]
    np.testing.assert_allclose([gram.value, whole[:5, 5:]], [kernel(a, b)] * 2, atol=1e-12)
    np.testing.assert_allclose(np.diag(whole), kernel.diagonal(POINTS), atol=1e-12)
    assert np.linalg.eigvalsh(whole).min() > -1e-10
    for own, axis in (weight, 0), (weight, 1), (weight[:1], 1), (weight[:, :1], 0):
        wanted = np.sum(own[..., None] * jacobian, axis)
        np.testing.assert_allclose(gram.differentiate()(own, axis), wanted, atol=1e-7)


@pytest.mark.parametrize("name", ["layer", "cokriging", "trees"])
def test_drawn_functions_have_the_kernels_covariance(name):
    kernel, rng = KERNELS[name], np.random.default_rng(0)
    x = np.vstack([POINTS[:4], POINTS[0] + 0.02])
    draws = np.hstack([kernel.sample_paths(3, 40, rng)(x) for _ in range(300)])
    exact = kernel.gram(x, x).value
    np.testing.assert_allclose(np.cov(draws), exact, atol=0.05 * exact.max())
    close = exact[0, 0] + exact[4, 4] - 2 * exact[0, 4]
    assert np.var(draws[0] - draws[4]) == pytest.approx(close, rel=0.15)
