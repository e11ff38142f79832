"""Sparse matrices and AnnData objects as dense tables, and AnnData's files.

anndata is an optional dependency, which is imported only here.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import pandas as pd
from scipy.sparse import issparse

from deepwarp.arrays import Frame
from deepwarp.data.columns.views import map_tables
from deepwarp.data.files.paths import replacing
from deepwarp.runtime import memory

_PEAK_COPIES = 12  # A fit holds up to this many copies of the dense table.


def is_anndata(table: object) -> bool:
    """Test without an import, since whoever has an AnnData object has imported anndata."""
    return isinstance(table, getattr(sys.modules.get("anndata"), "AnnData", ()))


def densify(data: Frame) -> Frame:
    return map_tables(lambda _, table: _densify_table(table), data)


def _densify_table(table: Frame) -> Frame:
    types = set(table.dtypes) if isinstance(table, pd.DataFrame) else ()
    sparse_types = {kind for kind in types if isinstance(kind, pd.SparseDtype)}
    if not (sparse_types or issparse(table) or is_anndata(table)):
        return table
    n_rows, n_columns = table.shape
    need = memory.Requirement(
        8 * _PEAK_COPIES * n_rows * n_columns, "Keep the most variable columns"
    )
    memory.require([need], what=f"{n_rows:,} rows by {n_columns:,} columns need")
    if sparse_types:
        return table.astype(
            {name: kind.subtype for name, kind in table.dtypes.items() if kind in sparse_types}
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


def is_h5ad(path: Path) -> bool:
    return path.suffix.lower() == ".h5ad"


def read_h5ad(path: Path) -> Frame:
    try:
        anndata = import_module("anndata")
    except ImportError:
        raise ValueError(
            f"To read {path}, install the AnnData extra. In your clone of deepwarp, run: "
            "pip install '.[anndata]'"
        ) from None
    with path.open("rb"):  # This gives the usual error if the file cannot be opened.
        try:
            return anndata.read_h5ad(path)
        except MemoryError:
            raise
        except Exception as error:  # h5py and anndata raise many kinds of error.
            raise ValueError(
                f"{path} is no AnnData file that the installed anndata can read ({error}). Write "
                "it again, or upgrade anndata."
            ) from None


def write_h5ad(path: Path, adata: Frame) -> None:
    anndata, h5py = import_module("anndata"), import_module("h5py")
    with (
        replacing(path) as file,
        h5py.File(file, "w") as store,
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        import_module("anndata.experimental").write_dispatched(store, "/", adata, _write_element)


def _write_element(
    write: Callable[..., None], store: object, key: str, element: object, **options: object
) -> None:
    """Convert text first, since AnnData 0.12 cannot write the string type of pandas 3."""
    if isinstance(element, pd.DataFrame):
        labels = _python_strings(element.index.to_series())
        index = pd.Index(labels, labels.dtype, name=element.index.name)
        columns = {name: _python_strings(cells).set_axis(index) for name, cells in element.items()}
        element = pd.DataFrame(columns, index)
    write(store, key, element, dataset_kwargs=options["dataset_kwargs"])


def _python_strings(cells: pd.Series) -> pd.Series:
    """Convert text to Python strings, which every version of anndata reads and writes."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = _python_strings(cells.cat.categories.to_series())
        dtype = pd.CategoricalDtype(pd.Index(levels, levels.dtype), cells.cat.ordered)
        return pd.Series(pd.Categorical.from_codes(cells.cat.codes, dtype=dtype))
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.astype(pd.StringDtype("python") if cells.hasnans else object)
    return cells
