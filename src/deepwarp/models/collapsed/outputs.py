"""A view's cells, laid out for the bound."""

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.models.collapsed.mapping import Sheet, Sheets

_ROW_STEP = 32  # shapes are rounded up, so that similar tables share their compiled programs
_COLUMN_STEP = 16
_FEW_SETS, _MOST_SETS = 16, 256  # each has its own M x M matrices


def padded_rows(n_rows: int) -> tuple[Ints, Floats]:
    """Rows to take, and whether each is real."""
    places = np.arange(n_rows + -n_rows % _ROW_STEP)
    return places % n_rows, (places < n_rows).astype(np.float64)


def sheets(values: Floats, *, shared_noise: bool = True, may_fill: bool = False) -> Sheets:
    """Positions of columns, and their sheet. NaN marks a missing cell.

    The columns with the commonest pattern of missing cells make one set. Each other is its own.
    If those are many and it `may_fill`, all make one set, which keeps its NaN for `filled`.
    """
    values = np.pad(values, ((0, -len(values) % _ROW_STEP), (0, 0)), constant_values=np.nan)
    seen, filled = ~np.isnan(values).T, np.nan_to_num(values)
    patterns = np.packbits(seen, axis=1)
    _, pattern, counts = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
    together = pattern.ravel() == counts.argmax()
    if not shared_noise or not (together.all() or counts.max() >= _COLUMN_STEP):
        together[:] = False
    if may_fill and shared_noise and np.sum(~together) > _FEW_SETS:
        rows = np.asarray(seen.any(axis=0))
        return [(np.arange(len(seen)), _one_set(np.where(rows[:, None], values, 0), rows))]
    laid_out = []
    if together.any():
        laid_out.append(
            (np.flatnonzero(together), _one_set(filled[:, together], seen[together][0]))
        )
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
    if n_columns <= n_rows or np.isnan(sheet.values).any():
        return sheet
    triangle = np.asarray(np.linalg.qr(sheet.values.mT, mode="r"))
    return sheet._replace(values=triangle.mT)


def weighted(sheet: Sheet, weight: float) -> Sheet:
    """Its term is `weight` times that of the sheet."""
    filling = sheet.filling and sheet.filling._replace(count=weight * sheet.filling.count)
    return Sheet(np.sqrt(weight) * sheet.values, sheet.seen, weight * sheet.count, filling)


def _one_set(values: Floats, rows: Mask) -> Sheet:
    block = np.pad(values, ((0, 0), (0, -values.shape[1] % _COLUMN_STEP)))
    return Sheet(block[None], 1.0 * rows[None], np.array([1.0 * values.shape[1]]))
