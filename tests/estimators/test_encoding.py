"""Categories, dates and gaps. Most tables here make two features, and share their programs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import sheet, small, small_lvm, wave
from marks import slow

from deepwarp import load
from deepwarp.data.columns import kinds as columns
from deepwarp.data.columns.encoding import fit_encoding
from deepwarp.data.validation import as_table


def sites(n=200, seed=0):
    x, y = wave(n, seed)
    north = x[:, 1] > 0
    frame = pd.DataFrame({"a": x[:, 0], "site": np.where(north, "north", "south")})
    return frame, y - 0.5 * x[:, 1] + 2 * north


@pytest.fixture(scope="module")
def model():
    return small(missing_values=[-999]).fit(*sites())


def encoded(y=None, **frame):
    table = as_table(pd.DataFrame(frame), "X", ())
    encoding, _, x = fit_encoding(table, np.arange(len(table.cells)) if y is None else y)
    return encoding, x


def test_a_category_is_learned_and_remembered(model, tmp_path):
    new, y = sites(seed=1)
    assert model.score(new, y) > 0.98
    assert model.columns_["site"].startswith("2 categories")
    model.save(tmp_path / "m.dw")
    loose = pd.DataFrame(
        {"extra": 1, " SITE": new["site"].str.upper() + " ", "a": new["a"].map(str)}
    )
    for rows in (loose, pl.DataFrame(new.to_dict("list")), new.astype({"site": "category"})):
        np.testing.assert_array_equal(load(tmp_path / "m.dw").predict(rows), model.predict(new))
    with pytest.raises(ValueError, match="no column 'site'"):
        model.predict(new[["a"]])


def test_polars_fits_as_pandas_does(model):
    frame, y = sites()
    twin = small().fit(pl.DataFrame(frame.to_dict("list")), pl.Series("y", y))
    np.testing.assert_array_equal(twin.predict(frame), model.predict(frame))
    assert twin.target_name_ == "y"


def test_a_doubtful_row_is_flagged_and_less_sure(model):
    a, site = [0.5, np.nan, -999, 0.5, 0.5, 6.0], ["north"] * 3 + [None, "east", "north"]
    rows = pd.DataFrame({"a": a, "site": site})
    assert list(model.flag_rows(rows)) == [
        "",
        "missing: a",
        "missing: a",
        "missing: site",
        "unseen category: site",
        "outside training range: a",
    ]
    width = np.diff(model.predict_dist(rows).interval(0.95), axis=0)[0]
    assert (width[1:] > 2 * width[0]).all() and width[4] > width[3]
    alone = [model.predict(rows[i : i + 1], return_std=True) for i in range(len(rows))]
    np.testing.assert_allclose(np.hstack(alone), model.predict(rows, return_std=True))


@pytest.mark.parametrize("in_training", [0, slow(0.25)])
def test_intervals_hold_where_a_cell_is_missing(fitted, in_training):
    (x, y), (new, truth) = wave(), wave(400, seed=1)
    x[: int(in_training * len(x)), 0], new[:, 0] = np.nan, np.nan
    model = small(likelihood="heteroscedastic").fit(x, y) if in_training else fitted
    lower, upper = model.predict_dist(new).interval(0.95)
    assert np.mean((lower < truth) & (truth < upper)) > 0.92
    # Without its first input, the target has the spread of sin(2x) and the noise.
    spread = np.std(truth - 0.5 * new[:, 1])
    assert np.median(model.predict(new, return_std=True)[1]) == pytest.approx(spread, rel=0.2)


def test_booleans_are_one_however_they_are_spelt():
    spellings = [[True, False, True], ["yes", "No", "YES"], pd.array([True, False, True])]
    for cells in spellings:
        encoding, x = encoded(b=cells)
        assert x.ravel().tolist() == [1, 0, 1]
        assert encoding.read(as_table(pd.DataFrame({"b": [0, 1]}), "X", ())).values[1] == 1


def test_dates_get_the_cycles_that_their_span_shows():
    for count, step, cycles in ((20, "D", 0), (100, "h", 1), (60, "D", 1), (36, "MS", 1)):
        encoding, x = encoded(t=pd.date_range("2021-01-01", periods=count, freq=step))
        assert (x.shape[1], x[0, 0]) == (1 + 2 * cycles, 18628), encoding
    np.testing.assert_allclose(x[12, 1:], x[0, 1:], atol=0.01)


def test_many_levels_get_means_that_have_not_seen_their_own_row():
    rng = np.random.default_rng(0)
    level, noise = rng.integers(100, size=600), rng.standard_normal(600)
    cells = [f"k{i}" for i in level]
    signal = rng.standard_normal(100)[level]
    assert np.corrcoef(encoded(signal, k=cells)[1][:, -1], signal)[0, 1] > 0.9
    assert abs(np.corrcoef(encoded(noise, k=cells)[1][:, -1], noise)[0, 1]) < 0.15


def test_case_parts_short_codes_only():
    encoding, _ = encoded(k=["North", "north", "North", "Aa", "AA", "Aa"])
    assert encoding.columns[0].levels == ("North", "Aa", "AA")


def test_what_cannot_be_read_is_named(monkeypatch):
    with pytest.warns(UserWarning, match=r"'who' \(names or ids\), 'gone' \(empty\)"):
        assert encoded(a=range(9), who=list("abcdefghi"), gone=np.nan)[1].shape == (9, 1)
    with pytest.raises(ValueError, match=r"column 'a', row 2 .*'oops'.*missing_values"):
        encoded(a=[1.5, 2, "oops", 4])
    with pytest.raises(ValueError, match="y contains NaN at row 1"):
        small(missing_values=-999).fit([[1], [2]], [0, -999])
    monkeypatch.setattr(columns, "MAX_LEVELS", 2)
    with pytest.raises(ValueError, match="3 categories, and the limit is 2"):
        encoded(a=list("abcabc"))


def test_the_latent_model_takes_and_imputes_a_category(tmp_path):
    z, y = sheet()
    frame = pd.DataFrame(y[:, :11]).add_prefix("c").assign(side=np.where(z[:, 0] > 0, "up", "down"))
    small_lvm(4).fit(frame).save(tmp_path / "m.dw")
    model, holed = load(tmp_path / "m.dw"), frame.assign(side=frame["side"][::2], note="kept")
    assert list(model.feature_names_in_) == list(frame)
    np.testing.assert_allclose(model.transform(frame[frame.columns[::-1]]), model.embedding_)
    np.testing.assert_allclose(model.transform({"all": frame}), model.embedding_)
    filled = model.impute(holed)
    pd.testing.assert_frame_equal(filled[::2], holed[::2], check_dtype=False)
    assert (filled["side"] == frame["side"])[1::2].mean() > 0.8
