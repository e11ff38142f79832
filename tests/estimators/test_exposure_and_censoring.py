"""Counts with an exposure, and targets that are censored row by row."""

import numpy as np
import pandas as pd
import pytest
from designs import claims, follow_up
from helpers import assert_matches_draws, small
from scipy import integrate, stats
from sklearn.linear_model import PoissonRegressor

from deepwarp import DeepGPRegressor, load, suggest
from deepwarp.core.intervals import Intervals
from deepwarp.likelihoods import Poisson

X, Y = claims()
RISK, DAYS, CENSORED = follow_up()


@pytest.mark.parametrize("likelihood", ["auto", "poisson"])
def test_the_mean_is_proportional_to_any_exposure_and_near_a_glm(likelihood, tmp_path):
    DeepGPRegressor(exposure="years", likelihood=likelihood).fit(X, Y).save(tmp_path / "m.dw")
    model = load(tmp_path / "m.dw")
    rate = model.predict(X.assign(years=1))
    for years in 0, 1e-3, 2, 1e6:
        np.testing.assert_allclose(model.predict(X.assign(years=years)), years * rate, 1e-9, 1e-60)
    assert not any(model.flag_rows(X.assign(years=1e6)))
    peer = PoissonRegressor(alpha=0).fit(X[["age"]] / 40, Y / X["years"], X["years"])
    std = model.predict(X.assign(years=1), return_std=True, noise=False)[1]
    assert (np.abs(rate - peer.predict(X[["age"]] / 40)) < 2 * std).all() and (std < rate / 5).all()
    left_out = model.loo_dist().mean()
    assert np.median(np.abs(np.log(left_out / model.predict(X)))) < 0.03
    draws = model.sample_y(X[:3].assign(years=[0, 1, 50]), 2000)
    np.testing.assert_allclose(draws.mean(axis=1), rate[:3] * [0, 1, 50], rtol=0.08)


def test_the_unit_of_an_exposure_and_rows_without_any_change_nothing():
    wanted = DeepGPRegressor(exposure="years").fit(X, Y).predict(X)
    in_days, idle = X.assign(years=365 * X["years"]), X[:9].assign(years=0.0)
    model = DeepGPRegressor(exposure="years").fit(pd.concat([in_days, idle]), [*Y, *[0] * 9])
    np.testing.assert_allclose(model.predict(in_days), wanted, rtol=0.02)


@pytest.mark.parametrize(
    ("arguments", "years", "message"),
    [
        ({}, -1, "row 3 .* a negative 'years'"),
        ({}, np.nan, "row 3 .* no 'years'"),
        ({}, 0, "have a count but no 'years'"),
        ({"likelihood": "gaussian"}, 1, "exposure is for counts"),
        ({"groups": "years"}, 1, "as groups and as exposure"),
    ],
)
def test_mistakes_of_exposure_are_named(arguments, years, message):
    x = X.assign(years=X["years"].mask(X.index == 3, years))
    with pytest.raises(ValueError, match=message):
        DeepGPRegressor(exposure="years", **arguments).fit(x, Y + 1)


def test_predictions_are_of_the_true_time():
    assert 0.4 < CENSORED.mean() < 0.65
    x, days, censored = follow_up(480)
    model = DeepGPRegressor(n_members=0).fit(x, days, censored=censored)
    found = model.predict_dist(risk := pd.DataFrame({"risk": [-0.7, 0, 0.5]}))
    truth = stats.lognorm(0.5, scale=np.exp(2 + risk["risk"]))
    np.testing.assert_allclose(found.ppf(0.5), truth.median(), rtol=0.15)
    np.testing.assert_allclose(found.cdf(10), truth.cdf(10), atol=0.1)


def test_cells_flags_and_files_say_the_same(tmp_path):
    y, below = DAYS[:60].clip(2), DAYS[:60] < 2
    sides = np.where(below, -1, CENSORED[:60])
    cells = pd.Series(np.array(["", "> ", "<"])[sides]) + y.astype(str)
    wanted = DeepGPRegressor(n_members=0).fit(RISK[:60], y, censored=sides).predict(RISK)
    RISK[:60].assign(days=y, side=sides).to_csv(tmp_path / "flags.csv", index=False)
    german = RISK[:60].assign(days=cells.str.replace(".", ",").str.replace("<", "\u2264"))
    german.to_csv(tmp_path / "cells.csv", sep=";", decimal=",", index=False)
    mixed = [cell if side else float(cell) for cell, side in zip(cells, sides, strict=True)]
    for data, flags in [
        ((RISK[:60], cells), None),
        ((RISK[:60], np.array(mixed, object)), sides),
        ((tmp_path / "flags.csv", "days"), "side"),
        ((tmp_path / "cells.csv", "days"), None),
    ]:
        model = DeepGPRegressor(n_members=0).fit(*data, censored=flags)
        np.testing.assert_allclose(model.predict(RISK), wanted, rtol=1e-6)


def test_a_detection_limit_is_no_point_mass_and_no_bound():
    x = np.linspace(0, 1, 60)[:, None]
    y = 3 * x[:, 0] + np.random.default_rng(0).normal(0, 0.1, 60)
    model = DeepGPRegressor().fit(x, np.where(y < 1, "<1", y.round(3).astype(str)))
    assert "modelled_apart" not in model.members_
    assert model.predict([[0.1]])[0] < 0.75


def test_a_sparse_deep_gp_takes_censored_rows():
    model = small(n_layers=1).fit(RISK, np.log(DAYS), censored=CENSORED)
    assert model.predict(pd.DataFrame({"risk": [0.5]}))[0] == pytest.approx(2.5, abs=0.2)


@pytest.mark.parametrize(("count", "side"), [(4, -1), (0, -1), (30, 1), (3, 1)])
def test_the_moments_of_a_censored_count_are_near_quadrature(count, side):
    z, mean = np.linspace(-8, 9, 4001), np.log(count + 1.0)
    rate = np.exp(z)
    chance = stats.poisson.cdf(count, rate) if side < 0 else stats.poisson.sf(count - 1, rate)
    density = chance * stats.norm.pdf(z, mean, 0.7)
    first, second = (
        integrate.trapezoid(z**k * density) / integrate.trapezoid(density) for k in (1, 2)
    )
    targets = Intervals.censored(np.array([1.0 * count]), np.array([side]))
    found = Poisson().tilted_moments(targets, np.array([mean]), np.array([0.49]))
    np.testing.assert_allclose(np.ravel(found), [first, second - first**2], atol=0.07)


@pytest.mark.parametrize("likelihood", ["auto", "poisson"])
def test_counts_too_many_to_count_give_about_the_rate_of_all_counts(likelihood):
    model, cells = DeepGPRegressor(exposure="years", likelihood=likelihood), Y.astype(str)
    whole, censored = (
        model.fit(X, y).predict(X.assign(years=1)).mean()
        for y in (Y, cells.mask(Y > 8, ">8").mask(Y < 2, "<2"))
    )
    assert censored == pytest.approx(whole, rel=0.08)


def test_a_sign_that_includes_its_limit_does_so_for_counts():
    model = DeepGPRegressor(exposure="years", n_members=0)
    strict, *others = (
        model.fit(X, Y.astype(str).mask(Y > 8, high).mask(Y < 1, low)).predict(X)
        for high, low in [(">8", "<1"), (">=9", "\u22640"), ("9+", "<= 0")]
    )
    np.testing.assert_allclose(others, [strict] * 2)


@pytest.mark.parametrize("least", [0.01, 0.0])
def test_no_time_is_predicted_to_be_negative(least):
    y = np.append(least, np.random.default_rng(0).uniform(0, 10, 29))
    model = DeepGPRegressor().fit(RISK[:30], y, censored=np.arange(30) % 3 == 2)
    found, floor = model.predict_dist(RISK * 3), 0 if least else -np.sort(y)[1] / 2
    assert found.ppf(1e-4).min() >= floor - 1e-9 and found.cdf(floor - 1e-9).max() == 0
    assert_matches_draws(model.predict_dist(RISK[:3]), y[1:4])


def test_the_score_of_censored_targets_is_their_concordance():
    model = DeepGPRegressor(n_members=0).fit(RISK[:60], DAYS[:60], censored=CENSORED[:60])
    mean, y = model.predict(RISK), DAYS.to_numpy()
    right = [mean[i] < mean[j] for i, j in np.ndindex(160, 160) if y[i] < y[j] and not CENSORED[i]]
    assert model.score(RISK, DAYS, censored=CENSORED) == pytest.approx(np.mean(right))
    assert model.score(RISK, np.where(CENSORED, ">", "") + DAYS.astype(str)) == pytest.approx(
        np.mean(right)
    )


def test_a_target_of_durations_is_read_in_seconds():
    model = DeepGPRegressor(n_members=0).fit(RISK[:30], pd.to_timedelta(DAYS[:30], "D"))
    assert model.predict(RISK[:30]).mean() == pytest.approx(86_400 * DAYS[:30].mean(), rel=0.1)


def test_an_event_flag_among_the_inputs_draws_a_warning():
    with pytest.warns(UserWarning, match="'status' looks like the event flag of 'days'"):
        DeepGPRegressor(n_members=0).fit(RISK.assign(status=1 - CENSORED)[:40], DAYS[:40])


@pytest.mark.parametrize(
    ("y", "flags", "message"),
    [
        (DAYS, CENSORED[:5], "one flag for each target"),
        (DAYS, 2 * CENSORED, "wrong flag of censoring"),
        (DAYS, np.where(CENSORED, "lost", "dead"), "must hold True or 1"),
        (DAYS, np.ones(160), "Every target is censored"),
        (["<1", *DAYS[1:]], np.arange(160) == 0, "from both sides"),
        (["<LOD", *DAYS[1:]], None, "names no limit"),
        (["n.d.", *DAYS[1:]], None, "as in <0.15"),
    ],
)
def test_mistakes_of_censoring_are_named(y, flags, message):
    with pytest.raises(ValueError, match=message):
        DeepGPRegressor().fit(RISK, y, censored=flags)


def test_a_table_of_runs_takes_cells_and_flags():
    """Read as exact, the short test at 0.7 would hide the peak there."""
    x = np.linspace(0, 1, 11).round(1)
    life = (10 - 30 * (x - 0.7) ** 2).round(2)
    cut = np.abs(x - 0.7) < 0.15
    runs = pd.DataFrame({"x": x, "life": np.where(cut, 5, life)})
    cells = runs.assign(life=np.where(cut, ">5", life.astype(str)))
    ask = {"goal": {"life": "maximize"}, "random_state": 0}
    pick = suggest(cells, **ask)["x"][0]
    at_peak = ask | {"bounds": {"x": 0.65}, "explain": True}
    assert (
        suggest(runs, **at_peak)["life_mean"][0] < 6 < 9 < suggest(cells, **at_peak)["life_mean"][0]
    )
    assert suggest(runs, censored=cut, **ask)["x"][0] == pick
    assert suggest(runs.assign(cut=cut), censored="cut", **ask)["x"][0] == pick
