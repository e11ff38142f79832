"""The rules, on draws that are made up, against closed forms and brute force."""

import numpy as np
import pytest
from scipy.stats import norm

from deepwarp.analysis.campaign import acquisition
from deepwarp.analysis.campaign.acquisition import RunSamples, Scalarisation, is_non_dominated
from deepwarp.data.columns.kinds import Categorical


def samples(gains, excess=0):
    gains = np.asarray(gains, np.float32)
    zeros = np.zeros(gains.shape[::2], np.float32)
    return RunSamples(np.zeros((len(gains), 1)), gains, zeros + excess, np.ones(len(gains)))


def test_one_goal_gives_the_expected_improvement_times_the_chance_of_the_limits():
    rng, mean, std = np.random.default_rng(0), np.array([0.2, 0.6, 0.9]), np.array([0.5, 0.2, 0.1])
    draws = mean[:, None, None] + std[:, None, None] * rng.standard_normal((3, 1, 2**18))
    pool, rival = samples(draws, rng.random((3, 2**18)) < 0.3), samples(np.full((1, 1, 2**18), 0.7))
    utility, z = Scalarisation.of(pool, rng), (mean - 0.7) / std
    found = acquisition.expected_improvement(utility, pool, utility.best(rival))
    np.testing.assert_allclose(found, 0.7 * std * (z * norm.cdf(z) + norm.pdf(z)), rtol=0.02)


@pytest.mark.parametrize("n_goals", [2, 3])
def test_several_goals_give_the_improvement_in_hypervolume(n_goals):
    rng = np.random.default_rng(0)
    points = np.abs(rng.standard_normal((12, n_goals)))
    points *= np.arange(1, n_goals + 1) / np.linalg.norm(points, axis=1, keepdims=True)
    runs = samples(points[..., None].repeat(2048, axis=2))
    utility = Scalarisation.of(runs, rng)
    probes = rng.uniform(utility.reference[:, 0], points.max(axis=0), (400_000, n_goals))
    covered = (probes < points[:, None]).all(axis=2)
    old = covered[:5].any(axis=0)
    best = utility.best(runs.take(slice(5)))
    found = acquisition.expected_improvement(utility, runs.take(slice(5, None)), best) / best.mean()
    np.testing.assert_allclose(found, (covered[5:] & ~old).sum(axis=1) / old.sum(), 0.05, 0.001)


def test_lazy_picks_are_those_of_working_out_every_gain_anew():
    rng = np.random.default_rng(0)
    pool = samples(rng.normal(size=(600, 2, 6)) @ rng.normal(size=(6, 64)) / 9 + 0.5)
    utility, allowed = Scalarisation.of(pool, rng), np.ones(600, bool)
    best = utility.best(pool.take(slice(3)))
    picks = acquisition.greedy_improvement(
        utility, pool, best, acquisition.expected_improvement(utility, pool, best), allowed
    )
    for _ in range(6):
        wanted = np.maximum(utility(pool) - best, 0).mean(axis=1).argmax()
        assert next(picks) == wanted
        best, allowed[wanted] = np.maximum(best, utility(pool)[wanted]), False


def test_the_front_is_what_nothing_beats():
    gains = np.random.default_rng(0).normal(size=(200, 3))
    beaten = (gains[:, None] < gains).all(axis=2).any(axis=1)
    np.testing.assert_array_equal(is_non_dominated(gains), ~beaten)


@pytest.mark.parametrize("count", [1, 3, 22])
def test_an_untried_level_lies_as_far_from_the_others_as_they_do(count):
    features = Categorical(tuple(map(str, range(count)))).features(np.arange(count + 1.0))
    np.testing.assert_allclose(np.sum((features[:-1] - features[-1]) ** 2, axis=1), 2)
