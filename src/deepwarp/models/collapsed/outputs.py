"""A view's cells, laid out for the bound."""

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.models.collapsed.mapping import Sheet, Sheets

_ROW_STEP = 32  # shapes are rounded up, so that similar tables share their compiled programs
_COLUMN_STEP = 16
_MOST_SETS = 256  # each has its own M x M matrices


def padded_rows(n_rows: int) -> tuple[Ints, Floats]:
    """Rows to take, and whether each is real."""
    places = np.arange(n_rows + -n_rows % _ROW_STEP)
    return places % n_rows, (places < n_rows).astype(np.float64)


def sheets(values: Floats, *, shared_noise: bool = True) -> Sheets:
    """Positions of columns, and their sheet. NaN marks a missing cell.

    The columns with the commonest pattern of missing cells make one set. Each other is its own.
    """
    values = np.pad(values, ((0, -len(values) % _ROW_STEP), (0, 0)), constant_values=np.nan)
    seen, filled = ~np.isnan(values).T, np.nan_to_num(values)
    patterns = np.packbits(seen, axis=1)
    _, pattern, counts = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
    together = pattern.ravel() == counts.argmax()
    if not shared_noise or not (together.all() or counts.max() >= _COLUMN_STEP):
        together[:] = False
    laid_out = []
    if together.any():
        block = np.pad(filled[:, together], ((0, 0), (0, -together.sum() % _COLUMN_STEP)))
        sheet = Sheet(block[None], 1.0 * seen[together][:1], np.array([1.0 * together.sum()]))
        laid_out.append((np.flatnonzero(together), sheet))
    alone = np.flatnonzero(~together)
    if len(alone):
        n_sheets = -(-len(alone) // _MOST_SETS)
        for columns in np.array_split(alone, n_sheets):
            real = np.arange(-(-len(alone) // n_sheets)) < len(columns)
            taken, count = np.resize(columns, len(real)), 1.0 * real
            block = count[:, None] * filled.T[taken]
            laid_out.append((columns, Sheet(block[..., None], 1.0 * seen[taken], count)))
    return laid_out


def compressed(sheet: Sheet) -> Sheet:
    """The same Y Y^T from no more columns than rows."""
    _, n_rows, n_columns = sheet.values.shape
    if n_columns <= n_rows:
        return sheet
    triangle = np.asarray(np.linalg.qr(sheet.values.mT, mode="r"))
    return sheet._replace(values=triangle.mT)
