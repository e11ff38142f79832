"""Encoding of categories and dates as numbers for the latent model, and its inverse."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.data.columns.encoding import Encoding, infer_encoding
from deepwarp.data.columns.kinds import Ignored, Numeric
from deepwarp.data.columns.views import View, is_multi_view, map_tables, tables_of
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import (
    Sentinels,
    as_pandas,
    as_table,
    has_feature_names,
    mask_sentinels,
)

# The keys are views, or "" for a single table. A table of numbers has no entry.
Encodings = dict[str, Encoding]


def infer_encodings(data: object, sentinels: Sentinels) -> Encodings:
    encodings = {}
    for name, table in _as_frames(data).items():
        if isinstance(table, pd.DataFrame) and not all(map(types.is_numeric_dtype, table.dtypes)):
            encodings[name] = infer_encoding(as_table(table, _source(name), sentinels))
    return encodings


def encode_tables(data: object, encodings: Encodings, sentinels: Sentinels) -> object:
    """Return `data` as numbers, with NaN in the missing cells."""

    def encode(name: str, table: pd.DataFrame) -> object:
        table = as_pandas(table)
        if name in encodings:
            encoding = encodings[name]
            values = encoding.read(_as_named_table(table, name, encoding, sentinels)).values
            labels = [label for of_column in encoding.labels() for label in of_column]
            return pd.DataFrame(encoding.features(values), getattr(table, "index", None), labels)
        if sentinels and isinstance(table, pd.DataFrame):
            values = mask_sentinels(table.to_numpy(np.float64, na_value=np.nan), sentinels)
            return pd.DataFrame(values, table.index, table.columns)
        return mask_sentinels(np.asarray(table, np.float64), sentinels) if sentinels else table

    return map_tables(encode, data)


def encode_views(spec: object, encodings: Encodings) -> object:
    """Replace each column in the argument `views` by its features."""
    if "" not in encodings or spec is None:
        return spec
    names, labels = encodings[""].names, encodings[""].labels()
    known: dict[object, list[str]] = dict(enumerate(labels)) | dict(zip(names, labels, strict=True))
    if not isinstance(spec, Mapping):
        return {name: known[name] for name in names if known[name]} if spec == "each" else spec
    views = {}
    for view, members in spec.items():
        several = isinstance(members, Iterable) and not isinstance(members, str)
        views[view] = [f for c in (members if several else [members]) for f in known.get(c, [c])]
    return views


def split_by_view(encoding: Encoding, views: Iterable[View]) -> Encodings:
    """Split a single table's encoding by view, since the views may later come as tables."""
    encodings, labels = {}, encoding.labels()
    for view in views:
        members = [j for j in encoding.used if labels[j][0] in (view.labels or ())]
        members.sort(key=lambda j: (view.labels or ()).index(labels[j][0]))
        columns = tuple(encoding.columns[j] for j in members)
        names = [encoding.names[j] for j in members]
        encodings[view.name] = Encoding.of_numbers(names)._replace(
            columns=columns, dialect=encoding.dialect
        )
    return encodings


def decode_tables(answer: object, encodings: Encodings, *, spread: bool) -> object:
    """Convert features back to columns. With `spread`, a column takes its features' largest."""

    def decode(name: str, table: pd.DataFrame) -> pd.DataFrame:
        if (encoding := encodings.get(name)) is None:
            return table
        features, start, columns = np.asarray(table), 0, {}
        for heading, column in zip(encoding.names, encoding.columns, strict=True):
            block = features[:, start : (start := start + len(column.labels(heading)))]
            if not isinstance(column, Ignored):
                columns[heading] = block.max(axis=1) if spread else column.cells(block)
        return pd.DataFrame(columns, getattr(table, "index", None))

    return map_tables(decode, answer)


def restore_observed(
    filled: object, data: object, encodings: Encodings, sentinels: Sentinels
) -> object:
    """Put the observed cells of `data`, and the columns that the model left out, into `filled`."""
    tables, given = _as_frames(filled), _as_frames(data)
    for name in encodings.keys() & given.keys():
        encoding = encodings[name]
        table = _as_named_table(given[name], name, encoding, sentinels)
        rows, whole = encoding.read(table), table.cells.copy()
        if not whole.index.equals(tables[name].index):
            whole = whole.reindex(tables[name].index)
        for j in encoding.used:
            heading = encoding.names[j]
            column, cells = table.find(heading, encoding.names), tables[name][heading]
            if not isinstance(encoding.columns[j], Numeric):
                kept = ~np.isnan(rows.values[:, j]) | rows.unseen[:, j]
                kept = pd.Series(kept, table.cells.index)
                kept = kept if kept.index.equals(whole.index) else kept.reindex(whole.index) == 1
                cells = whole[column].astype(object).where(kept, cells.astype(object))
            whole[column] = cells.infer_objects()
        tables[name] = whole
    return tables if is_multi_view(filled) else tables[""]


def _source(view: str) -> str:
    return f"View {view!r}" if view else "X"


def _as_named_table(
    table: pd.DataFrame, view: str, encoding: Encoding, sentinels: Sentinels
) -> Table:
    if not has_feature_names(table):
        table = pd.DataFrame(table)
        if table.shape[1] != len(encoding.names):
            raise ValueError(
                f"{_source(view)} has {table.shape[1]} columns, but was fitted with "
                f"{len(encoding.names)}. Give the same columns, or a data frame with their names."
            )
        table = table.set_axis(encoding.names, axis=1)
    return as_table(table, _source(view), sentinels)


def _as_frames(data: object) -> dict[str, pd.DataFrame]:
    return {name: as_pandas(table) for name, table in tables_of(data).items()}
