import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Cubic, perturbed
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from deepwarp import flows, nn
from deepwarp.core.flows.monotone import elementwise
from deepwarp.core.flows.named import FLOWS, as_flow
from deepwarp.flows import Flow
from deepwarp.runtime.compiling import numerics

TABLE = {name: as_flow(name) for name in [*FLOWS, "sinh_arcsinh+affine+steptanh", "log+spline"]}
TABLE |= {"own": Cubic(), "inverse of own": flows.Inverse(Cubic())}
each_flow = pytest.mark.parametrize("flow", TABLE.values(), ids=TABLE)


@each_flow
def test_flow_passes_the_public_check(flow):
    flows.check_flow(flow)


@jax.jit
def probe(flow, f):
    g, slope = jax.value_and_grad(flow.__call__)(f)
    return g, slope, flow.log_derivative(f), flow.inverse(g), flow(f + 1e-3)


@each_flow
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(f=st.floats(-12, 12), seed=st.integers(0, 10**6), spread=st.floats(0, 1.2))
def test_flow_is_increasing_and_invertible_for_any_parameters(flow, f, seed, spread):
    f = f if flow.traits.whole_domain else abs(f) + 1e-3
    with numerics():
        g, slope, log_slope, back, beyond = jax.device_get(probe(perturbed(flow, spread, seed), f))
    assert beyond > g
    assert log_slope == pytest.approx(np.log(slope), abs=1e-6)
    assert back == pytest.approx(f, abs=1e-7 + 1e-12 * (1 + abs(g)) / slope)


@pytest.mark.parametrize("name", [n for n in FLOWS if n not in ("softplus", "exp", "log")])
def test_flow_starts_near_the_identity(x64, name):
    f = np.linspace(-2, 2, 41)
    np.testing.assert_allclose(jax.jit(elementwise)(as_flow(name), f), f, atol=0.2)


@each_flow
def test_gradient_of_the_inverse_is_that_of_the_implicit_function(x64, flow):
    flow = perturbed(flow)
    round_trip = jax.jit(jax.grad(lambda one, f: one.inverse(one(f)), (0, 1)))
    by_parameters, by_f = round_trip(flow, 0.7)
    assert by_f == pytest.approx(1)
    assert all(np.abs(leaf).max() < 1e-8 for leaf in jax.tree.leaves(by_parameters))


def test_boxcox_tends_to_scipys_as_the_offset_vanishes(x64):
    y = np.array([0.5, 2.0, 9.0])
    ours = elementwise(flows.BoxCox(power=0.5, offset=1e-12), y) - 1 / 0.5
    np.testing.assert_allclose(ours, special.boxcox(y, 0.5), atol=1e-5)


class Wavy(Flow):
    def __call__(self, f):
        return f + 2 * jnp.sin(f)


class Unconstrained(Flow):
    scale: float = 0.1

    def __call__(self, f):
        return self.scale * f


class WrongInverse(Cubic):
    def inverse(self, g):
        return g


class WrongSlope(Cubic):
    def log_derivative(self, f):
        return 0 * f


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Wavy, "not strictly increasing"),
        (Unconstrained, "not strictly increasing"),
        (WrongInverse, "not undone"),
        (WrongSlope, "log_derivative"),
    ],
)
def test_check_names_a_faulty_flow(kind, message):
    with pytest.raises(ValueError, match=message):
        flows.check_flow(kind())


@pytest.mark.parametrize("flow_type", ["fixed", "input", "bayesian", "dropout"])
def test_each_sample_row_and_unit_gets_its_own_flow(x64, flow_type):
    layer_flow = perturbed(nn.LayerFlow("affine", 2, flow_type=flow_type, n_inputs=3))
    rng = np.random.default_rng(0)
    x, draws = rng.standard_normal((5, 3)), rng.standard_normal((4, layer_flow.n_draws))
    f = rng.standard_normal((4, 5, 2))
    network, units = layer_flow.network, layer_flow.units
    offset = np.zeros((4, 5, 4))
    if network is not None:
        offset = np.asarray(jax.jit(jax.vmap(lambda own: network(x, own)))(draws))
    expected = np.exp(units.scale.log + offset[..., :2]) * f + units.shift + offset[..., 2:]
    found = jax.jit(lambda own: elementwise(own.at(x, draws), f, axes=3))(layer_flow)
    np.testing.assert_allclose(found, expected)
    assert (np.ptp(offset, axis=0).max() > 0) == (flow_type in ("bayesian", "dropout"))
    assert (np.ptp(offset, axis=1).max() > 0) == (flow_type != "fixed")


def sampled_weights(network, count):
    draws = np.random.default_rng(1).standard_normal((count, network.n_draws))
    return jax.device_get(jax.jit(jax.vmap(lambda own: network.sample(own)))(draws))


def test_weight_kl_agrees_with_monte_carlo(x64):
    network = nn.LayerFlow("affine", flow_type="bayesian", n_inputs=2).network
    network = eqx.tree_at(lambda n: [s.log for s in n.std], network, replace_fn=lambda a: a + 4)
    network = perturbed(network)
    first, second = sampled_weights(network, 20_000)
    weights = first, second / network.gain.value[None, None]
    ratio = sum(
        (stats.norm.logpdf(w, mean, std.value) - stats.norm.logpdf(w)).sum(axis=(1, 2))
        for w, mean, std in zip(weights, network.mean, network.std, strict=True)
    )
    assert float(network.kl()) == pytest.approx(ratio.mean(), abs=4 * stats.sem(ratio))


def test_dropout_keeps_the_mean_weights_and_pays_their_expected_prior(x64):
    network = perturbed(nn.LayerFlow("affine", flow_type="dropout", n_inputs=2).network)
    first, second = sampled_weights(network, 20_000)
    np.testing.assert_allclose(second.mean(axis=0), network.mean[1], rtol=0.03)
    penalty = 0.5 * ((first**2).sum(axis=(1, 2)) + (second**2).sum(axis=(1, 2)))
    assert float(network.kl()) == pytest.approx(penalty.mean(), abs=4 * stats.sem(penalty))
