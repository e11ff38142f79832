"""Tables with categories or dates, for the latent model: to columns of numbers and back."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.data.columns.encoding import Encoding, columns_of
from deepwarp.data.columns.kinds import Ignored, Numeric
from deepwarp.data.columns.views import View, by_view
from deepwarp.data.frames import as_pandas, has_names, table_of, without_sentinels

Encodings = dict[str, Encoding]  # by view, or under "" for a single table; none for plain numbers


def encodings_of(data: Any, marks: tuple[Any, ...]) -> Encodings:
    found = {}
    for name, table in _tables(data).items():
        if isinstance(table, pd.DataFrame) and not all(map(types.is_numeric_dtype, table.dtypes)):
            found[name] = columns_of(table_of(table, _source(name), marks))
    return found


def expanded(data: Any, encodings: Encodings, marks: tuple[Any, ...]) -> Any:
    """`data` with numbers alone, and NaN in its gaps."""
    found = {}
    for name, table in _tables(data).items():
        if name in encodings:
            encoding = encodings[name]
            values = encoding.read(_named(table, name, encoding, marks)).values
            labels = [label for own in encoding.labels() for label in own]
            table = pd.DataFrame(encoding.features(values), getattr(table, "index", None), labels)
        elif marks and isinstance(table, pd.DataFrame):
            values = without_sentinels(table.to_numpy(np.float64, na_value=np.nan), marks)
            table = pd.DataFrame(values, table.index, table.columns)
        elif marks:
            table = without_sentinels(np.asarray(table, np.float64), marks)
        found[name] = table
    return found if by_view(data) else found[""]


def expanded_views(spec: Any, encodings: Encodings) -> Any:
    """The argument `views`, with each column standing for its features."""
    if "" not in encodings or spec is None:
        return spec
    names, labels = encodings[""].names, encodings[""].labels()
    known: dict[Any, list[str]] = dict(enumerate(labels)) | dict(zip(names, labels, strict=True))
    if not isinstance(spec, Mapping):
        return {name: known[name] for name in names if known[name]} if spec == "each" else spec
    listed = {
        view: own if isinstance(own, Iterable) and not isinstance(own, str) else [own]
        for view, own in spec.items()
    }
    return {view: [f for c in own for f in known.get(c, [c])] for view, own in listed.items()}


def of_views(encoding: Encoding, views: Iterable[View]) -> Encodings:
    """A single table's encoding cut into its views, which may later come as tables."""
    found, labels = {}, encoding.labels()
    for view in views:
        own = [j for j in encoding.used if labels[j][0] in (view.labels or ())]
        own.sort(key=lambda j: (view.labels or ()).index(labels[j][0]))
        columns = tuple(encoding.columns[j] for j in own)
        names = [encoding.names[j] for j in own]
        found[view.name] = Encoding.of_numbers(names)._replace(columns=columns)
    return found


def contracted(answer: Any, encodings: Encodings, *, spread: bool) -> Any:
    """Features as the columns that they came from. The `spread` of a column is its largest."""
    found = _tables(answer)
    for name in encodings.keys() & found.keys():
        encoding = encodings[name]
        features, start, columns = np.asarray(found[name]), 0, {}
        for own, column in zip(encoding.names, encoding.columns, strict=True):
            block = features[:, start : (start := start + len(column.labels(own)))]
            if not isinstance(column, Ignored):
                columns[own] = block.max(axis=1) if spread else column.cells(block)
        found[name] = pd.DataFrame(columns, getattr(found[name], "index", None))
    return found if by_view(answer) else found[""]


def with_given(filled: Any, data: Any, encodings: Encodings, marks: tuple[Any, ...]) -> Any:
    """`filled` with the cells that were given, and with the columns that the model left out."""
    found, given = _tables(filled), _tables(data)
    for name in encodings.keys() & given.keys():
        encoding = encodings[name]
        table = _named(given[name], name, encoding, marks)
        rows, whole = encoding.read(table), table.cells.copy()
        if not whole.index.equals(found[name].index):
            whole = whole.reindex(found[name].index)
        for j in encoding.used:
            own = encoding.names[j]
            column, cells = table.find(own, encoding.names), found[name][own]
            if not isinstance(encoding.columns[j], Numeric):
                kept = ~np.isnan(rows.values[:, j]) | rows.unseen[:, j]
                kept = pd.Series(kept, table.cells.index)
                kept = kept if kept.index.equals(whole.index) else kept.reindex(whole.index) == 1
                cells = whole[column].astype(object).where(kept, cells.astype(object))
            whole[column] = cells.infer_objects()
        found[name] = whole
    return found if by_view(filled) else found[""]


def _tables(data: Any) -> dict[str, Any]:
    return {name: as_pandas(t) for name, t in (data if by_view(data) else {"": data}).items()}


def _source(view: str) -> str:
    return f"View {view!r}" if view else "X"


def _named(table: Any, view: str, encoding: Encoding, marks: tuple[Any, ...]) -> Any:
    if not has_names(table):
        table = pd.DataFrame(table)
        if table.shape[1] != len(encoding.names):
            raise ValueError(
                f"{_source(view)} has {table.shape[1]} columns, but was fitted with "
                f"{len(encoding.names)}. Give the same columns, or a data frame with their names."
            )
        table = table.set_axis(encoding.names, axis=1)
    return table_of(table, _source(view), marks)
