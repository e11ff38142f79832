"""Few ingredients, shared settings, conditional inputs, formulas and sources of unequal cost."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from deepwarp import DeepGPRegressor, suggest
from deepwarp.analysis.campaign.sources import Sources

PARTS = dict.fromkeys("abcde", (0, 100, 5))
RECIPE = ["a + b + c + d + e == 100", "count(a, b, c, d, e) <= 2"]
OVEN = {"temp": (100, 200, 10), "minutes": (5, 60), "additive": ["none", "p", "q"], "dose": (1, 5)}
BAKING = ["same(temp)", "dose only if additive != none"]
SQUARE, UP = dict.fromkeys("ab", (0, 1)), {"y": "maximize"}


def rounds(truth, sizes, **space):
    runs = None
    for seed, n in enumerate(sizes):
        picks = suggest(runs, n, random_state=seed, **{"goal": UP} | space)
        picks = picks.assign(y=truth(picks), plate=f"plate {seed}")
        yield picks
        runs = pd.concat([runs, picks.drop(columns="plate")], ignore_index=True)


def test_a_campaign_finds_the_best_two_of_five_ingredients():
    def truth(x):
        return x.b * x.d / 100 + 0.1 * x.a

    runs = pd.concat(rounds(truth, [14, 4, 4], bounds=PARTS, constraints=RECIPE))
    assert (runs[list(PARTS)].sum(axis=1) == 100).all()
    assert (runs[list(PARTS)] > 0).sum(axis=1).max() == 2 and runs.y.max() > 24


def test_each_plate_has_one_temperature_and_a_dose_only_with_an_additive():
    def truth(x):
        return (
            -(((x.temp - 170) / 30) ** 2) + x.minutes / 60 + x.dose.fillna(0) * (x.additive == "q")
        )

    plates = list(rounds(truth, [6, 6, 4, 4], bounds=OVEN, constraints=BAKING))
    assert all(plate.temp.nunique() == 1 for plate in plates)
    runs = pd.concat(plates)
    assert runs.dose.isna().equals(runs.additive == "none") and runs.temp.nunique() > 1
    assert {*plates[0].additive} == {"none", "p", "q"} and runs.y.max() > 5


def test_a_shared_setting_holds_among_candidates():
    pool = pd.DataFrame(itertools.product([100, 150, 200], range(8)), columns=["temp", "x"])
    runs = pool.sample(8, random_state=0).assign(y=lambda x: x.temp / 50 + x.x)
    picks = suggest(runs, 3, goal=UP, candidates=pool, constraints=["same(temp)"], random_state=0)
    assert picks.temp.nunique() == 1 and len(picks.merge(pool)) == 3
    with pytest.raises(ValueError, match=r"Only 8 distinct row\(s\) with the same shared settings"):
        suggest(None, 9, candidates=pool, constraints=["same(temp)"])


def test_ratios_and_products_hold_after_rounding():
    bounds = {"power": (1, 100), "area": (0.5, 20), "time": (1, 9)}
    rules = ["power / area <= 5", "power * time == 120"]
    for picks in rounds(lambda x: x.power - x.area, [8, 3], bounds=bounds, constraints=rules):
        assert (picks.power / picks.area <= 5 + 1e-9).all()
        np.testing.assert_allclose(picks.power * picks.time, 120, rtol=1e-9)


@pytest.mark.parametrize(
    ("rules", "clash"),
    [
        (["a >= 5", "b >= 5", "c >= 5", RECIPE[1]], "'count.*together"),
        (["a * b >= 3000", RECIPE[0]], r"'a \* b >= 3000' and 'a \+ b"),
    ],
)
def test_an_empty_space_names_the_clash(rules, clash):
    with pytest.raises(ValueError, match=clash):
        suggest(None, 2, bounds=PARTS, constraints=rules)


def square(n=14):
    runs = pd.DataFrame(np.random.default_rng(0).random((n, 2)).round(2), columns=list(SQUARE))
    return runs.assign(y=runs.a + runs.b)


@pytest.mark.parametrize("as_model", [False, True])
def test_a_formula_is_computed_and_never_modelled(as_model):
    runs = square()
    known = DeepGPRegressor(n_members=0).fit(runs[list(SQUARE)], runs.y) if as_model else runs
    asked = {"bounds": SQUARE, "explain": True, "random_state": 0}
    rules = ["cost = 2 * a + b^2", "cost <= 1"]
    picks = suggest(known, 3, goal=UP, constraints=rules, **asked)
    np.testing.assert_allclose(picks.cost, 2 * picks.a + picks.b**2, rtol=1e-5)
    assert picks.cost.max() <= 1 and picks.a[0] + picks.b[0] > 0.98 and "cost_std" not in picks
    front = suggest(known, 4, goal=UP | {"3 * a + b": "minimize"}, **asked)
    np.testing.assert_allclose(front["3 * a + b"], 3 * front.a + front.b)
    assert ((front.a < 0.05) | (front.b > 0.95)).all()


def test_a_computed_column_may_be_pasted_back_stale_or_empty():
    asked = {"goal": UP | {"cost": "minimize"}, "bounds": SQUARE, "random_state": 0}
    asked["constraints"] = ["cost = 3 * a + b"]
    clean = suggest(square(), 3, **asked)
    for cost in (np.nan, np.arange(14.0)):
        picks = suggest(square().assign(cost=cost), 3, **asked)
        pd.testing.assert_frame_equal(picks, clean, check_like=True)


def test_a_result_whose_name_looks_like_a_formula_is_measured():
    runs = square().assign(y=lambda x: -x.y).rename(columns={"y": "a/b"})
    picks = suggest(runs, 1, goal={"a/b": "maximize"}, bounds=SQUARE, explain=True, random_state=0)
    assert "a/b_std" in picks and picks.a[0] + picks.b[0] < 0.3


def test_a_round_is_not_spent_on_one_recipe():
    runs = square(30).assign(y=lambda x: -((x.a - 0.4) ** 2) - (x.b - 0.6) ** 2)
    picks = suggest(runs, 6, goal=UP, bounds=SQUARE, random_state=0)[list(SQUARE)]
    distances = cdist(picks, [[0.4, 0.6]])
    assert distances.min() < 0.05 and (distances < 0.05).sum() <= 3


def test_early_rounds_explore_and_the_last_exploits():
    runs = square(8).assign(y=lambda x: np.sin(5 * x.a) * np.cos(4 * x.b))
    asked = {"goal": UP, "bounds": SQUARE, "explain": True, "random_state": 0}
    early, last = (suggest(runs, 6, **asked, rounds_left=count) for count in (8, 1))
    gaps = [
        cdist(own[list(SQUARE)], runs.loc[[runs.y.idxmax()], list(SQUARE)]).mean()
        for own in (early, last)
    ]
    assert gaps[0] > gaps[1] and early.y_mean.mean() < last.y_mean.mean()


LAB = {"bounds": {"x": (0, 1), "source": ["sim", "lab"]}, "goal": {"y": "minimize"}}


def valley(x):
    return np.sin(9 * x) + x


def two_sources(cheap):
    x = np.r_[np.linspace(0, 1, 5), np.linspace(0, 1, 9)]
    runs = pd.DataFrame({"x": x, "source": ["lab"] * 5 + ["sim"] * 9})
    return runs.assign(y=np.where(runs.source == "lab", valley(x), cheap(x)))


def test_a_cheap_source_gets_runs_as_far_as_it_pays():
    def n_cheap(cheap, dear=20, **more):
        costs = {"source": {"sim": 1, "lab": dear}}
        picks = suggest(two_sources(cheap), 4, **LAB, costs=costs, random_state=0, **more)
        return (picks.source == "sim").sum()

    def faithful(x):
        return valley(x) / 2 + 1

    assert n_cheap(faithful) >= 2
    assert n_cheap(faithful, rounds_left=1) == 0
    assert n_cheap(lambda x: np.cos(40 * x), dear=2) == 0


def test_a_first_plate_has_some_dear_runs_and_many_cheap_ones():
    plate = suggest(None, 16, **LAB, costs={"source": {"sim": 1, "lab": 25}}, random_state=0)
    assert plate.source.value_counts().to_dict() == {"sim": 13, "lab": 3}


def test_the_worth_of_a_source_is_the_variance_that_it_removes_for_its_cost():
    a, b = np.random.default_rng(0).standard_normal((2, 1, 200_000))
    worth = Sources(0, np.arange(2.0), np.array([10.0, 2.0])).worth(
        np.array([a, 0.6 * a + 0.8 * b]), np.array([[0.25], [1.0]])
    )
    np.testing.assert_allclose(worth[:, 0], [1 / 1.25 / 10, 0.36 / 2 / 2], rtol=0.02)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"costs": {"source": {"sim": 1}}}, "two or more levels"),
        ({"costs": {"source": {"sim": 0, "lab": 1}}}, "above 0"),
        ({"costs": {"source": {"sim": 1, "plant": 5}}}, "'plant'"),
        ({"costs": {"source": {"sim": 1, "lab": 1}}}, "cost more"),
        ({"costs": {"sorce": {"sim": 1, "lab": 2}}}, "Did you mean 'source'"),
        ({"rounds_left": 0}, "rounds_left"),
        ({"constraints": ["price = 2 * y"]}, "only inputs"),
        ({"constraints": ["same(y)"]}, "is a result"),
    ],
)
def test_bad_arguments_are_named(more, message):
    with pytest.raises(ValueError, match=message):
        suggest(two_sources(np.sin), 2, **LAB, **more)
