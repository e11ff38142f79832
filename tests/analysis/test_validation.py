import itertools

import numpy as np
import pandas as pd
import pytest
from commands import run
from helpers import small, wave
from scipy import stats

from deepwarp.analysis import splits
from deepwarp.analysis.scores import estimate, summary
from deepwarp.analysis.validation import validate
from deepwarp.cli import diagnostics
from deepwarp.data import preprocessing
from deepwarp.data.screening.leakage import leakage_warnings
from deepwarp.data.streams import Chunk

QUICK = "--n-inducing 16 --batch-size 64 --max-iter 600 --likelihood gaussian"
RNG = np.random.default_rng(0)


def test_standard_errors_match_scipy_and_repetition():
    rng = np.random.default_rng(0)
    values = rng.standard_normal(50)
    assert estimate(values).error == pytest.approx(stats.sem(values))
    assert estimate(values.repeat(4), np.arange(200) // 4).error == pytest.approx(stats.sem(values))
    rmse = [summary(pd.DataFrame({"rmse": rng.normal(0, 3, 200)}))["rmse"] for _ in range(300)]
    values, errors = np.transpose(rmse)
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)


@pytest.mark.parametrize("n_rows", [120, 900])
def test_splits_keep_times_and_groups_apart(n_rows):
    keys = np.random.default_rng(0).integers(40, size=n_rows)
    for train, test in (by_time := splits.by_time(keys, None, "t")).folds:
        assert keys[train].max() < keys[test].min()
    for train, test in (by_group := splits.by_group(keys, None, 0, "g")).folds:
        assert not set(keys[train]) & set(keys[test])
    for split in (by_time, by_group, splits.at_random(np.arange(n_rows), None, 0)):
        assert len(split.folds) == (5 if n_rows == 120 else 1)


def test_a_split_by_time_shows_the_drift_that_a_random_one_hides(tmp_path):
    def warnings_of(target, options=""):
        table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "t": np.arange(600), "y": target})
        table.to_csv(path := tmp_path / "t.csv", index=False)
        code, _, error = run(
            f"fit {path} --target y --inputs a,b -o {tmp_path}/m.dw {QUICK} {options}"
        )
        assert code == 0
        return error

    x, y = wave(600)
    drifting, noise = y + 0.5 * (np.arange(600) >= 480), np.random.default_rng(0).normal(size=600)
    assert "too narrow" not in warnings_of(drifting)
    assert "too narrow" in warnings_of(drifting, "--split time:t")
    assert "than always guessing the average" in warnings_of(noise)


def test_importance_matches_the_true_functions():
    x, _ = wave(1500)
    y = pd.Series(x[:, 1] + 0.01 * RNG.standard_normal(1500))
    (held,) = validate(
        small(),
        Chunk(pd.DataFrame(x, columns=["a", "b"]), y),
        splits.at_random(np.arange(1500), 0.4, 0),
        inputs=True,
    )
    costs = held.importance()
    assert costs["b"].value == pytest.approx(4 / 3, abs=3 * costs["b"].error)  # E|U - U'|
    assert abs(costs["a"].value) < 0.01


def test_warnings_about_a_table():
    x, y = wave()
    x, y = pd.DataFrame(x, columns=["a", "b"]), pd.Series(y)

    def said(check, x, y=y):
        return " ".join(check(x, y))

    assert said(leakage_warnings, x) == said(diagnostics.ordering_warnings, x) == ""
    assert "'c' all but gives" in said(leakage_warnings, x.assign(c=np.exp(3 * y)))
    assert "'c' all but gives" in said(leakage_warnings, x.assign(c=pd.qcut(y, 25)))
    assert "sum of 'a', 'c'" in said(leakage_warnings, x.assign(c=y - 2 * x["a"]))
    dated = x.assign(on=pd.date_range("2020-01-01", periods=200))
    assert "--split time:on" in said(diagnostics.ordering_warnings, dated)
    assert "ordered in time" in said(diagnostics.ordering_warnings, x, y.cumsum())


def test_a_designed_experiment_draws_no_warning_but_a_leak_in_it_does():
    grid = itertools.product([0, 1, 2], [0.5, 0.6], [3, 4, 5], np.linspace(0.1, 0.45, 14))
    x = pd.DataFrame(grid, columns=[*"abc", "speed"])
    y = np.exp(14 * x["speed"] + 0.1 * x["a"] + 0.1 * x["c"])
    assert x["speed"].corr(y, "spearman") > 0.99 and y.rank().autocorr() > 0.5
    assert not [*leakage_warnings(x, y), *diagnostics.ordering_warnings(x, y)]
    for leak in (np.log(y) + RNG.normal(0, 0.1, len(y)), pd.qcut(y, 14, labels=False)):
        assert "'leak' all but" in next(leakage_warnings(x.assign(leak=leak), y))


def test_like_neighbours_count_only_if_the_inputs_do_not_explain_them():
    slow, drift = RNG.normal(size=(2, 400)).cumsum(axis=1)
    x = pd.DataFrame({"slow": slow, "other": RNG.normal(size=400), "day_no": np.arange(400) // 9})
    y = x["slow"] + x["other"] + RNG.normal(size=400)
    assert not list(diagnostics.ordering_warnings(x.iloc[:, :2], y))
    assert "ordered in time" in next(diagnostics.ordering_warnings(x.iloc[:, :2], y + drift))
    assert "ordered in time" in next(
        diagnostics.ordering_warnings(x.set_axis([*"abc"], axis=1), y + drift)
    )


def test_a_sketch_tells_the_share_of_training_rows():
    rows = RNG.standard_normal((60_000, 3))
    kept = preprocessing.update_sketch(rows[:40_000])
    known, told = preprocessing.count_known(kept, rows[30_000:50_000])
    assert known / told == pytest.approx(0.5, abs=0.03)
    assert preprocessing.count_known(kept, rows[40_000:])[0] == 0
