import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from helpers import random_model, wave
from marks import slow
from scipy import integrate, stats

from deepwarp.core.flows.named import as_flow
from deepwarp.core.marginals import base
from deepwarp.core.marginals import families as marginals
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.data.scaling import Scaling
from deepwarp.models.dsvi.predict import components, fixed_draws
from deepwarp.predictive import distribution
from deepwarp.predictive.gps import SparseGP
from deepwarp.runtime import backend

ROWS = np.array([[0.3, -0.5], [4.0, 3.0]])
KINDS = {
    "fixed": {},
    "input": {"flow_type": "input"},
    "bayesian": {"flow": "steptanh", "flow_type": "bayesian"},
    "dropout": {"flow": "spline", "flow_type": "dropout"},
    "softplus output": {"output_flow": "softplus"},
    "exp output": {"output_flow": "exp"},
    "bayesian output": {"output_flow": "sinh_arcsinh", "flow_type": "bayesian"},
    "steptanh output": {"output_flow": "steptanh", "flow_type": "input"},
    "log warp": {"warp": as_flow("log")},
    "boxcox warp": {"warp": as_flow("boxcox")},
    "output and warp": {"output_flow": "softplus", "warp": as_flow("sinh_arcsinh")},
}


def posterior(**kind):
    model = random_model(**kind)
    return SparseGP(model, fixed_draws(model, 6, 0))


def predict(gp, x, *, noise):
    return distribution.PredictiveDistribution(gp.predictor(noise=noise), x, Scaling(10.0, 3.0))


@pytest.fixture(
    params=[slow(name) if name == "steptanh output" else name for name in KINDS], scope="module"
)
def kind(request):
    return posterior(**KINDS[request.param])


@pytest.mark.parametrize("noise", [True, False])
def test_density_moments_quantiles_and_draws_agree(kind, noise):
    dist = predict(kind, ROWS, noise=noise)
    levels = np.array([[1e-7], [0.02], [0.5], [0.95], [0.999], [1 - 1e-7]])
    quantiles = dist.ppf(levels)
    np.testing.assert_allclose(dist.cdf(quantiles), np.tile(levels, 2), atol=1e-9)

    grid = np.concatenate([np.linspace(a, b, 61) for a, b in pairwise(quantiles)])
    pieces = integrate.simpson(dist.pdf(grid).reshape(5, 61, 2), x=grid.reshape(5, 61, 2), axis=1)
    np.testing.assert_allclose(pieces, np.diff(np.tile(levels, 2), axis=0), atol=2e-3)
    np.testing.assert_allclose(pieces.sum(axis=0), 1, atol=2e-3)

    draws = dist.rvs(100_000, random_state=0)
    np.testing.assert_allclose(
        (draws[:, None] <= quantiles).mean(axis=0), np.tile(levels, 2), atol=0.006
    )
    squares = (draws - draws.mean(axis=0)) ** 2
    assert (np.abs(dist.mean() - draws.mean(axis=0)) < 4 * stats.sem(draws)).all()
    assert (np.abs(dist.var() - squares.mean(axis=0)) < 4 * stats.sem(squares)).all()
    np.testing.assert_allclose(dist.model_var() + dist.noise_var(), dist.var(), rtol=1e-3)
    assert ((dist.noise_var() > 0) == noise).all()
    for y in (quantiles[2], quantiles[-1] + 5):
        terms = np.abs(draws - y) - 0.5 * np.abs(draws - np.roll(draws, 1, axis=0))
        assert (np.abs(dist.crps(y) - terms.mean(axis=0)) < 5 * stats.sem(terms)).all()


def test_doubling_the_nodes_changes_nothing(kind, monkeypatch):
    def figures():
        dist = predict(kind, ROWS, noise=True)
        return [dist.mean(), dist.std(), dist.pdf(12.0), dist.ppf(0.99), dist.crps(12.0)]

    before = figures()
    monkeypatch.setattr(base, "_CRPS_NODES", 2 * base._CRPS_NODES)
    for name in ("_NODES", "_PIECES", "_CRPS_PIECES"):
        monkeypatch.setattr(marginals, name, 2 * getattr(marginals, name))
    np.testing.assert_allclose(figures(), before, rtol=5e-3)


def test_it_is_the_mixture_of_the_paper():
    fit = posterior()
    mean, variance, *_ = components(fit.model, fit.draws, many=False)(ROWS)
    parts = stats.norm(10 + 3 * mean, 3 * np.sqrt(variance + fit.model.likelihood.noise_variance))
    dist = predict(fit, ROWS, noise=True)
    assert mean.var(axis=1).min() > 1e-4
    np.testing.assert_allclose(dist.var(), parts.var().mean(axis=1) + parts.mean().var(axis=1))
    np.testing.assert_allclose(dist.logpdf(11), np.log(parts.pdf(11).mean(axis=1)))
    np.testing.assert_allclose(parts.cdf(dist.interval(0.9)[1][:, None]).mean(axis=1), 0.95)


def test_closed_crps_equals_its_integral():
    block, y = posterior().predictor(noise=True)(ROWS), np.array([0.2, -3.0])
    np.testing.assert_allclose(block.crps(y), base.Marginals.crps(block, y), rtol=1e-6)


def test_density_stays_smooth_when_the_noise_is_far_narrower_than_the_function():
    one = np.ones((1, 1))
    noisy = marginals.ContinuousMarginals(
        Mixture(np.ones(1), 0 * one, one, as_flow("exp")), Noise.normal(1e-10), None
    )
    y = np.geomspace(0.1, 10, 50)
    ours = np.concatenate([noisy.logpdf(y[i : i + 1]) for i in range(50)])
    np.testing.assert_allclose(ours, stats.lognorm(1).logpdf(y), atol=0.01)


def test_outside_the_support():
    for dist in (
        predict(posterior(output_flow="softplus"), ROWS, noise=False),
        predict(posterior(warp=as_flow("log")), ROWS, noise=True),
    ):
        np.testing.assert_allclose(dist.cdf([[9], [10], [np.inf]]), [[0, 0], [0, 0], [1, 1]])
        np.testing.assert_array_equal(dist.pdf([[9], [10], [np.inf]]), 0)
        np.testing.assert_array_equal(dist.interval(1), [[10, 10], [np.inf, np.inf]])


def test_shapes_and_refusals():
    dist, single = (predict(posterior(), rows, noise=True) for rows in (ROWS, ROWS[:1]))
    assert (dist.rvs().shape, dist.rvs(7).shape, single.pdf([1, 2, 3]).shape) == (
        (2,),
        (7, 2),
        (3,),
    )
    np.testing.assert_array_equal(dist.rvs(3, random_state=1), dist.rvs(3, random_state=1))
    assert abs(np.corrcoef(dist.rvs(20_000, random_state=0).T)[0, 1]) < 0.03
    for question, value, message in [
        (dist.ppf, 95, "between 0 and 1"),
        (dist.logpdf, [1, 2, 3], "for 2 rows"),
        (dist.cdf, np.nan, "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            question(value)


def test_memory_does_not_grow_with_rows_times_components(fitted, monkeypatch):
    monkeypatch.setattr(distribution, "_KEPT_BYTES", 2**18)
    x = wave(30_000)[0]
    first = fitted.predict(x[:1000])
    fitted.predict(x[:5000])  # So many rows compile the model, whose memory is not the rows'.
    tracemalloc.start()
    mean = fitted.predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) * fitted.n_predict_samples * 8
    np.testing.assert_allclose(mean[:1000], first)


def test_a_second_question_does_not_run_the_model_again(fitted):
    dist, calls = fitted.predict_dist(wave(12_000)[0]), []
    marginals = dist._marginals
    dist._marginals = lambda x: calls.append(len(x)) or marginals(x)
    dist.mean(), dist.cdf(0)
    assert sum(calls) == 12_000


def test_threads_give_the_answers_of_one(fitted, monkeypatch):
    x, y = wave(3000)

    def answers(count):
        monkeypatch.setattr(backend, "thread_count", lambda: count)
        found = fitted.predict_dist(x)
        return [found.rvs(random_state=0), found.std(), found.logpdf(y), *found.interval()]

    np.testing.assert_array_equal(answers(3), answers(1))
