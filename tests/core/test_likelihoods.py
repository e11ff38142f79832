import numpy as np
import pytest
from helpers import expected, jiggled
from scipy import stats

from deepwarp import nn
from deepwarp.core.likelihoods import as_likelihood
from deepwarp.core.traits import NAMED_TRAITS
from deepwarp.likelihoods import Gaussian, Heteroscedastic, StudentT

pytestmark = pytest.mark.usefixtures("x64")


def scipy_twin(noise):
    if isinstance(noise, Gaussian):
        return stats.norm(0, noise.noise_variance**0.5)
    return stats.t(noise.df, 0, (noise.noise_variance * (noise.df - 2) / noise.df) ** 0.5)


@pytest.mark.parametrize("df", [3.01, 8, 500])
def test_student_t_and_its_mixture_of_normals_match_scipy(df):
    noise = StudentT(0.3, df)
    twin = scipy_twin(noise)
    y = twin.ppf([0.5, 0.8, 0.975, 0.999])
    np.testing.assert_allclose(noise.of_square(y**2), twin.logpdf(y))
    variances, weights = noise.normals()
    mixed = stats.norm.pdf(y[:, None], 0, np.sqrt(variances)) @ weights
    np.testing.assert_allclose(mixed, twin.pdf(y), rtol=0.05)
    assert weights @ variances == pytest.approx(twin.var())


@pytest.mark.parametrize(("noise", "slack"), [(Gaussian(0.3), 0), (StudentT(0.3, 5), 0.15)])
def test_varying_noise_is_integrated_out(noise, slack):
    rng = np.random.default_rng(0)
    layer, x = jiggled(nn.Layer(rng.normal(size=(4, 1)), q_scale=0.4), 0.2), np.array([[0.3]])
    mean, variance = np.ravel(layer.marginals(x))
    scale = np.exp(rng.normal(mean, variance**0.5, 10**6) / 2)
    drawn = scipy_twin(noise).logpdf(rng.normal(0.7, 0.2, 10**6) / scale) - np.log(scale)
    ours = expected(Heteroscedastic(noise, layer), 0, 0.7, 0.2**2, x=0.3)
    assert drawn.mean() - slack - 0.003 < ours < drawn.mean() + 0.003


def test_impossible_noise_is_named():
    with pytest.raises(ValueError, match="df must be above 3"):
        StudentT(df=2)
    with pytest.raises(ValueError, match="needs a GP of its own"):
        nn.DeepGP([nn.Layer(np.zeros((2, 1)))], likelihood="heteroscedastic")


@pytest.mark.parametrize("name", NAMED_TRAITS)
def test_what_is_known_of_a_name_without_jax_is_true_of_its_likelihood(name):
    assert as_likelihood(name).traits == NAMED_TRAITS[name]
