"""From a file as a spreadsheet saved it to a report. Its two usable inputs make two features."""

import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from helpers import wave
from matplotlib.colors import to_rgb
from sklearn.base import clone

from deepwarp import DeepGPRegressor, load
from deepwarp.cli.main import main
from deepwarp.report.style import SERIES

EXACT = "--effort fast"
QUICK = "--n-inducing 16 --batch-size 64 --max-iter 600 --likelihood gaussian"
ODD = "<script>$\\x$\x1b[31m"  # markup, mathematics and a terminal code


def table(seed=0):
    x, y = wave(seed=seed)
    wet = x[:, 1] > 0
    columns = {"Sample ID": range(200), ODD: x[:, 0].round(4), "soil": np.where(wet, "wet", "dry")}
    notes = [f"seen by team {i} in the morning" for i in range(200)]
    return pd.DataFrame(columns | {"notes": notes, "Yield": (y - x[:, 1] / 2 + wet).round(4)})


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("messy"))
        patch.setenv("JAX_COMPILATION_CACHE_DIR", "")
        messy = table()
        messy.loc[:2, "Yield"], messy.loc[5, ODD] = np.nan, -999
        text = "Field trial 7\n\n" + messy.to_csv(index=False, sep=";", decimal=",")
        with open("trial.csv", "w", encoding="utf-16") as file:
            file.write(text)
        line = f"fit trial.csv --target yield --missing=-999 -o m.dw --report r.html {QUICK}"
        code, *printed = run(line)
        assert code == 0, printed
        yield printed


def test_fit_says_how_it_read_each_column(printed):
    out, error = printed
    assert "197 rows, 2 input(s), target 'Yield'. 3 row(s) without a target" in out
    assert "\\x1b[31m (1 missing)" in out and "\x1b" not in out + error
    assert "soil (2)" in out and "Sample ID (row ids), notes (free text)" in out
    assert "5 random folds" in out and error == ""


def test_the_model_is_that_of_the_clean_table(printed):
    clean, model = table()[3:], load("m.dw")
    x = clean[[ODD, "soil"]].assign(**{ODD: clean[ODD].drop(5)})
    np.testing.assert_array_equal(clone(model).fit(x, clean["Yield"]).predict(x), model.predict(x))


def test_predict_flags_rows_and_keeps_their_text(printed, monkeypatch):
    new = f"SOIL\tnote\t{ODD}\nwet\t=1+1\t0.50\nwet\t007\t-999\nclay\t x\t0.5\ndry\t\t9\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(new.encode())))
    code, out, error = run("predict m.dw - -o -")
    assert "3 of 4 rows" in error and code == 0
    found = pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False)
    assert found.iloc[:2, :3].values.tolist() == [["wet", "'=1+1", "0.50"], ["wet", "007", "-999"]]
    reasons = [flag.split(":")[0] for flag in found["flag"]]
    assert reasons == ["", "missing", "unseen category", "outside training range"]
    assert found["std"].astype(float).idxmin() == 0


def test_evaluate_knows_the_training_rows(printed):
    table(1).to_parquet("new.parquet")
    _, out, error = run("evaluate m.dw new.parquet --json")
    assert 0 < json.loads(out)["rmse_se"] < json.loads(out)["rmse"] < 0.15
    assert "training rows" not in error
    assert "100% of these rows are among" in run("evaluate m.dw trial.csv")[2]


def test_the_report_opens_offline_and_runs_nothing(printed, browse):
    page, picture = browse(Path("r.html").resolve())
    assert "<script" not in page and "&lt;script&gt;" in page
    assert {address[:5] for address in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}
    rmse = re.search(r"deepwarp .*?± \S+ +(\S+ ± \S+)", printed[0])[1]
    assert rmse in page and page.count("<img") == 10
    # Only a drawn figure has this colour.
    assert (np.abs(picture - to_rgb(SERIES[3])).max(axis=2) < 0.03).sum() > 20


def test_without_a_header_the_target_may_be_absent_later(printed):
    frame = table()[["Yield", ODD, "soil"]]
    frame.to_csv("bare.csv", index=False, header=False)
    assert run(f"fit bare.csv --target 1 -o b.dw --holdout 0 {EXACT}")[0] == 0
    frame.iloc[:, 1:].to_csv("rest.csv", index=False, header=False)
    means = [
        pd.read_csv(io.StringIO(run(f"predict b.dw {name} -o -")[1]))["mean"]
        for name in ("bare.csv", "rest.csv")
    ]
    np.testing.assert_array_equal(*means)
    assert np.corrcoef(means[0], frame["Yield"])[0, 1] > 0.98


def test_a_split_by_group_leaves_the_ids_out_of_a_model_without_groups(printed):
    table().assign(plot=np.arange(200) % 8).rename(columns={ODD: "a"}).to_excel(
        "plots.xlsx", index=False
    )
    _, out, _ = run(
        "fit plots.xlsx --target Yield --split group:Plot --holdout 0.25 --groups none "
        f"-o g.dw {EXACT}"
    )
    assert "plot (the groups of --split)" in out and "50 rows of 2 groups" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--split time:soil", "needs dates or numbers"),
        ("--split group", "--split must be"),
        ("--decimal dot", "--decimal must be one of point, comma"),
        ("--inputs notes", "which is free text"),
        ("--report trial.csv", "would overwrite"),
        ("--report x.dw", "different files"),
        ("--report nowhere/r.html", "Cannot write"),
    ],
)
def test_a_mistake_is_named_before_training(printed, options, message):
    code, out, error = run(f"fit trial.csv --target Yield -o x.dw {options}")
    assert (code, out) == (2, "") and message in error


def test_a_target_of_text_gets_a_classifier(printed):
    frame = table()[[ODD, "soil", "Yield"]].assign(soil=lambda t: t["soil"].replace("dry", "=dry"))
    frame.to_csv("soils.csv", index=False)
    options = "--n-layers 1 --n-inducing 16 --batch-size 64 --max-iter 300 --holdout 0.3"
    code, out, error = run(f"fit soils.csv --target soil -o c.dw --report c.html {options}")
    assert (code, "(2 classes)" in out, "Log loss" in out) == (0, True, True), error
    assert Path("c.html").read_text().count("<img") == 7
    found = pd.read_csv(io.StringIO(run("predict c.dw soils.csv -o - --raw")[1]))
    np.testing.assert_allclose(found["p_wet"] + found["p_=dry"], 1)
    scores = json.loads(run("evaluate c.dw soils.csv --json")[1])
    assert scores["accuracy"] == np.mean(found["predicted"] == found["soil"]) > 0.95
    assert "does not apply" in run("fit soils.csv --target soil -o x.dw --noise 0")[2]


def test_several_targets_weights_and_a_warm_start(printed):
    frame = table()[[ODD, "soil", "Yield"]].assign(twice=lambda t: 2 * t["Yield"][::4], n=2)
    frame.to_csv("two.csv", index=False)
    line = f"fit two.csv --target Yield --target twice --weights n {EXACT}"
    _, out, error = run(f"{line} -o t.dw --holdout 0.3 --report t.html")
    assert "n (read by --weights)" in out and out.count("deepwarp ") == 2, error
    assert run(f"{line} --max-iter 50 --warm-start t.dw -o u.dw")[0] == 0
    found = pd.read_csv(io.StringIO(run("predict u.dw two.csv -o - --samples 2 --gradients")[1]))
    assert np.std(found["twice_mean"] - 2 * found["Yield"]) < 0.3
    assert np.corrcoef(found[f"twice_slope_{ODD}"], np.cos(2 * found[ODD]))[0, 1] > 0.9
    assert np.std(found["Yield_sample_2"] - found["Yield"]) < 0.3
    assert json.loads(run("evaluate u.dw two.csv --json")[1])["twice"]["rows"] == 50


def test_suggest_and_sobol(printed):
    assert run(f"fit trial.csv --target Yield --missing=-999 -o e.dw --holdout 0 {EXACT}")[0] == 0
    out = run(f"suggest e.dw -n 2 --goal maximize --bounds {ODD}=-2:0")[1]
    best = pd.read_csv(io.StringIO(out)).iloc[0]
    assert best["soil"] == "wet" and best[ODD] < -1.8
    table(1)[:40].to_csv("some.csv", index=False)
    chosen = pd.read_csv(io.StringIO(run("suggest e.dw --goal minimize --candidates some.csv")[1]))
    assert chosen["Yield"][0] < table(1)["Yield"][:40].min() + 0.3
    found = pd.read_csv(io.StringIO(run("sobol e.dw")[1]), index_col=0)
    np.testing.assert_allclose(found["first"], [0.64, 0.36], atol=0.06)
    assert "reversed" in run(f"suggest e.dw --bounds {ODD}=1:0")[2]


def test_the_report_claims_no_lead_that_could_be_chance(printed):
    x, y = wave()
    line = {"a": x[:, 0], "b": x[:, 1], "y": x[:, 1] + 5 * (y - wave(noise=0)[1])}
    pd.DataFrame(line).to_csv("line.csv", index=False)
    run(f"fit line.csv --target y -o l.dw --report l.html --holdout 0.2 {EXACT}")
    assert "the gap could be chance" in Path("l.html").read_text()
    assert "the gap could be chance" not in Path("r.html").read_text()


def test_a_point_mass_is_named_and_only_a_bound_rules_a_target_out(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = wave(60)
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y.clip(0)})
    table.to_csv("t.csv", index=False)
    table.assign(y=table.y - 0.01).to_csv("below.csv", index=False)
    DeepGPRegressor(n_members=0, target_bounds=(0, None)).fit("t.csv", "y").save("bounded.dw")

    def printed(words):
        with pytest.raises(SystemExit, match="0"):
            main(words.split())
        return capsys.readouterr()

    said = printed("fit t.csv --target y --holdout 0 -o piled.dw --report r.html")
    assert "Targets of exactly 0" in said.out + said.err
    assert "Targets of exactly 0" in Path("r.html").read_text()
    assert json.loads(printed("evaluate piled.dw below.csv --json").out)["nll"] < 10
    out, error = printed("evaluate bounded.dw below.csv --json")
    assert json.loads(out)["nll"] is None and "beyond a bound" in error
