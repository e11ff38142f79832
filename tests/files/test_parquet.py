"""Parquet as pandas, Polars, Spark and the table formats write it."""

import datetime

import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table

FRAME = pd.DataFrame({"site": ["007", "7", "007", "12"], "y": [1.5, 2.5, 4.25, 8.0]})


def by_y(path, name):
    table = read_table(path, ReadOptions())
    return [cell for _, cell in sorted(zip(table.column("y"), table.column(name), strict=True))]


def test_a_named_range_index_is_a_column(tmp_path, short_blocks):
    years = pd.RangeIndex(1000, 4000, 2, name="year")
    frame = pd.DataFrame({"y": range(len(years))}, years)
    frame.to_parquet(tmp_path / "t", row_group_size=400)
    assert by_y(tmp_path / "t", "year") == list(years)
    frame.rename_axis(None).to_parquet(tmp_path / "t")
    assert read_table(tmp_path / "t", ReadOptions()).columns == ["y"]


def test_a_range_that_no_longer_fits_the_rows_is_not_used(tmp_path):
    pq.write_table(pa.table(FRAME.rename_axis("run"))[1:], tmp_path / "t")
    assert read_table(tmp_path / "t", ReadOptions()).columns == ["site", "y"]


@pytest.mark.parametrize("inner", ["", "site=7"])
@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "Delta Lake"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_a_folder_with_a_log_of_changes_is_refused(tmp_path, log, kind, inner):
    FRAME.to_parquet(tmp_path, partition_cols=["site"])
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).write_text("{}")
    with pytest.raises(ValueError, match=f"{kind}, whose files also hold rows that were deleted"):
        read_table(tmp_path / inner, ReadOptions())


def test_the_last_date_of_int96_stays(tmp_path):
    days = [datetime.datetime(2020, 1, 1), datetime.datetime(9999, 12, 31)]
    table = pa.table({"until": days, "y": [1, 2]})
    pq.write_table(table, tmp_path / "t", use_deprecated_int96_timestamps=True)
    assert by_y(tmp_path / "t", "until") == days


WRITERS = {
    "pandas": lambda frame, path: frame.to_parquet(path, partition_cols=["site"]),
    "polars": lambda frame, path: polars.from_pandas(frame).write_parquet(
        path, partition_by="site"
    ),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    "sites", [["007", "7", "007", "12"], [3, 7, 3, 12], ["a/b", "c=d", "Na", "a b"]]
)
def test_each_partition_keeps_its_key(tmp_path, writer, sites):
    WRITERS[writer](FRAME.assign(site=sites), tmp_path / "t")
    assert by_y(tmp_path / "t", "site") == sites
