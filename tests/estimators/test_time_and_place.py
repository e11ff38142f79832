"""Forecasts and maps of generated tables, whose truth is known."""

import numpy as np
import pandas as pd
import pytest

from deepwarp import DeepGPClassifier, DeepGPRegressor, load


def fitted(x, y, **arguments):
    return DeepGPRegressor(random_state=0, **arguments).fit(x, y)


def held(model, x, y, level=0.95):
    lower, upper = model.predict_dist(x).interval(level)
    return np.mean((lower <= y) & (y <= upper))


def months(count):
    return pd.DataFrame({"date": pd.date_range("2000", periods=count, freq="MS")})


def test_a_trend_goes_on_and_its_season_grows_with_it():
    t, rng = np.arange(120), np.random.default_rng(0)
    truth = 100 * np.exp(0.01 * t + 0.2 * np.sin(2 * np.pi * t / 12))
    y, x = truth * rng.lognormal(0, 0.02, 120), months(120)
    model = fitted(x[:96], y[:96])
    assert model.settings_["time"] == "date" and held(model, x[96:], y[96:]) >= 0.85
    np.testing.assert_allclose(model.predict(x[96:]), truth[96:], rtol=0.06)
    assert list(model.flag_rows(x[95:97])) == ["", "forecast: date"]


def test_the_intervals_of_random_walks_widen_as_they_should():
    walks, x = np.cumsum(np.random.default_rng(0).normal(size=(10, 80)), axis=1), months(80)
    stds = [fitted(x[:64], y[:64], n_members=0).predict(x[64:], True)[1][[0, 15]] for y in walks]
    np.testing.assert_allclose(np.median(stds, axis=0), [1.1, 4.6], rtol=0.25)


def test_the_first_of_the_month_and_the_weekend_are_forecast_from_uneven_days():
    days, rng = pd.date_range("2022-01-01", "2023-03-31"), np.random.default_rng(0)
    truth = 200 - 40 * (days.day_of_week >= 5) + 150 * (days.day == 1)
    seen, x = (days.year < 2023) & (rng.random(len(days)) < 0.7), pd.DataFrame({"date": days})
    model = fitted(x[seen], rng.normal(truth, 8)[seen])
    np.testing.assert_allclose(model.predict(x[-90:]), truth[-90:], atol=22)


def test_a_season_is_found_in_a_time_of_plain_numbers():
    t, rng = np.arange(90.0)[:, None], np.random.default_rng(0)
    truth = 0.05 * t[:, 0] + 2 * np.sin(2 * np.pi * t[:, 0] / 9)
    model = fitted(t[:72], rng.normal(truth, 0.3)[:72], time=0)
    np.testing.assert_allclose(model.predict(t[72:]), truth[72:], atol=0.7)


def test_another_input_keeps_its_effect_beside_a_level_that_wanders():
    rng = np.random.default_rng(0)
    x = months(100).assign(price=rng.uniform(0, 1, 100))
    model = fitted(x, np.cumsum(rng.normal(size=100)) - 3 * x.price + rng.normal(0, 0.2, 100))
    change = model.predict(x[-1:].assign(price=0.9)) - model.predict(x[-1:].assign(price=0.1))
    assert change == pytest.approx(-2.4, abs=0.6)


def test_each_of_many_series_has_its_own_course_and_its_own_spread():
    rng, t, sizes = np.random.default_rng(0), np.arange(48), np.array([0.3, 0.3, 0.3, 3])
    truth = np.outer([1, -1, 0.5, 0], t) + rng.normal(0, 10, (4, 1))
    x = pd.concat(months(48).assign(shop=f"shop {k}") for k in range(4))
    y, seen = rng.normal(truth, sizes[:, None]).ravel(), np.tile(t < 42, 4)
    mean, std = fitted(x[seen], y[seen], groups="shop", n_members=0).predict(x[~seen], True)
    np.testing.assert_allclose(mean, truth.ravel()[~seen], atol=3.5)
    assert std[18] > 2.5 * std[0]


def test_a_class_has_a_season():
    x, rng = months(144), np.random.default_rng(0)
    is_summer = x.date.dt.month.between(5, 9).to_numpy()
    model = DeepGPClassifier().fit(x[:120], (is_summer ^ (rng.random(144) < 0.05))[:120])
    assert np.mean(model.predict(x[120:]) == is_summer[120:]) > 0.9


def ridges(places):
    return np.sin((places[:, 0] - places[:, 1]) / 60) + places[:, 0] / 2000


@pytest.mark.parametrize("solver", ["auto", "neighbours"])
def test_ridges_along_a_diagonal_cross_a_hole(solver, tmp_path):
    places = (rng := np.random.default_rng(0)).uniform(0, 1000, (300, 2))
    x, y = (
        pd.DataFrame(places + 5e5, columns=["easting", "northing"]),
        rng.normal(ridges(places), 0.1),
    )
    hole = np.hypot(*(places - 500).T) < 200
    model = fitted(x[~hole], y[~hole], exact_gp=solver, n_members=0)
    assert np.std(model.predict(x[hole]) - ridges(places[hole])) < 0.2
    assert held(model, x[hole], y[hole]) > 0.85
    model.save(tmp_path / "m.dw")
    np.testing.assert_array_equal(load(tmp_path / "m.dw").predict(x), model.predict(x))
    line = pd.DataFrame({"easting": np.linspace(400, 420, 400) + 5e5, "northing": 5e5 + 480})
    assert np.abs(np.diff(model.predict(line), 2)).max() < 2e-3  # No neighbour comes in abruptly.
    draws, (_, std) = (
        model.sample_functions(256, 0)(x[hole]),
        model.predict(x[hole], True, noise=False),
    )
    assert np.median(draws.std(axis=1) / std) == pytest.approx(1, abs=0.25)


def test_a_map_joins_up_over_the_date_line_and_the_pole():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {"lat": np.degrees(np.arcsin(rng.uniform(-1, 1, 150))), "lon": rng.uniform(-180, 180, 150)}
    )
    y = np.cos(np.radians(x.lat)) * np.sin(np.radians(x.lon + 40)) + rng.normal(0, 0.05, 150)
    model = fitted(x, y, coordinates=["lat", "lon"], n_members=0)
    assert list(model.settings_["coordinates"]) == ["lon", "lat"]
    mean = model.predict(pd.DataFrame({"lat": [20, 20, 90, 90], "lon": [180, -180, 0, 111]}))
    np.testing.assert_allclose(mean[[0, 2]], mean[[1, 3]], atol=1e-6)
    np.testing.assert_allclose(mean, [-0.604, -0.604, 0, 0], atol=0.15)


@pytest.mark.parametrize(("name", "warp"), [("wind_direction", "auto"), ("c", {"c": 360})])
def test_a_direction_wraps_around(name, warp):
    degrees = (rng := np.random.default_rng(0)).uniform(30, 330, 60)
    y = rng.normal(np.cos(np.radians(degrees)), 0.1)
    mean = fitted(pd.DataFrame({name: degrees}), y, input_warp=warp).predict(
        pd.DataFrame({name: [0, 360]})
    )
    assert mean[0] == pytest.approx(mean[1]) and mean[0] == pytest.approx(1, abs=0.15)


def test_the_hours_of_a_run_do_not_wrap_around():
    x = pd.DataFrame({"hour": np.repeat(np.arange(25.0), 2)})
    mean = fitted(x, np.random.default_rng(0).normal(x.hour, 0.5)).predict(x.iloc[[0, -1]])
    np.testing.assert_allclose(mean, [0, 24], atol=1)


TABLE = months(24).assign(
    x=np.sin(np.arange(24)), y=np.cos(7 * np.arange(24)), kind=list("ab") * 12
)
TARGET = np.sin(np.arange(24) / 3)


@pytest.mark.parametrize(
    ("table", "arguments", "time", "place"),
    [
        (TABLE, {}, "date", ["x", "y"]),
        (TABLE, {"time": None, "coordinates": None}, None, None),
        (TABLE, {"kernel": "rbf"}, None, None),
        (TABLE, {"time": "x"}, "x", None),
        (TABLE, {"monotone": {"x": 1}, "time": None}, None, None),
        (TABLE.assign(z=TABLE.x**2), {}, "date", None),
        (TABLE.rename(columns={"date": "birth date", "x": "x1"}), {}, None, None),
        (
            TABLE.assign(date=np.arange(24)).rename(columns={"date": "Year"})[["Year"]],
            {},
            "Year",
            None,
        ),
        (pd.DataFrame({"year": np.arange(24) // 2}), {}, None, None),
    ],
)
def test_the_roles_that_are_found(table, arguments, time, place):
    settings = fitted(table, TARGET, max_iter=1, n_members=0, **arguments).settings_
    assert (settings["time"], settings["coordinates"]) == (time, place)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time": "kind"}, "time takes dates or numbers"),
        ({"time": "dat"}, "Did you mean 'date'"),
        ({"coordinates": "x"}, "must list two columns"),
        ({"coordinates": ["x", "x"]}, "each be another column"),
        ({"coordinates": ["x", "date"]}, "coordinates takes numbers"),
        ({"time": "date", "n_layers": 2}, "time needs exact GPs"),
        ({"time": "x", "input_warp": {"x": "log"}}, "takes no input_warp"),
        ({"input_warp": {"x": 360}, "n_layers": 2}, "a period in input_warp needs exact GPs"),
        ({"input_warp": {"x": 360}, "kernel": "rbf"}, "takes no kernel"),
    ],
)
def test_a_mistake_in_a_role_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fitted(TABLE, TARGET, **arguments)


@pytest.mark.slow
def test_a_long_hourly_series_keeps_its_daily_and_weekly_rhythm():
    hours, rng = pd.date_range("2023", periods=9000, freq="h"), np.random.default_rng(0)
    truth = 3 * np.sin(2 * np.pi * hours.hour / 24).to_numpy() - 2 * (hours.day_of_week >= 5)
    x, y = pd.DataFrame({"when": hours}), rng.normal(truth, 0.5)
    model = fitted(x[:-336], y[:-336])
    assert np.std(model.predict(x[-336:]) - truth[-336:]) < 0.3
    assert held(model, x[-336:], y[-336:]) > 0.9
