"""Tables too long for memory: a random sample to plan the fit, and the rest in chunks."""

import mmap
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import NamedTuple, final

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Frame, Index, Ints, evenly_spaced
from deepwarp.data.censoring import EventColumn
from deepwarp.data.columns.kinds import MAX_LEVELS
from deepwarp.data.columns.profile import as_categories
from deepwarp.data.files.dialect import Dialect
from deepwarp.data.files.reader import BLOCK_CELLS, TableReader
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import RowError, as_pandas

MAX_SAMPLE_ROWS, MIN_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 10_000, 2**21
_CONTEXT_ROWS = 2000
_MAX_STRATA = 1000  # A target with more distinct values is not treated as classes.


def sample_size(n_columns: int) -> int:
    """Return the number of rows to hold in memory of a table with this many columns."""
    return int(np.clip(_SAMPLE_CELLS // n_columns, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS))


@final
class Reservoir:
    """A reservoir sample, plus the first row of each level that it would otherwise lack.

    The sample is the rows with the lowest random keys, so it does not depend on the block size.
    """

    def __init__(self, size: int, stratified: Mapping[Hashable, int]) -> None:
        """`stratified` maps columns to the number of levels beyond which none is tracked."""
        self._size, self._rng, self._threshold = size, np.random.default_rng(0), 1.0
        self._keys, self._rows = list[Floats](), list[pd.DataFrame]()
        self._max_levels = stratified
        self._levels = {column: set[object]() for column in stratified}
        self._first_rows = {column: list[pd.DataFrame]() for column in stratified}
        self.count = 0

    def add(self, rows: pd.DataFrame) -> None:
        """Offer more rows. Their index must rise from block to block."""
        keys, self.count = self._rng.random(len(rows)), self.count + len(rows)
        self._keys.append(keys[keys <= self._threshold])
        self._rows.append(rows[keys <= self._threshold])
        if sum(map(len, self._keys)) > 1.25 * self._size or len(self._keys) > 100:
            self._trim()
        for column in list(self._first_rows):
            firsts, levels = rows[~rows[column].duplicated()], self._levels[column]
            new = firsts[~firsts[column].isin(levels)]
            if len(new) + len(levels) > self._max_levels[column]:
                del self._first_rows[column]
            elif len(new):
                levels.update(new[column])
                self._first_rows[column].append(new)

    def rows(self) -> pd.DataFrame:
        """Return the sample in the table's order."""
        self._trim()
        (rows,) = self._rows
        for column, blocks in self._first_rows.items():
            if blocks:
                firsts = pd.concat(blocks)
                rows = pd.concat([rows, firsts[~firsts[column].isin(rows[column])]])
        return rows.sort_index()

    def _trim(self) -> None:
        keys, rows = np.concatenate(self._keys), pd.concat(self._rows)
        if len(keys) > self._size:
            self._threshold = np.partition(keys, self._size - 1)[self._size - 1]
        self._keys, self._rows = [keys[keys <= self._threshold]], [rows[keys <= self._threshold]]


class FileSample(NamedTuple):
    """A sample of a file's rows, with the reader that can give all of them."""

    reader: TableReader
    table: Table  # all of a short file, or sampled rows that have a target
    n_rows: int  # all rows of the file
    n_usable: int  # the rows that `table` was drawn from
    n_dashes: int = 0  # usable rows whose target, such as "-", is a class but not a number

    @property
    def is_partial(self) -> bool:
        return self.n_usable > len(self.table.cells)

    def count(self, y: np.ndarray | pd.Series) -> int:
        """Return how many of the file's rows have a target, given the targets `y` of `table`."""
        if not self.is_partial:
            return len(y)
        return self.n_usable - self.n_dashes * (np.asarray(y).dtype.kind in "fi")

    def blocks(self) -> Iterator[Table]:
        """Yield all rows. The sample resolves what one block cannot, such as the order of dates."""
        if not self.reader.is_long:
            yield self.table
            return
        context_rows = self.table.cells.iloc[evenly_spaced(len(self.table.cells), _CONTEXT_ROWS)]
        for block in self.reader.blocks():
            yield block._replace(decimal_marks=self.table.decimal_marks, context_rows=context_rows)


def sample_file(
    reader: TableReader,
    targets: Sequence[str] = (),
    categories: Sequence[str] = (),
    declared: Sequence[str] = (),
) -> FileSample:
    """Sample a file to learn the `targets` from or, without any, to see how cells are written.

    The sample has every class of a single target, and every level of the `categories`. `declared`
    are the columns that the user has called categorical.
    """
    head = reader.head
    if not reader.is_long:
        return FileSample(reader, head, len(head.cells), len(head.cells))
    stratified = dict[Hashable, int]((name, MAX_LEVELS) for name in categories)
    stratified |= {name: _MAX_STRATA for name in targets if len(targets) == 1}
    reservoir = Reservoir(sample_size(len(head.columns)) if targets else _CONTEXT_ROWS, stratified)
    n_rows, n_dashes = 0, 0
    for block in reader.blocks():
        block, n_rows = block._replace(decimal_marks=head.decimal_marks), n_rows + len(block.cells)
        if targets:
            labelled = as_categories(block, [name for name in targets if name in declared])
            block = block._replace(cells=block.cells[labelled.notna(targets)])
            n_dashes += int(np.sum(~block.notna(targets, as_numbers=True)))
        reservoir.add(block.cells)
    if targets and not reservoir.count:
        raise ValueError(f"{reader.name} has no value of {targets[0]!r}. Name another target.")
    cells = reservoir.rows()
    # pandas concatenates blocks with different categories as plain text.
    dtypes = dict.fromkeys(head.cells.select_dtypes("category"), "category")
    return FileSample(
        reader, head.with_cells(cells.astype(dtypes)), n_rows, reservoir.count, n_dashes
    )


class Chunk(NamedTuple):
    """Some rows of the arguments of `fit`."""

    x: Frame
    y: Frame
    weight: Frame = None
    noise: Frame = None  # None leaves it to the estimator's argument
    locate: Callable[[int], str] | None = None  # names a row's place in the whole table
    censored: Frame = None


@contextmanager
def locate_errors(locate: Callable[[int], str] | None) -> Iterator[None]:
    """Reword an error about a chunk's row so that it names the row's place in the whole table."""
    try:
        yield
    except RowError as error:
        if locate is None:
            raise
        text = str(error).replace(" (counted from 0)", "")
        text = text.replace(f"at row {error.row}", f"at {locate(error.row)}")
        raise ValueError(f"In one part of the table, {text}") from None


def row_locator(rows: Ints | range) -> Callable[[int], str]:
    return lambda row: f"row {rows[row]} (counted from 0)"


class Stream(NamedTuple):
    """The training rows, as a sample in memory and a function that yields the rest."""

    sample: Chunk
    rest: Callable[[], Iterator[Chunk]] | None = None  # None if the sample is all
    n_rows: int = 0  # an upper bound on the rows of the sample and the rest together
    unnamed_width: int | None = None  # the number of columns of a file without a header
    left_out: Mapping[str, str] = MappingProxyType({})  # why each such column is unused
    dialect: Dialect | None = None
    groups: tuple[str, ...] | None = None  # the columns of ids, if a file's reader has settled them
    event: EventColumn | None = None


def is_long_memmap(rows: Frame, more_columns: int = 0) -> bool:
    """Return whether this is a numeric memmap with more rows than a sample holds."""
    numbers = isinstance(rows, np.memmap) and rows.ndim == 2 and rows.dtype.kind in "biuf"
    return numbers and rows.size > 0 and len(rows) > sample_size(rows.shape[1] + more_columns)


def chunk_slices(rows: Frame) -> list[slice]:
    size = max(BLOCK_CELLS // rows.shape[1], 1)
    return [slice(start, min(start + size, len(rows))) for start in range(0, len(rows), size)]


def take_rows(rows: Frame, index: Index) -> Frame:
    """Copy some rows.

    A memmap's pages are released, or they would count as this process's memory.
    """
    if isinstance(rows, pd.DataFrame | pd.Series):
        return rows.iloc[index]
    if isinstance(rows, Mapping):
        return {name: take_rows(column, index) for name, column in rows.items()}
    if np.ndim(rows) == 0:
        return rows
    chosen, base = np.array(rows[index]), rows
    while isinstance(base, np.ndarray):
        base = base.base
    private = getattr(rows, "mode", "c") == "c"  # Private pages may hold the user's changes.
    if isinstance(base, mmap.mmap) and not private and hasattr(mmap, "MADV_DONTNEED"):
        base.madvise(mmap.MADV_DONTNEED)
    return chosen


def array_stream(whole: Chunk) -> Stream:
    """Stream a long memmap in chunks. Any other data become a single chunk."""
    if whole.y is None or not isinstance(whole.x, np.memmap):
        return Stream(whole)
    x, y = whole.x, _as_indexable(whole.y, "y", len(whole.x))
    if np.ndim(y) == 0 or not is_long_memmap(x, int(np.prod(np.shape(y)[1:]))):
        return Stream(whole)
    weight = _as_indexable(whole.weight, "sample_weight", len(x))
    noise = _as_indexable(whole.noise, "noise", len(x))
    censored = _as_indexable(whole.censored, "censored", len(x))
    size = sample_size(x.shape[1] + np.size(y) // len(x))
    reservoir = Reservoir(size, {0: _MAX_STRATA} if np.size(y) == len(x) else {})
    for span in chunk_slices(x):
        cells = np.asarray(take_rows(y, span)).reshape(span.stop - span.start, -1)
        reservoir.add(pd.DataFrame(cells, range(span.start, span.stop)))
    chosen = reservoir.rows().index.to_numpy()

    def chunk(rows: Ints, inputs: Frame) -> Chunk:
        targets = (take_rows(column, rows) for column in (y, weight, noise))
        return Chunk._make([inputs, *targets, row_locator(rows), take_rows(censored, rows)])

    def rest() -> Iterator[Chunk]:
        for span in chunk_slices(x):
            rows = np.setdiff1d(np.arange(span.start, span.stop), chosen, assume_unique=True)
            if len(rows):
                yield chunk(rows, take_rows(x, rows))

    pieces = np.split(chosen, np.searchsorted(chosen, [span.start for span in chunk_slices(x)]))
    return Stream(chunk(chosen, np.vstack([take_rows(x, rows) for rows in pieces])), rest, len(x))


def _as_indexable(given: Frame, name: str, n_rows: int) -> Frame:
    if isinstance(given, Mapping):
        return {output: _as_indexable(column, name, n_rows) for output, column in given.items()}
    column = np.asarray(given) if isinstance(given, list | tuple) else as_pandas(given)
    if np.shape(column)[:1] not in ((), (n_rows,)):
        raise ValueError(f"{name} needs one value for each of the {n_rows} rows.")
    return column
