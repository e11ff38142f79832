"""Rows that sum up a table go, whatever they are called, and rows of data stay."""

import itertools

import numpy as np
import pandas as pd
import pytest
from marks import slow

from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "site": RNG.choice(["north", "south"], 30),
        "a": RNG.normal(50, 9, 30).round(1),
        "b": RNG.normal(size=30).round(3),
        "y": RNG.integers(100, 900, 30),
    }
)
NUMBERS = TABLE[["a", "b", "y"]]


@pytest.fixture
def count(tmp_path):
    def count(frame, **options):
        frame.to_csv(tmp_path / "t", index=False, **options)
        return len(read_table(tmp_path / "t", ReadOptions()).cells)

    return count


def below(table, **statistics):
    rows = [table[["a", "b", "y"]].agg(how).round(2).to_dict() for how in statistics.values()]
    more = pd.DataFrame(rows).assign(site=[label.strip("_") for label in statistics])
    return pd.concat([table, more[[*table]]])


@pytest.mark.parametrize("table", [TABLE, NUMBERS, TABLE[:4]], ids=["labelled", "bare", "short"])
@pytest.mark.parametrize(
    "statistics",
    [
        {"_": "sum"},
        {"Total 2024": "sum"},
        {"Overall": "mean"},
        {"合計": "sum"},
        {"Total": "sum", "Mean": "mean"},
        {"lo": "min", "hi": "max", "n": "count", "Gemiddeld": "mean", "SD": "std"},
    ],
    ids=" ".join,
)
def test_totals_are_found_by_their_arithmetic(count, table, statistics):
    for options in ({}, {"sep": ";", "decimal": ","}):
        with pytest.warns(UserWarning, match=f"{len(statistics)} row.* as notes or totals"):
            assert count(below(table, **statistics), **options) == len(table)


@pytest.mark.filterwarnings("ignore:.*as notes or totals")
@pytest.mark.parametrize(
    "last",
    [
        {"y": TABLE["y"].sum()},
        {"site": "Totaal", "a": round(TABLE["a"].mean()), "y": TABLE["y"].sum()},
        {"site": "Sum", "y": TABLE["y"].sum() - 400},
        {"site": "Median", **NUMBERS.median()},
        {"a": "All", "y": TABLE["y"].sum()},
    ],
    ids=["one cell", "a mean and a sum", "out of date", "median", "label among numbers"],
)
def test_so_are_untidy_ones(count, last):
    assert count(pd.concat([TABLE, pd.DataFrame([last])])) == 30


def test_a_long_file_is_summed_over_its_blocks(count, short_blocks):
    table = pd.concat([NUMBERS] * 50).sort_values("a")
    with pytest.warns(UserWarning, match="from line 1502"):
        assert count(below(table, total="sum", mean="mean")) == 1500


CORNERS = pd.DataFrame(itertools.product([21.3, 87.9], [0.11, 0.57], [153, 719]), columns=[*"abc"])
DATA = {
    "a centre point": pd.concat([CORNERS, CORNERS.mean().round(4).to_frame().T]),
    "a firm called Total": pd.concat([TABLE, TABLE[:1].assign(site="Total")]),
    "even steps": pd.DataFrame({"a": [1000, 2000, 3000], "b": [0.125, 0.25, 0.375]}),
    "minutes": pd.DataFrame({"a": [15, 30, 45, 90]}),
    "doubling": pd.DataFrame({"a": 2.0 ** np.arange(20), "b": 0.1 * 2.0 ** np.arange(20)}),
    "the middle last": pd.DataFrame({"a": [1.25, 3.75, 2.5], "b": [10, 30, 20]}),
}


@pytest.mark.parametrize("name", DATA)
def test_data_that_happen_to_add_up_stay(count, name):
    assert count(DATA[name]) == len(DATA[name])


@pytest.mark.parametrize("seeds", [range(30), slow(range(30, 150))], ids=str)
def test_random_tables_keep_their_rows(count, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        shape = rng.integers(3, 30), rng.integers(1, 5)
        frame = pd.DataFrame(rng.lognormal(1, 1, shape).round(rng.integers(3))).add_prefix("x")
        frame["name"] = [f"s{n}" for n in range(shape[0])] if seed % 2 else "same"
        assert count(frame) == len(frame), seed


def grouped(*statistics, sizes=(4, 2, 1, 5, 3), label="{} {}", above=False):
    """With rows that sum up each site. Those of data have an index from 0."""
    rng, parts = np.random.default_rng(0), []
    for k, size in enumerate(sizes):
        rows = pd.DataFrame(rng.uniform(10, 90, (size, 2)).round(1), columns=["a", "y"])
        more = rows.agg(list(statistics)).round(2).dropna()
        more["site"] = [label.format(f"S{k}", name) for name in more.index]
        parts += [rows.assign(site=f"S{k}"), more.set_axis([-1] * len(more))][:: -1 if above else 1]
    return pd.concat(parts)[["site", "a", "y"]]


SUBTOTALS = {
    "sums": grouped("sum"),
    "means": grouped("mean"),
    "means of pairs": grouped("mean", sizes=[2] * 5),
    "means and deviations": grouped("mean", "std", sizes=[4] * 5),
    "sums and means": grouped("sum", "mean"),
    "above their groups": grouped("sum", above=True),
    "one label": grouped("sum", label="Zwischensumme"),
    "no label": grouped("sum", label=""),
    "one column": grouped("sum").pipe(lambda rows: rows.assign(a=rows.a.where(rows.index >= 0))),
    "a first total": grouped("sum", sizes=[20], above=True),
    "rows pasted below": pd.concat([grouped("sum", sizes=[20]), grouped("sum")[:2]]),
}


@pytest.mark.parametrize("name", SUBTOTALS)
def test_subtotals_go_and_nothing_else_does(tmp_path, name):
    (frame := SUBTOTALS[name]).to_csv(tmp_path / "t", index=False)
    with pytest.warns(UserWarning, match=f"left out {sum(frame.index < 0)} row"):
        assert list(read_table(tmp_path / "t", ReadOptions()).column("y")) == list(
            frame.y[frame.index >= 0]
        )


@pytest.mark.filterwarnings("ignore:.*as notes or totals")
@pytest.mark.parametrize("method", ["to_csv", "to_excel", "to_parquet"])
def test_each_level_of_subtotals_goes_from_any_kind_of_file(tmp_path, method):
    def with_total(rows, name):
        total = rows.loc[rows.index >= 0, ["a", "y"]].sum().round(1)
        return pd.concat([rows, pd.DataFrame([{"site": f"{name} sum", **total}], [-1])])

    sites = grouped("sum", sizes=[3] * 6)
    frame = with_total(pd.concat([with_total(sites[:8], "N"), with_total(sites[8:], "S")]), "All")
    getattr(frame, method)(tmp_path / "t.xlsx", index=False)
    found = read_table(tmp_path / "t.xlsx", ReadOptions()).column("y")
    assert list(found) == list(frame.y[frame.index >= 0])


@pytest.mark.filterwarnings("ignore:.*as notes or totals")
@pytest.mark.parametrize("above", [False, True])
def test_a_group_may_span_two_blocks(count, short_blocks, above):
    assert count(grouped("sum", sizes=[23] * 40, above=above)) == 23 * 40


PLATES = {
    "a centre in each block": pd.concat([DATA["a centre point"].assign(kind=[*"f" * 8, "c"])] * 4),
    "low, middle, high": pd.DataFrame({"level": [*"lmh"] * 20, "dose": [10, 20, 30] * 20}),
    "blanks": pd.DataFrame(
        {
            "well": ["sample", "sample", "blank"] * 4,
            "od": [50, 51, 1, 62, 65, 2, 48, 49, 1, 70, 74, 3],
        }
    ),
    "a few counts": pd.DataFrame(
        {"g": [*"abababa"], "m": [1, 0, 0, 1, 0, 2, 0], "n": [2, 2, 0, 1, 0, 0, 0]}
    ),
}


@pytest.mark.parametrize("name", PLATES)
def test_labelled_rows_of_a_design_stay(count, name):
    assert count(PLATES[name]) == len(PLATES[name])
