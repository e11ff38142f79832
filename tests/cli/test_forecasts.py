"""From a file of a series to its next values."""

import numpy as np
import pandas as pd
import pytest
from commands import run

from deepwarp import load
from deepwarp.analysis.forecasts import next_dates, next_numbers


def test_a_file_of_several_series_is_scored_forwards_drawn_and_continued(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dates, rng = pd.date_range("2020-01-31", periods=24, freq="ME"), np.random.default_rng(0)
    table = pd.concat(
        pd.DataFrame({"shop": s, "date": dates[:n]}) for s, n in (("<a>", 24), ("b", 22))
    )
    table.assign(sales=rng.normal(50 + table.index, 1)).to_csv("t.csv", index=False)
    _, printed, _ = run(
        "fit t.csv --target sales --groups shop -o m.dw --report r.html --holdout 0.25"
    )
    page = (tmp_path / "r.html").read_text()
    assert "predicted from earlier ones" in printed and "gaps between known times" in printed
    assert "Each orange stretch" in page and "it shows the values of the series" in page
    assert run("predict m.dw --ahead 2 -o next.csv")[::2] == (0, "")
    found = pd.read_csv("next.csv")
    assert list(found.shop) == ["<a>", "<a>", "b", "b"] and set(found.flag[:2]) == {
        "forecast: date"
    }
    assert list(found.date) == ["2022-01-31", "2022-02-28", "2021-11-30", "2021-12-31"]
    np.testing.assert_allclose(found["mean"], load("m.dw").predict(found[["shop", "date"]]))
    np.testing.assert_allclose(found["mean"], [74, 75, 72, 73], atol=2)


@pytest.mark.parametrize(
    ("frequency", "start"),
    [
        ("MS", "2020-01-01"),
        ("QE", "2020-03-31"),
        ("YS", "1900-01-01"),
        ("B", "2024-01-01"),
        ("W", "2024-01-07"),
        ("D", "2024-02-01 06:00"),
        ("15min", "2024-01-01"),
    ],
)
def test_dates_go_on_as_they_began_despite_gaps(frequency, start):
    days = (
        pd.date_range(start, periods=50, freq=frequency).to_numpy("datetime64[s]").astype(float)
        / 86400
    )
    seen = np.delete(days[:40], [3, 17, 18, 38])
    np.testing.assert_allclose(next_dates(seen, seen[-1], 10), days[40:], rtol=0, atol=1e-6)


def test_numbers_go_on_by_their_step_without_rounding_errors():
    assert next_numbers(np.array([0.1, 0.2, 0.4, 0.7]), 0.7, 2).tolist() == [0.8, 0.9]


def test_a_date_past_the_calendar_is_refused():
    with pytest.raises(ValueError, match="year 9999"):
        next_dates(365.0 * np.arange(5), 1460, 9000)
