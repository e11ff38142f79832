"""What is learned and kept of a table as its rows are read, a sample first and then the rest."""

import zlib
from collections.abc import Iterable, Mapping
from itertools import compress
from typing import final

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats, Mask
from deepwarp.data import fingerprints
from deepwarp.data.columns.encoding import Encoding, learned
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.files.tables import Table
from deepwarp.data.observations import Observations
from deepwarp.data.screening.codes import warn_of_codes

_EXTREMES, _OTHERS = 32, 192


@final
class Digest:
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
class Intake:
    """`scores` are numbers that order the targets. The other arguments are those of `learned`."""

    def __init__(
        self,
        table: Table | Floats,
        targets: Observations,
        scores: Floats,
        digest: Digest | None,
        like: Encoding | None,
        left_out: Mapping[str, str],
        *,
        numbered: bool,
    ) -> None:
        # A row of weight zero teaches nothing, so the model keeps nothing of it.
        counts = targets.weights > 0
        self.encoding, values, x = learned(
            _some(table, counts), scores[counts], like, left_out, numbered=numbered
        )
        are_numbers = [isinstance(column, Numeric) for column in self.encoding.columns]
        warn_of_codes(compress(self.encoding.names, are_numbers), values[:, are_numbers])
        self.runs = _notable(values, scores[counts])
        if not counts.all():
            values, learned_x = self.encoding.read(table).values, x
            (x := self.encoding.completed(values).copy())[counts] = learned_x
        self.sample = targets._replace(x=x)
        self.digest = digest
        self.fingerprints = np.zeros(0, np.int64)
        self._note(values, targets)

    def more(self, values: Floats, targets: Observations) -> Observations:
        """More training rows, which the ranges and the fingerprints then cover."""
        if (counts := targets.weights > 0).any():
            self.encoding = self.encoding.widened(values[counts])
        self._note(values, targets)
        return targets._replace(x=self.encoding.completed(values))

    def _note(self, values: Floats, targets: Observations) -> None:
        content = np.column_stack([values[:, self.encoding.used], targets.y])
        self.fingerprints = fingerprints.sketch(content[targets.weights > 0], self.fingerprints)
        if self.digest is not None:
            others = {
                "the target": targets.y,
                "the weights": targets.weight,
                "the noise": targets.std,
            }
            self.digest.add(values, self.encoding.names, others)


def _some(table: Table | Floats, rows: Mask) -> Table | Floats:
    if rows.all():
        return table
    return table._replace(kept=rows) if isinstance(table, Table) else table[rows]


def _notable(values: Floats, scores: Floats) -> Floats:
    """The rows with the lowest and the highest targets, and others at random. Gaps are filled."""
    order = np.argsort(np.nan_to_num(scores[:, 0]), kind="stable")
    middle = np.random.default_rng(0).permutation(order[_EXTREMES:-_EXTREMES])[:_OTHERS]
    rows = values[np.unique(np.concatenate([order[:_EXTREMES], middle, order[-_EXTREMES:]]))]
    return pd.DataFrame(rows).ffill().bfill().fillna(0).to_numpy(copy=True)
