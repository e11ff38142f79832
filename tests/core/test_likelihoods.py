import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import perturbed
from scipy import stats

from deepwarp import nn
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.likelihoods import Observed
from deepwarp.likelihoods import Gaussian, Heteroscedastic, NegativeBinomial, Poisson, StudentT

pytestmark = pytest.mark.usefixtures("x64")


def expected(likelihood, y, mean, variance, side=0, x=0.0):
    """The expected log likelihood of one target, under a normal f."""
    y, side, x, mean, variance = (
        jnp.full((1, 1, 1), float(a)) for a in (y, side, x, mean, variance)
    )
    run = jax.jit(type(likelihood).expected_log_likelihood)
    return float(run(likelihood, Observed(y, side), LayerOutput(x, mean, variance, None))[0, 0])


def scipy_twin(noise):
    if isinstance(noise, Gaussian):
        return stats.norm(0, noise.noise_variance**0.5)
    return stats.t(noise.df, 0, (noise.noise_variance * (noise.df - 2) / noise.df) ** 0.5)


@pytest.mark.parametrize("df", [3.01, 8, 500])
def test_student_t_and_its_mixture_of_normals_match_scipy(df):
    noise = StudentT(0.3, df)
    twin = scipy_twin(noise)
    y = twin.ppf([0.5, 0.8, 0.975, 0.999])
    np.testing.assert_allclose(noise.log_density(y**2), twin.logpdf(y))
    variances, weights = noise.gaussian_components()
    mixed = stats.norm.pdf(y[:, None], 0, np.sqrt(variances)) @ weights
    np.testing.assert_allclose(mixed, twin.pdf(y), rtol=0.05)
    assert weights @ variances == pytest.approx(twin.var())


@pytest.mark.parametrize(("noise", "slack"), [(Gaussian(0.3), 0), (StudentT(0.3, 5), 0.15)])
def test_varying_noise_is_integrated_out(noise, slack):
    rng = np.random.default_rng(0)
    layer, x = perturbed(nn.Layer(rng.normal(size=(4, 1)), q_scale=0.4), 0.2), np.array([[0.3]])
    mean, variance = np.ravel(jax.jit(nn.Layer.marginals)(layer, x))
    scale = np.exp(rng.normal(mean, variance**0.5, 10**6) / 2)
    drawn = scipy_twin(noise).logpdf(rng.normal(0.7, 0.2, 10**6) / scale) - np.log(scale)
    ours = expected(Heteroscedastic(noise, layer), 0, 0.7, 0.2**2, x=0.3)
    assert drawn.mean() - slack - 0.003 < ours < drawn.mean() + 0.003


@pytest.mark.parametrize("noise", [Gaussian(0.3), StudentT(0.3, df=4)], ids=["normal", "t"])
def test_the_chance_beyond_a_bound_matches_scipy(noise):
    scipy = stats.norm(0, 0.3**0.5) if isinstance(noise, Gaussian) else stats.t(4, 0, 0.15**0.5)
    lead = np.array([-1.0, 0.0, 0.7])
    wanted = [stats.norm(m, 0.2).expect(scipy.logcdf, lb=m - 2, ub=m + 2) for m in lead]
    found = [expected(noise, 0, m, 0.04, side=1) for m in lead]
    np.testing.assert_allclose(found, wanted, rtol=0.02)


@pytest.mark.parametrize("likelihood", [Poisson(), NegativeBinomial(0.5)], ids=["poisson", "nb"])
def test_the_expected_log_probability_of_a_count_matches_scipy(likelihood):
    def log_probability(f):
        if isinstance(likelihood, Poisson):
            return stats.poisson.logpmf(7, np.exp(f))
        return stats.nbinom.logpmf(7, 2, 2 / (2 + np.exp(f)))

    found = likelihood.expected_log_density(*np.array([[7], [1.5], [0.25]]))
    assert found[0] == pytest.approx(
        stats.norm(1.5, 0.5).expect(log_probability, lb=-4, ub=7), rel=1e-4
    )


@pytest.mark.parametrize(("count", "side"), [(12, 1), (3, 1), (4, -1), (0, -1)])
@pytest.mark.parametrize("dispersion", [1e-6, 0.3])
def test_the_chance_of_a_count_beyond_a_bound_matches_scipy(dispersion, count, side):
    twin = stats.nbinom(1 / dispersion, 1 / (1 + dispersion * (rate := 1.5 + count / 2)))
    chance = twin.sf(count - 1) if side > 0 else twin.cdf(count)
    found = expected(NegativeBinomial(dispersion), count, np.log(rate), 1e-12, side)
    assert np.exp(found) == pytest.approx(chance, abs=0.01)


def test_impossible_noise_is_named():
    with pytest.raises(ValueError, match="df must be above 3"):
        StudentT(df=2)
    with pytest.raises(ValueError, match="needs a GP of its own"):
        nn.DeepGP([nn.Layer(np.zeros((2, 1)))], likelihood="heteroscedastic")
