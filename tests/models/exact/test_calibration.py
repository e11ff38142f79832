"""Calibration, the range prior and power warps, against sums and draws."""

import numpy as np
import pytest
from scipy import stats

from deepwarp.core.flows.targets import PowerWarp
from deepwarp.likelihoods import Heteroscedastic, StudentT
from deepwarp.models.exact.calibration import RangePrior, Residuals, calibrate
from deepwarp.runtime.backend import on_numpy

WARPS = [PowerWarp(-1, 1e-6, 0.2, -1, 5), PowerWarp(3, 0.5, 1, -2, 3), PowerWarp(0, -0.5, 1, -2, 4)]


@pytest.fixture(autouse=True)
def _on_numpy():
    with on_numpy():
        yield


def test_calibration_follows_the_errors_by_place_and_in_their_tails():
    rng, ones = np.random.default_rng(0), np.ones(1000)
    x = rng.standard_normal((1000, 2))

    def fitted(errors):
        residuals = Residuals(errors**2, ones, 0 * ones, ones, ones)
        return calibrate(x, x, 0 * ones, residuals, Heteroscedastic(StudentT()))

    log = 2 * np.tanh(x[:, 0])
    light, factor = fitted(rng.normal(0, np.exp(log / 2)))
    assert np.abs(np.log(factor * (light.scales @ light.weights)) - log).mean() < 0.2
    heavy, factor = fitted(rng.standard_t(3, 1000))
    assert np.log(factor).std() < 0.2 and heavy.scales.max() > 4 * light.scales.max()


@pytest.mark.parametrize("warp", WARPS, ids=str)
def test_a_power_warp_has_its_inverse_and_its_slope_everywhere(warp):
    y = np.linspace(-9.05, 9, 50)
    np.testing.assert_allclose(warp.inverse(warp(y)), y, atol=1e-7)
    slope = (warp(y + 1e-6) - warp(y - 1e-6)) / 2e-6
    np.testing.assert_allclose(np.exp(warp.log_derivative(y)), slope, 1e-4)


@pytest.mark.parametrize(("mean", "variance"), [(0, 0.01), (2, 0.5), (-6, 4), (3, 900), (30, 1)])
def test_the_range_prior_matches_a_sum_over_a_grid(mean, variance):
    prior, f = RangePrior(-1.5, 2.0, 0.4, 2.0), np.linspace(-200, 200, 40_001)
    centres, variances, log_weights = prior.components()
    density = stats.norm.pdf(f[:, None], centres, np.sqrt(variances)) @ np.exp(log_weights)
    weights = density * stats.norm.pdf(f, mean, np.sqrt(variance))
    middle = np.average(f, weights=weights)
    wanted = middle, np.average((f - middle) ** 2, weights=weights)
    found = prior.posterior(np.full((1, 1), mean), np.full((1, 1), variance))
    np.testing.assert_allclose(np.ravel(found), wanted, rtol=1e-4, atol=1e-6)
