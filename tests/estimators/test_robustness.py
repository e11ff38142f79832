"""A missing value, a point mass or a few outliers disturb the default's fit only a little."""

import pickle
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from marks import slow
from scipy.stats import spearmanr

from deepwarp import DeepGPLVM, DeepGPRegressor, plot, suggest

RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(0, 1, (60, 2)), RNG.uniform(0, 1, (300, 2))


def default(x, y, **arguments):
    return DeepGPRegressor(random_state=0, **arguments).fit(x, y)


def bowl(x):
    return 0.2 + (x[:, 0] - 0.3) ** 2 + (x[:, 1] - 0.65) ** 2


def rms(errors):
    return np.sqrt(np.mean(errors**2, axis=0))


def test_one_missing_target_leaves_the_other_outputs_as_they_were():
    y = np.random.default_rng(0).normal(np.c_[np.sin(9 * X[:, 0]), X[:, 1], bowl(X)], 0.05)
    whole, y[0, 2] = default(X, y).predict(NEW), np.nan
    gapped = default(X, y).predict(NEW)
    np.testing.assert_allclose(gapped[:, :2], whole[:, :2], atol=1e-6)
    assert rms(gapped[:, 2] - whole[:, 2]) < 0.01


def test_a_scarce_output_borrows_only_from_a_related_one():
    def truth(x):
        shared = np.sin(9 * x[:, 0]) * np.cos(7 * x[:, 1])
        return np.c_[shared, 3 - 2 * shared, x[:, 0]]

    y = np.random.default_rng(0).normal(truth(NEW[:200]), 0.05)
    y[15:, 1:] = np.nan
    model = default(NEW[:200], pd.DataFrame(y, columns=["cheap", "dear", "other"]))
    model, alone = pickle.loads(pickle.dumps(model)), default(NEW[:15], y[:15, 1])
    errors = rms(model.predict(X) - truth(X))
    assert errors[1] < rms(alone.predict(X) - truth(X)[:, 1]) / 3
    borrows = model.members_.inputs.str.endswith("predicted cheap").groupby(model.members_.output)
    assert borrows.all().to_dict() == {"cheap": False, "dear": True, "other": False}
    drawn = model.sample_functions(200, 0)(X).mean(axis=-1)
    np.testing.assert_allclose(drawn, model.predict(X), atol=0.05)
    assert rms(model.loo_dist().mean()[:15, 1] - y[:15, 1]) < 0.3


def test_a_borrowing_output_is_as_unsure_as_the_one_that_it_follows():
    x = np.where(X[:, :1] > 0.5, 0.4, 0) + 0.6 * X[:, :1]
    y = np.random.default_rng(0).normal(np.sin(14 * x) * [1, 2], 0.03)
    y[12:, 1] = np.nan
    model = default(x, y)
    assert "predicted 0" in model.members_.inputs.iloc[-1]
    first, second = model.predict([[0.5]], return_std=True)[1][0]
    assert first > 0.3 and second == pytest.approx(2 * first, rel=0.3)
    assert model.sample_functions(300, 0)([[0.5]])[0, 1].std() == pytest.approx(second, rel=0.3)


@pytest.fixture(scope="module")
def controlled():
    """Controls at dose 0 read 100 by definition."""
    x = np.c_[X[:, 0], np.where(np.arange(60) < 12, 0, 0.25 + 0.75 * X[:, 1])]
    y = np.random.default_rng(0).normal(100 - 60 * x[:, 1], 6)
    return default(x, np.where(x[:, 1] == 0, 100, y))


def test_a_point_mass_is_reported_and_rules_nothing_out(controlled):
    assert set(controlled.members_.modelled_apart) == {"exactly 100"}
    control, near = (controlled.predict_dist([[0.5, dose]]) for dose in (0, 0.02))
    assert control.ppf(0.5)[0] == 100 and 0.9 < control.pdf(100)[0] < 1
    lower, upper = near.interval(0.95)
    assert lower < 90 and upper > 105 and np.isfinite(control.logpdf(103))


def test_beside_a_point_mass_every_way_to_the_mean_agrees(controlled):
    x = [[0.5, 0], [0.5, 0.2], [0.5, 0.6]]
    mean = controlled.predict(x)
    np.testing.assert_allclose(controlled.predict(x, noise=False), mean)
    np.testing.assert_allclose(controlled.sample_functions(3000, 0)(x).mean(axis=1), mean, atol=0.4)
    readings = controlled.sample_y(x, 3000)
    np.testing.assert_allclose(readings.mean(axis=1), mean, atol=0.6)
    assert np.mean(readings[0] == 100) > 0.9


def test_a_point_mass_that_many_rows_would_have_passed_is_nearly_a_limit():
    y = np.maximum(np.random.default_rng(0).normal(NEW[:, 0] - 0.3, 0.3), 0)
    below = default(NEW, y, target_warp=None).predict_dist(X).cdf(-1e-9)
    assert 0 < below.max() < 0.025


@pytest.mark.filterwarnings("ignore:The fit has explained next to nothing")
def test_a_point_mass_is_found_among_few_distinct_values():
    y = np.random.default_rng(0).choice([0, 1, 3, 12], 60, p=[0.7, 0.1, 0.1, 0.1])
    assert default(X, y).predict_dist(NEW).ppf(0.5).max() == 0


def test_beside_a_point_mass_a_missing_input_gives_the_mean_over_its_values():
    y = np.exp(3 * NEW[:, 0] + np.random.default_rng(0).normal(0, 0.05, 300)) * (NEW[:, 0] < 0.6)
    model = default(NEW, y, n_members=0)
    assert model.predict([[np.nan, 0.5]])[0] == pytest.approx(y.mean(), rel=0.3)


WILD = {
    "assorted": lambda rng: 10 ** rng.uniform(3, 5, 12),
    "of any size": lambda rng: 10 ** rng.uniform(3, 30, 12),
    "without a wide gap": lambda rng: 2.0 ** np.arange(1, 13),
    "a code": lambda rng: np.full(12, 9999),
    "a lone one": lambda rng: np.array([1e4]),
}


@pytest.mark.filterwarnings(
    "ignore:.*far from (all others|its other)", "ignore:The fit has explained next"
)
@pytest.mark.parametrize(
    ("kind", "sign"),
    [
        case if case in (("assorted", -1), ("a lone one", 1)) else slow(*case)
        for case in product(WILD, (1, -1))
    ],
)
def test_runs_that_diverged_spoil_neither_the_median_nor_the_picks(kind, sign):
    rng = np.random.default_rng(0)
    wild = WILD[kind](rng)
    x = X if len(wild) > 1 else X[:20]
    y = rng.normal(bowl(x), 0.01)
    y[: len(wild)] = wild
    model = default(x, sign * y)
    assert rms(sign * model.predict_dist(NEW).ppf(0.5) - bowl(NEW)) < 0.05
    goal = "minimize" if sign > 0 else "maximize"
    picks = suggest(model, 2, goal=goal, bounds=[(0, 1)] * 2, random_state=0).to_numpy()
    assert bowl(picks).min() < 0.22


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*far from all others")
def test_runs_may_diverge_both_ways():
    rng = np.random.default_rng(0)
    y = np.r_[10 ** rng.uniform(3, 5, 12) * np.tile([1, -1], 6), rng.normal(bowl(X[12:]), 0.01)]
    assert rms(default(X, y).predict_dist(NEW).ppf(0.5) - bowl(NEW)) < 0.05


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*far from all others")
def test_a_limit_or_a_value_to_match_follows_the_runs_that_did_not_diverge():
    rng, table = np.random.default_rng(0), pd.DataFrame(X, columns=["u", "v"])
    y = pd.DataFrame(rng.normal(np.c_[X.sum(axis=1), X[:, 0]], 0.02), columns=["gain", "loss"])
    y.loc[:5, "loss"] = 10 ** rng.uniform(3, 5, 6)
    model = default(table, y)
    best = suggest(model, 1, goal={"gain": "maximize"}, constraints=["loss <= 0.5"], random_state=0)
    assert best.u[0] == pytest.approx(0.5, abs=0.06) and best.v[0] > 0.9
    assert suggest(model, 1, goal={"loss": 0.3}, random_state=0).u[0] == pytest.approx(
        0.3, abs=0.06
    )


def test_extreme_targets_are_named_and_can_be_sought():
    rng = np.random.default_rng(0)
    hit = rng.random(60) < 0.1 + 0.6 * (X[:, 0] > 0.7)
    y = np.where(hit, rng.uniform(100, 900, 60), rng.normal(bowl(X), 0.01))
    with pytest.warns(UserWarning, match=f"{hit.sum()} of 60 targets lie above"):
        model = default(X, y)
    assert model.members_.modelled_apart[0].startswith("more than")
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.2)
    np.testing.assert_allclose(model.predict(X, noise=False), model.predict(X))
    assert np.isfinite(model.loo_dist().logpdf(y)).all()
    assert suggest(model, 1, goal="maximize", bounds=[(0, 1)] * 2, random_state=0).x0[0] > 0.7


@pytest.mark.parametrize("way", ["auto", "neighbours"])
@pytest.mark.filterwarnings("ignore:The fit has explained next to nothing")
def test_left_out_predictions_do_not_see_the_same_sample_again(way):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(0, 5, 40).repeat(3), 0.2)
    left_out = default(X[:40].repeat(3, axis=0), y, exact_gp=way, n_members=0).loo_dist()
    lower, upper = left_out.interval(0.9)
    assert rms(left_out.mean() - y) > 0.9 * y.std() and np.mean((lower < y) & (y < upper)) > 0.8


def test_exact_gps_have_no_model_and_are_drawn_as_they_predict():
    x = np.linspace(0, 60, 150)[:, None]
    y = np.random.default_rng(0).normal(3 * np.cos(np.pi * x[:, 0] / 2), 0.1)
    model = default(x, y)
    with pytest.raises(AttributeError, match="exact GPs alone"):
        _ = model.model_
    (ax,) = plot.layers(model, x)
    along, f = ax.lines[0].get_data()
    plt.close(ax.figure)
    predicted = model.predict((x.mean() + x.std() * along)[:, None])
    assert len(ax.lines) == len(model.members_) and rms(y.mean() + y.std() * f - predicted) < 0.05


def test_a_warm_start_refuses_to_forget():
    table, y = pd.DataFrame(X).add_prefix("x").assign(site=["a", "b"] * 20 + ["c"] * 20), bowl(X)
    model = default(table[:20], y[:20], n_members=0).set_params(warm_start=True)
    before = model.predict(table[:5])
    with pytest.raises(ValueError, match="earlier rows as well as the new"):
        model.fit(table[20:], y[20:])
    np.testing.assert_array_equal(model.predict(table[:5]), before)
    assert model.fit(table[2:][::-1], y[2:][::-1]).score(table, y) > 0.99


def test_a_warm_start_knows_the_earlier_rows_once_their_gaps_are_filled():
    table, y = pd.DataFrame(X, columns=["u", "v"]), np.c_[bowl(X), X[:, 0]]
    model = default(table[:30], np.where(np.arange(30)[:, None] < [30, 5], y[:30], np.nan))
    model.set_params(warm_start=True)
    with pytest.raises(ValueError, match="earlier rows"):
        model.fit(table[["v", "u"]][30:], y[30:])
    assert model.fit(table[:30], y[:30]).score(table, y) > 0.99


def test_a_small_latent_fit_finds_what_one_start_misses():
    turn, rng = np.linspace(0, 1.8 * np.pi, 40), np.random.default_rng(1)
    plane = np.linalg.qr(rng.normal(size=(8, 2)))[0].T
    spiral = rng.normal((2 + turn[:, None]) * np.c_[np.cos(turn), np.sin(turn)] @ plane, 0.1)
    auto, once = (DeepGPLVM(1, n_init=n, random_state=0).fit(spiral) for n in ("auto", 1))
    in_order = [abs(spearmanr(m.embedding_[:, 0], turn).statistic) > 0.99 for m in (auto, once)]
    assert in_order == [True, False] and auto.lower_bound_ > once.lower_bound_
