"""Columns that come with a type, and years of two digits."""

import datetime
import tempfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from deepwarp.data.columns.encoding import infer_encoding
from deepwarp.data.columns.kinds import Categorical, Datetime, Numeric
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.reader import read_table
from deepwarp.data.validation import as_pandas, as_table

DAYS = [datetime.date(1970, 1, 2), None, datetime.date(9999, 12, 31)]
# A column, how it is read, and its values: days for a date, and seconds for a duration.
TYPED = {
    "decimal": (pa.array([Decimal("1.234"), None, Decimal("-2.500")]), Numeric, [1.234, -2.5]),
    "whole": (pa.array([1234, None, 7]), Numeric, [1234, 7]),
    "date": (pa.array(DAYS), Datetime, [1, 2932896]),
    "moment": (pa.array([0, None, 43200], pa.timestamp("s", "Asia/Tokyo")), Datetime, [0, 0.5]),
    "duration": (pa.array([1234, None, 90_000], pa.duration("ms")), Numeric, [1.234, 90]),
    "codes": (pa.array(["10", None, "20"]).dictionary_encode(), Categorical, [0, 1]),
}
ARROW = pa.table({"text": ["1,5", "2,25", "1.234"]} | {k: own[0] for k, own in TYPED.items()})


def of_frame(frame):
    return as_table(as_pandas(frame), "X", ())


def of_file(write, **how):
    with tempfile.TemporaryDirectory() as folder:
        with open(f"{folder}/t", "wb") as file:
            write(file)
        return read_table(file.name, ReadOptions(**how))


WAYS = {
    "parquet": lambda: of_file(lambda file: pq.write_table(ARROW, file)),
    "parquet, told": lambda: of_file(lambda file: pq.write_table(ARROW, file), decimal=","),
    "arrow": lambda: of_frame(ARROW),
    "arrow-backed": lambda: of_frame(ARROW.to_pandas(types_mapper=pd.ArrowDtype)),
    "polars": lambda: of_frame(polars.from_arrow(ARROW)),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_typed_column_is_read_whatever_the_text_beside_it(way):
    table = WAYS[way]()
    encoding = infer_encoding(table)
    kinds, values = map(type, encoding.columns), encoding.read(table).values.T
    found = dict(zip(encoding.names, zip(kinds, values, strict=True), strict=True))
    assert list(found["text"][1]) == [1.5, 2.25, 1234]
    for name, (_, kind, (first, last)) in TYPED.items():
        assert found[name][0] is kind, name
        np.testing.assert_array_equal(found[name][1], [first, np.nan, last], name)


def test_numbers_among_text_keep_their_values():
    mixed = [Decimal("1.234"), "2,5", 1.234, "n/a", datetime.timedelta(seconds=1.234), "1.234"]
    table = of_frame(pd.DataFrame({"a": mixed}))
    np.testing.assert_array_equal(table.column("a"), [1.234, 2.5, 1.234, np.nan, 1.234, 1234])


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_workbooks_numbers_do_not_say_how_its_text_is_written(decimal):
    frame = pd.DataFrame({"number": [1.234, 0.5, 2], "a": ["1,5", "2,5", "3"], "b": "1.234"})
    table = of_file(lambda file: frame.to_excel(file, index=False), decimal=decimal)
    assert list(table.column("number")) == [1.234, 0.5, 2] and set(table.column("b")) == {1234}


def test_a_column_of_lists_is_named_once_it_is_asked_for():
    arrow = pa.table({"a": ["1,5", "2"], "tags": [[1], [2, 3]], "more": [{"k": 1}, None]})
    table = of_file(lambda file: pq.write_table(arrow, file))
    assert list(table.column("a")) == [1.5, 2]
    with pytest.raises(ValueError, match=r"'tags' holds a list.*drop that"):
        infer_encoding(table)


@pytest.mark.parametrize(
    "form", ["31/03/{}", "31-Mar-{}", "31 March {}", "Mar 31, {}", "Sat, 31st Mar {} 00:00"]
)
def test_a_year_of_two_digits_is_the_same_in_every_form(form):
    table = of_frame(
        pd.DataFrame({"day": [form.format(y) for y in ("00", "68", "69", "70", 1955)]})
    )
    assert list(table.column("day")) == [
        pd.Timestamp(year, 3, 31) for year in (2000, 2068, 1969, 1970, 1955)
    ]
