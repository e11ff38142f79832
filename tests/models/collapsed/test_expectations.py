from functools import partial

import jax
import numpy as np
import pytest
from marks import slow_except

from deepwarp.kernels import RBF, Bias, Linear, White
from deepwarp.models.collapsed import expectations as psi
from deepwarp.models.collapsed.expectations import Normals, expectations, to_square
from deepwarp.models.collapsed.mapping import Mapping, permute_inputs, rescale_inputs
from deepwarp.nn import Positive

pytestmark = pytest.mark.usefixtures("x64")

rng = np.random.default_rng(0)
Z, X = rng.normal(size=(4, 3)), Normals(rng.normal(size=(3, 3)), rng.uniform(0.1, 0.8, (3, 3)))
EVERYTHING = (
    RBF([0.8, 1.5, 3.0], 1.3)
    + RBF([1.1, 0.6], 0.7, columns=[2, 0])
    + Linear([2.0, 1.0, 1.5], 0.4)
    + Linear([1.0], 0.2, columns=[1])
    + Bias(0.3)
    + White(0.1)
)
KERNELS = {
    "rbf": RBF([0.8, 1.5, 3.0], 1.3),
    "linear": Linear([2.0, 1.0, 1.5], 0.4),
    "bias+white": Bias(0.3) + White(0.1),
    "everything": EVERYTHING,
}


@pytest.mark.parametrize("name", slow_except(KERNELS, "everything"))
def test_expectations_match_monte_carlo(name):
    kernel = KERNELS[name]
    evaluate = jax.jit(lambda x: (kernel(x, Z), kernel.diagonal(x)))
    psi0, psi1, psi2 = jax.jit(expectations)(kernel, Z, X)
    normals = np.random.default_rng(1).standard_normal((400_000, 3))
    for n in range(3):
        x = X.mean[n] + np.sqrt(X.variance[n]) * normals
        k, diagonal = jax.device_get(evaluate(x))
        draws = diagonal, k, k[:, :, None] * k[:, None, :]
        for ours, drawn in zip((psi0[n], psi1[n], to_square(psi2[n], 4)), draws, strict=True):
            error = drawn.std(axis=0) / np.sqrt(len(x))
            assert np.all(np.abs(ours - drawn.mean(axis=0)) < 4.5 * error + 1e-10)


def test_sums_over_rows_equal_the_rows_summed():
    seen = np.array([[1.0, 0, 1], [0, 1, 1]])
    run = jax.jit(expectations)
    np.testing.assert_allclose(run(EVERYTHING, Z, X, seen).psi2, seen @ run(EVERYTHING, Z, X).psi2)


def test_exact_inputs_are_the_limit_of_no_variance():
    run = jax.jit(expectations)
    exact, limit = (run(EVERYTHING, Z, Normals(X.mean, v)) for v in (None, 0 * X.variance))
    for a, b in zip(exact, limit, strict=True):
        np.testing.assert_allclose(a, b)


@pytest.mark.parametrize("sets", [1, 3])
def test_blocks_equal_their_plain_twin(sets, monkeypatch):
    monkeypatch.setattr(psi, "_BLOCK_SIZE", 200)
    rng = np.random.default_rng(0)
    weights, a, b, g = (
        0.5 * rng.normal(size=s) for s in ((sets, 53), (53, 4), (4, 10), (sets, 10))
    )

    @partial(jax.jit, static_argnums=0)
    def both(function):
        value, pull_back = jax.vjp(lambda a, b: function(weights, a, b), a, b)
        return value, *pull_back(g)

    for fast, plain in zip(both(psi.exp_sums), both(psi.plain_exp_sums), strict=True):
        np.testing.assert_allclose(fast, plain)


def test_memory_does_not_grow_as_rows_times_pairs():
    def temporary_bytes(n_rows):
        x = Normals(*[jax.ShapeDtypeStruct((n_rows, 2), float)] * 2)

        def total(z, x, seen):
            return expectations(RBF([1.0, 1.0]), z, x, seen).psi2.sum()

        shapes = np.zeros((100, 2)), x, jax.ShapeDtypeStruct((1, n_rows), float)
        program = jax.jit(jax.value_and_grad(total, (0, 1))).lower(*shapes).compile()
        return program.memory_analysis().temp_size_in_bytes

    numbers_a_row = (temporary_bytes(40_000) - temporary_bytes(4000)) / 36_000 / 8
    assert numbers_a_row < 200  # there are 5,050 pairs


def test_stretching_and_reordering_the_inputs_keep_the_kernel():
    mapping = Mapping(EVERYTHING, Z, Positive(1.0))
    factors, order = np.array([3.0, 0.1, 1.0]), np.array([1, 2, 0])
    moved = permute_inputs(rescale_inputs(mapping, factors), order)
    after = moved.kernel((X.mean * factors)[:, order], moved.inducing)
    np.testing.assert_allclose(after, EVERYTHING(X.mean, Z))
