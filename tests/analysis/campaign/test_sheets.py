"""What the columns and cells of a table of runs are taken for."""

import io

import numpy as np
import pandas as pd
import pytest
from commands import run
from marks import slow

from deepwarp import suggest

UP = {"y": "maximize"}
RNG = np.random.default_rng(0)
RUNS = pd.DataFrame(
    {"temp": RNG.uniform(20, 90, 16).round(), "time": RNG.uniform(1, 9, 16).round(1)}
)
RUNS["impurity"] = np.exp((RUNS.temp - 50) / 20).round(2)
RUNS["y"] = (RUNS.temp / 2 + 3 * RUNS.time).round(1)


def screen(best):
    runs = pd.DataFrame({"kind": ["Li", best, "K"] * 5, "temp": np.linspace(20, 90, 15).round()})
    return runs.assign(y=runs.temp / 30 + 10 * (runs.kind == best))


@pytest.mark.parametrize(
    ("best", "dtype", "more"),
    [
        ("Na", object, {}),
        slow("Null", object, {"bounds": {"kind": ["Li", "Null"]}}),
        ("NA", "category", {}),
        ("NA", object, {"bounds": {"kind": {"Li", "NA", "K"}}, "constraints": ["kind in (NA, K)"]}),
        slow("NA", object, {"bounds": {"kind": "NA"}}),
    ],
)
def test_a_level_that_looks_like_a_gap_can_be_the_best(best, dtype, more):
    runs = screen(best).astype({"kind": dtype})
    pick = suggest(runs, goal=UP, explain=True, random_state=0, **more).iloc[0]
    assert pick.kind == best and pick.y_mean > 10


def test_a_level_that_was_taken_for_a_gap_is_pointed_out():
    with pytest.warns(UserWarning, match="'kind' is 'NA' in 5 run.*list it"):
        suggest(screen("NA")[:15], goal=UP, random_state=0)


def pick(runs, constraint, **more):
    equal = runs.assign(y=runs.y.where(runs.y.isna(), 1))  # Equal results need no model.
    return suggest(equal, goal=UP, constraints=[constraint], random_state=0, **more)


@pytest.mark.parametrize("constraint", ["impurity <= 2", "not impurity > 2", "impurity <= y / 9"])
def test_where_only_its_position_would_make_a_limited_column_an_input_it_asks(constraint):
    with pytest.raises(ValueError, match="whether 'impurity', which a constraint limits, is set"):
        pick(RUNS, constraint)


PENDING = pd.concat([RUNS, RUNS[:2].assign(y=np.nan)], ignore_index=True)


@pytest.mark.parametrize(
    ("runs", "more", "is_result"),
    [
        (RUNS[["temp", "time", "y", "impurity"]], {}, True),
        (RUNS, {"candidates": RUNS[["temp", "time"]] + 1}, True),
        (RUNS.assign(impurity=np.nan), {}, True),
        (PENDING.assign(impurity=RUNS.impurity), {}, True),
        (PENDING, {}, False),
        (RUNS, {"bounds": {"impurity": (0, 9)}}, False),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fewer than 3 numbers")
def test_anything_else_that_shows_its_role_settles_it(runs, more, is_result):
    """A suggested run has its inputs filled in, and its results left empty."""
    found = pick(runs, "impurity <= 2", **more).reindex(columns=["impurity"])
    assert found.impurity.isna().all() == is_result


def test_a_limited_column_that_is_dropped_is_a_result(tmp_path):
    RUNS.assign(y=1).to_csv(path := tmp_path / "runs.csv", index=False)
    out = run(f"suggest {path} --maximize y --constraint impurity<=2 --drop impurity")[1]
    assert pd.read_csv(io.StringIO(out)).impurity.isna().all()


def test_the_best_run_comes_with_its_observations_and_its_chance(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.linspace(0, 1, 21).round(2)
    waste = (2.2 * x + np.random.default_rng(1).normal(0, 0.06, 21)).round(2)
    waste[16] = 1.86
    pd.DataFrame({"x": x, "y": 10 * x, "waste": waste}).to_csv("runs.csv", index=False)
    error = run("suggest runs.csv --maximize y --constraint waste<=1.79 --report r.html")[2]
    (line,) = (line for line in error.splitlines() if line.startswith("Best so far"))
    assert "x=0.8:" in line and "(measured: 1.86). As measured, it broke 'waste<=1.79'." in line
    assert 50 < int(line.removesuffix("%.").rpartition(" ")[2]) < 100
    best = (tmp_path / "r.html").read_text().partition('id="best"')[2]
    assert all(text in best for text in ("Keeps the limits", ">1.86<", "waste&lt;=1.79"))
