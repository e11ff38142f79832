"""Stand-ins, warps, spreads, piles and stacking, each against sums and draws."""

import numpy as np
import pytest
from helpers import one_story
from scipy import optimize, stats

from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.gated import GatedMixture, HurdleMarginals
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.data.scaling import Scaling
from deepwarp.inference.stacking import MeanErrors, stacking_weights
from deepwarp.models.exact.evidence import Evidence, Rows
from deepwarp.models.exact.extrapolation import RangePrior
from deepwarp.models.exact.leftovers import cycle, short_reach
from deepwarp.models.exact.sites import Beyond, Counts, converged, swept
from deepwarp.models.exact.spread import Errors, calibrated
from deepwarp.models.exact.views import View
from deepwarp.models.exact.warps import Log, PowerWarp, likeliest
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.runtime.backend import on_numpy

WARPS = [PowerWarp(-1, 1e-6, 0.2, -1, 5), PowerWarp(3, 0.5, 1, -2, 3), PowerWarp(0, -0.5, 1, -2, 4)]


@pytest.fixture(autouse=True)
def _on_numpy():
    with on_numpy():
        yield


@pytest.mark.parametrize(
    ("observed", "chance"),
    [
        (Beyond(np.zeros(4), np.array([1.0, 1, -1, 1])), lambda z, o: z * o.side > 0),
        (
            Counts(np.array([0.0, 3, 1, 6]), 0.5, 1),
            lambda z, o: stats.poisson.pmf(o.counts, np.exp(0.5 + z)),
        ),
    ],
    ids=["classes", "counts"],
)
def test_expectation_propagation_matches_weighted_draws(observed, chance):
    x, rng = np.linspace(-1, 1, 4)[:, None], np.random.default_rng(0)
    kernel, _ = View((), np.zeros(1, int)).start(x)
    rows = observed.started(Rows(x, np.zeros(4), np.ones(4), np.ones(4), np.full(4, 0.15)))
    for _ in range(30):
        rows = swept(observed, Evidence(kernel, rows))
    k = kernel(points := kernel.lift(x), points) + 0.15 * np.eye(4)
    z = rng.multivariate_normal(np.zeros(4), k, 400_000)
    weights = chance(z, observed).prod(axis=1)
    mean = np.average(z, axis=0, weights=weights)
    gain = k @ np.linalg.inv(k + np.diag(rows.added))
    np.testing.assert_allclose(gain @ rows.y, mean, atol=0.03)
    variance = np.average((z - mean) ** 2, axis=0, weights=weights)
    np.testing.assert_allclose(np.diag(k - gain @ k), variance, rtol=0.12)


@pytest.mark.parametrize("warp", WARPS, ids=str)
def test_a_power_warp_has_its_inverse_and_its_slope_everywhere(warp):
    y = np.linspace(-9.05, 9, 50)
    np.testing.assert_allclose(warp.inverse(warp(y)), y, atol=1e-7)
    slope = (warp(y + 1e-6) - warp(y - 1e-6)) / 2e-6
    np.testing.assert_allclose(np.exp(warp.log_derivative(y)), slope, 1e-4)


def test_the_likeliest_warp_straightens_a_skew_and_leaves_a_normal_alone():
    z, ones = np.random.default_rng(0).standard_normal(500), np.ones(500)
    for y in (np.exp(z), -np.exp(z)):
        assert abs(stats.skew(likeliest(y, ones, 0, np.eye(500), np.arange(500))[0](y))) < 0.3
    assert likeliest(z, ones, 0, np.eye(500), np.arange(500))[1] < 2


def test_the_spread_follows_the_errors_by_place_and_in_their_tails():
    rng, ones = np.random.default_rng(0), np.ones(1000)
    x = rng.standard_normal((1000, 2))

    def fitted(errors):
        found = Errors(errors**2, ones, 0 * ones, ones)
        return calibrated(x, x, 0 * ones, found, varies=True, tails=True)

    log = 2 * np.tanh(x[:, 0])
    spread, factor = fitted(rng.normal(0, np.exp(log / 2)))
    assert np.abs(np.log(factor * (spread.scales @ spread.shares)) - log).mean() < 0.2
    heavy, factor = fitted(rng.standard_t(3, 1000))
    assert np.log(factor).std() < 0.2 and heavy.scales.max() > 4 * spread.scales.max()


def test_leftovers_are_found_in_a_wave_and_not_in_noise():
    rng, both = np.random.default_rng(0), np.arange(2)
    x, noise = rng.uniform(-2, 2, (200, 2)), rng.standard_normal((20, 200))
    wave = 2 * np.sin(25 * x[:, 1]) + noise[0]
    assert cycle(x, wave, both) == (1, pytest.approx(25, abs=0.15))
    assert list(short_reach(x, wave, both) > 0) == [False, True]
    assert all(cycle(x, e, both) is None and short_reach(x, e, both) is None for e in noise)


def test_propagation_stops_at_its_fixed_point_though_each_site_is_weak():
    x, ones = np.linspace(-1, 1, 300)[:, None], np.ones(300)
    observed = Counts(1.0 * np.random.default_rng(0).poisson(0.05, 300), -3, 0.5)
    rows = observed.started(Rows(x, 0 * ones, ones, ones, 0 * ones))
    stopped = fixed = converged(observed, Evidence(View((), np.zeros(1, int)).start(x)[0], rows))
    for _ in range(40):
        fixed = fixed.of_rows(swept(observed, fixed))
    mean, variance = fixed.left_out()
    assert (np.abs(stopped.left_out()[0] - mean) < 0.15 * np.sqrt(variance)).all()


SHIFTED_LOG = PowerWarp(0, 1e-6, 1, 0, 5)
LATENT = Mixture(np.array([0.3, 0.7]), np.array([[0.0, 0.5], [1, 0.2]]), np.full((2, 2), 0.3))
SKEWED = Noise(np.array([[[0.02, 0.2]]]), np.array([0.85, 0.15]), np.array([0, 0.7]))


def distribution_of(marginals, ends=None):
    return PredictiveDistribution(lambda _: marginals, np.zeros((2, 1)), Scaling.none(), ends)


@pytest.mark.parametrize("warp", [None, Log(), SHIFTED_LOG], ids=str)
@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("leak", [0, 0.4])
def test_a_pile_tells_one_story(warp, side, leak):
    rest = ContinuousMarginals(LATENT, Noise.normal(np.array(0.1)), warp)
    dist = distribution_of(
        HurdleMarginals(rest, 0.8, side, leak, np.array([0.2, 0.6]), np.full(2, 0.01))
    )
    draws = one_story(dist, np.array([0.8, 0.8 - 0.3 * side]))
    one_story(dist, np.full(2, 0.8 + 0.3 * side))
    assert np.exp(dist.logpdf(0.8)) == pytest.approx((draws == 0.8).mean(axis=0), abs=0.015)
    assert np.isfinite(dist.logpdf(0.8 + 0.3 * side)).all() == bool(leak)


def test_two_experts_tell_one_story():
    far = ContinuousMarginals(LATENT._replace(loc=LATENT.loc + 6), None, Log())
    both = GatedMixture(
        ContinuousMarginals(LATENT, SKEWED), far, np.array([0.1, 0.4]), np.full(2, 0.01)
    )
    dist, y = distribution_of(both), np.array([0.5, 600])
    one_story(dist, np.array([300, 600]))
    # Beside so long a tail, draws are too rough a check of a usual target's CRPS.
    grid = np.sinh(np.linspace(-2, 10, 4001))[:, None]
    integral = np.trapezoid((dist.cdf(grid) - (grid >= y)) ** 2, grid, axis=0)
    np.testing.assert_allclose(dist.crps(y), integral, rtol=0.02)


@pytest.mark.parametrize("warp", [None, Log(), SHIFTED_LOG], ids=str)
@pytest.mark.parametrize("ends", [None, np.array([0.4, 2.0])], ids=["open", "bounded"])
def test_skewed_noise_tells_one_story(warp, ends):
    one_story(
        distribution_of(ContinuousMarginals(LATENT, SKEWED, warp), ends), np.array([0.5, 1.5])
    )


def test_without_its_noise_a_log_normal_is_shifted_by_half_the_variance():
    quiet = ContinuousMarginals(LATENT, Noise.normal(np.array(0.8)), Log()).without_noise()
    np.testing.assert_allclose(quiet.latent.loc, LATENT.loc + 0.4, atol=1e-6)


@pytest.mark.parametrize("warp", [None, *WARPS], ids=str)
def test_without_its_noise_a_distribution_keeps_its_mean(warp):
    readings = ContinuousMarginals(LATENT, SKEWED, warp)
    np.testing.assert_allclose(readings.without_noise().moments()[0], readings.moments()[0], 1e-6)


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


def test_stacking_finds_the_best_mixture():
    rng = np.random.default_rng(0)
    y = np.where(rng.random(3000) < 0.3, -2, 2) + rng.standard_normal(3000)
    scores = stats.norm.logpdf(y, [[-2], [2], [9]])
    peak = optimize.minimize_scalar(
        lambda w: -np.log([w, 1 - w, 0] @ np.exp(scores)).sum(), bounds=(0, 1)
    )
    np.testing.assert_allclose(
        stacking_weights(scores, np.ones(3000)), [peak.x, 1 - peak.x, 0], atol=0.005
    )


def test_of_equal_log_scores_the_better_crps_gets_the_say():
    errors = MeanErrors(np.array([1.0, 2.0]), np.array([[1.0, 2], [2, 1]]), np.ones((2, 2)))
    assert stacking_weights(np.zeros((2, 100)), np.ones(100), errors)[0] > 0.85


def test_of_equal_scores_opposite_biases_are_weighed_to_cancel():
    misses = np.array([[1.0], [-3.0]]) + 0.1 * np.random.default_rng(0).standard_normal(1000)
    errors = MeanErrors(np.ones(2), np.ones((2, 2)), misses @ misses.T / 1000)
    weights = stacking_weights(np.zeros((2, 1000)), np.ones(1000), errors)
    np.testing.assert_allclose(weights, [0.75, 0.25], atol=0.005)
