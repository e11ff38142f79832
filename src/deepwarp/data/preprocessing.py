"""A sketch of the training rows, by which they are recognised later."""

import zlib
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import final

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.columns.encoding import Encoding, fit_encoding
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.files.tables import Table
from deepwarp.data.observations import Observations
from deepwarp.data.validation import warn_of_sentinels

_SKETCH_SIZE = 2**14  # the smallest hashes, which are a fair sample of the rows

_N_EXTREME, _N_RANDOM = 32, 192


def row_hashes(values: Floats) -> Ints:
    """One for each row. Digits beyond about the sixth do not count."""
    fraction, power = np.frexp(np.nan_to_num(values, nan=np.pi * 1e300))
    words = (np.round(fraction * 2**20) + power * 2.0**22).astype(np.int64).view(np.uint64)
    codes = np.zeros(len(values), np.uint64)
    for column in words.T:
        codes = (codes ^ column) * np.uint64(0x9E3779B97F4A7C15)
        codes ^= codes >> np.uint64(29)
    return codes.view(np.int64)


def update_sketch(values: Floats, earlier: Ints | None = None) -> Ints:
    """Of these rows, and those of an `earlier` sketch."""
    codes = row_hashes(values)
    if earlier is not None:
        codes = np.concatenate([earlier, _comparable(earlier, codes)])
    return np.unique(codes)[:_SKETCH_SIZE]


def count_known(kept: Ints, values: Floats) -> tuple[int, int]:
    """How many of these rows were among those of the sketch, out of how many it can tell."""
    codes = _comparable(kept, row_hashes(values))
    return int(np.isin(codes, kept).sum()), len(codes)


def _comparable(kept: Ints, codes: Ints) -> Ints:
    return codes[codes <= kept[-1]] if len(kept) == _SKETCH_SIZE else codes


@final
class Checksums:
    """A running checksum of each named part of the data."""

    def __init__(self) -> None:
        self.parts, self.n_rows = dict[str, int](), 0

    def add(
        self, values: Floats, names: Iterable[object], others: Mapping[str, Floats | None]
    ) -> None:
        """More rows. `others` are under the words that describe them."""
        self.n_rows += len(values)
        columns = {
            f"column {str(name)!r}": cells for name, cells in zip(names, values.T, strict=True)
        }
        for name, cells in (columns | dict(others)).items():
            if cells is not None:
                plain = np.where(
                    np.isnan(cells), np.nan, cells + 0.0
                )  # one kind of NaN, and of zero
                self.parts[name] = zlib.crc32(
                    plain.astype("<f8").tobytes(), self.parts.get(name, 0)
                )


@final
class Preprocessor:
    """`scores` are numbers that order the targets. The other arguments are those of `learned`."""

    def __init__(
        self,
        table: Table | Floats,
        targets: Observations,
        scores: Floats,
        digest: Checksums | None,
        like: Encoding | None,
        left_out: Mapping[str, str],
        *,
        numbered: bool,
    ) -> None:
        # A row of weight zero teaches nothing, so the model keeps nothing of it.
        counts = targets.weights > 0
        self.encoding, values, x = fit_encoding(
            _select_rows(table, counts), scores[counts], like, left_out, numbered=numbered
        )
        are_numbers = [isinstance(column, Numeric) for column in self.encoding.columns]
        warn_of_sentinels(compress(self.encoding.names, are_numbers), values[:, are_numbers])
        self.runs = _representative_rows(values, scores[counts])
        if not counts.all():
            values, learned_x = self.encoding.read(table).values, x
            (x := self.encoding.transform(values).copy())[counts] = learned_x
        self.sample = targets._replace(x=x)
        self.digest = digest
        self.fingerprints = np.zeros(0, np.int64)
        self._note(values, targets)

    def more(self, values: Floats, targets: Observations) -> Observations:
        """More training rows, which the ranges and the fingerprints then cover."""
        if (counts := targets.weights > 0).any():
            self.encoding = self.encoding.widened(values[counts])
        self._note(values, targets)
        return targets._replace(x=self.encoding.transform(values))

    def _note(self, values: Floats, targets: Observations) -> None:
        content = np.column_stack([values[:, self.encoding.used], targets.y])
        self.fingerprints = update_sketch(content[targets.weights > 0], self.fingerprints)
        if self.digest is not None:
            others = {
                "the target": targets.y,
                "the weights": targets.weight,
                "the noise": targets.std,
            }
            self.digest.add(values, self.encoding.names, others)


def _select_rows(table: Table | Floats, rows: Mask) -> Table | Floats:
    if rows.all():
        return table
    return table._replace(kept=rows) if isinstance(table, Table) else table[rows]


def _representative_rows(values: Floats, scores: Floats) -> Floats:
    """The rows with the lowest and the highest targets, and others at random. Gaps are filled."""
    order = np.argsort(np.nan_to_num(scores[:, 0]), kind="stable")
    middle = np.random.default_rng(0).permutation(order[_N_EXTREME:-_N_EXTREME])[:_N_RANDOM]
    rows = values[np.unique(np.concatenate([order[:_N_EXTREME], middle, order[-_N_EXTREME:]]))]
    return pd.DataFrame(rows).ffill().bfill().fillna(0).to_numpy(copy=True)
