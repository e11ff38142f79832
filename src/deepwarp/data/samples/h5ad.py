"""AnnData's files. Its package is an extra, which is imported only here."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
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
            f"To read {path}, install the AnnData extra: pip install 'deepwarp[anndata]'"
        ) from None
    with path.open("rb"), plain_text():  # opened for the usual message if it cannot be
        try:
            return anndata.read_h5ad(path)
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is no AnnData file ({error}). Write it again.") from None


def write_h5ad(path: Path, adata: Frame) -> None:
    with replacing(path) as file, plain_text():
        adata.write_h5ad(file.name)


@contextmanager
def plain_text() -> Iterator[None]:
    """AnnData 0.12 cannot write text in the form that pandas 3 gives it by default."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*infer_string")
        with pd.option_context("future.infer_string", False):
            yield
