"""Groups, exposure, censoring, monotone inputs and ordered classes, from the command."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from commands import run
from designs import claims, dilutions, follow_up, grades, repeated
from scipy import stats

from deepwarp import compare, load
from deepwarp.analysis.scores import censored_scores, regression_baselines


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, days, censored = follow_up(60)
    tables = {
        "rats": repeated(10, 4),
        "doses": dilutions(),
        "claims": claims(30),
        "grades": grades(60),
    }
    tables["trial"] = x.assign(status=1 - censored, coded=2 - censored), days
    for name, (inputs, y) in tables.items():
        inputs.assign(**{y.name: y}).to_csv(f"{name}.csv", index=False)


def succeed(line):
    code, out, error = run(line)
    assert code == 0, error
    return out, error


def table_of(line):
    return pd.read_csv(io.StringIO(succeed(line)[0]))


def test_groups_are_found_scored_both_ways_reported_and_asked_about(tmp_path):
    out, error = succeed("fit rats.csv --target weight -o m.dw --report m.html")
    assert "--groups subject" in error and "groups:     subject (10)" in out
    new, known = (
        float(line.split()[4]) for line in out.splitlines() if line.startswith("deepwarp")
    )
    assert known < 1.2 < new and "between subject" in out
    page = (tmp_path / "m.html").read_text()
    assert "How much do the groups differ?" in page and "new rows of known groups" in page
    found = table_of("ask m.dw rats.csv --compare treated=0,1 --by day --level 0.9")
    wanted = compare(load("m.dw"), repeated(10, 4)[0], "treated", (0, 1), "day", confidence=0.9)
    np.testing.assert_allclose(found, wanted.reset_index(), rtol=1e-5)
    out, error = succeed("ask m.dw --slope day")
    assert "does not prove a cause" in error and out.startswith("estimate,std,lower,upper\n")


def test_ids_that_are_equal_as_numbers_stay_apart_in_an_answer():
    rats = pd.read_csv("rats.csv")
    names = dict(zip(rats["subject"].unique(), [f"1.{k}" for k in range(1, 11)], strict=True))
    rats.assign(subject=rats["subject"].map(names)).to_csv("ids.csv", index=False)
    succeed("fit ids.csv --target weight --groups subject --holdout 0 -o m.dw")
    lines = succeed("ask m.dw ids.csv --average --by subject")[0].splitlines()[1:]
    assert [line.split(",")[0] for line in lines] == list(names.values())


def test_a_split_by_groups_keeps_their_ids():
    pd.read_csv("rats.csv").rename(columns={"subject": "k"}).to_csv("k.csv", index=False)
    succeed("fit k.csv --target weight --split group:k --holdout 0 -o m.dw")
    assert load("m.dw").columns_["k"].startswith("10 groups")
    succeed("fit rats.csv --target weight --groups none --holdout 0 -o m.dw")
    assert load("m.dw").columns_["subject"] == "number"


def test_an_event_column_is_kept_for_scoring_and_the_chance_of_a_limit_is_given(tmp_path):
    assert "as --event" in succeed("fit trial.csv --target days --holdout 0 -o m.dw")[1]
    out, _ = succeed(
        "fit trial.csv --target days --event status --drop coded -o m.dw --report m.html"
    )
    assert "with the truth above" in out and "RMSE" not in out
    assert "Survival curve" in (tmp_path / "m.html").read_text()
    x, days, censored = follow_up(60)
    found = (model := load("m.dw")).predict_dist(x)
    wanted = -np.where(censored, np.log1p(-found.cdf(days)), found.logpdf(days)).mean()
    assert json.loads(succeed("evaluate m.dw trial.csv --json")[0])["nll"] == pytest.approx(wanted)
    chances = table_of("predict m.dw trial.csv --above 5 --below 2.5 -o -")
    np.testing.assert_allclose(
        chances[["p_above_5", "p_below_2.5"]].T, [1 - found.cdf(5), found.cdf(2.5)]
    )
    succeed("fit trial.csv --target days --event coded=2.0 --drop status --holdout 0 -o n.dw")
    np.testing.assert_allclose(load("n.dw").predict(x), model.predict(x))


def test_censored_scores_and_baselines_are_right_under_the_truth():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 1))
    truth, limit = 2 * x[:, 0] + rng.normal(size=4000), rng.normal(size=4000)
    y, sides = np.minimum(truth, limit), 1.0 * (truth > limit)
    line = regression_baselines(x, y, x, sides)["linear"]
    np.testing.assert_allclose(line.mean(), 2 * x[:, 0], atol=0.25)
    np.testing.assert_allclose(line.std(), 1, atol=0.05)
    scores = censored_scores(line, y, sides)
    assert scores["coverage"].mean() == pytest.approx(0.95, abs=0.01)
    assert stats.kstest(scores["level"], "uniform").pvalue > 0.01


def test_a_dose_response_is_inverted():
    succeed("fit doses.csv --target length --monotone dose=decreasing --holdout 0 -o m.dw")
    assert table_of("ask m.dw --invert dose=4.25")["estimate"][0] == pytest.approx(3, abs=0.4)
    assert list(table_of("ask m.dw doses.csv --invert dose=4"))[:3] == [
        "dose",
        "length",
        "estimate",
    ]
    assert "never reaches 99" in succeed("ask m.dw --invert dose=99")[1]


def test_exposure_and_order_are_taken():
    out, _ = succeed(
        "fit claims.csv --target claims --exposure years --inputs age -o m.dw --report m.html"
    )
    assert "exposure:   years" in out and load("m.dw").exposure == "years"
    succeed("fit grades.csv --target grade --order poor,fair,good,best -o g.dw --report g.html")
    assert list(table_of("predict g.dw grades.csv -o -").filter(like="p_")) == [
        f"p_{grade}" for grade in ("poor", "fair", "good", "best")
    ]


def test_labels_with_signs_stay_classes():
    x, y = dilutions()
    x.assign(pay=np.where(y > 3, ">50", "<=50")).to_csv("pay.csv", index=False)
    succeed("fit pay.csv --target pay --holdout 0 -o m.dw")
    assert list(load("m.dw").classes_) == ["<=50", ">50"]


def test_a_table_of_runs_takes_an_event_column():
    runs = pd.read_csv("trial.csv")[["risk", "days", "status"]][:20]
    runs.to_csv("runs.csv", index=False)
    cells = np.where(runs["status"], "", ">") + runs["days"].astype(str)
    runs[["risk"]].assign(days=cells).to_csv("cells.csv", index=False)
    picks = table_of("suggest runs.csv --maximize days --event status")
    assert picks["risk"][0] == table_of("suggest cells.csv --maximize days")["risk"][0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit trial.csv --target days --event coded", "--event coded=2"),
        ("fit trial.csv --target days --event status=dead", "holds '0', '1', and never 'dead'"),
        ("fit grades.csv --target grade --order poor,fair", "--order must list each"),
        ("fit grades.csv --target grade --exposure t", "--exposure does not apply"),
        ("fit doses.csv --target length --monotone dose", "must look like dose=decreasing"),
        ("fit rats.csv --target weight --groups weight", "can have no other role"),
        ("fit rats.csv --target weight --groups subject --n-layers 2", "--groups needs exact GPs"),
        ("ask m.dw --average --slope day", "Ask one question"),
    ],
)
def test_mistakes_are_named(line, message):
    code, _, error = run(f"{line} -o out.dw" if line.startswith("fit") else line)
    assert code == 2 and message in error
