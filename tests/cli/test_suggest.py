"""A campaign in the command."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from deepwarp import DeepGPRegressor
from deepwarp.cli.main import main

SPACE = """
[inputs]
"temp (C)" = { low = 20, high = 90, step = 5 }
dose = [0.001, 1, "log"]
ligand = { descriptors = "ligands.csv", levels = ["=A1", "<b>B", "C"] }

[goals]
yield = "maximize"
cost = "minimize"
constraints = ["temp (C) + 40 * dose <= 100", "impurity <= 2"]
"""
OWN = ["temp (C)", "dose", "ligand", "yield", "cost", "impurity"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    Path("space.toml").write_text(SPACE, "utf-8-sig")
    Path("ligands.csv").write_text("name,angle\n=A1,1\n<b>B,2\nC,4\nD,5\n")

    def run(line, code=0):
        with pytest.raises(SystemExit) as stop:
            main(["suggest", *shlex.split(line)])
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed

    return run


def line_of_runs(n=12):
    x = np.linspace(0, 1, n).round(3)
    return pd.DataFrame({"x": x, "y": (1 - (x - 0.6) ** 2).round(4)})


def test_from_no_sheet_to_a_front(run):
    run("--space space.toml -n 12 -o runs.csv")
    runs = pd.read_csv("runs.csv")
    assert list(runs) == OWN and {*runs.ligand} == {"'=A1", "<b>B", "C"}
    temp = runs["temp (C)"]
    runs[OWN[3:]] = np.column_stack([temp + 9 * runs.dose, temp**2 / 90, temp / 35]).round(2)
    runs.astype(object).mask(np.outer(runs.index == 3, np.arange(6) > 2), "failed").to_csv(
        "runs.csv", index=False
    )
    assert "has been changed" in run("--space space.toml -o runs.csv", code=2).err
    out = run("runs.csv --space space.toml -n 4 -o next.csv --report r.html").out
    assert "11 done, 1 failed" in out and "On the front so far" in out
    picks, page = pd.read_csv("next.csv"), Path("r.html").read_text()
    assert list(picks)[:8] == [*OWN, "yield_mean", "yield_std"] and list(picks)[-1] == "why"
    assert (picks["temp (C)"] <= 70).all() and not (picks["temp (C)"] % 5).any()
    assert page.count("<img") == 6 and "&lt;b&gt;B" in page and "<b>B" not in page
    with Path("runs.csv").open("a") as file:
        file.writelines(Path("next.csv").read_text().splitlines(keepends=True)[1:])
    out, error = run("runs.csv --space space.toml -n 2")
    assert "4 pending" in error and list(pd.read_csv(io.StringIO(out))) == list(picks)


def test_a_sheet_with_only_a_header_gets_its_first_plate(run):
    Path("runs.csv").write_text("run;x;kind;y;notes\n")
    picks = pd.read_csv(
        io.StringIO(run("runs.csv --match y=3 --bounds x=0:1:0.25 --bounds kind=p,q -n 4").out)
    )
    assert list(picks)[:5] == ["run", "x", "kind", "y", "notes"] and list(picks.run) == [1, 2, 3, 4]
    assert picks.x.nunique() == 4 and sorted(picks.kind) == [*"ppqq"]


def test_it_says_which_run_is_best_and_when_little_is_left(run):
    line_of_runs(21).to_csv("runs.csv", index=False)
    error = run("runs.csv --maximize y").err
    assert "row 13, x=0.6: y 1.0" in error and "Little is left" in error
    line_of_runs()[:4].to_csv("runs.csv", index=False)
    assert "more to gain" in run("runs.csv --maximize y --bounds x=0:1").err


def test_pasted_reasons_and_other_results_are_no_inputs(run):
    runs = line_of_runs().assign(z=1.5, y_mean=np.arange(12.0), why="explore")
    runs.assign(tray=np.arange(12) % 3)[["tray", *runs]].to_excel("runs.xlsx", index=False)
    error = run("runs.xlsx --maximize y --drop tray -o next.xlsx").out
    assert "Inputs: x.\nLeft out: tray (dropped), z (after a goal)." in error
    assert list(pd.read_excel("next.xlsx")) == ["tray", *runs, "y_std", "p_improve", "p_feasible"]


def test_a_model_keeps_its_columns_and_takes_new_levels(run):
    runs = line_of_runs().assign(kind=[*"pqr"] * 4)
    DeepGPRegressor().fit(runs[["x", "kind"]], runs.y).save("model")
    assert run("model").out.startswith("x,kind,mean,std\n")
    out = run("model --goal maximize --bounds kind=s --report r.html").out
    assert out.startswith("x,kind,mean,std,p_improve,p_feasible,why\n") and ",s," in out
    assert "has no effect" in run("model --target other").err
    assert run("model --match y=0.9").out.startswith("x,kind,y_mean,y_std,p_improve")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("runs.csv", "as in --maximize yield"),
        ("runs.csv --maximize y -o runs.csv", "would overwrite"),
        ("--space space.toml -o ligands.csv", "would overwrite"),
        ("--space space.toml --report space.toml", "would overwrite"),
        ("runs.csv --maximize y --minimize y", "two goals"),
        ("runs.csv --maximize y --goal minimize", "not both"),
        ("runs.csv --match y=high", "must look like ph=7"),
        ("runs.csv --maximize y -n 10000000", "at most 10,000"),
        ("runs.csv --maximize y --constraint x>2", "meets 'x>2'"),
        ("typo.csv --maximize y", "or 'failed'"),
        ("--space runs.csv", "is no TOML"),
        ("--space key.toml", "Did you mean 'step'"),
        ("--space part.toml", "Did you mean 'inputs'"),
        ("gone.csv --maximize y", "Cannot read gone.csv"),
    ],
)
def test_a_mistake_is_named(run, line, message):
    line_of_runs().to_csv("runs.csv", index=False)
    Path("typo.csv").write_text(Path("runs.csv").read_text() + "0.5,crashed\n")
    Path("key.toml").write_text("[inputs]\nx = { low = 0, high = 1, steps = 0.1 }")
    Path("part.toml").write_text("[input]\nx = [0, 1]")
    assert message in run(line, code=2).err


LABORATORY = """
constraints = [
  "a + b + c == 100", "same(temp)", "dose only if additive != none", "cost = 0.02 * a + 0.01 * b",
]
[inputs]
a = [0, 100, 2]
b = [0, 100, 2]
c = [0, 100, 2]
temp = [20, 80, "int"]
additive = ["none", "<b>p"]
dose = [1, 5]
source = ["sim", "lab"]
[goals]
yield = "maximize"
cost = "minimize"
[costs.source]
sim = 1
lab = 10
""".replace("[0, 100, 2]", "{ low = 0, high = 100, step = 2 }")


def test_a_formulation_from_its_first_plate_to_the_report(run):
    Path("lab.toml").write_text(LABORATORY)
    run("--space lab.toml -n 16 -o runs.csv")
    runs = pd.read_csv("runs.csv")
    np.testing.assert_allclose(runs.cost, 0.02 * runs.a + 0.01 * runs.b)
    runs.assign(**{"yield": runs.a * runs.b / 30 + runs.dose.fillna(0)}).to_csv(
        "runs.csv", index=False
    )
    out = run("runs.csv --space lab.toml -n 4 --rounds-left 1 -o next.csv --report r.html").out
    picks, page = pd.read_csv("next.csv"), Path("r.html").read_text()
    assert {*picks.source} == {"lab"} and picks.temp.nunique() == 1 and "cost_std" not in picks
    assert "Computed: cost." in out and "The same in every pick: temp." in out
    assert "corner of the triangle" in page and "Predicted against measured" in page
    assert "<b>p" not in page
    assert "must look like" in run("runs.csv --space lab.toml --cost source=sim", code=2).err
