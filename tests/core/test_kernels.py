import jax
import jax.numpy as jnp
import numpy as np
import pytest

from deepwarp import kernels
from deepwarp.core.kernels import KERNELS, as_kernel
from deepwarp.core.linalg import squared_distances

pytestmark = pytest.mark.usefixtures("x64")
POINTS = np.random.default_rng(0).standard_normal((8, 3))


@pytest.mark.parametrize("name", [*KERNELS, "rbf*periodic+linear"])
def test_kernel_is_a_covariance_with_finite_gradients_where_points_meet(name):
    kernel = as_kernel(name).for_inputs(3)
    x = np.vstack([POINTS, POINTS[:2], POINTS[:2] + 1e-8])
    total = jax.jit(jax.value_and_grad(lambda k, x: (k(x, x).sum(), k(x, x)), (0, 1), has_aux=True))
    (_, gram), gradients = total(kernel, x)
    assert np.linalg.eigvalsh(gram).min() > -1e-7
    np.testing.assert_allclose(np.diag(gram), kernel.diagonal(x), atol=1e-7)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


@pytest.mark.parametrize("columns", [1, 3])
def test_squared_distances_and_their_gradient_equal_the_plain_ones(columns):
    a, b = POINTS[:5, :columns], POINTS[5:, :columns]
    cotangent = np.arange(15.0).reshape(5, 3)
    fast, pull_fast = jax.vjp(squared_distances, a, b)
    plain, pull_plain = jax.vjp(lambda a, b: jnp.sum((a[:, None] - b[None]) ** 2, axis=-1), a, b)
    np.testing.assert_allclose(fast, plain, atol=1e-12)
    np.testing.assert_allclose(np.vstack(pull_fast(cotangent)), np.vstack(pull_plain(cotangent)))


def test_columns_select_and_products_bind_before_sums():
    chosen, part = kernels.RBF(columns=[2, 0]).for_inputs(3), POINTS[:, [2, 0]]
    np.testing.assert_allclose(chosen(POINTS, POINTS), kernels.RBF()(part, part))
    a, b, c, named = (
        as_kernel(n)(part, part) for n in ("linear", "rbf", "periodic", "linear+rbf*periodic")
    )
    np.testing.assert_allclose(named, a + b * c)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernels.RBF(lengthscale=0), "lengthscale must be above 0"),
        (lambda: kernels.RBF(variance=np.nan), "variance must be finite"),
        (lambda: kernels.RBF(columns=["a"]), "positions from 0"),
        (lambda: kernels.RBF(columns=[3]).for_inputs(3), "selects column 3"),
        (lambda: kernels.RBF([1, 2]).for_inputs(3), "2 entries"),
    ],
)
def test_impossible_kernels_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_white_noise_is_not_shared_between_two_sets_of_rows():
    kernel = kernels.White(0.3) + kernels.Bias(2.0)
    np.testing.assert_allclose(kernel(POINTS, POINTS), 2 + 0.3 * np.eye(8))
    np.testing.assert_allclose(kernel(POINTS, POINTS.copy()), 2)
