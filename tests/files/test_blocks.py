"""A long file, read in blocks, must give what the plain reader gives of it whole."""

import gzip
import io
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from marks import slow
from scipy import stats

from deepwarp.data import spool, streams
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import TableReader, read_table
from deepwarp.data.files.writing import write_blocks

pytestmark = pytest.mark.usefixtures("short_blocks")

RNG, N_ROWS = np.random.default_rng(0), 420
LONG = pd.DataFrame(
    {
        "site": [*RNG.choice(["north end", "south", None], N_ROWS - 1), "Zürich"],
        "day": pd.to_datetime("2020-01-01") + pd.to_timedelta(np.arange(N_ROWS) // 20, "D"),
        "load": np.where(RNG.random(N_ROWS) < 0.1, np.nan, RNG.normal(size=N_ROWS).round(3)),
        "y": np.arange(N_ROWS) / 4,
    }
)
CSV = LONG.to_csv(index=False)
HEAD, *BODY = CSV.splitlines()


def lines(*extra):
    return "\n".join([HEAD, *BODY[:300], *extra, *BODY[300:]])


FORMS = {
    "clean": CSV,
    "no header": "\n".join(BODY),
    "tabs": LONG.to_csv(index=False, sep="\t"),
    "spaces": LONG.to_csv(index=False, sep=" ", na_rep="NA"),
    "german": LONG.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    # Only days after the twelfth show the order, and the first blocks have none.
    "day first": LONG.to_csv(index=False, date_format="%d/%m/%Y"),
    "quoted": LONG.to_csv(index=False, quoting=1),
    "cells of two lines": CSV.replace("north end", '"north\nend"'),
    "title": "Loads\n\n" + CSV,
    "total": CSV + f"Total,,,{LONG['y'].sum()}\n",
    "blank lines": lines("", ",,,"),
    "comment": lines("# the pump was changed"),
    "header again": lines(HEAD),
    "one late byte of windows": CSV.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CSV.replace("\n", "\r"),
    "utf-16": CSV.encode("utf-16"),
    "mark": CSV.encode("utf-8-sig"),
    "gzip": gzip.compress(CSV.encode()),
    "parquet": LONG.to_parquet(row_group_size=150),
    "parquet categories": LONG.astype({"site": "category"}).to_parquet(row_group_size=150),
}
# These forms are recognised from the head of the file, which `test_reading` covers.
ALIKE_IN_EVERY_BLOCK = {"tabs", "spaces", "german", "quoted", "title", "old mac", "mark"}


def saved(folder, content):
    (folder / "t").write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / "t"


def typed(table):
    return pd.DataFrame({name: table.column(name) for name in table.columns}).astype(str)


def in_blocks(path):
    source = TableReader(path, ReadOptions())
    assert source.is_long
    return pd.concat(map(typed, streams.sample_file(source).blocks()))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "form", [slow(form) if form in ALIKE_IN_EVERY_BLOCK else form for form in FORMS]
)
def test_blocks_are_the_whole_table(tmp_path, form):
    path = saved(tmp_path, FORMS[form])
    pd.testing.assert_frame_equal(in_blocks(path), typed(read_table(path, ReadOptions())))


def test_a_pipe_can_be_read_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    pd.testing.assert_frame_equal(in_blocks("-"), in_blocks(saved(tmp_path, CSV)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines("a,b,c,d,e,f"), "line 302"),
        (lines("a,\0,c,d"), "not text"),
        (gzip.compress(CSV.encode())[:-300], "damaged gzip"),
    ],
    ids=["long row", "binary", "cut short"],
)
def test_a_late_fault_is_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        in_blocks(saved(tmp_path, content))


def sample_of(frame, size, level=None):
    reservoir = streams.Reservoir(60, {} if level is None else {level: 1000})
    for start in range(0, len(frame), size):
        reservoir.add(frame[start : start + size])
    return reservoir.rows()


def test_the_sample_of_a_sorted_table_is_fair_however_it_is_cut():
    found = sample_of(LONG, 70)
    assert len(found) == 60
    assert stats.kstest(found["y"], stats.uniform(0, N_ROWS / 4).cdf).pvalue > 0.05
    pd.testing.assert_frame_equal(found, sample_of(LONG, N_ROWS))


def test_the_sample_has_every_class():
    assert "Zürich" not in set(sample_of(LONG, 70)["site"])
    assert "Zürich" in set(sample_of(LONG, 70, "site")["site"])


def test_rows_that_the_disk_cannot_hold_are_refused_at_once():
    with pytest.raises(OSError, match=r"GB are free\. Set TMPDIR"):
        spool.Spool(10**15, 10)


def test_rows_on_disk_can_be_pickled():
    rows = RNG.normal(size=(5, 3))
    for shared in (False, True):
        (kept := spool.Spool(5, 3, shared=shared)).append(rows)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(kept))[1:4], rows[1:4])


@pytest.mark.parametrize("skip", [3, 400, slow(1000)])
def test_more_lines_can_be_skipped_than_a_block_has(tmp_path, skip):
    path, how = saved(tmp_path, "was,not,yet,on\n" * skip + CSV), ReadOptions(skip=skip)
    found = pd.concat(map(typed, streams.sample_file(TableReader(path, how)).blocks()))
    pd.testing.assert_frame_equal(found, typed(read_table(path, how)))


def test_a_block_of_midnights_keeps_its_times(tmp_path):
    frame = pd.DataFrame({"at": pd.date_range("2020-01-01", periods=25, freq="h")})
    write_blocks(tmp_path / "t.csv", iter([frame[:24], frame[24:]]))
    assert (tmp_path / "t.csv").read_text() == frame.to_csv(index=False)
