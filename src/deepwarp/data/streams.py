"""Rows too many to hold: a fair sample, from which a fit is planned, and the rest in parts."""

import mmap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import NamedTuple, final

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Frame, Index, Ints, evenly_spaced
from deepwarp.data.columns.kinds import MAX_LEVELS
from deepwarp.data.columns.profile import as_categories
from deepwarp.data.files.dialect import Dialect
from deepwarp.data.files.reader import BLOCK_CELLS, TableReader
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import RowError, as_pandas

MAX_SAMPLE_ROWS, MIN_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 10_000, 2**21
_CONTEXT_ROWS = 2000
_MAX_STRATA = 1000  # a target with more is no class


def sample_size(n_columns: int) -> int:
    return int(np.clip(_SAMPLE_CELLS // n_columns, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))


@final
class Reservoir:
    """The rows with the lowest random keys, and the first of each level that those would lack.

    Which they are does not depend on how the table is cut into blocks.
    """

    def __init__(self, size: int, levelled: Mapping[Hashable, int]) -> None:
        """`levelled` names columns, each with the most levels that are worth finding."""
        self._size, self._rng, self._bar = size, np.random.default_rng(0), 1.0
        self._keys, self._rows = list[Floats](), list[pd.DataFrame]()
        self._most = levelled
        self._levels = {column: set[object]() for column in levelled}
        self._firsts = {column: list[pd.DataFrame]() for column in levelled}
        self.count = 0

    def add(self, rows: pd.DataFrame) -> None:
        """The index must rise from block to block."""
        keys, self.count = self._rng.random(len(rows)), self.count + len(rows)
        self._keys.append(keys[keys <= self._bar])
        self._rows.append(rows[keys <= self._bar])
        if sum(map(len, self._keys)) > 1.25 * self._size or len(self._keys) > 100:
            self._trim()
        for column in list(self._firsts):
            firsts, levels = rows[~rows[column].duplicated()], self._levels[column]
            new = firsts[~firsts[column].isin(levels)]
            if len(new) + len(levels) > self._most[column]:
                del self._firsts[column]
            elif len(new):
                levels.update(new[column])
                self._firsts[column].append(new)

    def rows(self) -> pd.DataFrame:
        """In their order."""
        self._trim()
        (rows,) = self._rows
        for column, blocks in self._firsts.items():
            if blocks:
                firsts = pd.concat(blocks)
                rows = pd.concat([rows, firsts[~firsts[column].isin(rows[column])]])
        return rows.sort_index()

    def _trim(self) -> None:
        keys, rows = np.concatenate(self._keys), pd.concat(self._rows)
        if len(keys) > self._size:
            self._bar = np.partition(keys, self._size - 1)[self._size - 1]
        self._keys, self._rows = [keys[keys <= self._bar]], [rows[keys <= self._bar]]


class FileSample(NamedTuple):
    source: TableReader
    table: Table  # a short file whole; of a long one, rows that have a target
    n_rows: int  # in the file
    n_usable: int  # of them, those that `table` was drawn from
    n_dashes: int = 0  # of those, with a target such as "-", which is a class but not a number

    @property
    def is_partial(self) -> bool:
        return self.n_usable > len(self.table.cells)

    def count(self, y: np.ndarray | pd.Series) -> int:
        """How many of the file's rows have a target, given those that `table` has."""
        if not self.is_partial:
            return len(y)
        return self.n_usable - self.n_dashes * (np.asarray(y).dtype.kind in "fi")

    def blocks(self) -> Iterator[Table]:
        """All rows. The sample settles what a block alone cannot, such as the order of dates."""
        if not self.source.is_long:
            yield self.table
            return
        witnesses = self.table.cells.iloc[evenly_spaced(len(self.table.cells), _CONTEXT_ROWS)]
        for block in self.source.blocks():
            yield block._replace(marks=self.table.marks, witnesses=witnesses)


def sample_file(
    source: TableReader,
    targets: Sequence[str] = (),
    categories: Sequence[str] = (),
    declared: Sequence[str] = (),
) -> FileSample:
    """To learn the `targets` from or, without any, just to see how cells are written.

    It has every class of a single target, and every level of the `categories`. `declared`
    are the columns that the user has called categorical.
    """
    head = source.head
    if not source.is_long:
        return FileSample(source, head, len(head.cells), len(head.cells))
    levelled = dict[Hashable, int]((name, MAX_LEVELS) for name in categories)
    levelled |= {name: _MAX_STRATA for name in targets if len(targets) == 1}
    reservoir = Reservoir(sample_size(len(head.columns)) if targets else _CONTEXT_ROWS, levelled)
    n_rows, n_dashes = 0, 0
    for block in source.blocks():
        block, n_rows = block._replace(marks=head.marks), n_rows + len(block.cells)
        if targets:
            labelled = as_categories(block, [name for name in targets if name in declared])
            block = block._replace(cells=block.cells[labelled.notna(targets)])
            n_dashes += int(np.sum(~block.notna(targets, as_numbers=True)))
        reservoir.add(block.cells)
    if targets and not reservoir.count:
        raise ValueError(f"{source.name} has no value of {targets[0]!r}. Name another target.")
    cells = reservoir.rows()
    # Blocks with different categories join as plain text.
    dtypes = dict.fromkeys(head.cells.select_dtypes("category"), "category")
    return FileSample(
        source, head.with_rows(cells.astype(dtypes)), n_rows, reservoir.count, n_dashes
    )


class Chunk(NamedTuple):
    """Some rows, as `fit` takes them."""

    x: Frame
    y: Frame
    weight: Frame = None
    noise: Frame = None  # None leaves it to the estimator's argument
    place: Callable[[int], str] | None = None  # where a row lies, if there are others


@contextmanager
def locate_errors(place: Callable[[int], str] | None) -> Iterator[None]:
    """An error in some rows names the row by its place in the whole table."""
    try:
        yield
    except RowError as error:
        if place is None:
            raise
        text = str(error).replace(" (counted from 0)", "")
        text = text.replace(f"at row {error.row}", f"at {place(error.row)}")
        raise ValueError(f"In one part of the table, {text}") from None


def row_locator(rows: Ints | range) -> Callable[[int], str]:
    return lambda row: f"row {rows[row]} (counted from 0)"


class Stream(NamedTuple):
    sample: Chunk
    rest: Callable[[], Iterator[Chunk]] | None = None  # None if the sample is all
    n_rows: int = 0  # at most, in both
    unnamed_width: int | None = None  # of a file without a header
    left_out: Mapping[str, str] = MappingProxyType({})  # columns of a file, and why
    dialect: Dialect | None = None  # of a file


def is_long_memmap(rows: Frame, more_columns: int = 0) -> bool:
    """Whether this is a memmap of numbers with more rows than a sample."""
    numbers = isinstance(rows, np.memmap) and rows.ndim == 2 and rows.dtype.kind in "biuf"
    return numbers and rows.size > 0 and len(rows) > sample_size(rows.shape[1] + more_columns)


def chunk_slices(rows: Frame) -> list[slice]:
    size = max(BLOCK_CELLS // rows.shape[1], 1)
    return [slice(start, min(start + size, len(rows))) for start in range(0, len(rows), size)]


def take_rows(rows: Frame, index: Index) -> Frame:
    """Some rows. A memmap gives its pages back, or they would pile up as this process's memory."""
    if isinstance(rows, pd.DataFrame | pd.Series):
        return rows.iloc[index]
    if isinstance(rows, Mapping):
        return {name: take_rows(column, index) for name, column in rows.items()}
    if np.ndim(rows) == 0:
        return rows
    chosen, base = np.array(rows[index]), rows
    while isinstance(base, np.ndarray):
        base = base.base
    private = getattr(rows, "mode", "c") == "c"  # such pages may hold the user's changes
    if isinstance(base, mmap.mmap) and not private and hasattr(mmap, "MADV_DONTNEED"):
        base.madvise(mmap.MADV_DONTNEED)
    return chosen


def array_stream(whole: Chunk) -> Stream:
    """The stream of a long memmap, or else of all rows at once."""
    if whole.y is None or not isinstance(whole.x, np.memmap):
        return Stream(whole)
    x, y = whole.x, _as_indexable(whole.y, "y", len(whole.x))
    if np.ndim(y) == 0 or not is_long_memmap(x, int(np.prod(np.shape(y)[1:]))):
        return Stream(whole)
    weight = _as_indexable(whole.weight, "sample_weight", len(x))
    noise = _as_indexable(whole.noise, "noise", len(x))
    size = sample_size(x.shape[1] + np.size(y) // len(x))
    reservoir = Reservoir(size, {0: _MAX_STRATA} if np.size(y) == len(x) else {})
    for span in chunk_slices(x):
        cells = np.asarray(take_rows(y, span)).reshape(span.stop - span.start, -1)
        reservoir.add(pd.DataFrame(cells, range(span.start, span.stop)))
    chosen = reservoir.rows().index.to_numpy()

    def part(rows: Ints, inputs: Frame) -> Chunk:
        targets = (take_rows(column, rows) for column in (y, weight, noise))
        return Chunk._make([inputs, *targets, row_locator(rows)])

    def rest() -> Iterator[Chunk]:
        for span in chunk_slices(x):
            rows = np.setdiff1d(np.arange(span.start, span.stop), chosen, assume_unique=True)
            if len(rows):
                yield part(rows, take_rows(x, rows))

    pieces = np.split(chosen, np.searchsorted(chosen, [span.start for span in chunk_slices(x)]))
    return Stream(part(chosen, np.vstack([take_rows(x, rows) for rows in pieces])), rest, len(x))


def _as_indexable(given: Frame, name: str, n_rows: int) -> Frame:
    if isinstance(given, Mapping):
        return {output: _as_indexable(column, name, n_rows) for output, column in given.items()}
    column = np.asarray(given) if isinstance(given, list | tuple) else as_pandas(given)
    if np.shape(column)[:1] not in ((), (n_rows,)):
        raise ValueError(f"{name} needs one value for each of the {n_rows} rows.")
    return column
