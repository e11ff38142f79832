"""Monotone inputs, series of doses, and ordered classes."""

import numpy as np
import pandas as pd
import pytest
from designs import GRADES, claims, dilutions, grades, logistic, repeated
from helpers import assert_matches_draws
from scipy.special import ndtr

from deepwarp import DeepGPClassifier, DeepGPRegressor, compare, load

X, Y = dilutions()
DOSES = pd.DataFrame({"dose": np.append(0, np.geomspace(0.01, 1000, 150))})
FALLING = {"dose": "decreasing"}


def assert_ordered(values, sign):
    assert (sign * np.diff(values, axis=0)).min() > -1e-8 * np.abs(values).max()


@pytest.mark.parametrize(
    ("arguments", "y"),
    [
        ({}, Y),
        ({"target_warp": "log"}, Y.abs()),
        ({"target_bounds": (0.5, None)}, Y.clip(0.5)),
        ({"likelihood": "negative_binomial"}, (3 * Y.abs()).round()),
        ({"exact_gp": "neighbours"}, Y),
    ],
    ids=["default", "warp", "bounds", "counts", "neighbours"],
)
def test_the_mean_and_every_drawn_function_keep_the_order(arguments, y):
    model = DeepGPRegressor(monotone=FALLING, **arguments).fit(X, y)
    assert_ordered(model.predict(DOSES), -1)
    assert_ordered(draws := model.sample_functions(300, random_state=0)(DOSES), -1)
    mean, std = model.predict(DOSES, return_std=True, noise=False)
    assert np.abs((draws.mean(axis=1) - mean) / std).max() < 0.6
    np.testing.assert_allclose(model.predict(DOSES[::7], noise=False), mean[::7], rtol=1e-6)
    assert_matches_draws(model.predict_dist(X[::6]), y[::6].to_numpy())


def test_the_band_between_doses_follows_the_curve(tmp_path):
    DeepGPRegressor(monotone=FALLING).fit(X, Y).save(tmp_path / "m.dw")
    between = pd.DataFrame({"dose": [0.7, 1.4, 2.8, 5.6, 11, 23]})
    lower, upper = load(tmp_path / "m.dw").predict_dist(between, noise=False).interval(0.99)
    assert (lower < logistic(between["dose"])).all() and (logistic(between["dose"]) < upper).all()
    assert (upper - lower).max() < 2


def test_a_series_of_doses_is_logged_unless_the_line_is_straight():
    assert set(DeepGPRegressor().fit(X, Y).members_["inputs"]) == {"logged"}
    line = X["dose"] + np.random.default_rng(0).normal(0, 0.05, len(X))
    between = pd.DataFrame({"dose": [12, 24]})
    np.testing.assert_allclose(DeepGPRegressor().fit(X, line).predict(between), [12, 24], atol=0.2)


def test_several_inputs_are_monotone_whatever_the_others():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (90, 3))
    truth = np.minimum(x[:, 0], 0.5) * (2 - x[:, 1]) + np.sin(4 * x[:, 2])
    model = DeepGPRegressor(monotone={0: 1, 1: "decreasing"}).fit(x, truth + rng.normal(0, 0.1, 90))
    assert np.sqrt(np.mean((model.predict(x) - truth) ** 2)) < 0.06
    functions = model.sample_functions(20, random_state=0)
    for row, (column, sign) in zip(x[:4], [(0, 1), (1, -1)] * 2, strict=True):
        line = np.where(np.arange(3) == column, np.linspace(-2, 3, 80)[:, None], row)
        assert_ordered(np.column_stack([model.predict(line), functions(line)]), sign)


def test_questions_about_many_settings_agree_with_the_monotone_functions():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (240, 2))
    y = np.minimum(x[:, 0], 0.5) * (1 + x[:, 1]) + rng.normal(0, 0.1, 240)
    model = DeepGPRegressor(monotone={0: "increasing"}, n_members=0).fit(x, y)
    functions = model.sample_functions(256, random_state=0)
    low, high = (functions(np.c_[np.full(240, at), x[:, 1]]).mean(axis=0) for at in (0.2, 0.6))
    found = compare(model, x, 0, (0.2, 0.6)).iloc[0]
    assert found["estimate"] == pytest.approx((high - low).mean(), abs=0.5 * found["std"])
    assert found["std"] == pytest.approx((high - low).std(), rel=0.3)
    assert compare(model, x, 0, (0.8, 0.9))["lower"][0] == 0


def test_each_group_and_each_rate_is_monotone():
    x, y = repeated(slope=0.5, noise=1.0)
    model = DeepGPRegressor(groups="subject", monotone={"day": "increasing"}).fit(x, y)
    for subject in 300, 309, 7:
        line = pd.DataFrame({"day": np.linspace(-3, 9, 60), "treated": 1, "subject": subject})
        assert_ordered(np.column_stack([model.predict(line), model.sample_functions(20)(line)]), 1)
    model = DeepGPRegressor(exposure="years", monotone={"age": "increasing"}).fit(*claims())
    line = pd.DataFrame({"age": np.linspace(0, 120, 60), "years": 1})
    assert_ordered(rate := model.predict(line), 1)
    np.testing.assert_allclose(model.predict(line.assign(years=3)), 3 * rate, rtol=1e-4)


def test_the_wrong_direction_draws_a_warning_and_widens_the_intervals():
    with pytest.warns(UserWarning, match="do not keep the order"):
        model = DeepGPRegressor(monotone={"dose": "increasing"}).fit(X, Y)
    lower, upper = model.predict_dist(X).interval(0.95)
    assert np.mean((lower < Y) & (upper > Y)) > 0.9


@pytest.mark.parametrize(
    ("monotone", "message"),
    [
        ("dose", "must be a dict"),
        ({"dos": "increasing"}, "Did you mean 'dose'"),
        ({"dose": "falling"}, "Choose from: increasing, decreasing"),
    ],
)
def test_mistakes_are_named(monotone, message):
    with pytest.raises(ValueError, match=message):
        DeepGPRegressor(monotone=monotone).fit(X, Y)


def test_ordered_classes_have_the_probabilities_of_their_probit_model(tmp_path):
    x, y = grades(400)
    DeepGPClassifier(order=GRADES).fit(x, y).save(tmp_path / "m.dw")
    model = load(tmp_path / "m.dw")
    assert list(model.classes_) == sorted(GRADES) and model.settings_["order"] == GRADES
    found = pd.DataFrame(model.predict_proba(x), columns=model.classes_)[GRADES]
    wanted = np.diff(ndtr([-np.inf, -1, 0.8, 1.4, np.inf] - 1.5 * x[["t"]].to_numpy()))
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert np.abs(found.to_numpy() - wanted).mean() < 0.025


def test_an_ordered_dtype_says_the_same_and_may_have_unused_classes():
    x, y = grades(80)
    typed = y.astype(pd.CategoricalDtype(["none", *GRADES], ordered=True))
    wanted = DeepGPClassifier(order=GRADES).fit(x, y).predict_proba(x)
    np.testing.assert_array_equal(DeepGPClassifier().fit(x, typed).predict_proba(x), wanted)
    assert DeepGPClassifier(order=None).fit(x, typed).settings_["order"] is None
    with pytest.raises(ValueError, match="order must list each of the classes"):
        DeepGPClassifier(order=GRADES[1:]).fit(x, y)


def test_the_probabilities_of_two_classes_or_of_ordered_ones_may_be_monotone():
    x, y = grades(80)
    line, rising = pd.DataFrame({"t": np.linspace(-9, 9, 90), "other": 0.3}), {"t": "increasing"}
    two = DeepGPClassifier(monotone=rising).fit(x, y != "poor")
    assert_ordered(p := two.predict_proba(line)[:, 1], 1)
    assert p[35] < 0.3 and p[55] > 0.9
    model = DeepGPClassifier(order=GRADES, monotone=rising).fit(x, y)
    found = pd.DataFrame(model.predict_proba(line), columns=model.classes_)[GRADES]
    assert_ordered(found.cumsum(axis=1).to_numpy(), -1)
    with pytest.raises(ValueError, match="Give order"):
        DeepGPClassifier(monotone=rising).fit(x, y)
