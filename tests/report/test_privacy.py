"""What a model and a report hold of the table."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from commands import run

from deepwarp import DeepGPRegressor
from deepwarp.persistence.archive import read_archive
from deepwarp.report import fit_report, forecasts, maps

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(10, 11, (80, 2)).round(4), columns=["longitude", "latitude"])
TABLE["y"] = (np.sin(4 * TABLE.longitude) + TABLE.latitude + RNG.normal(0, 0.1, 80)).round(4)


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")


def test_a_model_holds_nothing_of_columns_and_rows_that_it_did_not_learn_from():
    rows = np.arange(80)
    table = TABLE.assign(id=7e6 + rows, salary=8e6 + rows % 7, w=1, site=np.resize([*"ns"], 80))
    table = table.assign(name=[f"secret{k}" for k in rows], ward=[f"secret{k % 5}" for k in rows])
    table.loc[0, ["y", "site", "latitude"]] = [np.nan, "secret", 9e6]
    table.loc[1, ["w", "site", "latitude"]] = [0, "secret too", 9e6]
    table.to_csv("t.csv", index=False)
    options = "--drop salary,ward --categorical site --split group:ward --weights w --holdout 0"
    assert run(f"fit t.csv --target y {options} -o m.dw")[0] == 0
    content, arrays = read_archive("m.dw")
    assert not re.search("secret|salary|ward", json.dumps(content))
    # The tables of loo_dist hold predictions, which follow the input as far out as it lies.
    floats = {
        k: own for k, own in arrays.items() if own.dtype.kind == "f" and ".loo_moments" not in k
    }
    assert [name for name, own in floats.items() if ((own > 6e6) & (own < 1e7)).any()] == []


def test_a_row_of_weight_zero_leaves_the_same_rows_and_ranges_as_none():
    x, weight = TABLE[["longitude", "latitude"]].to_numpy(), 1.0 * (TABLE.longitude < 10.8)
    weighted, without = (
        DeepGPRegressor(effort="fast", n_members=0).fit(x[rows], TABLE.y[rows], weight[rows])._model
        for rows in (weight >= 0, weight > 0)
    )
    np.testing.assert_equal(
        *(
            (m.representative_rows, m.fingerprints, m.encoding.high, m.encoding.gaps)
            for m in (weighted, without)
        )
    )


def coordinates(ax):
    """Of all that is drawn, in the units of the data."""
    for artist in (*ax.lines, *ax.collections):
        if hasattr(artist, "get_xydata"):
            yield artist.get_xydata()
        elif type(artist).__name__ != "QuadMesh":
            yield np.asarray(artist.get_offsets())
            yield from (path.vertices for path in artist.get_paths())
    for inset in ax.child_axes:
        yield from coordinates(inset)


def test_no_figure_of_a_fit_marks_the_values_of_a_column(monkeypatch, tmp_path):
    drawn = []

    def noting(axes):
        drawn.extend(own.ravel() for ax in np.ravel(axes) for own in coordinates(ax))
        return {"address": "", "width": 0}

    for module in fit_report, forecasts, maps:
        monkeypatch.setattr(module, "picture", noting)
    TABLE.assign(year=1900 + np.arange(80)).to_csv("t.csv", index=False)
    assert run("fit t.csv --target y --holdout 0.5 --effort fast -o m.dw --report r.html")[0] == 0
    marks = np.concatenate(drawn)
    for _, column in TABLE.items():  # the ends of an axis are a column's least and greatest
        assert np.isclose(column.to_numpy()[:, None], marks, 0, 1e-9).any(axis=1).sum() <= 3
    page = (tmp_path / "r.html").read_text()
    assert (
        "The map" in page
        and "averages of 5 rows" in page
        and "it shows the inputs of two rows" in page
    )


@pytest.mark.parametrize(
    ("line", "notice"),
    [
        (
            "embed t.csv --latent-dims 1 --max-iter 1 -o z.csv",
            "every sample&#39;s place and labels",
        ),
        ("suggest --bounds x=0:1", "the settings and results of single runs"),
    ],
)
def test_a_report_whose_point_is_the_rows_says_so(tmp_path, line, notice):
    TABLE[:12].to_csv("t.csv", index=False)
    assert run(f"{line} --report r.html")[0] == 0
    assert f"it shows {notice}" in (tmp_path / "r.html").read_text()
