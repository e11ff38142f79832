"""AnnData's files. Its package is an extra, which is imported only here."""

from importlib import import_module
from pathlib import Path

from deepwarp.arrays import Frame
from deepwarp.data.files.paths import replacing


def is_h5ad(path: Path) -> bool:
    return path.suffix.lower() == ".h5ad"


def read_h5ad(path: Path) -> Frame:
    try:
        anndata = import_module("anndata")
    except ImportError:
        raise ValueError(
            f"To read {path}, install the AnnData extra: pip install 'deepwarp[anndata]'"
        ) from None
    with path.open("rb"):  # for the usual message if it cannot be opened
        try:
            return anndata.read_h5ad(path)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is no AnnData file ({error}). Write it again.") from None


def write_h5ad(path: Path, adata: Frame) -> None:
    # pandas 3 holds all text in a form that AnnData writes only on request.
    allowing = import_module("anndata").settings.override(allow_write_nullable_strings=True)
    with allowing, replacing(path) as file:
        adata.write_h5ad(file.name)
