"""The default's mean is the mean: with skew, without noise, and far from the rows."""

import known_means
import numpy as np
import pandas as pd
import pytest
from helpers import small, wave
from marks import slow_except

from deepwarp import DeepGPRegressor, sobol_indices

pytestmark = pytest.mark.filterwarnings("ignore:The fit has explained next to nothing")


def default(x, y, **arguments):
    return DeepGPRegressor(random_state=0, **arguments).fit(x, y)


@pytest.mark.parametrize("kind", known_means.KINDS)
def test_a_table_of_known_mean_shows_no_fault(kind):
    assert known_means.faults(kind, seed=0) == []


def test_the_sweep_would_see_a_mean_that_is_the_median(monkeypatch):
    monkeypatch.setattr(DeepGPRegressor, "predict", lambda m, x, **_: m.predict_dist(x).ppf(0.5))
    found = " ".join(known_means.faults("lognormal", seed=0))
    assert "total" in found and "without noise" in found


@pytest.fixture(scope="module")
def skewed():
    """The median depends on the first input alone, and the mean more on the second."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (400, 2))
    model = default(x, rng.lognormal(0.3 * x[:, 0], 0.1 + 1.2 * x[:, 1]), n_members=0)
    assert model.members_.target[0] != "plain"
    return model, x[:50]


def test_drawn_functions_and_observations_average_to_the_prediction(skewed):
    model, x = skewed
    mean = model.predict(x)
    assert (mean / model.predict_dist(x).ppf(0.5)).max() > 1.3
    np.testing.assert_allclose(model.predict(x, noise=False), mean, rtol=1e-5)
    np.testing.assert_allclose(model.sample_functions(2000, 0)(x).mean(axis=1), mean, rtol=0.04)
    assert model.sample_y(x, 2000).mean() == pytest.approx(mean.mean(), rel=0.03)


def test_slopes_and_sobol_indices_are_those_of_the_mean(skewed):
    model, x = skewed
    assert model.predict_gradient(x)[:, 1].mean() > 0.3  # The median's slope is 0.
    total = sobol_indices(model, n_functions=16, n_points=128, random_state=0).total
    assert total.iloc[1] > total.iloc[0]


def test_a_warp_that_was_given_keeps_the_mean_too():
    (x, signal), rng = wave(noise=0), np.random.default_rng(0)
    model = small(n_layers=1, target_warp="log", max_iter=100).fit(x, rng.lognormal(signal, 0.8))
    mean = model.predict(x[:20])
    np.testing.assert_allclose(model.predict(x[:20], noise=False), mean, rtol=1e-4)
    assert model.sample_functions(100, 0)(x[:20]).mean() == pytest.approx(mean.mean(), rel=0.1)


@pytest.mark.parametrize("seed", slow_except(range(3), 0))
def test_a_warped_mean_does_not_run_away_far_from_the_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(120, 4))
    y = np.exp(0.3 * x[:, 0] + 0.4 * rng.standard_t(4, 120))
    far = np.vstack([25 * np.eye(4)[1:], -25 * np.eye(4)[1:]])
    assert default(x, y, n_members=0).predict(far).max() < y.max()


def test_a_mean_count_does_not_run_away_far_from_the_rows():
    rng = np.random.default_rng(0)
    service = rng.lognormal(6, 1.2, 35)
    x, y = np.c_[service, rng.normal(size=(35, 2))], rng.poisson(service**0.7 / 20)
    far = [[10 * service.max(), 0, 0], [service.mean(), 30, -30]]
    dist = default(x, y, likelihood="poisson").predict_dist(far)
    assert (dist.mean() < dist.interval(0.95)[1]).all()
    assert dist.mean().max() < 10 * y.max()


def test_a_count_that_rises_exponentially_goes_on_linearly():
    x = np.linspace(0, 4, 60)[:, None]
    y = np.random.default_rng(0).poisson(np.exp(1 + x[:, 0]))
    near, far, farther = default(x, y, likelihood="poisson").predict([[4.3], [24], [44]])
    assert 1.1 * np.exp(5) < near < far and farther < 3 * far


def test_a_trend_that_the_rows_determine_goes_on():
    x = np.linspace(0, 3, 60)[:, None]
    y = np.random.default_rng(0).lognormal(x[:, 0], 0.05)
    assert default(x, y).predict([[3.4]])[0] > 1.2 * y.max()


def test_outliers_of_one_group_leave_the_mean_of_the_other():
    rng = np.random.default_rng(0)
    x = np.c_[rng.uniform(0, 1, 190), rng.integers(2, size=190)]
    extra = (rng.random(190) < 0.2) * x[:, 1] * rng.uniform(5, 15, 190)
    model = default(x, rng.normal(10 * x[:, 0] + extra, 0.3), n_members=0)
    errors = model.predict(x) - 10 * x[:, 0] - extra
    clean, other = (errors[x[:, 1] == group] for group in (0, 1))
    assert abs(clean.mean()) < 0.2 and abs(other.mean()) < other.std() / np.sqrt(len(other))


@pytest.mark.parametrize("settings", [None, 300], ids=["distinct", "repeated"])
def test_rare_counts_add_up(settings):
    rng = np.random.default_rng(7)
    x = rng.normal(size=(settings or 700, 3))
    x = x[rng.integers(settings, size=700)] if settings else x
    y = rng.poisson(0.15 * np.exp(0.4 * x[:, 0]))
    assert default(x, y, likelihood="poisson").predict(x).sum() == pytest.approx(y.sum(), rel=0.04)


def test_a_row_off_the_data_is_flagged_though_each_input_is_in_range():
    rng = np.random.default_rng(0)
    length = rng.uniform(0, 1, 600)
    table = pd.DataFrame({"length": length, "mass": rng.normal(length, 0.03)})
    table["site"] = rng.choice(["a", "b"], 600)
    model = default(table[:300], rng.normal(length[:300], 0.1))
    odd = pd.DataFrame({"length": [0.2, 0.5], "mass": [0.8, 0.5], "site": "a"})
    assert list(model.flag_rows(odd)) == ["far from the training rows", ""]
    assert not any(model.flag_rows(table[:300]))
    assert np.mean(model.flag_rows(table[300:]) == "far from the training rows") < 0.02
