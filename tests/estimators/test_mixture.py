import numpy as np
import pytest
from scipy.stats import norm

from deepwarp.core.marginals.mixture import Mixture


@pytest.mark.parametrize("spread", [0.1, 1, 30], ids=["one bump", "ragged", "far apart"])
def test_quantiles_by_halleys_method_are_those_of_the_bracketed_search(spread):
    rng = np.random.default_rng(0)
    loc, scale = rng.normal(0, spread, (400, 12)), np.exp(rng.normal(0, 0.7, (400, 12)))
    mixture = Mixture(rng.dirichlet(np.ones(12)), loc, scale)
    levels = np.resize([1e-12, 0.025, 0.3, 0.5, 0.975, 1 - 1e-6], 400)
    found = mixture.ppf(levels)
    np.testing.assert_allclose(found, mixture.bracketed_ppf(norm.ppf(levels)), 1e-7, 1e-7)
    reached = norm.cdf(found[:, None], loc, scale) @ mixture.weight
    np.testing.assert_allclose(reached, levels, rtol=1e-6)
