"""Hurdles, mixtures of experts and skewed noise, each against sums and draws."""

import numpy as np
import pytest
from helpers import assert_matches_draws

from deepwarp.core.flows.targets import Log, PowerWarp
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.gated import GatedMixture, HurdleMarginals
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.data.scaling import Scaling
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.runtime.backend import on_numpy

WARPS = [PowerWarp(-1, 1e-6, 0.2, -1, 5), PowerWarp(3, 0.5, 1, -2, 3), PowerWarp(0, -0.5, 1, -2, 4)]


@pytest.fixture(autouse=True)
def _on_numpy():
    with on_numpy():
        yield


SHIFTED_LOG = PowerWarp(0, 1e-6, 1, 0, 5)
LATENT = Mixture(np.array([0.3, 0.7]), np.array([[0.0, 0.5], [1, 0.2]]), np.full((2, 2), 0.3))
SKEWED = Noise(np.array([[[0.02, 0.2]]]), np.array([0.85, 0.15]), np.array([0, 0.7]))


def distribution_of(marginals, ends=None):
    return PredictiveDistribution(lambda _: marginals, np.zeros((2, 1)), Scaling.none(), ends)


@pytest.mark.parametrize("warp", [None, Log(), SHIFTED_LOG], ids=str)
@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("leak", [0, 0.4])
def test_a_hurdle_matches_its_draws(warp, side, leak):
    rest = ContinuousMarginals(LATENT, Noise.normal(np.array(0.1)), warp)
    dist = distribution_of(
        HurdleMarginals(rest, 0.8, side, leak, np.array([0.2, 0.6]), np.full(2, 0.01))
    )
    draws = assert_matches_draws(dist, np.array([0.8, 0.8 - 0.3 * side]))
    assert_matches_draws(dist, np.full(2, 0.8 + 0.3 * side))
    assert np.exp(dist.logpdf(0.8)) == pytest.approx((draws == 0.8).mean(axis=0), abs=0.015)
    assert np.isfinite(dist.logpdf(0.8 + 0.3 * side)).all() == bool(leak)


def test_two_experts_agree():
    far = ContinuousMarginals(LATENT._replace(loc=LATENT.loc + 6), None, Log())
    both = GatedMixture(
        ContinuousMarginals(LATENT, SKEWED), far, np.array([0.1, 0.4]), np.full(2, 0.01)
    )
    dist, y = distribution_of(both), np.array([0.5, 600])
    assert_matches_draws(dist, np.array([300, 600]))
    # Beside so long a tail, draws are too rough a check of a usual target's CRPS.
    grid = np.sinh(np.linspace(-2, 10, 4001))[:, None]
    integral = np.trapezoid((dist.cdf(grid) - (grid >= y)) ** 2, grid, axis=0)
    np.testing.assert_allclose(dist.crps(y), integral, rtol=0.02)


@pytest.mark.parametrize("warp", [None, Log(), SHIFTED_LOG], ids=str)
@pytest.mark.parametrize("ends", [None, np.array([0.4, 2.0])], ids=["open", "bounded"])
def test_skewed_noise_matches_its_draws(warp, ends):
    assert_matches_draws(
        distribution_of(ContinuousMarginals(LATENT, SKEWED, warp), ends), np.array([0.5, 1.5])
    )


def test_without_its_noise_a_log_normal_is_shifted_by_half_the_variance():
    quiet = ContinuousMarginals(LATENT, Noise.normal(np.array(0.8)), Log()).without_noise()
    np.testing.assert_allclose(quiet.latent.loc, LATENT.loc + 0.4, atol=1e-6)


@pytest.mark.parametrize("warp", [None, *WARPS], ids=str)
def test_without_its_noise_a_distribution_keeps_its_mean(warp):
    readings = ContinuousMarginals(LATENT, SKEWED, warp)
    np.testing.assert_allclose(readings.without_noise().moments()[0], readings.moments()[0], 1e-6)
