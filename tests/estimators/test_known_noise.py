"""Few rows with a known noise, whose last layer is exact."""

import numpy as np
import pytest
from helpers import simulator, wave
from marks import slow
from scipy import stats

from deepwarp import DeepGPRegressor

X, Y = wave(30)


def known(noise, **arguments):
    own = {"noise": noise, "n_members": 1, "max_iter": 200, "random_state": 0}
    return DeepGPRegressor(**own | arguments)


@pytest.mark.parametrize("noise", [0, slow(0.1)])
def test_a_target_on_its_bound_may_lie_far_beyond_it(noise):
    (x, y), (new, truth) = wave(32, noise=noise), simulator(400, seed=1)
    dist = known(noise, target_bounds=(0, None)).fit(x, np.maximum(y, 0)).predict_dist(new)
    # Taken at face value, the zeros would give a half.
    assert np.median(dist.cdf(0)[truth < -0.7]) > 0.95


def test_the_bound_of_one_layer_is_its_evidence(x64):
    model = known(0.1, n_layers=1).fit(X, 10 + 3 * Y)
    x, kernel = (X - X.mean(axis=0)) / X.std(axis=0), model.model_.layers[0].kernel
    covariance = 9 * Y.var() * np.asarray(kernel(x, x)) + 0.01 * np.eye(30)
    evidence = stats.multivariate_normal(cov=covariance).logpdf(3 * (Y - Y.mean()))
    assert model.lower_bound_ == pytest.approx(evidence, abs=1e-3)


@pytest.mark.parametrize("name", [slow("batch_size"), slow("n_train_samples"), "n_predict_samples"])
def test_the_sizes_of_a_step_and_of_a_prediction_are_heeded(name):
    usual, other = (known(0.1, **own).fit(X, Y) for own in ({}, {name: 16}))
    assert other.settings_[name] == 16 and other.lower_bound_ != usual.lower_bound_
