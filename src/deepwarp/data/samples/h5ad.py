"""AnnData's files. Its package is an extra, which is imported only here."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import pandas as pd

from deepwarp.arrays import Frame
from deepwarp.data.files.paths import replacing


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
    with path.open("rb"):  # for the usual message if it cannot be opened
        try:
            return anndata.read_h5ad(path)
        except MemoryError:
            raise
        except Exception as error:  # of many kinds, from h5py and from anndata's own registry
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
    """AnnData 0.12 cannot write text in the form that pandas 3 gives it."""
    if isinstance(element, pd.DataFrame):
        labels = _plain(element.index.to_series())
        index = pd.Index(labels, labels.dtype, name=element.index.name)
        columns = {name: _plain(cells).set_axis(index) for name, cells in element.items()}
        element = pd.DataFrame(columns, index)
    write(store, key, element, dataset_kwargs=options["dataset_kwargs"])


def _plain(cells: pd.Series) -> pd.Series:
    """Text as Python's own strings, which every version of anndata reads and writes."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = _plain(cells.cat.categories.to_series())
        dtype = pd.CategoricalDtype(pd.Index(levels, levels.dtype), cells.cat.ordered)
        return pd.Series(pd.Categorical.from_codes(cells.cat.codes, dtype=dtype))
    if isinstance(cells.dtype, pd.StringDtype):
        return cells.astype(pd.StringDtype("python") if cells.hasnans else object)
    return cells
