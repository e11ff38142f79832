import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepwarp import kernels, nn
from deepwarp.core.kernels import KERNELS, MainEffects, MaternMixture, as_kernel
from deepwarp.core.linalg import squared_distances
from deepwarp.runtime.backend import on_numpy

pytestmark = pytest.mark.usefixtures("x64")
POINTS = np.random.default_rng(0).standard_normal((8, 3))


def resolved(kernel, n_inputs):
    """The kernel that a layer of so many inputs makes of a name or an instance."""
    return nn.Layer(POINTS[:, :n_inputs], kernel=kernel).kernel


@pytest.mark.parametrize("name", [*KERNELS, "rbf*periodic+linear"])
def test_kernel_is_a_covariance_with_finite_gradients_where_points_meet(name):
    kernel = resolved(name, 3)
    x = np.vstack([POINTS, POINTS[:2], POINTS[:2] + 1e-8])
    total = jax.jit(
        jax.value_and_grad(
            lambda k, x: (k(x, x).sum(), (k(x, x), k.diagonal(x))), (0, 1), has_aux=True
        )
    )
    (_, (gram, diagonal)), gradients = total(kernel, x)
    assert np.linalg.eigvalsh(gram).min() > -1e-7
    np.testing.assert_allclose(np.diag(gram), diagonal, atol=1e-7)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("columns", [1, 3])
def test_squared_distances_and_their_gradient_equal_the_plain_ones(columns):
    a, b = POINTS[:5, :columns], POINTS[5:, :columns]
    cotangent = np.arange(15.0).reshape(5, 3)

    def with_gradient(function):
        value, pull = jax.vjp(function, a, b)
        return value, jnp.vstack(pull(cotangent))

    run = jax.jit(with_gradient, static_argnums=0)
    fast, fast_gradient = run(squared_distances)
    plain, plain_gradient = run(lambda a, b: jnp.sum((a[:, None] - b[None]) ** 2, axis=-1))
    np.testing.assert_allclose(fast, plain, atol=1e-12)
    np.testing.assert_allclose(fast_gradient, plain_gradient)


def test_columns_select_and_products_bind_before_sums():
    chosen, part = resolved(kernels.RBF(columns=[2, 0]), 3), POINTS[:, [2, 0]]
    np.testing.assert_allclose(chosen(POINTS, POINTS), resolved(kernels.RBF(), 2)(part, part))
    a, b, c, named = (
        resolved(n, 2)(part, part) for n in ("linear", "rbf", "periodic", "linear+rbf*periodic")
    )
    np.testing.assert_allclose(named, a + b * c)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernels.RBF(lengthscale=0), "lengthscale must be above 0"),
        (lambda: kernels.RBF(variance=np.nan), "variance must be finite"),
        (lambda: kernels.RBF(columns=[-1]), "positions from 0"),
        (lambda: resolved(kernels.RBF(columns=[3]), 3), "selects column 3"),
        (lambda: resolved(kernels.RBF([1, 2]), 3), "2 entries"),
    ],
)
def test_impossible_kernels_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_white_noise_is_not_shared_between_two_sets_of_rows():
    kernel = kernels.White(0.3) + kernels.Bias(2.0)
    np.testing.assert_allclose(kernel(POINTS, POINTS), 2 + 0.3 * np.eye(8))
    np.testing.assert_allclose(kernel(POINTS, POINTS.copy()), 2)


@pytest.mark.parametrize(
    "kernel",
    [
        *("rbf", "matern12", "matern32", "matern52", "rational_quadratic", "periodic"),
        "rbf*periodic+linear+bias",
        MaternMixture(None, 0.7, 0.4),
        kernels.Matern32([0.5], 2.0, columns=[1]),
    ],
    ids=str,
)
def test_random_fourier_features_have_the_kernels_covariance(kernel):
    kernel, x = resolved(kernel, 2), np.random.default_rng(1).uniform(-2, 2, (6, 2))
    a, b = x[0], np.vstack([x, [[3.0, 3.0], [3.1, 3.0]], x[0] + 1e-2])
    frequency, power, slope = kernel.spectrum(2, 200_000, np.random.default_rng(0))
    found = np.cos((a - b) @ frequency.T) @ power + b @ (slope * a)
    exact = np.asarray(jax.jit(lambda: kernel(a[None], b)[0])())
    np.testing.assert_allclose(found, exact, atol=0.02)
    assert found[0] - found[-1] == pytest.approx(float(exact[0] - exact[-1]), rel=0.05)


EFFECTS = MainEffects(*map(nn.Positive, ([1.0, 2.0], 0.3, 0.5)), (0, 1, 1), (0,), ((2, 3),))
SHARED = [
    kind(columns=[2, 0, 1]).replace(groups=(1, 0, 1))
    for kind in (kernels.RBF, kernels.Linear, kernels.Periodic)
]


@pytest.mark.parametrize(
    "kernel",
    [*KERNELS, "matern32*periodic+linear*rbf", MaternMixture(None, 0.7, 0.4), EFFECTS, *SHARED],
    ids=lambda kernel: str(kernel)[:30],
)
def test_on_numpy_it_has_the_values_and_derivatives_that_jax_gives(kernel):
    kernel, a, b = as_kernel(kernel).for_inputs(3), POINTS[:5], POINTS[5:]
    values, jacobian = jax.jit(lambda k: (k(a, b), jax.jacrev(lambda k: k(a, b))(k)))(kernel)
    jacobian = np.concatenate(
        [np.reshape(j, (5, 3, -1)) for j in jax.tree.leaves(jacobian)], axis=2
    )
    weight = np.random.default_rng(0).standard_normal((5, 3))
    with on_numpy():
        gram, batched = kernel.gram(a, b), kernel.batched(POINTS[None])[0]
        np.testing.assert_allclose([gram.value, batched[:5, 5:]], [values] * 2, atol=1e-12)
        for own, axis in (weight, 0), (weight, 1), (weight[:1], 1), (weight[:, :1], 0):
            wanted = np.sum(own[..., None] * jacobian, axis)
            np.testing.assert_allclose(gram.differentiate()(own, axis), wanted, atol=1e-8)


def test_a_kernel_without_a_spectrum_is_named():
    with pytest.raises(ValueError, match="White kernel"):
        kernels.White().spectrum(2, 8, np.random.default_rng(0))
