"""`average`, `compare`, `slopes` and `invert`, against regressions whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from designs import GRADES, dilutions, grades, logistic, repeated
from helpers import small, wave
from scipy import stats

from deepwarp import (
    DeepGPClassifier,
    DeepGPRegressor,
    average,
    compare,
    invert,
    slopes,
    sobol_indices,
)

X, Y = repeated(24)
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"t": RNG.uniform(0, 50, 120), "arm": np.resize(["old", "new"], 120)})
LINE = 100 + 2 * ROWS["t"] + 15 * (ROWS["arm"] == "new") + RNG.normal(0, 8, 120)


@pytest.fixture(scope="module")
def grouped():
    return DeepGPRegressor(groups="subject").fit(X, Y)


@pytest.fixture(scope="module")
def linear():
    return DeepGPRegressor(kernel="linear", likelihood="gaussian").fit(ROWS, LINE)


@pytest.fixture(scope="module")
def curve():
    return DeepGPRegressor(monotone={"dose": "decreasing"}).fit(*dilutions())


def test_a_linear_model_gives_the_answers_of_least_squares(linear):
    design = np.column_stack([np.ones(120), ROWS["t"], ROWS["arm"] == "new"])
    beta, (squares,), *_ = np.linalg.lstsq(design, LINE)
    covariance = squares / 117 * np.linalg.inv(design.T @ design)
    at = (160 - beta[0]) / beta[1]
    for found, estimate, gradient in [
        (average(linear, ROWS), LINE.mean(), design.mean(axis=0)),
        (compare(linear, ROWS, "arm", ("old", "new")), beta[2], [0, 0, 1]),
        (slopes(linear, ROWS, "t"), beta[1], [0, 1, 0]),
        (invert(linear, ROWS[:1], "t", 160), at, np.array([1, at, 0]) / beta[1]),
    ]:
        assert list(found.columns) == ["estimate", "std", "lower", "upper"]
        std = np.sqrt(gradient @ covariance @ gradient)
        wanted = [estimate, std, *stats.norm.interval(0.95, estimate, std)]
        np.testing.assert_allclose(found.iloc[0], wanted, atol=0.3 * std)
        assert found["std"].iloc[0] == pytest.approx(std, rel=0.1)
        assert "does not prove a cause" in repr(found) and "prove a cause" in found._repr_html_()


def test_with_groups_they_are_those_of_a_summary_of_each_subject(grouped):
    lines = (
        X.assign(y=Y)
        .groupby(["treated", "subject"])
        .apply(
            lambda own: pd.Series({"slope": np.gradient(own["y"]).mean(), "level": own["y"].mean()})
        )
    )
    error = np.sqrt(lines.groupby("treated").var().mean() / 24)
    change = lines["level"][1].mean() - lines["level"][0].mean()
    for found, estimate, std in [
        (average(grouped, X), Y.mean(), error["level"]),
        (compare(grouped, X, "treated", (0, 1)), change, 2 * error["level"]),
        (slopes(grouped, X, "day"), lines["slope"].mean(), error["slope"]),
    ]:
        assert found["estimate"][0] == pytest.approx(estimate, abs=0.7 * std)
        assert found["std"][0] == pytest.approx(std, rel=0.3)
        assert "population of 'subject'" in repr(found)


def test_by_an_id_they_are_of_that_group(grouped):
    found = average(grouped, X, by="subject")
    np.testing.assert_allclose(found["estimate"], Y.groupby(X["subject"]).mean(), atol=0.25)
    np.testing.assert_allclose(found["std"], 0.4 / np.sqrt(6), rtol=0.3)
    pair = compare(grouped, X[X["treated"] == 0], "subject", (300, 306))["estimate"][0]
    assert pair == pytest.approx(found["estimate"][306] - found["estimate"][300])


def test_under_a_warp_the_population_mean_is_that_over_new_groups():
    x, y = repeated(30, level=3.0)
    model = DeepGPRegressor(groups="subject", target_warp="log").fit(x, np.exp(y / 4))
    wanted = model.predict(x.drop(columns="subject")).mean()
    assert average(model, x)["estimate"][0] == pytest.approx(wanted, rel=0.01)


def test_by_weights_and_the_training_rows(linear):
    x, means = ROWS.assign(half=ROWS["t"] > 25), pd.Series(linear.predict(ROWS))
    found = average(linear, x, by=["arm", "half"])["estimate"]
    pd.testing.assert_series_equal(
        found, means.groupby([x["arm"], x["half"]]).mean(), check_names=False
    )
    found = average(linear, ROWS, weights=ROWS["t"])["estimate"][0]
    assert found == pytest.approx(np.average(means, weights=ROWS["t"]))
    pd.testing.assert_frame_equal(average(linear, by="arm"), average(linear, ROWS, by="arm"))
    narrow, wide = (average(linear, confidence=level).iloc[0] for level in (0.5, 0.99))
    assert wide["lower"] < narrow["lower"] < narrow["upper"] < wide["upper"]


def test_the_varied_column_may_be_absent_and_rows_keep_their_index(linear):
    arms = pd.DataFrame({"arm": ["new", "old", "new"]}, list("abc"))
    found = invert(linear, arms, "t", 160)["estimate"]
    np.testing.assert_allclose(linear.predict(arms.assign(t=found)), 160)
    by_arm = invert(linear, ROWS, "t", 160, by="arm")["estimate"]
    np.testing.assert_allclose(by_arm, found[["a", "b"]])


def test_the_dose_that_halves_the_response(curve):
    found = invert(curve, None, "dose", float(logistic(3))).iloc[0]
    assert found["lower"] < 3 < found["upper"] and found["std"] < 0.3


def test_a_value_that_is_never_or_barely_reached_is_said_to_be_so(curve):
    with pytest.warns(UserWarning, match="never reaches 20"):
        found = invert(curve, None, "dose", 20)
    assert np.isnan(found["estimate"][0]) and "never reaches" in repr(found)
    with pytest.warns(UserWarning, match="open end"):
        floor = curve.predict(pd.DataFrame({"dose": [28]}))[0]
        assert invert(curve, None, "dose", floor)["upper"][0] == np.inf


def test_under_a_bound_the_answer_is_the_mean_of_the_clipped_observations():
    x = np.linspace(0, 1, 60)[:, None]
    y = np.maximum(10 * (x[:, 0] - 0.5) + np.random.default_rng(0).normal(0, 1, 60), 0)
    model = DeepGPRegressor(target_bounds=(0, None)).fit(x, y)
    found = average(model, at := np.array([[0.1], [0.45], [0.5], [0.8]]), by=0)
    assert (found["lower"] >= 0).all() and (found["upper"] > found["lower"]).all()
    np.testing.assert_allclose(found["estimate"], model.predict(at), atol=0.03)


def test_of_two_crossings_the_first_is_given():
    x = np.linspace(0, np.pi, 40)[:, None]
    model = DeepGPRegressor().fit(x, np.sin(x[:, 0]) + RNG.normal(0, 0.02, 40))
    with pytest.warns(UserWarning, match="more than once"):
        found = invert(model, x[:1], 0, 0.5).iloc[0]
    assert 0.45 < found["lower"] < np.pi / 6 < found["upper"] < 0.6


def test_classes_are_answered_by_their_probabilities():
    x, y = grades()
    model = DeepGPClassifier(order=GRADES).fit(x, y)
    found, shares = average(model, x), y.value_counts(normalize=True).sort_index()
    np.testing.assert_allclose(found["estimate"], shares, atol=0.02)
    assert (found["lower"] < shares).all() and (shares < found["upper"]).all()
    half = invert(DeepGPClassifier().fit(x, y != "poor"), None, "t", 0.5).iloc[0]
    assert half["lower"] < -1 / 1.5 < half["upper"]


def test_a_sparse_deep_gp_answers_too():
    x, y = wave()
    found = slopes(small().fit(x, y), x, 1).iloc[0]
    assert found["estimate"] == pytest.approx(0.5, abs=0.05) and 0 < found["std"] < 0.05


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda m: compare(m, ROWS, "arm", ("old", "newer")), "'arm' cannot be 'newer'"),
        (lambda m: compare(m, ROWS, "arm", "old"), "two values"),
        (lambda m: slopes(m, ROWS, "arm"), "no numbers"),
        (lambda m: slopes(m, ROWS, "time"), "no column 'time'"),
        (lambda m: average(m, ROWS, by="site"), "no column 'site'"),
        (lambda m: average(m, ROWS, confidence=95), "between 0 and 1"),
        (lambda m: average(m, ROWS, weights=np.zeros(120)), "all zero"),
        (lambda m: invert(m, ROWS, "t", "half"), "must be a number"),
        (lambda m: average("model", ROWS), "needs a DeepGPRegressor"),
    ],
)
def test_mistakes_are_named(linear, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(linear)


def test_sobol_indices_take_distributions():
    x = RNG.uniform(-4, 4, (40, 3))
    model = DeepGPRegressor(noise=0).fit(x, x @ [1, 2, 1])
    bounds = {"x0": stats.norm(0, 1), "x1": stats.Normal(sigma=0.25), "x2": (-1.5, 1.5)}
    found = sobol_indices(model, bounds, n_functions=8, random_state=0)
    np.testing.assert_allclose(found["first"], np.array([1, 0.25, 0.75]) / 2, atol=0.02)
    with pytest.warns(UserWarning, match="outside its training range"):
        sobol_indices(model, {"x0": stats.norm(4, 1)}, n_functions=2, n_points=8)
