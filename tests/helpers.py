"""Small problems and models. Tests that keep to these shapes share their compiled programs."""

from contextlib import contextmanager
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from deepwarp import DeepGPClassifier, DeepGPLVM, DeepGPRegressor, nn
from deepwarp.flows import Flow, Positive

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"


def wave(n=200, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (n, 2))
    return x, np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] + noise * rng.standard_normal(n)


def simulator(n=30, seed=0):
    return wave(n, seed, noise=0)


def small(**arguments):
    shape = {"n_inducing": 16, "batch_size": 64, "n_predict_samples": 20, "likelihood": "gaussian"}
    return DeepGPRegressor(**shape | {"max_iter": 600, "random_state": 0} | arguments)


def small_classifier(**arguments):
    shape = {"n_inducing": 16, "batch_size": 64, "max_iter": 600, "random_state": 0}
    return DeepGPClassifier(**shape | arguments)


def unequal_weights(_):
    reason = "weights and repeated rows make other minibatches"
    return {"check_sample_weight_equivalence_on_dense_data": reason}


def sheet(n=64, seed=0):
    """Three signals and twelve columns. The first signal is in all, the others in six each."""
    rng, mixing = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 2, 6))
    z = rng.standard_normal((n, 3))
    y = np.hstack([np.tanh(0.4 * z[:, [0, v + 1]] @ mixing[v]) for v in range(2)])
    return z, y + 0.03 * rng.standard_normal(y.shape)


def small_lvm(latent_dims=2, **arguments):
    return DeepGPLVM(latent_dims, **{"n_inducing": 12, "n_init": 1, "random_state": 0} | arguments)


def perturbed(tree, spread=0.3, seed=0):
    """The same module with every unconstrained parameter moved at random."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda a: np.asarray(a + spread * rng.standard_normal(np.shape(a))), tree)


def random_model(flow="sinh_arcsinh", output_flow=None, flow_type="fixed", warp=None, spread=0.2):
    """Two inputs, two hidden units and one output, with nothing at its starting value."""
    rng = np.random.default_rng(0)
    layers = [
        nn.Layer(rng.standard_normal((5, 2)), 2, skip=np.eye(2), q_scale=0.5),
        nn.Layer(rng.standard_normal((5, 2)), q_scale=0.5),
    ]
    flows = [
        spec and nn.LayerFlow(spec, width, flow_type=flow_type, n_inputs=2)
        for spec, width in ((flow, 2), (output_flow, 1))
    ]
    return perturbed(nn.DeepGP(layers, flows, target_warp=warp), spread)


def assert_matches_draws(dist, y):
    """The moments, CDF, quantiles and CRPS of a distribution agree with 20,000 of its draws."""
    draws = dist.rvs(20_000, random_state=0)
    np.testing.assert_allclose(
        (draws.mean(axis=0) - dist.mean()) / (dist.std() + 1e-3), 0, atol=0.04
    )
    np.testing.assert_allclose(draws.std(axis=0), dist.std(), rtol=0.05, atol=2e-3)
    np.testing.assert_allclose(
        dist.model_var() + dist.noise_var(), dist.var(), rtol=1e-6, atol=1e-12
    )
    np.testing.assert_allclose((draws <= y).mean(axis=0), dist.cdf(y), atol=0.015)
    quantile = dist.ppf(0.8)
    assert ((draws < quantile).mean(axis=0) < 0.815).all() and (
        dist.cdf(quantile) > 0.8 - 1e-9
    ).all()
    crps = np.abs(draws - y).mean(axis=0) - np.abs(np.diff(draws, axis=0)).mean(axis=0) / 2
    np.testing.assert_allclose(dist.crps(y), crps, rtol=0.05, atol=2e-3)
    return draws


class Cubic(Flow):
    """A user's flow, with nothing but its formula."""

    bend: Positive

    def __init__(self):
        self.bend = Positive(0.05)

    def __call__(self, f):
        return f + self.bend.value * jnp.power(f, 3).astype(f.dtype)


@contextmanager
def compilations():
    """A list that gains an entry for each program compiled."""
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
