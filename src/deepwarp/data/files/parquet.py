"""Reading a Parquet file, or a folder of them with Hive partitions such as site=north."""

import re
from collections.abc import Iterator
from json import JSONDecodeError
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from deepwarp.data.files.layout import Block, unique_names
from deepwarp.data.files.limits import check_columns

Keys = dict[str, pa.Array]  # a partition's keys, each with its one value

_INDEX = re.compile(r"__index_level_\d+__")  # pandas' name for an unnamed index
_KEY = re.compile("([^/=]+)=([^/]*)")
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_MAX_BLOCK_BYTES = 2**26


def read_blocks(
    source: str, file: IO[bytes] | Path, n_cells: int, min_rows: int
) -> Iterator[Block]:
    """Yield blocks indexed by row position. Up to twice `n_cells` cells make a single block."""
    held, start = list[pa.Table](), 0
    try:
        for table in _read_batches(source, file, n_cells, min_rows):
            count = sum(map(len, held))
            is_reducible = (
                count * table.num_columns < n_cells * (1 if start else 2) or count < min_rows
            )
            if not is_reducible or sum(own.nbytes for own in held) > _MAX_BLOCK_BYTES:
                yield _to_frame(source, held, start), False
                held, start = [], start + count
            held.append(table)
        if not held or not held[0].num_columns:
            raise ValueError(f"{source} has a header but no rows.")
        yield _to_frame(source, held, start), True
    except MemoryError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise ValueError(
            f"{source} uses a part of Parquet that pyarrow {pa.__version__} lacks ({error}). "
            "Upgrade pyarrow, or save the table without it."
        ) from None
    except (pa.ArrowException, OSError, UnicodeError, OverflowError, JSONDecodeError) as error:
        if isinstance(file, Path):
            raise ValueError(
                f"{source} is a folder, but not of one Parquet table ({error}). Name a file."
            ) from None
        raise ValueError(f"{source} is a damaged Parquet file ({error}). Copy it again.") from None


def _read_batches(
    source: str, file: IO[bytes] | Path, n_cells: int, min_rows: int
) -> Iterator[pa.Table]:
    names = list[str]()
    for raw, keys in _partitions(source, file) if isinstance(file, Path) else [(file, {})]:
        # In nanoseconds, the 9999-12-31 of Spark and Hive would overflow.
        opened = pq.ParquetFile(
            raw, buffer_size=2**16, coerce_int96_timestamp_unit="us", pre_buffer=False
        )
        check_columns(source, width := opened.metadata.num_columns)
        size, start = max(n_cells // max(width, 1), min_rows), 0
        ranges = dict(_range_indices(opened))
        # Across row groups, Arrow would keep all that it has read.
        for group in range(opened.num_row_groups):
            for batch in opened.iter_batches(size, [group], use_threads=False):
                rows = slice(start, start := start + len(batch))
                columns = dict(
                    zip(unique_names(source, batch.schema.names), batch.columns, strict=True)
                )
                columns |= {n: pa.array(own[rows]) for n, own in ranges.items() if n not in columns}
                for name, key in keys.items():  # Polars stores the keys in the file too.
                    if name not in columns or pa.types.is_dictionary(key.type):
                        columns[name] = key.take(np.zeros(len(batch), int))
                if columns.keys() - (names := names or list(columns)):
                    raise OSError(f"{raw} has columns that the first file lacks")
                yield pa.table({name: columns.get(name, pa.nulls(len(batch))) for name in names})


def _range_indices(file: pq.ParquetFile) -> Iterator[tuple[str, range]]:
    """Yield each named RangeIndex, which pandas stores only in the file's metadata."""
    for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
        match index:
            case {"name": str() | int() as name, "start": int(a), "stop": int(b), "step": int(by)}:
                # Another program may have filtered the rows and kept the metadata.
                if by and len(range(a, b, by)) == file.metadata.num_rows:
                    yield str(name), range(a, b, by)


def _partitions(source: str, folder: Path) -> list[tuple[IO[bytes] | str, Keys]]:
    """Return each file with its keys. Keys stay text, or categories if 007 stands beside 7."""
    from pyarrow import dataset

    if not (files := dataset.dataset(folder.resolve(), pa.schema([]), "parquet").files):
        raise OSError("it is empty")
    for above in {above for file in files for above in Path(file).parents}:
        if kind := next((kind for log, kind in _LOGS.items() if any(above.glob(log))), None):
            raise ValueError(
                f"{source} belongs to a table of {kind}, whose files also hold rows that were "
                "deleted or changed. Export the table's current rows as Parquet."
            )
    paths = (Path(file).parent.relative_to(folder.resolve()).as_posix() for file in files)
    pairs = [{unquote(k): unquote(v) for k, v in _KEY.findall(path)} for path in paths]
    keys = {}
    for name, text in pd.DataFrame(pairs, dtype=object).items():
        text = text.mask(text == "__HIVE_DEFAULT_PARTITION__")
        merge = pd.to_numeric(text.drop_duplicates(), errors="coerce").dropna().duplicated().any()
        keys[name] = pa.array(text.astype("category") if merge else text.astype("string"))
    return [
        (file, {name: key[k : k + 1] for name, key in keys.items()}) for k, file in enumerate(files)
    ]


def _to_frame(source: str, tables: list[pa.Table], start: int) -> pd.DataFrame:
    table = (
        tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive")
    )
    table.validate(full=True)
    if len(index := [name for name in table.column_names if _INDEX.fullmatch(name)]) > 1:
        table = table.drop_columns(index)
    names = ["" if name in index else name.strip() for name in table.column_names]
    cells = table.to_pandas(integer_object_nulls=True).set_axis(unique_names(source, names), axis=1)
    return cells.set_axis(pd.RangeIndex(start, start + len(cells)))
