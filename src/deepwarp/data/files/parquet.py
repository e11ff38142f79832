"""Parquet files, whole or in blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from deepwarp.data.files.layout import unique
from deepwarp.data.files.limits import check_bytes, check_columns

_LONG_BYTES = 2**26


def whole(source: str, content: bytes) -> pd.DataFrame:
    with _opened(source, pa.BufferReader(content)) as file:
        check_bytes(source, _bytes(file))
        return _cells(source, file.read())


def is_long(source: str, raw: IO[bytes], most_cells: int) -> bool:
    with _opened(source, raw) as file:
        return bool(_count_cells(file) > most_cells or _bytes(file) > _LONG_BYTES)


def blocks(source: str, raw: IO[bytes], n_cells: int, fewest_rows: int) -> Iterator[pd.DataFrame]:
    """Each is indexed by its rows' positions in the file."""
    start = 0
    with _opened(source, raw) as file:
        size = max(n_cells // file.metadata.num_columns, fewest_rows)
        for group in range(file.num_row_groups):  # over several, Arrow holds on to what it has read
            for batch in file.iter_batches(size, [group], use_threads=False):
                yield _cells(source, batch).set_axis(pd.RangeIndex(start, start + len(batch)))
                start += len(batch)
    if not start:
        raise _empty(source)


@contextmanager
def _opened(source: str, raw: IO[bytes] | pa.BufferReader) -> Iterator[pq.ParquetFile]:
    try:
        file = pq.ParquetFile(raw, buffer_size=2**16, pre_buffer=False)
        check_columns(source, file.metadata.num_columns)
        if not file.metadata.num_columns:
            raise _empty(source)
        yield file
    except MemoryError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise ValueError(
            f"{source} uses a part of Parquet that pyarrow {pa.__version__} lacks ({error}). "
            "Upgrade pyarrow, or save the table without it."
        ) from None
    except (pa.ArrowException, OSError, UnicodeError, OverflowError) as error:
        raise ValueError(f"{source} is a damaged Parquet file ({error}). Copy it again.") from None


def _bytes(file: pq.ParquetFile) -> int:
    """Unpacked. Repeated values take next to no room in the file, but some in memory."""
    stored = sum(group.total_byte_size for group in _groups(file))
    return max(stored, 8 * _count_cells(file))


def _count_cells(file: pq.ParquetFile) -> int:
    return int(sum(group.num_rows for group in _groups(file)) * file.metadata.num_columns)


def _groups(file: pq.ParquetFile) -> Iterator[pq.RowGroupMetaData]:
    return map(file.metadata.row_group, range(file.num_row_groups))


def _cells(source: str, table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    table.validate(full=True)
    cells = table.replace_schema_metadata().to_pandas(integer_object_nulls=True)
    if cells.empty:
        raise _empty(source)
    names = ["" if name == "__index_level_0__" else name.strip() for name in cells.columns]
    return cells.set_axis(unique(source, names), axis=1)


def _empty(source: str) -> ValueError:
    return ValueError(f"{source} has a header but no rows.")
