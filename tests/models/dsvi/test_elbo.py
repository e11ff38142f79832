import equinox as eqx
import jax
import numpy as np
import pytest
from helpers import perturbed, random_model, wave
from jax.flatten_util import ravel_pytree
from marks import slow
from scipy import stats
from scipy.special import log_softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from deepwarp import flows, kernels, likelihoods, nn
from deepwarp.core.likelihoods import Softmax
from deepwarp.models.dsvi.model import Minibatch, batch_elbo

pytestmark = pytest.mark.usefixtures("x64")
X, Y = wave(12)
elbo = jax.jit(nn.elbo, static_argnames="n_samples")
marginals, kl = jax.jit(nn.Layer.marginals), jax.jit(nn.Layer.kl)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (kernels.RBF([0.6, 0.9], 1.5), 1.5 * sk.RBF([0.6, 0.9])),
        slow(kernels.Matern52([0.6, 0.9], 1.5), 1.5 * sk.Matern([0.6, 0.9], nu=2.5)),
    ],
)
def test_one_layer_at_its_optimum_is_the_exact_gp(ours, theirs):
    likelihood = likelihoods.Gaussian(0.04)
    noise = float(likelihood.noise_variance)
    exact = GaussianProcessRegressor(theirs, alpha=noise, optimizer=None).fit(X, Y)
    factor = np.linalg.cholesky(theirs(X))
    covariance = np.linalg.inv(np.eye(len(X)) + factor.T @ factor / noise)
    q = (covariance @ factor.T @ Y / noise)[None], np.linalg.cholesky(covariance)[None]
    layer = eqx.tree_at(lambda a: (a.q_mean, a.q_root), nn.Layer(X, kernel=ours, jitter=1e-12), q)
    model, key = nn.DeepGP([layer], likelihood=likelihood), jax.random.key(0)
    assert float(elbo(model, X, Y, key)) == pytest.approx(exact.log_marginal_likelihood(), abs=1e-6)
    new = wave(7, seed=1)[0]
    mean, variance = jax.jit(nn.DeepGP.components)(model, new, key)
    expected = exact.predict(new, return_std=True)
    np.testing.assert_allclose([mean[0], np.sqrt(variance[0])], expected, atol=1e-7)


@pytest.mark.parametrize("name", [slow("affine"), "sinh_arcsinh", slow("spline"), slow("boxcox")])
def test_identity_flows_give_the_dgp(name):
    dgp = random_model(flow=None)
    identities = [nn.LayerFlow(name, 2), nn.LayerFlow(name, 1)]
    dtgp = nn.DeepGP(dgp.layers, identities, likelihood=dgp.likelihood)
    values = [float(elbo(model, X, Y, jax.random.key(0), n_samples=3)) for model in (dgp, dtgp)]
    assert values[0] == pytest.approx(values[1], rel=1e-10)


def test_elbo_agrees_with_plain_monte_carlo_of_the_generative_model():
    model = random_model("steptanh", "softplus", warp=flows.SinhArcsinh())
    (first, second), rng, count = model.layers, np.random.default_rng(0), 20_000

    def sample(layer, inputs):
        mean, variance = map(np.asarray, marginals(layer, inputs))
        return np.asarray(mean + np.sqrt(variance) * rng.standard_normal(mean.shape))

    f = sample(first, np.tile(X, (count, 1)))
    hidden = jax.jit(jax.vmap(jax.vmap(lambda flow, unit: flow(unit)), (None, 0)))(
        model.flows[0].units, f
    )
    g = np.logaddexp(0, sample(second, hidden)).reshape(count, len(X))
    z, up, down = (jax.vmap(model.target_warp.__call__)(Y + step) for step in (0, 1e-6, -1e-6))
    log = stats.norm.logpdf(z, g, np.sqrt(model.likelihood.noise_variance))
    totals = (log + np.log((up - down) / 2e-6)).sum(axis=1) - float(kl(first) + kl(second))
    ours = float(elbo(model, X, Y, jax.random.key(0), n_samples=count))
    assert ours == pytest.approx(totals.mean(), abs=5 * stats.sem(totals))


def test_the_weights_kl_is_subtracted():
    model = random_model(flow_type="bayesian")
    no_rows = Minibatch(X, Y[:, None], np.zeros(len(X)), model.draw(jax.random.key(0), 1, len(X)))
    parts = kl(model.layers[0]) + kl(model.layers[1]) + model.flows[0].network.kl()
    assert float(jax.jit(batch_elbo)(model, no_rows)) == pytest.approx(-float(parts))


def test_minibatches_average_to_the_full_bound():
    model, key = nn.DeepGP(random_model().layers[1:]), jax.random.key(0)
    parts = [elbo(model, X[rows], Y[rows], key, n_data=12) for rows in np.split(np.arange(12), 3)]
    assert np.mean(parts) == pytest.approx(float(elbo(model, X, Y, key)))


def test_gradient_agrees_with_finite_differences():
    model = random_model("steptanh", "sinh_arcsinh", "bayesian", flows.BoxCox())
    vector, rebuild = ravel_pytree(model)
    bound = jax.jit(jax.value_and_grad(lambda v: nn.elbo(rebuild(v), X, Y, jax.random.key(0))))
    learned = eqx.tree_at(
        lambda m: m.layers[0].skip, jax.tree.map(np.ones_like, model), np.zeros((2, 2))
    )
    for direction in np.random.default_rng(0).standard_normal((3, len(vector))):
        step = 1e-6 * direction * ravel_pytree(learned)[0]
        change = (bound(vector + step)[0] - bound(vector - step)[0]) / 2
        assert float(bound(vector)[1] @ step) == pytest.approx(float(change), rel=1e-5)


def test_elbo_maps_over_models():
    pair, key = [random_model(spread=spread) for spread in (0.1, 0.2)], jax.random.key(0)
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *pair)
    mapped = jax.jit(jax.vmap(lambda model: nn.elbo(model, X, Y, key)))(stacked)
    np.testing.assert_allclose(mapped, [elbo(model, X, Y, key) for model in pair])


def test_shapes_that_do_not_fit_are_named():
    model = random_model()
    with pytest.raises(ValueError, match=r"y \(rows,\)"):
        nn.elbo(model, X, Y[:, None], jax.random.key(0))
    with pytest.raises(ValueError, match="Layer 0 has width 3"):
        nn.DeepGP([nn.Layer(X, 3), nn.Layer(X)])
    with pytest.raises(ValueError, match="LayerFlow of width 2"):
        nn.DeepGP(model.layers, [nn.LayerFlow("affine", 3), None])


def test_the_elbo_of_many_classes_agrees_with_monte_carlo():
    rng, labels = np.random.default_rng(0), np.arange(12)
    layer = perturbed(nn.Layer(X[:5], 24, kernel=kernels.RBF(variance=9.0)), 0.1)
    model = nn.DeepGP([layer], likelihood=Softmax(np.full(24, 1 / 24)))
    mean, variance = map(np.asarray, marginals(layer, X))
    log = log_softmax(rng.normal(mean, np.sqrt(variance), (20_000, 12, 24)), axis=-1)
    wanted = log[:, labels, labels].sum(axis=1)
    found = [
        float(elbo(model, X, 1.0 * labels, key))
        for key in jax.random.split(jax.random.key(0), 1000)
    ]
    found = np.add(found, float(kl(layer)))
    error = np.hypot(stats.sem(wanted), stats.sem(found))
    assert np.mean(found) == pytest.approx(wanted.mean(), abs=4 * error) and error < 0.2


def test_whole_weights_give_the_elbo_of_repeated_rows():
    model, weight = random_model(), np.random.default_rng(0).integers(4, size=len(X))
    draws = model.draw(jax.random.key(0), 3, len(X))

    def weighted_elbo(rows, weight):
        own = draws._replace(hidden=draws.hidden[:, rows])
        return float(
            jax.jit(batch_elbo)(model, Minibatch(X[rows], Y[rows, None], 1.0 * weight, own))
        )

    repeated = np.arange(len(X)).repeat(weight)
    assert weighted_elbo(np.arange(len(X)), weight) == pytest.approx(
        weighted_elbo(repeated, np.ones(len(repeated))), rel=1e-12
    )
