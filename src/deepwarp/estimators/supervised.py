"""What the estimators that predict a target share: reading rows, and the way to a distribution."""

import copy
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from deepwarp.arrays import Floats
from deepwarp.data import fingerprints
from deepwarp.data.checks import NUMBERS, refuse_values, require_target
from deepwarp.data.columns.encoding import Encoding, Rows, learned
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.columns.views import refuse_empty
from deepwarp.data.files.reading import Reading
from deepwarp.data.files.tables import Table
from deepwarp.data.frames import sentinels, taken, without_sentinels
from deepwarp.data.from_files import as_in_training, is_path, new_rows, path_stream
from deepwarp.data.spool import Spool
from deepwarp.data.streams import (
    Part,
    Stream,
    copied,
    is_long_map,
    map_stream,
    placing,
    positions,
    spans,
)
from deepwarp.estimators.saving import Saveable
from deepwarp.inference.diagnostics import warn_of_equal_targets
from deepwarp.persistence.checkpoints import Digest
from deepwarp.persistence.parts import NAMES
from deepwarp.predictive.distribution import Block, PredictiveDistribution, mean_and_std

_EXTREMES, _OTHERS = 32, 192


class Supervised(Saveable):
    missing_values: Any
    target_name_: Any
    _posterior: Any
    _encoding: Encoding
    _fingerprints: Any
    _runs: Floats  # some training rows, as the encoding reads them
    _unnamed_width: int | None = None  # of the training file, if it had no header

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def columns_(self) -> dict[str, str]:
        check_is_fitted(self)
        return dict(zip(self._encoding.names, map(str, self._encoding.columns), strict=True))

    def flag_rows(self, X: Any) -> Any:
        """For each row, text that says why its prediction is less sure; empty for most.

        The reasons are a missing cell, an unseen category and a value outside the training range.
        """
        return np.concatenate([self._encoding.flags(rows) for rows in self._blocks(X)])

    def _fitted(self, *data: Any) -> Self:
        """Fitted on a copy, so that a fit that fails changes nothing."""
        draft = copy.copy(self)
        draft._train(draft._prepare(*data))
        self.__dict__ = draft.__dict__
        return self

    def _prepare(self, inputs: Any, target: Any = None, weights: Any = None) -> Any:
        """Every check that comes before training, and then what `_train` takes."""
        raise NotImplementedError

    def _train(self, job: Any) -> None:
        raise NotImplementedError

    def _stream(self, inputs: Any, target: Any, weights: Any) -> Stream:
        if not isinstance(inputs, Stream):
            whole = Part(inputs, target, weights, getattr(self, "noise", None))
            inputs = path_stream(self, whole) if is_path(inputs) else map_stream(self, whole)
        self._unnamed_width = inputs.unnamed_width
        return inputs

    def _learn_encoding(
        self,
        table: Table | Floats,
        target: Any,
        y: Floats,
        scores: Floats,
        digest: Digest | None,
        like: Any = None,
        **others: Any,
    ) -> Floats:
        """The features. `target` is what the user gave, and `scores` are numbers that order it."""
        self._encoding, values, x = learned(table, scores, like)
        self._note(digest, values, y, others)
        for name, column in zip(self._encoding.names, self._encoding.columns, strict=True):
            if digest is not None and not isinstance(column, Numeric):
                digest.note(f"the kind of {name!r}", [NAMES[type(column)], *column.labels(name)])
        self._fingerprints = fingerprints.sketch(self._content(values, y))
        self._runs = _notable(values, scores)
        self.target_name_ = _name_of(target, several=y.ndim == 2)
        return x

    def _take_in(self, inputs: Any, y: Floats, digest: Digest | None, **others: Any) -> Floats:
        """The features of more training rows, which the ranges and fingerprints then cover."""
        values = self._read(inputs).values
        self._encoding = self._encoding.widened(values)
        self._fingerprints = fingerprints.sketch(self._content(values, y), self._fingerprints)
        self._note(digest, values, y, others)
        return self._encoding.completed(values)

    def _note(self, digest: Digest | None, values: Floats, y: Floats, others: Any) -> None:
        if digest is not None:
            named = {f"the {name}": own for name, own in ({"target": y} | others).items()}
            digest.add(values, self._encoding.names, named)

    def _content(self, values: Floats, y: Any) -> Floats:
        return np.column_stack([values[:, self._encoding.used], y])

    def _rows(self, rows: Any) -> Rows:
        check_is_fitted(self)
        if is_path(rows):
            return Rows(*map(np.vstack, zip(*self._blocks(rows), strict=True)))
        return rows if isinstance(rows, Rows) else self._read(rows)

    def _read(self, rows: Any) -> Rows:
        found = self._encoding.read(taken(self, rows, self._encoding))
        if self._encoding.gaps is None:
            refuse_values(found.values, "X", self._encoding.names)
        return found

    def _blocks(self, rows: Any) -> Iterator[Rows]:
        """A long file or memmap a block at a time, and anything else at once."""
        check_is_fitted(self)
        if is_path(rows):
            for table in new_rows(self, rows, Reading()).blocks():
                yield self._rows(as_in_training(self, table))
        elif is_long_map(rows):
            for span in spans(rows):
                with placing(positions(range(span.start, span.stop))):
                    block = self._rows(copied(rows, span))
                yield block
        else:
            yield self._rows(rows)


class Regressor(MultiOutputMixin, RegressorMixin, Supervised):
    def _targets(self, target: Any, n_rows: int, *, whole: bool = True) -> Floats:
        """Of several outputs, some cells may be missing."""
        require_target(self, target)
        y = check_array(target, ensure_2d=False, input_name="y", **NUMBERS)
        require_target(self, y, n_rows)
        y = without_sentinels(y, sentinels(self.missing_values))
        refuse_values(y, "y", None, gaps=y.ndim == 2 and y.shape[1] > 1)
        if whole:
            refuse_empty(y.reshape(n_rows, -1), getattr(target, "columns", None))
            warn_of_equal_targets(y)
        return y

    def _distribution(self, rows: Rows | Spool, *, noise: bool) -> PredictiveDistribution:
        packed = rows if isinstance(rows, Spool) else np.hstack(rows)
        posterior = self._posterior
        marginals = partial(
            _marginals, self._encoding, posterior.marginals(noise=noise), posterior.scaled
        )
        bounds = getattr(posterior, "bounds", None)
        return PredictiveDistribution(marginals, packed, posterior.y_scaling, bounds)

    def predict(
        self, X: Any, return_std: bool = False, *, noise: bool = True
    ) -> Floats | tuple[Floats, Floats]:
        """The predictive mean, shaped as `y` was, and its standard deviation on request.

        They are those of a new observation; with `noise=False`, those of the function itself.
        """
        parts = [mean_and_std(self._distribution(rows, noise=noise)) for rows in self._blocks(X)]
        mean, std = map(np.concatenate, zip(*parts, strict=True))
        return (mean, std) if return_std else mean

    def predict_dist(self, X: Any, *, noise: bool = True) -> PredictiveDistribution:
        """Each row's distribution of a new observation or, with `noise=False`, of the function."""
        blocks = self._blocks(X)
        first, second = next(blocks), next(blocks, None)
        if second is None:
            return self._distribution(first, noise=noise)
        spool = Spool(0, 2 * first.values.shape[1])
        for rows in chain([first, second], blocks):
            spool.append(np.hstack(rows))
        return self._distribution(spool, noise=noise)


def row_count(table: Table | Floats) -> int:
    return len(table.cells if isinstance(table, Table) else table)


def _name_of(target: Any, *, several: bool) -> Any:
    name = tuple(getattr(target, "columns", ())) if several else getattr(target, "name", None)
    named = name and all(isinstance(part, str) for part in (name if several else [name]))
    return name if named else None


def _marginals(encoding: Encoding, of_scaled: Any, scaled: Any, packed: Floats) -> Block:
    stacked, fills, smoothing = encoding.filled(Rows(*np.split(packed, 2, axis=1)))
    found = of_scaled(scaled(stacked))
    return found if len(stacked) == len(packed) else found.pooled(fills, smoothing, len(stacked))


def _notable(values: Floats, scores: Floats) -> Floats:
    """The rows with the lowest and the highest targets, and others at random. Gaps are filled."""
    order = np.argsort(np.nan_to_num(scores.reshape(len(values), -1)[:, 0]), kind="stable")
    middle = np.random.default_rng(0).permutation(order[_EXTREMES:-_EXTREMES])[:_OTHERS]
    rows = values[np.unique(np.concatenate([order[:_EXTREMES], middle, order[-_EXTREMES:]]))]
    return pd.DataFrame(rows).ffill().bfill().fillna(0).to_numpy(copy=True)
