import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import DATA, perturbed
from marks import slow

from deepwarp import kernels, nn
from deepwarp.core.layer import PrecomputedLayer, conditional

PEER = json.loads((DATA / "gpytorch_layer.json").read_text())
SHARED = PEER["lengthscale"], PEER["variance"]
KERNELS = {
    "rbf": kernels.RBF(*SHARED),
    "matern12": kernels.Matern12(*SHARED),
    "matern32": kernels.Matern32(*SHARED),
    "matern52": kernels.Matern52(*SHARED),
    "rational_quadratic": kernels.RationalQuadratic(*SHARED, alpha=PEER["alpha"]),
    "periodic": kernels.Periodic(*SHARED, period=PEER["period"]),
    "rbf+linear": kernels.RBF(*SHARED) + kernels.Linear(*SHARED),
    "rbf*matern32": kernels.RBF(*SHARED) * kernels.Matern32(*SHARED),
}


def plain_conditional(kuu, kuf, mean, root):
    a = jax.scipy.linalg.solve_triangular(jnp.linalg.cholesky(kuu), kuf, lower=True)
    return mean @ a, jnp.sum((jnp.tril(root).mT @ a) ** 2 - a[None] ** 2, axis=1)


@pytest.mark.parametrize("name", KERNELS)
def test_marginals_and_kl_equal_gpytorch(x64, name):
    layer = nn.Layer(PEER["z"], 2, kernel=KERNELS[name], jitter=1e-10)
    q = np.array(PEER["mean"]), np.array(PEER["factor"])
    layer = eqx.tree_at(lambda a: (a.q_mean, a.q_root), layer, q)
    (mean, variance), kl = jax.jit(lambda own: (own.marginals(np.array(PEER["x"])), own.kl()))(
        layer
    )
    expected = PEER["kernels"][name]
    np.testing.assert_allclose(mean, expected["mean"], atol=1e-6, rtol=0)
    np.testing.assert_allclose(variance, expected["variance"], atol=1e-6, rtol=0)
    np.testing.assert_allclose(kl, expected["kl"], atol=1e-6, rtol=0)


@pytest.mark.parametrize(("width", "m"), [slow(1, 7), (3, 7), (1, 64)])
def test_fast_conditional_and_its_gradient_equal_autodiff_of_the_plain_one(x64, width, m):
    rng = np.random.default_rng(0)
    half = rng.standard_normal((m, m))
    shapes = (m, 9), (width, m), (width, m, m)
    arguments = half @ half.T + np.eye(m), *(rng.standard_normal(shape) for shape in shapes)
    cotangent = tuple(rng.standard_normal((2, width, 9)))

    def both(function):
        value, pull = jax.vjp(function, *arguments)
        return *value, *pull(cotangent)

    fast, plain = (jax.jit(both, static_argnums=0)(f) for f in (conditional, plain_conditional))
    for ours, expected in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-10)


def test_mixed_precision_gradient_survives_an_ill_conditioned_layer(x64):
    rng = np.random.default_rng(0)
    layer = nn.Layer(rng.standard_normal((100, 1)))
    layer = eqx.tree_at(
        lambda a: (a.q_mean, a.q_root), layer, replace_fn=lambda a: perturbed(a, 0.05)
    )
    x = rng.standard_normal((200, 1))

    @jax.jit
    @jax.grad
    def gradient(layer, x):
        mean, variance = layer.marginals(x)
        return jnp.sum((mean - jnp.sin(x)) ** 2 + variance)

    mixed, exact = (jax.tree.leaves(gradient(layer, x.astype(t))) for t in ("float32", "float64"))
    for ours, expected in zip(mixed, exact, strict=True):
        assert np.linalg.norm(ours - expected) < 0.05 * np.linalg.norm(expected)


def test_layer_outside_float64_names_the_remedy():
    with pytest.raises(RuntimeError, match="enable_x64"):
        nn.Layer(np.eye(3)).marginals(np.eye(3))


def test_outputs_that_share_a_root_equal_those_with_copies_of_it():
    rng = np.random.default_rng(0)
    layer, x = perturbed(nn.Layer(rng.normal(size=(5, 2)), 3)), rng.normal(size=(4, 2))

    def total(root, copies):
        shared = eqx.tree_at(lambda a: a.q_root, layer, jnp.tile(root, (copies, 1, 1)))
        return jnp.sum(jnp.sin(jnp.stack(shared.marginals(x)))) + shared.kl()

    with jax.enable_x64(True):
        run = jax.jit(jax.value_and_grad(total), static_argnums=1)
        for one, three in zip(*(run(layer.q_root[:1], copies) for copies in (1, 3)), strict=True):
            np.testing.assert_allclose(one, three)


@pytest.mark.parametrize("roots", [1, 3], ids=["a shared root", "a root each"])
def test_a_precomputed_layer_has_the_marginals_of_the_layer(x64, roots):
    z, x, skip = np.split(np.random.default_rng(0).standard_normal((30, 3)), [7, 27])
    layer = perturbed(nn.Layer(z, 3, kernel="matern52+linear", skip=skip, q_scale=0.5))
    layer = eqx.tree_at(lambda own: own.q_root, layer, layer.q_root[:roots])
    precomputed, plain = eqx.filter_jit(
        lambda own: (PrecomputedLayer(own).marginals(x), own.marginals(x))
    )(layer)
    np.testing.assert_allclose(precomputed, plain, rtol=1e-8)
