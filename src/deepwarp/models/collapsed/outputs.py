"""A view's cells, laid out for the bound."""

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.models.collapsed.mapping import Sheet, Sheets

_ROW_STEP = 32  # shapes are rounded up, so that similar tables share their compiled programs
_COLUMN_STEP = 16
_FEW_SETS, MOST_SETS = 16, 256  # each has its own M x M matrices
_LIGHT = 0.3  # of a column's cells, up to which filling them is about as good


def padded_rows(n_rows: int) -> tuple[Ints, Floats]:
    """Rows to take, and whether each is real."""
    places = np.arange(n_rows + -n_rows % _ROW_STEP)
    return places % n_rows, (places < n_rows).astype(np.float64)


def sheets(values: Floats, *, shared_noise: bool = True, may_fill: bool = False) -> Sheets:
    """Positions of columns, and their sheet. NaN marks a missing cell.

    The columns with the commonest pattern of missing cells make one set. Each other is its own,
    unless that is slow and it `may_fill` the gaps: they then stay NaN in that set, for `filled`.
    """
    values = np.pad(values, ((0, -len(values) % _ROW_STEP), (0, 0)), constant_values=np.nan)
    seen = ~np.isnan(values).T
    together, laid_out = _together(seen, may_fill=may_fill) & shared_noise, []
    if together.any():
        rows = np.asarray(seen[together].any(axis=0))
        block = np.where(rows[:, None], values[:, together], 0)
        block = np.pad(block, ((0, 0), (0, -together.sum() % _COLUMN_STEP)))
        sheet = Sheet(block[None], 1.0 * rows[None], np.array([1.0 * together.sum()]))
        laid_out.append((np.flatnonzero(together), sheet))
    alone = np.flatnonzero(~together)
    if len(alone):
        n_sheets = -(-len(alone) // MOST_SETS)
        for columns in np.array_split(alone, n_sheets):
            real = np.arange(-(-len(alone) // n_sheets)) < len(columns)
            taken, count = np.resize(columns, len(real)), 1.0 * real
            block = count[:, None] * np.nan_to_num(values.T[taken])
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


def _together(seen: Mask, *, may_fill: bool) -> Mask:
    _, pattern, counts = np.unique(
        np.packbits(seen, axis=1), axis=0, return_inverse=True, return_counts=True
    )
    commonest = pattern.ravel() == counts.argmax()
    if may_fill and len(seen) > MOST_SETS:
        return np.ones(len(seen), bool)
    light = seen.sum(axis=1) >= (1 - _LIGHT) * seen.any(axis=0).sum()
    if may_fill and np.sum(light & ~commonest) > _FEW_SETS:
        return light
    return commonest & (commonest.all() or counts.max() >= _COLUMN_STEP)
