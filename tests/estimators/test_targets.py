"""Bounded targets, counts, several outputs and weights."""

import numpy as np
import pytest
from helpers import assert_matches_draws, compilations, small, wave
from scipy import stats

from deepwarp import load

X, SIGNAL = wave(400, noise=0)
NEW, NEW_SIGNAL = wave(300, seed=1, noise=0)


def reloaded(model, tmp_path):
    model.save(tmp_path / "m.dw")
    return load(tmp_path / "m.dw")


def test_a_bounded_target_may_lie_on_its_bounds(tmp_path):
    rng = np.random.default_rng(2)
    y, new_y = (np.clip(7 * rng.normal(s + 0.5, 0.3), 0, 10) for s in (SIGNAL, NEW_SIGNAL))
    model = reloaded(small(target_bounds=(0, 10)).fit(X, y), tmp_path)
    dist, on_zero = model.predict_dist(NEW), stats.norm.cdf(0, NEW_SIGNAL + 0.5, 0.3)
    assert np.abs(np.exp(dist.logpdf(0)) - on_zero).mean() < 0.03
    for values in (dist.interval(0.99), model.sample_y(NEW, 5)):
        assert (np.min(values), np.max(values)) == (0, 10)
    assert_matches_draws(model.predict_dist(NEW[:20]), new_y[:20])


def test_counts_are_learned_with_their_dispersion(tmp_path):
    true, new = (stats.nbinom(5, 5 / (5 + np.exp(3 + s))) for s in (SIGNAL, NEW_SIGNAL))
    model = small(likelihood="negative_binomial").fit(X, true.rvs(random_state=0))
    model, y = reloaded(model, tmp_path), new.rvs(random_state=1)
    assert model.model_.likelihood.dispersion == pytest.approx(0.2, rel=0.3)
    assert model.predict_dist(NEW).logpdf(y).mean() > new.logpmf(y).mean() - 0.06
    dist = model.predict_dist(NEW[:10])
    draws = assert_matches_draws(dist, y[:10])
    np.testing.assert_allclose((draws == y[:10]).mean(axis=0), dist.pdf(y[:10]), atol=0.01)
    np.testing.assert_allclose(model.predict(NEW[:10], noise=False), dist.mean(), rtol=1e-6)
    assert (model.sample_y(NEW, 3) % 1 == 0).all()


@pytest.mark.slow
def test_a_scarce_output_learns_from_a_common_one(tmp_path):
    noise = np.random.default_rng(2).normal(0, [0.1, 20], (400, 2))
    y = np.column_stack([SIGNAL, 5 - 100 * SIGNAL]) + noise
    y[12:, 1] = np.nan
    model = reloaded(small(likelihood="heteroscedastic_student_t").fit(X, y), tmp_path)
    dist, truth = model.predict_dist(NEW), 5 - 100 * NEW_SIGNAL
    alone = small().fit(X[:12], y[:12, 1]).predict(NEW)
    assert np.std(dist.mean()[:, 1] - truth) < 0.5 * np.std(alone - truth)
    np.testing.assert_allclose(np.median(dist.noise_var(), axis=0) ** 0.5, [0.1, 20], rtol=0.5)
    draws = model.sample_y(NEW[:4], 400)
    np.testing.assert_allclose(draws.std(axis=2), dist.std()[:4], rtol=0.3)


def test_weights_decide_between_rows_that_disagree():
    x, y = wave(100)
    model = small().fit(
        np.vstack([x, x, x]), np.hstack([y, y + 1, y + 50]), np.repeat([3, 1, 0], 100)
    )
    assert np.mean(model.predict(x) - y) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("arguments", "y", "weight", "message"),
    [
        ({"likelihood": "poisson"}, [1, -2, 3], None, "no counts, the first being -2 at row 1"),
        ({"likelihood": "poisson"}, [1, 2.5, 3], None, "no counts"),
        ({}, [1, 2, 3], [1, -1, 1], "negative sample_weight"),
        ({}, [1, 2, 3], [1, 1], "each of the 3 rows"),
        ({"target_bounds": (0, 2)}, [1, 2, 3], None, "outside target_bounds.* 3 at row 2"),
        ({"target_bounds": (2, 0)}, [1, 2, 3], None, "lower end below"),
        ({"target_bounds": 0}, [1, 2, 3], None, "a pair"),
        ({"noise": -1}, [1, 2, 3], None, "negative noise"),
        ({"noise": 0, "likelihood": "student_t"}, [1, 2, 3], None, "known noise is normal"),
        ({"noise": 0}, [1, 3, 2], None, "Rows 1 and 2 .* the same inputs"),
        ({"target_bounds": (0, 9.5), "likelihood": "poisson"}, [1, 2, 3], None, "whole numbers"),
        ({"likelihood": {"b": "poisson"}}, [[1, 2]] * 3, None, r"output 'b'.*\['0', '1'\]"),
        ({"noise": [1, 2]}, [1, 2, 3], None, "To cross-validate, give it to fit"),
        ({}, [[1, np.nan]] * 3, None, "no value at all"),
    ],
)
def test_bad_targets_are_named_before_any_compiling(arguments, y, weight, message):
    x = [[0], [1], [1 if y == [1, 3, 2] else 2]]
    with compilations() as seen, pytest.raises(ValueError, match=message):
        small(**arguments).fit(x, y, weight)
    assert not seen
