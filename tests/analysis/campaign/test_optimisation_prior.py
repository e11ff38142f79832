import numpy as np
import pandas as pd
import pytest
from scipy.stats import qmc

from deepwarp import DeepGPRegressor, suggest
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.estimators.trained import fitted_of
from deepwarp.inference.exact.optimisation_prior import with_optimisation_prior

X = qmc.Sobol(2, rng=0).random(32)
Y = np.sin(5 * X[:, 0]) + X[:, 1] + np.random.default_rng(0).normal(0, 0.05, 32)


def test_it_meets_the_rows_and_doubts_a_trend_far_from_them():
    fitted = fitted_of(DeepGPRegressor(n_members=0).fit(X, y := X @ [3, 1] + 0.01 * Y))
    own, far = with_optimisation_prior(fitted, np.full(2, 9)), EncodedRows.of(np.array([[9.0, 9]]))
    np.testing.assert_allclose(own.distribution(EncodedRows.of(X)).mean(), y, atol=0.02)
    assert own.distribution(far).std() > 2 * fitted.distribution(far).std()


@pytest.mark.parametrize(("y", "joins"), [(Y, True), (np.sin(2 * X[:, 0]) * X[:, 1], False)])
def test_without_noise_it_interpolates_unless_the_model_is_far_better(y, joins):
    fitted = fitted_of(DeepGPRegressor(n_members=0, noise=0).fit(X, y))
    own = with_optimisation_prior(fitted, np.ones(2))
    assert len(own.leaves) == len(fitted.leaves) + joins
    np.testing.assert_allclose(own.distribution(EncodedRows.of(X)).mean(), y, atol=1e-4)


@pytest.mark.parametrize("input_warp", ["auto", {"dose": "log"}, {"time": "rank"}])
def test_an_optimum_among_the_small_values_of_a_log_range_is_found(input_warp):
    runs = pd.DataFrame({"time": X[:, 1], "dose": 10 ** (6 * X[:, 0] - 3)})
    y = (np.log10(runs.dose) + 1.5) ** 2 / 4 + (runs.time - 0.6) ** 2 + 0.01 * Y
    model = DeepGPRegressor(n_members=0, input_warp=input_warp).fit(runs, y)
    bounds = {"dose": (1e-3, 1e3, "log")}
    picks = suggest(model, 3, goal="minimize", bounds=bounds, random_state=0)
    assert np.median(np.abs(np.log10(picks.dose) + 1.5)) < 0.4
