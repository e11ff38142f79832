"""Samples of thin regions are uniform, and a first plate beats random ones."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import beta, kstest

from deepwarp import suggest
from deepwarp.analysis.campaign.sheet import from_table
from deepwarp.analysis.campaign.state import CampaignSpec

RISING = [f"{a} <= {b}" for a, b in zip("abcde", "bcdef", strict=True)]


def sample(names, *constraints):
    request = CampaignSpec(bounds=dict.fromkeys(names, (0, 1)), constraints=constraints)
    return from_table(None, request)[0].region.sample(2000, np.random.default_rng(0))


def test_a_simplex_and_an_ordered_cube_have_their_known_marginals():
    parts, stages = sample("abcde", "a + b + c + d + e == 1"), sample("abcdef", *RISING)
    assert max(kstest(part, beta(1, 4).cdf).statistic for part in parts.T) < 0.045
    assert max(kstest(stages[:, k], beta(k + 1, 6 - k).cdf).statistic for k in range(6)) < 0.045


def test_a_small_corner_of_a_ball_is_sampled_evenly():
    x = sample("abcd", "a^2 + b^2 + c^2 + d^2 <= 0.16")
    assert kstest((np.linalg.norm(x, axis=1) / 0.4) ** 4, "uniform").statistic < 0.045


def test_every_choice_of_ingredients_is_as_likely():
    x = sample("abcde", "a + b + c + d + e == 1", "count(a, b, c, d, e) <= 2")
    counts = np.unique(x[(x > 0).sum(axis=1) == 2] > 0, axis=0, return_counts=True)[1]
    assert (x > 0).sum(axis=1).max() == 2 and len(counts) == 10
    assert counts.min() > 0.7 * counts.mean()


def criteria(plate, region, free):
    """Return the mean distance to the nearest run, and each model's mean prediction variance."""
    found = [cdist(region, plate).min(axis=1).mean()]
    for degree in (1, 2):
        powers = list(combinations_with_replacement(range(free + 1), degree))
        f, g = (np.c_[np.ones(len(x)), x][:, powers].prod(axis=2) for x in (plate, region))
        if len(powers) <= len(plate):
            found.append(np.mean(np.sum(g @ np.linalg.pinv(f.T @ f) * g, axis=1)))
    return found


@pytest.mark.parametrize(
    ("n", "free", "rules", "draw"),
    [
        (12, 3, ["a + b + c + d == 1"], lambda rng, n: rng.dirichlet(np.ones(4), n)),
        (7, 2, ["a + b + c == 1"], lambda rng, n: rng.dirichlet(np.ones(3), n)),
        (16, 6, RISING, lambda rng, n: np.sort(rng.random((n, 6)), axis=1)),
        (12, 3, [], lambda rng, n: rng.random((n, 3))),
    ],
)
def test_a_first_plate_beats_nine_in_ten_random_ones(n, free, rules, draw):
    region = draw(rng := np.random.default_rng(1), 3000)
    good = np.quantile([criteria(draw(rng, n), region, free) for _ in range(200)], 0.1, axis=0)
    bounds = dict.fromkeys("abcdef"[: region.shape[1]], (0, 1))
    for seed in range(2):
        plate = suggest(None, n, bounds=bounds, constraints=rules, random_state=seed)
        assert (criteria(plate.to_numpy(), region, free) < good).all()
