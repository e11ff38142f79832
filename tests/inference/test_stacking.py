import numpy as np
from scipy import optimize, stats

from deepwarp.inference.stacking import MixtureErrors, stacking_weights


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


def test_of_equal_log_scores_the_better_crps_gets_the_weight():
    errors = MixtureErrors(np.array([1.0, 2.0]), np.array([[1.0, 2], [2, 1]]), np.ones((2, 2)))
    assert stacking_weights(np.zeros((2, 100)), np.ones(100), errors)[0] > 0.85


def test_of_equal_scores_opposite_biases_are_weighed_to_cancel():
    misses = np.array([[1.0], [-3.0]]) + 0.1 * np.random.default_rng(0).standard_normal(1000)
    errors = MixtureErrors(np.ones(2), np.ones((2, 2)), misses @ misses.T / 1000)
    weights = stacking_weights(np.zeros((2, 1000)), np.ones(1000), errors)
    np.testing.assert_allclose(weights, [0.75, 0.25], atol=0.005)
