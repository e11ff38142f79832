"""The kernels of a time and a place, and their blocked predictions, against direct formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

from deepwarp.core import kernels as k
from deepwarp.core.flows.periodic import Circle, Globe
from deepwarp.core.parameters import Positive as P
from deepwarp.core.parameters import from_vector, to_vector
from deepwarp.inference.base import Timeline
from deepwarp.inference.exact.series import with_found_season
from deepwarp.models.exact.blocked import forecasts, holes
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.extrapolation import Extrapolation
from deepwarp.models.exact.solver import DenseSolver, TrainingSet
from deepwarp.models.neighbours.blocks import blocks, multiscale_sample
from deepwarp.models.neighbours.solver import VecchiaSolver
from deepwarp.runtime.backend import on_numpy

LEVEL = k.OrnsteinUhlenbeck(P(0.7), P(0.8), column=0)
TREND = k.DampedTrend(P(0.3), P(0.6), column=0)
DRIFTING = k.DriftingSeason(LEVEL, P(1.5), 0.45, column=0)
FIELD = k.Anisotropic(P(0.8), P(1.3), np.array([0.3, -0.4]), 1.5, (1, 2), (0.5, 1.3))
PARTS = {
    "level": LEVEL,
    "trend": TREND,
    "drifting season": DRIFTING,
    "season": k.Season(P(0.4), P(1.5), 0, 0.45, 3),
    "calendar": k.CalendarEffect(P(0.4), 0, 19000.0, 5.0, "day of the month"),
    "field": FIELD,
    "isotropic field": FIELD.replace(stretch=np.zeros(2), smoothness=0.5),
    "field on a globe": FIELD.replace(columns=(0, 1, 2), units=(1.0, 1.0, 1.0)),
    "series of groups": k.GroupEffects.of([3], [1]).replace(
        series=(TREND, DRIFTING), inflation=1.4
    ),
}
X = np.c_[np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 3]
Y = np.random.default_rng(1).normal(size=40)
WHOLE = Covariance(k.Bias(0.2), (), P(0.1)).replace(
    processes=(TREND, FIELD), seasons=(PARTS["season"],), axes=(0, 1, 2)
)


@pytest.fixture(autouse=True)
def numpy_backend():
    with on_numpy():
        yield


@pytest.mark.parametrize("name", PARTS)
def test_derivatives_match_finite_differences(name):
    kernel, a, b = PARTS[name], X[:9], X[5:17]
    weight, theta = np.random.default_rng(0).normal(size=(9, 12)), to_vector(kernel)
    vjp = kernel.gram(a, b).differentiate()
    for p, step in enumerate(1e-5 * np.eye(len(theta))):
        up, down = (from_vector(kernel, theta + s)(a, b) for s in (step, -step))
        for axis in 0, 1:
            wanted = np.sum(weight * (up - down) / 2e-5, axis)
            np.testing.assert_allclose(vjp(weight, axis)[:, p], wanted, atol=1e-6)


@pytest.mark.parametrize("name", PARTS)
def test_every_form_of_a_kernel_agrees(name):
    matrix = (kernel := PARTS[name])(X, X)
    assert np.linalg.eigvalsh(matrix).min() > -1e-9
    np.testing.assert_allclose(kernel.diagonal(X), np.diag(matrix), atol=1e-9)
    np.testing.assert_allclose(kernel.batched(X[None])[0], matrix, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in PARTS if name not in ("season", "calendar")])
def test_drawn_functions_have_the_kernels_variogram(name):
    kernel, x, rng = PARTS[name], X[:12], np.random.default_rng(0)
    draws = np.hstack([kernel.sample_paths(4, 100, rng)(x) for _ in range(60)])
    matrix = kernel(x, x)
    wanted = np.diag(matrix)[:, None] + np.diag(matrix) - 2 * matrix
    np.testing.assert_allclose(np.mean((draws[:, None] - draws) ** 2, axis=2), wanted, 0.15, 1e-9)


@pytest.mark.parametrize("kernel", [LEVEL, TREND])
def test_a_spectral_density_is_the_transform_of_its_kernel(kernel):
    found = integrate.quad(kernel.spectral_density, 0, np.inf, weight="cos", wvar=0.7)[0]
    assert found == pytest.approx(kernel.covariance(0.7), rel=1e-5)


def test_a_drifting_season_is_the_sum_of_its_harmonics():
    lags, j = np.linspace(0, 2, 9), np.arange(1, 200)[:, None]
    series = np.sum(0.4 * 0.6 ** (j - 1) * np.cos(2 * np.pi * j * lags / 0.45), axis=0)
    np.testing.assert_allclose(DRIFTING.covariance(lags), LEVEL.covariance(lags) * series)


def test_a_trend_has_the_slope_variance_that_it_names():
    curvature = 2 * (TREND.covariance(0.0) - TREND.covariance(1e-3)) / 1e-6
    assert curvature == pytest.approx(0.3, rel=2e-3)


def test_a_field_reaches_farthest_in_the_direction_that_it_names():
    features = [k.Feature("t", 0), k.Feature("x", 1, 0.5), k.Feature("y", 2, 1.3)]
    angles = np.radians(np.arange(180))
    ends = np.c_[0 * angles, np.sin(angles) / 0.5, np.cos(angles) / 1.3]
    azimuth = FIELD(np.zeros((1, 3)), ends).argmax()
    assert f"range {1.3 * np.exp(0.5):.3g} at {azimuth}°" in FIELD.describe(features)


@pytest.mark.parametrize(
    ("calendar", "alike", "unlike"),
    [
        ("day of the month", "2023-02-28 2024-02-29 1969-12-31", "2024-02-28"),
        ("day of the year", "2023-12-25 2024-12-25", "2024-11-25"),
        ("weekday of the month", "2023-11-23 2024-11-28", "2024-11-21"),
    ],
)
def test_a_calendar_knows_its_days(calendar, alike, unlike):
    days = pd.to_datetime([*alike.split(), unlike]).to_numpy("datetime64[D]").astype(float)
    x = (days[:, None] - 19000.3) / 311.7
    row = k.CalendarEffect(P(1.0), 0, 19000.3, 311.7, calendar)(x[:1], x)[0]
    assert row.tolist() == [1] * (len(days) - 1) + [0]


def test_both_solvers_have_the_gradient_of_the_whole_covariance():
    data, theta = TrainingSet(X, Y, np.ones(40), np.ones(40)), to_vector(WHOLE)

    def evidence(at):
        return DenseSolver(from_vector(WHOLE, at), data).log_marginal_likelihood

    wanted = [(evidence(theta + s) - evidence(theta - s)) / 2e-5 for s in 1e-5 * np.eye(len(theta))]
    for solver in DenseSolver(WHOLE, data), VecchiaSolver(WHOLE, data, blocks(X)):
        np.testing.assert_allclose(solver.gradient, wanted, atol=1e-5)


def conditioned(row, known):
    matrix = WHOLE.whole_kernel(X, X) + WHOLE.features(X) @ WHOLE.features(X).T
    weights = np.linalg.solve((matrix + 0.1 * np.eye(40))[np.ix_(known, known)], matrix[known, row])
    return weights @ Y[known], matrix[row, row] - weights @ matrix[known, row]


def test_each_forecast_is_conditioned_on_whole_earlier_times_alone():
    times = np.round(3 * X[:, 0])  # Many rows share their time.
    found = forecasts(WHOLE, X, Y, np.full(40, 0.1), times)
    assert len(found.rows) > 40
    for row, *moments in zip(*found, strict=True):
        origins = np.unique(times[(times <= times[row]) & (times > times.min())])
        assert any(
            np.allclose(moments, conditioned(row, np.flatnonzero(times < t))) for t in origins
        )


def test_a_hole_is_predicted_from_the_rows_outside_it():
    rows, mean, variance = holes(WHOLE, X, Y, np.full(40, 0.1), X[:, 1:3])
    assert np.all(np.bincount(rows) == 2)  # There are four cells of ten rows, and six smaller ones.
    for cell in np.split(np.arange(40), 4):
        for at in cell:
            wanted = conditioned(rows[at], np.setdiff1d(range(40), rows[cell]))
            np.testing.assert_allclose((mean[at], variance[at]), wanted)


def test_errors_that_outgrow_the_model_widen_only_what_lies_far():
    variance = np.linspace(0.1, 3, 2000)
    errors = np.random.default_rng(0).normal(0, np.sqrt(0.15 + 6 * (variance - 0.1)))
    wider = Extrapolation.of(0.1, errors**2, variance, np.full(2000, 0.05), np.ones(2000))
    assert 2 < wider.factor < 6 and wider(np.array([0.08])) == 0.08


def test_distances_on_a_globe_are_chords():
    degrees = np.array([[179.5, 10], [-179.5, 10], [0, 89.5], [180, 89.5], [30, -40]])
    points = Globe.of(degrees, np.arange(2), np.zeros(2), np.ones(2))
    km = points(degrees) * points.features([k.Feature("lon", 0), k.Feature("lat", 1)])[0].unit
    found = np.linalg.norm(km[[0, 2]] - km[[1, 3]], axis=1)
    np.testing.assert_allclose(found, [111.19 * np.cos(np.radians(10)), 111.19], rtol=1e-3)


def test_a_circle_joins_its_ends():
    wrapped = Circle(np.array([1]), np.array([2 * np.pi / 360]))(np.array([[5, 0.0], [5, 360]]))
    np.testing.assert_allclose(wrapped[0], wrapped[1], atol=1e-12)


def test_a_sample_for_several_scales_has_close_rows_everywhere_and_leaves_no_wide_gap():
    points = np.arange(100_000.0)[:, None]
    gaps = np.diff(multiscale_sample(points, 3000))
    assert len(gaps) < 3100 and np.mean(gaps == 1) > 0.25 and gaps.max() < 1500


@pytest.mark.parametrize("period", [4, 7.3, 12, 30])
def test_a_season_is_found_on_a_random_walk_and_seldom_without_one(period):
    rng, t, time = np.random.default_rng(0), np.arange(240.0), Timeline(1.0)
    walks = np.cumsum(rng.normal(0, 0.3, (30, 240)), axis=1) + rng.normal(0, 0.2, (30, 240))
    found = next(with_found_season(time, t, walks[0] + 2 * np.sin(2 * np.pi * t / period)))
    assert found.periods == pytest.approx((period,), rel=0.003)
    assert sum(bool(list(with_found_season(time, t, walk))) for walk in walks) <= 4
