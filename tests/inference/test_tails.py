"""When heavy tails are given up. `test_default_results` has whole fits."""

import numpy as np
import pytest
from scipy import stats

from deepwarp.inference.targets import Fences, are_unbiased, is_mean_biased

N = 400


def some(share, size):
    return lambda rng: rng.normal(0, 0.1, N) + size(rng) * (np.arange(N) < share * N)


SYMMETRIC_OR_OUTLYING = {
    "normal": lambda rng: rng.normal(size=N),
    "heavy": lambda rng: rng.standard_t(3, N),
    "a typo": some(1 / N, lambda rng: 1e9),
    "2% far above": some(0.02, lambda rng: rng.uniform(50, 100, N)),
    "5% on both sides": some(0.05, lambda rng: rng.normal(0, 10, N)),
}
SKEWED = {
    "lognormal": lambda rng: rng.lognormal(0, 0.8, N),
    "exponential, downwards": lambda rng: -rng.exponential(size=N),
    "a second mode": some(0.1, lambda rng: 5),
    "failed runs": some(0.1, lambda rng: 1e9),
    "mostly zeros": lambda rng: rng.gamma(4, 1, N) * (rng.random(N) < 0.2),
    "nearly all zeros": lambda rng: rng.gamma(4, 1, N) * (np.arange(N) < 3),
}


def share_missed(draw, centre):
    samples = (draw(np.random.default_rng(seed)) for seed in range(40))
    return np.mean([is_mean_biased(y, np.full(N, centre(y)), np.ones(N)) for y in samples])


@pytest.mark.parametrize("name", SYMMETRIC_OR_OUTLYING)
def test_a_robust_fit_stands_where_the_tails_are_outliers(name):
    assert share_missed(SYMMETRIC_OR_OUTLYING[name], np.median) <= 0.05


@pytest.mark.parametrize("name", SKEWED)
def test_it_falls_where_they_carry_the_mean_and_a_right_mean_stands(name):
    assert share_missed(SKEWED[name], lambda y: stats.trim_mean(y, 0.25)) >= 0.95
    assert share_missed(SKEWED[name], np.mean) <= 0.05


def test_biases_that_cancel_are_found():
    chance = np.where(np.arange(N) % 2, 0.8, 0.2)
    y = (np.random.default_rng(0).random(N) < chance) + np.linspace(0, 0.01, N)
    assert is_mean_biased(y, chance.round(), np.ones(N))
    assert not is_mean_biased(y, chance, np.ones(N))


def test_a_leaning_fit_keeps_its_say_only_if_it_is_surely_the_nearer():
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(0, 2, N), rng.exponential(size=N)
    right, leaning, blind = signal + 1, signal + 0.5, np.ones(N)
    kept = [
        list(are_unbiased(signal + noise, np.array([leaning, other]), np.ones(N)))
        for other in (right, blind)
    ]
    assert kept == [[False, True], [True, True]]


def test_only_a_gross_outlier_is_taken_for_a_typing_error():
    rare, common = np.r_[np.zeros(N - 3), 1, 5, 900], np.r_[np.linspace(0, 1, N - 1), 1e9]
    both = np.c_[rare, common[::-1]]
    assert list(np.flatnonzero(Fences.of_distinct(both).exclude(both))) == [0]
