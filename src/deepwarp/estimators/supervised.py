"""The base of the estimators that predict a target, and their interface to the packages above."""

import copy
from collections.abc import Callable
from itertools import chain
from typing import TypeVar

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array

from deepwarp.arrays import Floats, Frame
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.columns.roles import Roles
from deepwarp.data.dataset import Units
from deepwarp.data.files.tables import Table
from deepwarp.data.observations import Observations
from deepwarp.data.preprocessing import Checksums, Preprocessor
from deepwarp.data.scaling import is_constant
from deepwarp.data.screening.totals import warn_of_totals
from deepwarp.data.spool import Spool
from deepwarp.data.streams import (
    Chunk,
    Stream,
)
from deepwarp.data.validation import (
    FLOAT_ARRAY,
    as_pandas,
    as_sentinels,
    check_finite,
    check_no_empty_columns,
    in_seconds,
    mask_sentinels,
    require_target,
    warn_of_sentinels,
)
from deepwarp.estimators.base import Estimator
from deepwarp.estimators.roles import at_risk
from deepwarp.estimators.trained import Trained, fitted_of, target_names, validate_inputs
from deepwarp.exceptions import warn
from deepwarp.persistence.codec import checksum
from deepwarp.persistence.parts import name_on_disk
from deepwarp.predictive.distribution import PredictiveDistribution, mean_and_std
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.posterior import Ensemble

Model = TypeVar("Model", bound="Supervised")


class Supervised(Trained, Estimator):
    @property
    def columns_(self) -> dict[str, str]:
        encoding = fitted_of(self).encoding
        return dict(zip(encoding.names, map(str, encoding.columns), strict=True))

    def _prepare(self, stream: Stream) -> Callable[[], None]:
        """Make every check that comes before training, and return a function that trains."""
        raise NotImplementedError

    def _targets(self, chunk: Chunk, n_rows: int, *, first: bool) -> Observations:
        """Validate a chunk's targets.

        The `first` chunk is the sample that the fit is planned on.
        """
        raise NotImplementedError

    def _scores(self, targets: Observations) -> Floats:
        """Return numbers that order the targets, for the target encoding of categories."""
        return targets.y

    def _roles(
        self, table: Table | Floats, targets: Observations, stream: Stream
    ) -> tuple[Table | Floats, Roles]:
        """Return the columns with a role, and the rows as a table if there are any."""
        return table, Roles()

    def _is_censored(self, targets: Observations) -> bool:
        """Whether any target is censored by itself, and not by a bound on all of them."""
        return False

    def _preprocess(
        self,
        stream: Stream,
        checksums: Checksums | None,
        like: Encoding | None = None,
        *,
        numbered: bool = False,
    ) -> Preprocessor:
        """Validate the stream's sample, and fit the encoding to it."""
        table, target = validate_inputs(self, stream.sample.x), as_pandas(stream.sample.y)
        table = table.with_more_levels() if numbered and isinstance(table, Table) else table
        n_rows = len(table.cells if isinstance(table, Table) else table)
        self.target_name_ = _target_name(target)
        targets = self._targets(stream.sample._replace(y=target), n_rows, first=True)
        if not targets.weights.any():
            raise ValueError("Every sample_weight is zero. Give some row a weight above zero.")
        warn_of_sentinels(target_names(self) or ["y"] * targets.y.shape[1], targets.y)
        # The reader has already dropped a file's totals.
        if isinstance(table, Table) and stream.dialect is None:
            warn_of_totals(table, targets.y)
        table, roles = self._roles(table, targets, stream)
        if roles.exposure is not None and isinstance(table, Table):
            targets = at_risk(table, roles.exposure, targets)
        options = {"numbered": numbered, "is_censored": self._is_censored(targets)}
        scores = self._scores(targets)
        preprocessor = Preprocessor(
            table, targets, scores, checksums, like, stream, roles=roles, **options
        )
        encoding = preprocessor.encoding
        for name, column in zip(encoding.names, encoding.columns, strict=True):
            if checksums is not None and not isinstance(column, Numeric):
                kind = [name_on_disk(type(column)), *column.labels(name)]
                checksums.parts[f"the kind of {name!r}"] = checksum(kind)
        return preprocessor

    def _set_model(
        self, preprocessor: Preprocessor, units: Units, posterior: Ensemble, stream: Stream
    ) -> None:
        rows, hashes = preprocessor.representative_rows, preprocessor.fingerprints
        self._model = Fitted(
            preprocessor.encoding,
            units,
            posterior,
            rows,
            hashes,
            stream.unnamed_width,
            stream.event,
            preprocessor.training_sample,
        )


class Regressor(MultiOutputMixin, RegressorMixin, Supervised):
    def _validate_target(self, target: Frame, n_rows: int, *, first: bool) -> Floats:
        """Return the target as (rows, outputs). Of several outputs, some cells may be missing."""
        require_target(self, target)
        y = check_array(
            in_seconds(as_pandas(target)), ensure_2d=False, input_name="y", **FLOAT_ARRAY
        )
        require_target(self, y, n_rows)
        y = mask_sentinels(y, as_sentinels(self.missing_values))
        check_finite(y, "y", None, allow_nan=y.ndim == 2 and y.shape[1] > 1)
        y = y.reshape(n_rows, -1)
        if first:
            check_no_empty_columns(y, getattr(target, "columns", None))
        if first and is_constant(y).any():
            warn(
                "Every row has the same target, so nothing shows how much it varies, and the "
                "intervals are a guess. Give rows with other results."
            )
        return y

    def predict(
        self, X: Frame, return_std: bool = False, *, noise: bool = True
    ) -> Floats | tuple[Floats, Floats]:
        """The predictive mean, shaped as `y` was, and its standard deviation on request.

        They are those of a new observation; with `noise=False`, those of the function itself.
        """
        moments = [
            mean_and_std(self._model.distribution(rows, noise=noise, verbose=self.verbose))
            for rows in self._blocks(X)
        ]
        mean, std = map(np.concatenate, zip(*moments, strict=True))
        return (mean, std) if return_std else mean

    def predict_dist(self, X: Frame, *, noise: bool = True) -> PredictiveDistribution:
        """Each row's distribution of a new observation or, with `noise=False`, of the function."""
        blocks = self._blocks(X)
        first, second = next(blocks), next(blocks, None)
        if second is None:
            return self._model.distribution(first, noise=noise, verbose=self.verbose)
        spool = Spool(0, 2 * first.values.shape[1])
        for rows in chain([first, second], blocks):
            spool.append(np.hstack(rows))
        return self._model.distribution(spool, noise=noise, verbose=self.verbose)


def for_summaries(model: Model, rows: EncodedRows) -> Model:
    """Return the model, or a copy that is quick enough for many rows like these."""
    quick = copy.copy(model)
    quick._model = fitted_of(model).for_summaries(rows.values)
    return quick


def prepare(model: Supervised, stream: Stream) -> Callable[[], None]:
    """Check every row and argument now, and return what trains the model."""
    return model._prepare(stream)


def _target_name(target: Frame) -> str | tuple[str, ...] | None:
    is_frame = hasattr(target, "columns")
    names = tuple(target.columns) if is_frame else (getattr(target, "name", None),)
    if not names or not all(isinstance(name, str) and name for name in names):
        return None
    return names if is_frame else names[0]
