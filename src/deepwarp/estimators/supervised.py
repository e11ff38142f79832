"""The base of the estimators that predict a target, and their interface to the packages above."""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted

from deepwarp.arrays import Floats, Frame
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.columns.roles import Roles
from deepwarp.data.dataset import Units
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.reader import TableReader, read_table
from deepwarp.data.files.tables import Table
from deepwarp.data.observations import Observations
from deepwarp.data.preprocessing import Checksums, Preprocessor
from deepwarp.data.scaling import is_constant
from deepwarp.data.screening.totals import warn_of_totals
from deepwarp.data.spool import Spool
from deepwarp.data.streams import (
    Chunk,
    FileSample,
    Stream,
    chunk_slices,
    is_long_memmap,
    locate_errors,
    row_locator,
    sample_file,
    take_rows,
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
from deepwarp.estimators.base import Estimator, is_path, model_read_options, validate_inputs
from deepwarp.estimators.roles import at_risk
from deepwarp.exceptions import warn
from deepwarp.persistence.codec import checksum
from deepwarp.persistence.consistency import check_fitted
from deepwarp.persistence.parts import name_on_disk
from deepwarp.predictive.distribution import PredictiveDistribution, mean_and_std
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.posterior import Ensemble

Model = TypeVar("Model", bound="Supervised")


class Supervised(Estimator):
    target_name_: str | tuple[str, ...] | None
    _model: Fitted

    @property
    def columns_(self) -> dict[str, str]:
        encoding = fitted_of(self).encoding
        return dict(zip(encoding.names, map(str, encoding.columns), strict=True))

    def flag_rows(self, X: Frame) -> NDArray[np.object_]:
        """For each row, text that says why its prediction is less sure; empty for most.

        The reasons are a missing cell, an unseen category, a new group, a value outside the
        training range, and values that are each within it but together far from every training row.
        """
        return np.concatenate([self._model.flags(rows) for rows in self._blocks(X)])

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

    def _check_loaded(self) -> None:
        classes = getattr(self, "classes_", None)
        check_fitted(self._model, self.n_features_in_, None if classes is None else len(classes))

    def _blocks(self, rows: Frame) -> Iterator[EncodedRows]:
        """Encode a long file or memmap block by block, and anything else at once."""
        encoding = fitted_of(self).encoding
        if isinstance(rows, EncodedRows):
            yield rows
        elif is_path(rows):
            for table in open_for_model(self, rows, ReadOptions()).blocks():
                yield encode_table(self, table)
        elif is_long_memmap(rows):
            for span in chunk_slices(rows):
                with locate_errors(row_locator(range(span.start, span.stop))):
                    block = encode_rows(self, take_rows(rows, span))
                yield block
        else:
            block = encoding.read(validate_inputs(self, rows, encoding))
            if encoding.gaps is None:
                check_finite(block.values, "X", encoding.names)
            yield block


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
            mean_and_std(self._model.distribution(rows, noise=noise)) for rows in self._blocks(X)
        ]
        mean, std = map(np.concatenate, zip(*moments, strict=True))
        return (mean, std) if return_std else mean

    def predict_dist(self, X: Frame, *, noise: bool = True) -> PredictiveDistribution:
        """Each row's distribution of a new observation or, with `noise=False`, of the function."""
        blocks = self._blocks(X)
        first, second = next(blocks), next(blocks, None)
        if second is None:
            return self._model.distribution(first, noise=noise)
        spool = Spool(0, 2 * first.values.shape[1])
        for rows in chain([first, second], blocks):
            spool.append(np.hstack(rows))
        return self._model.distribution(spool, noise=noise)


def fitted_of(model: Supervised) -> Fitted:
    check_is_fitted(model)
    return model._model


def for_summaries(model: Model, rows: EncodedRows) -> Model:
    """Return the model, or a copy that is quick enough for many rows like these."""
    quick = copy.copy(model)
    quick._model = fitted_of(model).for_summaries(rows.values)
    return quick


def prepare(model: Supervised, stream: Stream) -> Callable[[], None]:
    """Check every row and argument now, and return what trains the model."""
    return model._prepare(stream)


def encode_rows(model: Supervised, X: Frame) -> EncodedRows:
    """Return `X` as the model reads it."""
    return EncodedRows(*map(np.vstack, zip(*model._blocks(X), strict=True)))


def target_names(model: Supervised) -> list[str]:
    """Return the targets' names, or an empty list if the model does not know them."""
    names = model.target_name_ or ()
    return [names] if isinstance(names, str) else list(names)


def output_names(model: Supervised, count: int) -> list[str]:
    """Return the targets' names or, without any, their positions."""
    return target_names(model) or [str(output) for output in range(count)]


def expected_format(model: Supervised, read_options: ReadOptions) -> tuple[ReadOptions, list[str]]:
    """Return the read options of a fitted model, and the columns that it will ask for."""
    read_options = model_read_options(model, read_options, fitted_of(model).encoding)
    names = list(getattr(model, "feature_names_in_", ()))
    if names and model._model.unnamed_width is None and read_options.header is None:
        read_options = read_options._replace(header=all(map(str.isdecimal, names)) or None)
    return read_options, names


def open_for_model(model: Supervised, path: PathLike, read_options: ReadOptions) -> FileSample:
    """Open a file for a fitted model to read."""
    return sample_file(TableReader(path, *expected_format(model, read_options)))


def as_model_table(model: Supervised, X: Frame) -> Table | Floats:
    """Return `X` under the names of the model's columns, with its cells not yet parsed."""
    if is_path(X):
        X = read_table(X, *expected_format(model, ReadOptions()))
    return validate_inputs(
        model, _align_columns(model, X) if isinstance(X, Table) else X, fitted_of(model).encoding
    )


def encode_table(model: Supervised, table: Table, targets: Sequence[str] = ()) -> EncodedRows:
    return encode_rows(model, _align_columns(model, table, targets))


def _align_columns(model: Supervised, table: Table, targets: Sequence[str] = ()) -> Table:
    """Name the inputs of a table or model that has no names, by their position."""
    targets = targets or target_names(model)
    names = table.columns
    width = model._model.unnamed_width
    if not hasattr(model, "feature_names_in_"):
        names = [name for name in names if name not in targets]
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"The model was fitted to {model.n_features_in_} unnamed columns, but "
                f"{table.source} has {len(names)}. Give just those columns, in the same order."
            )
        table = table.renamed(names, model._model.encoding.names)
    elif width is not None and not table.has_header and len(names) != width:
        if len(names) != width - len(targets):
            raise ValueError(
                f"The model was fitted to {width} columns without a header, but {table.source} has "
                f"{len(names)}. Give the same columns in the same order, with the target or not."
            )
        table = table.renamed(names, [str(j) for j in range(1, width + 1) if str(j) not in targets])
    return table


def _target_name(target: Frame) -> str | tuple[str, ...] | None:
    is_frame = hasattr(target, "columns")
    names = tuple(target.columns) if is_frame else (getattr(target, "name", None),)
    if not names or not all(isinstance(name, str) and name for name in names):
        return None
    return names if is_frame else names[0]
