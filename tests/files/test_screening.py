"""One set of checks, by whichever way a table comes in."""

import numpy as np
import pandas as pd
import pytest
from commands import run

from deepwarp import DeepGPLVM, DeepGPRegressor, suggest
from deepwarp.data.validation import likely_sentinels

RNG = np.random.default_rng(0)
RUNS = pd.DataFrame({"site": np.repeat([*"ABCDE"], 5), "temp": RNG.uniform(20, 90, 25).round()})
RUNS["cost"] = (50 + (RUNS.temp - 60) ** 2 / 40 + RNG.normal(0, 0.5, 25)).round(1)
CODED = RUNS.assign(cost=RUNS.cost.mask(RUNS.temp > 82, -999))
SUMMED = pd.concat(
    pd.concat([rows, rows[["temp", "cost"]].agg(["sum"]).assign(site=f"{site} Total")])
    for site, rows in RUNS.groupby("site")
)


def picked(runs, **more):
    return suggest(runs, 2, goal={"cost": "minimize"}, random_state=0, **more)


def by_command(line):
    def way(_):
        code, _, error = run(line)
        assert code == 0
        return error

    return way


def in_python(call):
    def way(runs):
        with pytest.warns(UserWarning) as caught:
            call(runs)
        return " ".join(str(warning.message) for warning in caught)

    return way


QUICK = DeepGPRegressor(effort="fast", n_members=0)
WAYS = {
    "deepwarp fit": by_command("fit t.csv --target cost --holdout 0 --effort fast -o m.dw"),
    "deepwarp suggest": by_command("suggest t.csv --minimize cost"),
    "fit(path)": in_python(lambda _: QUICK.fit("t.csv", "cost")),
    "suggest": in_python(picked),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_in_finds_codes_subtotals_and_leaks(tmp_path, monkeypatch, way):
    monkeypatch.chdir(tmp_path)
    runs = SUMMED.assign(price=2 * SUMMED.cost, age=np.nan)[
        ["site", "temp", "age", "price", "cost"]
    ]
    runs.loc[runs.index != "sum", "age"] = [-999, *RNG.integers(1, 30, 24)]
    runs.to_csv("t.csv", index=False)
    said = WAYS[way](runs)
    assert "left out 5 row(s) as notes or totals" in said and "'age' is -999 in 1 row" in said
    assert "'price' all but gives the target away" in said


@pytest.mark.filterwarnings("ignore:The bound was still rising")
def test_a_frame_with_its_targets_is_checked_but_keeps_its_rows():
    with pytest.warns(UserWarning, match=r"5 row\(s\) are totals of others, from row 5"):
        assert len(QUICK.fit(SUMMED[["site", "temp"]], SUMMED.cost).loo_dist().mean()) == 30
    numbers = CODED[["cost", "temp"]].to_numpy()
    for model in (QUICK, DeepGPLVM(latent_dims=1, max_iter=1)):
        with pytest.warns(UserWarning, match=r"0' is -999 .* missing_values=\[-999\]"):
            model.fit(numbers, RUNS.cost)


def test_suggest_picks_as_if_the_subtotals_were_not_there():
    with pytest.warns(UserWarning, match=r"left out 5 row.*row 5 .*A Total"):
        pd.testing.assert_frame_equal(picked(SUMMED), picked(RUNS))


def test_suggest_chases_no_code():
    with pytest.warns(UserWarning, match="'cost' is -999 .* read as an empty cell"):
        found = picked(CODED)
    pd.testing.assert_frame_equal(found, picked(CODED.replace(-999, np.nan)))
    assert abs(found.temp[0] - 60) < 8


def test_a_code_stretches_no_range_unless_the_bounds_allow_it(recwarn):
    runs = RUNS.assign(temp=RUNS.temp.mask(RUNS.index == 3, -99))
    picked(runs, bounds={"temp": (-99, 90)})
    assert not recwarn
    with pytest.warns(UserWarning, match="'temp' is -99"):
        assert suggest(runs, 4, output="cost", random_state=0).temp.min() >= 20


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([3, 4, 5, 6, -999], [-999]),
        ([3, 4, 5, 6, -999, -9999, 9999], [-9999, -999, 9999]),
        ([0, 800, 5000, -999], [-999]),
        ([50, 52, 54, 56, -1], [-1]),
        ([-1, 0, 1], []),
        ([-99, -60, 0, 80], []),
        ([199, 399, 599, 799, 999], []),
    ],
)
def test_a_code_lies_apart_from_the_other_values(values, codes):
    assert list(likely_sentinels(np.array(values, float))) == codes
