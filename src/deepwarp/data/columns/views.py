"""Views of a multi-view table: from what the user gives to one array, and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeGuard

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array

from deepwarp.arguments import look_up
from deepwarp.arrays import Floats, Frame, Indices, Ints
from deepwarp.data.scaling import Scaling
from deepwarp.data.validation import (
    FLOAT_ARRAY,
    abridged,
    check_finite,
    check_no_empty_columns,
    validate_array,
)
from deepwarp.exceptions import warn

Names = Sequence[str] | np.ndarray | None  # a table's column names, if it has any

_INTEGERS = (int, np.integer)
# A column that varies by less than this share of its view's typical spread holds only rounding
# errors.
_ROUNDING = 1e-11


class View(NamedTuple):
    name: str
    columns: Indices  # positions in the table
    labels: tuple[str, ...] | None  # the names that its columns have in a table of their own


def is_multi_view(data: object) -> TypeGuard[Mapping[str, object]]:
    """Return whether `data` maps views to tables. SciPy's dok_matrix is a dict too, but is not."""
    return isinstance(data, Mapping) and not issparse(data)


def tables_of(data: Frame) -> Mapping[str, Frame]:
    """Return the tables by view, or a single table under the empty name."""
    return data if is_multi_view(data) else {"": data}


def map_tables(function: Callable[[str, Frame], object], data: Frame) -> Frame:
    """Apply `function` to each view's name and table, and keep the structure of `data`."""
    tables = {name: function(name, table) for name, table in tables_of(data).items()}
    return tables if is_multi_view(data) else tables[""]


def training_table(
    estimator: BaseEstimator, data: object, spec: object
) -> tuple[Floats, list[View], pd.Index | None]:
    """Return all columns side by side, the views among them, and the row labels if any."""
    if not is_multi_view(data):
        values = validate_array(estimator, data, reset=True)
        names = getattr(estimator, "feature_names_in_", None)
        return values, resolve_views(spec, values.shape[1], names), getattr(data, "index", None)
    if spec is not None:
        raise ValueError("Give either a table for each view or the argument views, not both.")
    if not data or not all(isinstance(name, str) for name in data):
        raise ValueError("Name each view with text, as in {'rna': table1, 'protein': table2}.")
    tables, index = _align(data)
    ends = np.cumsum([table.shape[1] for table in tables.values()])
    views = [
        View(name, np.arange(end - table.shape[1], end), _labels(data[name]))
        for (name, table), end in zip(tables.items(), ends, strict=True)
    ]
    estimator.n_features_in_ = int(ends[-1])
    vars(estimator).pop("feature_names_in_", None)
    if all(view.labels for view in views):
        names = [f"{view.name}:{label}" for view in views for label in view.labels or ()]
        estimator.feature_names_in_ = np.array(names, dtype=object)
    return np.hstack(list(tables.values())), views, index


def new_table(
    estimator: BaseEstimator, data: object, views: Sequence[View]
) -> tuple[Floats, pd.Index | None]:
    """Return new rows in the training layout, and their labels. An absent view is missing."""
    if not is_multi_view(data):
        return validate_array(estimator, data, reset=False), getattr(data, "index", None)
    if not data:
        raise ValueError("Give a table for at least one view.")
    chosen = {name: view_named(views, name) for name in data}
    tables, index = _align(
        {name: _reorder_columns(data[name], view) for name, view in chosen.items()}
    )
    values = np.full((len(next(iter(tables.values()))), sum(len(v.columns) for v in views)), np.nan)
    for name, view in chosen.items():
        if tables[name].shape[1] != len(view.columns):
            raise ValueError(
                f"View {name!r} was fitted with {len(view.columns)} columns, but now has "
                f"{tables[name].shape[1]}. Give the same columns, with NaN where there is no value."
            )
        values[:, view.columns] = tables[name]
    return values, index


def wrap_like(
    data: object, values: Floats, views: Sequence[View], index: pd.Index | None
) -> object:
    """Return `values` in the kind of container that `data` came in."""
    if isinstance(data, pd.DataFrame):
        return pd.DataFrame(values, data.index, data.columns)
    if not is_multi_view(data):
        return values
    if index is None:
        return {view.name: values[:, view.columns] for view in views}
    return {view.name: pd.DataFrame(values[:, view.columns], index, view.labels) for view in views}


def view_named(views: Sequence[View], name: object) -> View:
    known = {view.name: view for view in views}
    return known[str(name)] if name in known else look_up(str(name), known, "view")


def resolve_views(spec: object, n_columns: int, names: Names) -> list[View]:
    """Return the views that the argument `views` asks for. They must cover each column once."""
    labels = [str(c) for c in (range(n_columns) if names is None else names)]
    if spec is None:
        spec = {"all": range(n_columns)}
    elif isinstance(spec, str) and spec == "each":
        spec = {label: [position] for position, label in enumerate(labels)}
    if not isinstance(spec, Mapping) or not spec:
        raise ValueError(
            "views must be None, 'each', or a dict from a view's name to its columns, such as "
            f"{{'a': range(0, 5), 'b': range(5, 8)}}; got {spec!r}."
        )
    places = {} if names is None else {name: i for i, name in enumerate(names)}
    views, owners = [], dict[int, str]()
    for name, members in spec.items():
        columns = _positions(str(name), members, n_columns, places)
        for column in columns:
            if column in owners:
                raise ValueError(
                    f"Column {labels[column]} is listed in view {owners[column]!r} and again in "
                    f"view {name!r}. Each column belongs to one view."
                )
            owners[column] = name
        headings = None if names is None else tuple(labels[c] for c in columns)
        views.append(View(str(name), np.array(columns), headings))
    if left := [labels[c] for c in range(n_columns) if c not in owners]:
        raise ValueError(
            f"{len(left)} column(s) are in no view: {abridged(left)}. Add them to a view, or drop "
            "them from the table."
        )
    return views


def view_scaling(
    values: Floats, views: Sequence[View], scale: str, names: Names, counted: Sequence[str] = ()
) -> tuple[Scaling, list[Ints]]:
    """Scale each view to a mean variance of 1, and find its columns that are not constant.

    The columns of `counted` views share one scale, since the logarithm has already stabilised their
    variance.
    """
    by_column = look_up(str(scale), {"column": True, "view": False}, "scale")
    labels = np.arange(values.shape[1]) if names is None else np.asarray(names)
    check_no_empty_columns(values, names)
    centre, spread = Scaling.of(values, if_constant=0.0)
    scales, varying = np.ones_like(spread), []
    for view in views:
        std = spread[view.columns]
        if not std.any():
            raise ValueError(
                f"Every column of view {view.name!r} is constant over the {len(values)} sample(s), "
                "so there is nothing to learn from it. Drop it, or give more rows."
            )
        kept = std > _ROUNDING * np.median(std[std > 0])
        if (faint := view.columns[~kept & (std > 0)]).size:
            warn(
                f"Taken as constant, since they vary by under {_ROUNDING:g} of the other columns' "
                f"spread: {abridged(labels[faint])}. If that is only their unit, rescale them."
            )
        overall = std.max() * np.sqrt(np.mean((std[kept] / std.max()) ** 2))
        scales[view.columns[kept]] = (
            std[kept] if by_column and view.name not in counted else overall
        )
        varying.append(view.columns[kept])
    return Scaling(centre, scales), varying


def _positions(view: str, members: object, n_columns: int, places: dict[str, int]) -> list[int]:
    listed = [members] if isinstance(members, str) or not isinstance(members, Iterable) else members
    columns = []
    for member in listed:
        column = places.get(member, member) if isinstance(member, str) else member
        if type(column) is bool or not isinstance(column, _INTEGERS) or not 0 <= column < n_columns:
            raise ValueError(
                f"View {view!r} lists {column!r}, which is no column. Give positions from 0 to "
                f"{n_columns - 1} or, for a data frame, names of its columns."
            )
        columns.append(int(column))
    if not columns:
        raise ValueError(f"View {view!r} has no columns. Give it some, or leave it out.")
    return columns


def _align(data: Mapping[str, pd.DataFrame]) -> tuple[dict[str, Floats], pd.Index | None]:
    """Join data frames on their index, and any other tables row by row."""
    frames = [table for table in data.values() if isinstance(table, pd.DataFrame)]
    index = frames[0].index if len(frames) == len(data) else None
    lengths = {name: len(table) for name, table in data.items()}
    unlabelled = index is None or all(isinstance(f.index, pd.RangeIndex) for f in frames)
    if unlabelled and len(set(lengths.values())) > 1:
        raise ValueError(
            f"The views have different numbers of rows, {lengths}, and no sample ids. Give data "
            "frames whose index is the id, or fill an absent sample's row with NaN."
        )
    if index is not None and not all(frame.index.equals(index) for frame in frames):
        for name, frame in data.items():
            if frame.index.has_duplicates:
                repeated = frame.index[frame.index.duplicated()][0]
                raise ValueError(f"View {name!r} has sample {repeated!r} twice. Keep one row.")
            if not any(frame.index.isin(f.index).any() for f in frames if f is not frame):
                warn(
                    f"View {name!r} shares no sample id with another view. Check that the ids "
                    "are written the same way."
                )
        index = index.append([frame.index for frame in frames[1:]]).unique()
        data = {name: frame.reindex(index) for name, frame in data.items()}
    tables = {}
    for name, table in data.items():
        tables[name] = check_array(table, **FLOAT_ARRAY)
        check_finite(tables[name], f"View {name!r}", _labels(table), allow_nan=True)
    return tables, index


def _reorder_columns(table: pd.DataFrame, view: View) -> pd.DataFrame:
    if view.labels is None or _labels(table) is None:
        return table
    if absent := [label for label in view.labels if label not in table.columns]:
        raise ValueError(
            f"View {view.name!r} lacks the column(s) {abridged(absent)}. Add them, with NaN if "
            "they were not measured."
        )
    return table[list(view.labels)]


def _labels(table: object) -> tuple[str, ...] | None:
    columns = tuple(getattr(table, "columns", ()))
    return columns if columns and all(isinstance(c, str) for c in columns) else None
