"""`X` as a table, be it an array, a frame or a file, held to scikit-learn's rules on names."""

import os
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from deepwarp.arguments import is_auto
from deepwarp.arrays import Floats, Frame
from deepwarp.data.checks import NUMBERS, refuse_values
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Ignored
from deepwarp.data.files.dialect import UNRECORDED, ReadOptions
from deepwarp.data.files.sources import Source
from deepwarp.data.files.tables import Table
from deepwarp.data.frames import as_pandas, has_names, sentinels, table_of, without_sentinels
from deepwarp.data.from_files import Roles, training_file
from deepwarp.data.streams import Part, Stream
from deepwarp.estimators.running import Estimator
from deepwarp.persistence.checkpoints import is_of_format_1


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def remembering(estimator: Estimator, reading: ReadOptions, known: Encoding | None) -> ReadOptions:
    """What marked a gap in training still does, and the `known` dialect settles any doubt."""
    missing = reading.missing + sentinels(estimator.missing_values)
    usual = reading.usual if known is None else known.dialect or UNRECORDED
    return reading._replace(missing=missing, usual=usual)


def taken(estimator: Estimator, rows: Frame, known: Encoding | None = None) -> Table | Floats:
    """Rows to fit to or, with the encoding `known`, to predict for."""
    marks = sentinels(estimator.missing_values)
    if isinstance(rows, Table):
        return rows.told(marks)
    rows = as_pandas(rows)
    if isinstance(rows, list | tuple | np.ndarray) and np.asarray(rows).dtype.kind in "OU":
        rows = pd.DataFrame(np.asarray(rows, object)) if np.ndim(rows) == 2 else rows
    by_name = has_names(rows) and (
        known is None
        or hasattr(estimator, "feature_names_in_")
        or {known.names[j] for j in known.used} <= {*rows.columns}  # as `suggest` names them
    )
    if isinstance(rows, pd.DataFrame) and not rows.empty:
        if known is None or not by_name:
            validate_data(estimator, rows, reset=known is None, skip_check_array=True)
        if known is not None and not by_name:
            rows = rows.set_axis(known.names, axis=1)
        return table_of(rows, "X", marks)
    values = validate_data(estimator, rows, reset=known is None, **NUMBERS)
    refuse_values(values, "X", None, gaps=True)
    if known is None or known.is_plain:
        return without_sentinels(values, marks)
    return table_of(pd.DataFrame(values, columns=known.names), "X", marks)


def path_stream(estimator: Estimator, whole: Part, known: Encoding | None) -> Stream:
    """For `fit(path, "target")`. Every column that is not spoken for is an input."""
    path, target, weights, noise, _ = whole
    names = [target] if isinstance(target, str) else target
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise ValueError("With a file for X, y names its target column: fit('runs.csv', 'yield').")
    noises = noise.values() if isinstance(noise, Mapping) else [noise]
    if not isinstance(weights, str | None) or any(map(np.ndim, noises)):
        raise ValueError(
            "With a file for X, sample_weight names a column, and noise is one number or a column."
        )
    source = Source(path, remembering(estimator, ReadOptions(), known), names)
    find, in_column = source.head.find, isinstance(noise, str) and not is_auto(noise)
    targets = list(map(find, names))
    weights = weights and find(weights)
    column = find(noise) if in_column else None
    # A column without a name is a data frame's index.
    inputs = [name for name in source.head.columns if name not in (*targets, weights, column, "")]
    old = is_of_format_1(getattr(estimator, "checkpoint", None))
    roles = Roles(targets, inputs, weights=weights, noise=column, known=noise, finds_levels=not old)
    _, survey, stream, aside = training_file(
        source, roles, None if is_classifier(estimator) else "number"
    )
    if aside:
        warnings.warn(f"{aside} row(s) without a target were set aside.", stacklevel=1)
    y = stream.sample.y
    if is_classifier(estimator) and y.ndim == 1 and y.dtype.kind == "f" and not (y % 1).any():
        y = y.astype(np.int64)
    # The columns that are left out keep their places, so that an array of all of them fits.
    left_out = {name: c.reason for name, c in survey.columns.items() if isinstance(c, Ignored)}
    sample = stream.sample._replace(x=survey.x.reindex(columns=inputs), y=y)
    return stream._replace(sample=sample, left_out=left_out)
