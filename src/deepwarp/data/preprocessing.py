"""Encoding of the training rows, chunk by chunk, and the fingerprints and checksums of them."""

import zlib
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import NamedTuple, final

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Ints, Mask, Matrix, Vector
from deepwarp.data.columns.encoding import EncodedRows, Encoding, fit_encoding
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.columns.roles import Roles
from deepwarp.data.files.tables import Table
from deepwarp.data.observations import Observations
from deepwarp.data.streams import Stream
from deepwarp.data.validation import warn_of_sentinels

_SKETCH_SIZE = 2**14  # The smallest hashes are a uniform sample of the rows (a bottom-k sketch).

_N_EXTREME, _N_RANDOM = 32, 192
_MAX_SAMPLED, _SAMPLED_CELLS = 2048, 2**15


def row_hashes(values: Floats) -> Ints:
    """Hash each row, ignoring digits beyond about the sixth."""
    fraction, power = np.frexp(np.nan_to_num(values, nan=np.pi * 1e300))
    words = (np.round(fraction * 2**20) + power * 2.0**22).astype(np.int64).view(np.uint64)
    codes = np.zeros(len(values), np.uint64)
    for column in words.T:
        codes = (codes ^ column) * np.uint64(0x9E3779B97F4A7C15)
        codes ^= codes >> np.uint64(29)
    return codes.view(np.int64)


def update_sketch(values: Floats, earlier: Ints | None = None) -> Ints:
    """Return the bottom-k sketch of these rows and those of an `earlier` sketch."""
    codes = row_hashes(values)
    if earlier is not None:
        codes = np.concatenate([earlier, _comparable(earlier, codes)])
    return np.unique(codes)[:_SKETCH_SIZE]


def count_known(sketch: Ints, values: Floats) -> tuple[int, int]:
    """Return how many rows are in the sketch, and how many have a hash within its range."""
    codes = _comparable(sketch, row_hashes(values))
    return int(np.isin(codes, sketch).sum()), len(codes)


def _comparable(sketch: Ints, codes: Ints) -> Ints:
    return codes[codes <= sketch[-1]] if len(sketch) == _SKETCH_SIZE else codes


class TrainingSample(NamedTuple):
    """All training rows as the encoding reads them, or a random sample of many."""

    values: Matrix  # A file holds no NaN, so a missing cell is 0 here.
    is_missing: Mask
    weight: Vector

    @classmethod
    def of(cls, values: Floats, weight: Floats) -> "TrainingSample":
        count = np.clip(_SAMPLED_CELLS // values.shape[1], _N_RANDOM, _MAX_SAMPLED)
        some = np.sort(np.random.default_rng(0).permutation(len(values))[:count])
        return cls(np.nan_to_num(values[some]), np.isnan(values[some]), weight[some])

    @property
    def rows(self) -> EncodedRows:
        return EncodedRows.of(np.where(self.is_missing, np.nan, self.values))


@final
class Checksums:
    """Running checksums of the data's columns, to check that a checkpoint has the same data."""

    def __init__(self) -> None:
        self.parts, self.n_rows = dict[str, int](), 0

    def add(
        self, values: Floats, names: Iterable[object], others: Mapping[str, Floats | None]
    ) -> None:
        """Include more rows. The keys of `others` label those arrays in error messages."""
        self.n_rows += len(values)
        columns = {
            f"column {str(name)!r}": cells for name, cells in zip(names, values.T, strict=True)
        }
        for name, cells in (columns | dict(others)).items():
            if cells is not None:
                # Equal data must give equal bytes, so NaN and zero get one bit pattern each.
                content = np.where(np.isnan(cells), np.nan, cells + 0.0).astype("<f8").tobytes()
                self.parts[name] = zlib.crc32(content, self.parts.get(name, 0))


@final
class Preprocessor:
    """Fit the encoding to the stream's sample, and then encode its remaining chunks.

    `scores` are numbers that order the targets. The keywords and `like` are as in `fit_encoding`.
    """

    def __init__(
        self,
        table: Table | Floats,
        targets: Observations,
        scores: Floats,
        checksums: Checksums | None,
        like: Encoding | None,
        stream: Stream,
        *,
        numbered: bool,
        roles: Roles,
        is_censored: bool,
    ) -> None:
        # A row of weight zero has no influence, so the model stores nothing of it.
        weighted = targets.weights > 0
        rows, scores = _select_rows(table, weighted), scores[weighted]
        encoding, values, x = fit_encoding(
            rows, scores, like, stream.left_out, numbered=numbered, roles=roles
        )
        self.encoding = encoding._replace(dialect=stream.dialect or encoding.dialect)
        are_numbers = [isinstance(column, Numeric) for column in self.encoding.columns]
        warn_of_sentinels(compress(self.encoding.names, are_numbers), values[:, are_numbers])
        self.representative_rows = _representative_rows(values, scores)
        self.training_sample = TrainingSample.of(values, targets.weights[weighted])
        if not weighted.all():
            values, learned_x = self.encoding.read(table).values, x
            (x := self.encoding.transform(values).copy())[weighted] = learned_x
        self.sample, self.values = targets._replace(x=x), values[weighted]
        self.checksums, self.is_censored = checksums, is_censored
        self.fingerprints = np.zeros(0, np.int64)
        self._record(values, targets)

    def add_chunk(self, values: Floats, targets: Observations) -> Observations:
        """Encode more training rows, and extend the ranges and the fingerprints to cover them."""
        if (weighted := targets.weights > 0).any():
            self.encoding = self.encoding.widened(values[weighted])
        self._record(values, targets)
        return targets._replace(x=self.encoding.transform(values))

    def _record(self, values: Floats, targets: Observations) -> None:
        content = np.column_stack([values[:, self.encoding.used], targets.y])
        self.fingerprints = update_sketch(content[targets.weights > 0], self.fingerprints)
        if self.checksums is not None:
            others = {
                "the target": targets.y,
                "the weights": targets.weight,
                "the noise": targets.std,
                "the censoring": targets.side if self.is_censored else None,
            }
            self.checksums.add(values, self.encoding.names, others)


def _select_rows(table: Table | Floats, rows: Mask) -> Table | Floats:
    if rows.all():
        return table
    return table._replace(row_mask=rows) if isinstance(table, Table) else table[rows]


def _representative_rows(values: Floats, scores: Floats) -> Floats:
    """Return the rows with the extreme targets and a random few, with missing cells filled."""
    order = np.argsort(np.nan_to_num(scores[:, 0]), kind="stable")
    middle = np.random.default_rng(0).permutation(order[_N_EXTREME:-_N_EXTREME])[:_N_RANDOM]
    rows = values[np.unique(np.concatenate([order[:_N_EXTREME], middle, order[-_N_EXTREME:]]))]
    return pd.DataFrame(rows).ffill().bfill().fillna(0).to_numpy(copy=True)
