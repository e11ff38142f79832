"""How a fitted model reads new rows. It needs no scikit-learn, which is slow to import."""

import os
from collections.abc import Iterator, Sequence
from typing import ClassVar, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from deepwarp.arrays import Floats, Frame
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.typed_rows import read_typed
from deepwarp.data.files.dialect import LEGACY_DIALECT, ReadOptions
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.reader import TableReader, read_table
from deepwarp.data.files.tables import Table
from deepwarp.data.streams import (
    FileSample,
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
    as_table,
    check_finite,
    has_feature_names,
    mask_sentinels,
)
from deepwarp.persistence.consistency import check_fitted
from deepwarp.persistence.errors import explain_load_errors
from deepwarp.persistence.model_file import read_model
from deepwarp.predictive.fitted import Fitted


class Reads(Protocol):
    missing_values: object


class Trained:
    """A fitted regressor or classifier, without the means to fit it again."""

    _name_on_disk: ClassVar[str]
    missing_values: object
    n_features_in_: int
    target_name_: str | tuple[str, ...] | None
    _model: Fitted

    def flag_rows(self, X: Frame) -> NDArray[np.object_]:
        """For each row, text that says why its prediction is less sure; empty for most.

        The reasons are a missing cell, an unseen category, a new group, a value outside the
        training range, and values that are each within it but together far from every training row.
        """
        return np.concatenate([self._model.flags(rows) for rows in self._blocks(X)])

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
        elif (typed := self._read_typed(rows)) is not None:
            yield typed
        else:
            block = encoding.read(validate_inputs(self, rows, encoding))
            if encoding.gaps is None:
                check_finite(block.values, "X", encoding.names)
            yield block

    def _read_typed(self, rows: Frame) -> EncodedRows | None:
        is_named = hasattr(self, "feature_names_in_")
        is_usual = self.missing_values is None and self._model.encoding.gaps is not None
        return read_typed(self._model.encoding, rows, by_name=is_named) if is_usual else None


def load_trained(path: PathLike) -> Trained:
    """Open a model for its predictions alone."""
    name, attributes, _ = read_model(path, ())
    if "_model" not in attributes:
        raise ValueError(f"{path} holds an embedding, which is for `deepwarp embed`.")
    vars(model := Trained()).update({"missing_values": None} | attributes, _name_on_disk=name)
    with explain_load_errors(path):
        model._check_loaded()
    return model


def estimator_name(model: Trained) -> str:
    return model._name_on_disk


def fitted_of(model: Trained) -> Fitted:
    if not hasattr(model, "_model"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(model)
    return model._model


def encode_rows(model: Trained, X: Frame) -> EncodedRows:
    """Return `X` as the model reads it."""
    return EncodedRows(*map(np.vstack, zip(*model._blocks(X), strict=True)))


def target_names(model: Trained) -> list[str]:
    """Return the targets' names, or an empty list if the model does not know them."""
    names = model.target_name_ or ()
    return [names] if isinstance(names, str) else list(names)


def output_names(model: Trained, count: int) -> list[str]:
    """Return the targets' names or, without any, their positions."""
    return target_names(model) or [str(output) for output in range(count)]


def expected_format(model: Trained, read_options: ReadOptions) -> tuple[ReadOptions, list[str]]:
    """Return the read options of a fitted model, and the columns that it will ask for."""
    read_options = model_read_options(model, read_options, fitted_of(model).encoding)
    names = list(getattr(model, "feature_names_in_", ()))
    if names and model._model.unnamed_width is None and read_options.header is None:
        read_options = read_options._replace(header=all(map(str.isdecimal, names)) or None)
    return read_options, names


def open_for_model(model: Trained, path: PathLike, read_options: ReadOptions) -> FileSample:
    """Open a file for a fitted model to read."""
    return sample_file(TableReader(path, *expected_format(model, read_options)))


def as_model_table(model: Trained, X: Frame) -> Table | Floats:
    """Return `X` under the names of the model's columns, with its cells not yet parsed."""
    if is_path(X):
        X = read_table(X, *expected_format(model, ReadOptions()))
    return validate_inputs(
        model, _align_columns(model, X) if isinstance(X, Table) else X, fitted_of(model).encoding
    )


def encode_table(model: Trained, table: Table, targets: Sequence[str] = ()) -> EncodedRows:
    return encode_rows(model, _align_columns(model, table, targets))


def _align_columns(model: Trained, table: Table, targets: Sequence[str] = ()) -> Table:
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


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def model_read_options(
    estimator: Reads, read_options: ReadOptions, known: Encoding | None
) -> ReadOptions:
    """Add the model's missing values, and the `known` dialect to settle any doubt."""
    missing = read_options.missing + as_sentinels(estimator.missing_values)
    fallback = read_options.fallback if known is None else known.dialect or LEGACY_DIALECT
    return read_options._replace(missing=missing, fallback=fallback)


def validate_inputs(estimator: Reads, rows: Frame, known: Encoding | None = None) -> Table | Floats:
    """Validate rows to fit to or, with the encoding `known`, rows to predict for.

    Feature names and counts follow scikit-learn's rules.
    """
    sentinels = as_sentinels(estimator.missing_values)
    if isinstance(rows, Table):
        return rows.with_options(sentinels)
    from sklearn.utils.validation import validate_data

    rows = as_pandas(rows)
    if isinstance(rows, list | tuple | np.ndarray) and np.asarray(rows).dtype.kind in "OU":
        rows = pd.DataFrame(np.asarray(rows, object)) if np.ndim(rows) == 2 else rows
    by_name = has_feature_names(rows) and (
        known is None
        or hasattr(estimator, "feature_names_in_")
        or {known.names[j] for j in known.used} <= {*rows.columns}  # `suggest` gives such names.
    )
    if isinstance(rows, pd.DataFrame) and not rows.empty:
        if known is None or not by_name:
            validate_data(estimator, rows, reset=known is None, skip_check_array=True)
        if known is not None and not by_name:
            rows = rows.set_axis(known.names, axis=1)
        return as_table(rows, "X", sentinels)
    values = validate_data(estimator, rows, reset=known is None, **FLOAT_ARRAY)
    check_finite(values, "X", None, allow_nan=True)
    if known is None or known.is_plain:
        return mask_sentinels(values, sentinels)
    return as_table(pd.DataFrame(values, columns=known.names), "X", sentinels)
