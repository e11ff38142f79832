"""The layout of a view's columns in blocks, and the treatment of its missing cells."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import (
    LatentCells,
    Mapping,
    OutputBlock,
    OutputBlocks,
    Statistics,
    whitened_statistics,
)
from deepwarp.runtime.compiling import runnable
from deepwarp.runtime.trees import on_host, tree_map

_ROW_STEP = 32  # Shapes are rounded up, so that similar tables share their compiled programs.
_COLUMN_STEP = 16
_MAX_GAPPY_COLUMNS, MAX_SETS = 16, 256  # Each set of columns costs its own M x M matrices.
_MAX_MISSING_SHARE = 0.3  # Up to this share of missing cells, treating them as latent loses little.
_MAX_NUMPY_SIZE = 4e6  # NumPy would hold all these rows times pairs of inducing points at once.
_CG_RTOL, _CG_STEPS = 1e-3, 100


def padded_rows(n_rows: int) -> tuple[Ints, Floats]:
    """Row indices padded to a round length, and a mask of those that are not padding."""
    places = np.arange(n_rows + -n_rows % _ROW_STEP)
    return places % n_rows, (places < n_rows).astype(np.float64)


def output_blocks(
    values: Floats, *, shared_noise: bool = True, may_impute: bool = False
) -> OutputBlocks:
    """Group the columns of a view into blocks. NaN marks a missing cell.

    The columns with the commonest pattern of missing cells form one set, and every other column is
    a set of its own. If that would be slow and `may_impute` is true, such columns join the common
    set, where their missing cells stay NaN until `impute_block` imputes them.
    """
    values = np.pad(values, ((0, -len(values) % _ROW_STEP), (0, 0)), constant_values=np.nan)
    seen = ~np.isnan(values).T
    shared, result = _shared_set(seen, may_impute=may_impute) & shared_noise, []
    if shared.any():
        rows = np.asarray(seen[shared].any(axis=0))
        cells = np.where(rows[:, None], values[:, shared], 0)
        cells = np.pad(cells, ((0, 0), (0, -shared.sum() % _COLUMN_STEP)))
        block = OutputBlock(cells[None], 1.0 * rows[None], np.array([1.0 * shared.sum()]))
        result.append((np.flatnonzero(shared), block))
    alone = np.flatnonzero(~shared)
    if len(alone):
        n_blocks = -(-len(alone) // MAX_SETS)
        for columns in np.array_split(alone, n_blocks):
            real = np.arange(-(-len(alone) // n_blocks)) < len(columns)
            taken, count = np.resize(columns, len(real)), 1.0 * real
            cells = count[:, None] * np.nan_to_num(values.T[taken])
            result.append((columns, OutputBlock(cells[..., None], 1.0 * seen[taken], count)))
    return result


def compress(block: OutputBlock) -> OutputBlock:
    """A block with the same Y Y^T, and no more columns than rows."""
    _, n_rows, n_columns = block.values.shape
    if n_columns <= n_rows or np.isnan(block.values).any():
        return block
    triangle = np.asarray(np.linalg.qr(block.values.mT, mode="r"))
    return block._replace(values=triangle.mT)


def reweight(block: OutputBlock, weight: float) -> OutputBlock:
    """A block whose term of the bound is `weight` times that of the given one."""
    values, seen, count, latent = block
    latent = latent and latent._replace(count=weight * latent.count)
    return OutputBlock(np.sqrt(weight) * values, seen, weight * count, latent)


def _shared_set(seen: Mask, *, may_impute: bool) -> Mask:
    _, pattern, counts = np.unique(
        np.packbits(seen, axis=1), axis=0, return_inverse=True, return_counts=True
    )
    commonest = pattern.ravel() == counts.argmax()
    if may_impute and len(seen) > MAX_SETS:
        return np.ones(len(seen), bool)
    few_missing = seen.sum(axis=1) >= (1 - _MAX_MISSING_SHARE) * seen.any(axis=0).sum()
    if may_impute and np.sum(few_missing & ~commonest) > _MAX_GAPPY_COLUMNS:
        return few_missing
    return commonest & (commonest.all() or counts.max() >= _COLUMN_STEP)


def block_statistics(mapping: Mapping, x: Normals, block: OutputBlock) -> Statistics:
    rows = padded_rows(len(x.mean))[0]
    many = len(rows) * len(mapping.inducing) ** 2 / 2 > _MAX_NUMPY_SIZE
    padded = tree_map(lambda a: a[rows], x)
    run = runnable(whitened_statistics, mapping, many=many)
    return on_host(run(mapping, padded, block.seen))


def impute_block(mapping: Mapping, x: Normals, block: OutputBlock) -> OutputBlock:
    """Give each NaN cell its optimal Gaussian, which the other rows of its column predict.

    Missing cells are then latent, like a hidden layer's outputs, so the columns of a wide view
    share one q(u). The bound is a little looser than with the cells marginalised out, but is as
    fast as without missing cells.
    """
    if not (gaps := np.isnan(block.values[0])).any():
        return block
    stats, noise = block_statistics(mapping, x, block), float(mapping.noise_variance)
    projection = block.seen.T * stats.projection
    gain = projection @ stats.covariance[0] / noise
    complement, places = np.maximum(1 - np.vecdot(gain, projection), 1e-9), np.flatnonzero(gaps)
    values, scratch = np.where(gaps, 0, block.values[0]), np.zeros(gaps.shape)

    def predicted(table: Floats) -> Floats:
        return (gain @ (projection.T @ table)).take(places)

    def residual(cells: Floats) -> Floats:
        scratch.put(places, cells)
        return cells - predicted(scratch)

    size, diagonal = (len(places), len(places)), complement[places // gaps.shape[1]]
    system = LinearOperator(size, residual, dtype=np.float64)
    jacobi = LinearOperator(size, lambda cells: cells / diagonal, dtype=np.float64)
    means, _ = cg(system, predicted(values), rtol=_CG_RTOL, maxiter=_CG_STEPS, M=jacobi)
    values.put(places, means)
    latent_cells = LatentCells(1.0 * gaps.sum(axis=1), noise / complement)
    return block._replace(values=values[None], latent_cells=latent_cells)
