import jax
import jax.numpy as jnp
import numpy as np

from deepwarp.training.natural import natural_step


def test_natural_steps_reach_the_posterior_of_an_ill_conditioned_regression(x64):
    rng = np.random.default_rng(0)
    a, y = rng.normal(size=(50, 4)) * [300, 10, 1, 0.01], rng.normal(size=50)

    def elbo_a_row(mean, root):
        mean, root = mean[0], jnp.tril(root[0])
        squares = jnp.sum((y - a @ mean) ** 2) + jnp.sum((a @ root) ** 2) + jnp.sum(root**2)
        return (jnp.sum(jnp.log(jnp.diagonal(root))) - 0.5 * (squares + mean @ mean)) / 50

    @jax.jit
    def step(mean, root):
        return natural_step(mean, root, *jax.grad(elbo_a_row, (0, 1))(mean, root), 0.5, 50)

    mean, root = np.zeros((1, 4)), np.eye(4)[None]
    for _ in range(60):
        mean, root = step(mean, root)
    covariance = np.linalg.inv(np.eye(4) + a.T @ a)
    np.testing.assert_allclose(root[0] @ root[0].T, covariance, rtol=1e-6)
    np.testing.assert_allclose(mean[0], covariance @ a.T @ y, rtol=1e-6)
