"""Campaigns in Python, from a model and from a table of runs."""

import itertools

import numpy as np
import pandas as pd
import pytest
from marks import slow
from scipy.stats import qmc

from deepwarp import DeepGPRegressor, load, sobol_indices, suggest

SQUARE = dict.fromkeys("ab", (0, 1))
UP = {"y": "maximize"}


def square(n=32, **results):
    runs = pd.DataFrame(qmc.Sobol(2, rng=0).random(n), columns=["a", "b"])
    noise = np.random.default_rng(0).normal(0, 0.002, n)
    return runs.assign(**{name: f(runs.a, runs.b) + noise for name, f in results.items()})


def hill(a, b):
    return -((a - 0.7) ** 2) - (b - 0.3) ** 2


def picked(source, n=1, **arguments):
    return suggest(source, n, random_state=0, **{"goal": UP} | arguments)


def model_of(runs, *results):
    y = runs[list(results)] if len(results) > 1 else runs[results[0]]
    return DeepGPRegressor(n_members=0).fit(runs.drop(columns=list(results)), y)


def test_a_table_gives_rows_to_put_below_it():
    runs = square(y=hill).assign(notes="", run=range(1, 33))[["run", "a", "b", "y", "notes"]]
    picks = picked(runs, 3, bounds=SQUARE)
    assert list(picks) == list(runs) and list(picks.run) == [33, 34, 35] and picks.y.isna().all()
    np.testing.assert_allclose(picks.loc[0, ["a", "b"]].astype(float), [0.7, 0.3], atol=0.05)
    later = picked(pd.concat([runs, picks]), 3, bounds=SQUARE)
    apart = later[["a", "b"]].to_numpy()[:, None] - picks[["a", "b"]].to_numpy()
    assert np.linalg.norm(apart, axis=2).min() > 0.02


def test_too_few_results_go_on_filling_the_space():
    runs = pd.DataFrame({"kind": [*"pqr"], "y": [1, "failed", None]})
    assert sorted(picked(runs, 2, bounds={"kind": [*"pqrst"]}).kind) == ["s", "t"]


def test_the_results_may_come_first_and_in_parts():
    runs = square(y=hill, cost=hill)[["y", "cost", "a", "b"]]
    assert picked(runs, goal=UP | {"cost": 0})[["a", "b"]].notna().all(axis=None)
    with pytest.warns(UserWarning, match="'cost' has fewer than 3 numbers"):
        picked(runs.assign(cost=np.nan), goal=UP | {"cost": 0})


def test_nothing_is_left_out_in_silence():
    runs = square(y=hill)
    with pytest.warns(UserWarning, match=r"'a' is no input \(after a goal"):
        picked(runs[["b", "y", "a"]])
    with pytest.warns(UserWarning, match="'y': Left out 1 row"):
        picked(runs.assign(y=runs.y.mask(runs.index == 0, 1e12)))


def test_a_mixture_that_no_constraint_tells_of_draws_a_warning(recwarn):
    runs = square(c=lambda a, b: 2 - a - b, d=lambda a, b: np.sin(9 * a * b), y=hill)[
        ["a", "b", "c", "d", "y"]
    ]
    picked(runs, constraints=["a + b + c == 2"])
    picked(runs.drop(columns="c"))
    assert not recwarn
    with pytest.warns(UserWarning, match=r"has had a \+ b \+ c == 2,"):
        picked(runs)


def test_a_level_may_be_spelt_loosely_and_a_typo_draws_a_warning():
    runs = pd.DataFrame({"site": ["North", "north ", "South", "Nort"] * 2, "y": np.nan})
    with pytest.warns(UserWarning, match="'North' within its bounds, and 'Nort' outside"):
        assert list(picked(runs, bounds={"site": ["North", "South", "East"]}).site) == ["East"]
    offered = pd.DataFrame({"site": ["NORTH", "West", "west", "West"]})
    with pytest.raises(ValueError, match="Only 1 distinct"):
        picked(runs, 2, candidates=offered)


def test_a_value_is_matched_under_a_constraint():
    runs = square(y=lambda a, b: 4 + 5 * a + b)
    picks = picked(runs, 2, goal={"y": 7}, bounds=SQUARE, constraints=["a + b == 1"], explain=True)
    np.testing.assert_allclose(picks.a + picks.b, 1)
    assert picks.a[0] == pytest.approx(0.5, abs=0.02) and abs(picks.y_mean[0] - 7) < 0.1


def test_a_limit_on_a_result_counts_by_its_chance():
    model = model_of(square(y=lambda a, b: a + b, waste=lambda a, b: a**2 + b**2), "y", "waste")
    picks = picked(model, 3, bounds=SQUARE, constraints="waste <= 0.5", explain=True)
    np.testing.assert_allclose(picks.loc[0, ["a", "b"]].astype(float), 0.5, atol=0.08)
    assert picks.p_feasible[0] > 0.5 and (picks.p_improve <= picks.p_feasible).all()
    names = ["y_mean", "waste_mean", "y_std", "waste_std"]
    np.testing.assert_allclose(picks[names], np.hstack(model.predict(picks[["a", "b"]], True)))
    hopeless = picked(model, bounds=SQUARE, constraints="waste <= -9", explain=True)
    assert hopeless.p_feasible[0] == 0 and hopeless.a[0] + hopeless.b[0] < 0.3


def test_several_goals_spread_along_the_front_unless_they_have_weights():
    runs = square(y=lambda a, b: a - (b - 0.4) ** 2, cost=lambda a, b: a**2 + (b - 0.4) ** 2)
    goal = UP | {"cost": "minimize"}
    picks = picked(runs, 6, goal=goal, bounds=SQUARE)
    assert (picks.b - 0.4).abs().max() < 0.1 and np.ptp(picks.a) > 0.5
    for weight in (1, 3):
        pick = picked(runs, goal=goal, weights={"y": 1, "cost": weight}, bounds=SQUARE)
        best = np.ptp(runs.cost) / (2 * weight * np.ptp(runs.y))
        assert pick.a[0] == pytest.approx(best, abs=0.07)


def test_reasons_tell_a_sure_gain_from_a_long_shot():
    runs = square(y=lambda a, b: a + 0.1 * np.sin(6 * b)).query("a < 0.9")
    offered = pd.DataFrame({"a": [0.95, 0.1, 0.3], "b": [0.25, 0.5, 9]})
    picks = picked(runs, 3, candidates=offered, explain=True).sort_index()
    assert list(picks.why) == ["exploit", "explore", "explore"]
    assert picks.p_improve[0] > 0.9 and picks.p_improve[1] == 0 and picks.y_std.idxmax() == 2


def test_failures_teach_where_runs_fail():
    runs = square(y=lambda a, b: a + b).assign(salt=[*"pqrs"] * 8).astype({"y": object})
    runs = runs[["salt", "a", "b", "y"]]
    runs.loc[(runs.salt == "q") | (runs.a > 0.7), "y"] = "Failed: clogged"
    picks = picked(runs, 4, bounds=SQUARE, explain=True)
    assert "q" not in set(picks.salt) and picks.a.max() < 0.85 and picks.b[0] > 0.9
    assert picks.p_feasible.between(0.4, 1, "left").all()


def test_a_run_that_is_done_is_not_picked_while_there_are_others():
    grid = pd.DataFrame(itertools.product(range(20), range(16)), columns=["a", "b"])
    y = hill(grid.a / 20, grid.b / 16) + np.random.default_rng(0).normal(0, 0.05, 320)
    model = DeepGPRegressor(n_members=0).fit(grid[4:], y[4:])  # more rows than a model's `runs`
    picks = picked(model, 4, goal="maximize", bounds={"a": (0, 19, "int"), "b": (0, 15, "int")})
    assert sorted(picks.values.tolist()) == grid[:4].values.tolist()


def screen(tried, declared):
    rng, names = np.random.default_rng(tried), [f"additive {k}" for k in range(declared)]
    runs = pd.DataFrame(itertools.product(names[:tried], [0, 0.5, 1]), columns=["additive", "a"])
    effect = np.linspace(0, 10, tried).repeat(3)
    return runs.assign(y=effect - (runs.a - 0.5) ** 2 + rng.normal(0, 0.05, len(runs))), names


@pytest.mark.parametrize("tried", [slow(2), 6, slow(36)])
@pytest.mark.parametrize("way", ["table", "bounds", "candidates"])
def test_untried_levels_get_their_turn(tried, way):
    runs, names = screen(tried, tried + 4)
    where = {"bounds": {"additive": names, "a": {0, 0.5, 1}}}
    if way == "candidates":
        where = {
            way: pd.DataFrame(itertools.product(names, [0, 0.5, 1]), columns=["additive", "a"])
        }
    picks = picked(runs if way == "table" else model_of(runs, "y"), 4, explain=True, **where)
    assert sorted(picks.additive) == sorted(names[tried:]) and {*picks.why} == {"explore"}
    assert picks.y_std.min() > 1


def test_a_category_keeps_its_declared_levels(tmp_path):
    runs, names = screen(6, 8)
    model_of(runs.astype({"additive": pd.CategoricalDtype(names)}), "y").save(tmp_path / "m.dw")
    model, new = load(tmp_path / "m.dw"), runs[["additive", "a"]][:1].assign(additive=names[-1])
    assert "2 untried" in model.columns_["additive"] and "unseen" in model.flag_rows(new)[0]
    assert {*picked(model, 4).additive} >= {*names[6:]}


def test_sobol_indices_count_only_the_tried_levels():
    runs, names = screen(6, 8)
    plain, declared = (
        sobol_indices(model_of(own, "y"), n_functions=8, random_state=0)
        for own in (runs, runs.astype({"additive": pd.CategoricalDtype(names)}))
    )
    pd.testing.assert_frame_equal(plain, declared)
    with pytest.raises(ValueError, match="cannot be 'additive 7'"):
        sobol_indices(model_of(runs, "y"), {"additive": names[-1]})


def test_a_plate_with_nearly_a_level_for_each_run_has_a_category():
    runs = pd.DataFrame({"additive": [f"x{k % 22}" for k in range(24)], "y": np.arange(24) % 22})
    assert model_of(runs, "y").columns_["additive"].startswith("22 categories")


def test_descriptors_point_to_the_best_untried_level():
    names, rng = [f"ligand {k}" for k in range(20)], np.random.default_rng(0)
    table = pd.DataFrame({"angle": rng.permutation(20), "idle": rng.random(20)}, names)
    tried = table.index[~table.angle.between(12, 14) & (table.angle % 3 > 0)]
    runs = pd.DataFrame({"ligand": tried, "y": -((table.angle[tried].to_numpy() - 13) ** 2)})
    assert abs(table.angle[picked(runs, bounds={"ligand": table}).ligand[0]] - 13) <= 1
    with pytest.raises(ValueError, match=f"0 rows for the level '{tried[0]}'"):
        picked(runs, bounds={"ligand": table.drop(index=tried[0])})


def test_an_earlier_campaign_shows_the_way_and_is_no_rival():
    earlier = square(y=lambda a, b: hill(a, b) + 1).assign(site="old")
    own = square(4, y=hill).assign(site="new")
    runs = pd.concat([earlier, own])[["site", "a", "b", "y"]]
    pick = picked(runs, bounds=SQUARE | {"site": "new"}, explain=True).iloc[0]
    assert pick.site == "new" and hill(pick.a, pick.b) > -0.01 and pick.p_improve > 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"goal": "maximize"}, "Say which column"),
        ({"goal": {"yy": "maximize"}}, "Did you mean 'y'"),
        ({"goal": {"y": "most"}}, "Unknown goal"),
        ({"goal": {"y": np.nan}}, "Unknown goal"),
        ({"goal": {"y": "learn", "z": 3}}, "goal of its own"),
        ({"output": "y"}, "one or the other"),
        ({"weights": {"z": 1}}, "to each goal"),
        ({"weights": {"y": -1}}, "above 0"),
        ({"bounds": {"y": (0, 1)}}, "takes no bounds"),
        ({"bounds": {"c": (0, 1)}}, "no column 'c'"),
        ({"constraints": ["z == 1"]}, "never exactly"),
        ({"constraints": [3]}, "must be texts"),
        ({"candidates": square(4), "constraints": ["a > 2"]}, "No candidate meets 'a > 2'"),
    ],
)
def test_a_bad_campaign_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        picked(square(8, y=hill, z=hill), **arguments)
