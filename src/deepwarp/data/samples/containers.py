"""Sparse matrices and AnnData objects, as the dense tables that the latent model reads."""

import sys
from collections.abc import Mapping

import pandas as pd
from scipy.sparse import issparse

from deepwarp.arrays import Frame
from deepwarp.data.columns.views import by_view
from deepwarp.runtime import memory

_COPIES = 12  # of the dense table, which a fit holds at its peak


def is_annotated(table: object) -> bool:
    """Whoever has an AnnData object has imported its package."""
    return isinstance(table, getattr(sys.modules.get("anndata"), "AnnData", ()))


def tables_of(data: Frame) -> Mapping[str, Frame]:
    """By view, or under "" for a single table."""
    return data if by_view(data) else {"": data}


def dense(data: Frame) -> Frame:
    tables = {name: _dense(table) for name, table in tables_of(data).items()}
    return tables if by_view(data) else tables[""]


def _dense(table: Frame) -> Frame:
    types = set(table.dtypes) if isinstance(table, pd.DataFrame) else ()
    thin = {kind for kind in types if isinstance(kind, pd.SparseDtype)}
    if not (thin or issparse(table) or is_annotated(table)):
        return table
    n_rows, n_columns = table.shape
    need = memory.Requirement(8 * _COPIES * n_rows * n_columns, "Keep the most variable columns")
    memory.require([need], what=f"{n_rows:,} rows by {n_columns:,} columns need")
    if thin:
        return table.astype(
            {name: kind.subtype for name, kind in table.dtypes.items() if kind in thin}
        )
    if issparse(table):
        return table.toarray()
    if table.X is None:
        raise ValueError("The AnnData object has no X. Put the layer to learn from there.")
    if table.var_names.has_duplicates:
        name = table.var_names[table.var_names.duplicated()][0]
        raise ValueError(
            f"The AnnData object has the variable {name!r} twice. Call its "
            "var_names_make_unique() first."
        )
    return (table.to_memory() if table.isbacked else table).to_df()
