"""Scattered gaps as latent cells, so that the columns of a wide view can share one q(u).

Each missing cell has a normal of its own, as a hidden layer's outputs do. The bound is then a
little looser than with the cells integrated out, and as quick as without gaps.
"""

import jax
import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from deepwarp.arrays import Floats
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.models.collapsed.mapping import Collapse, Filling, Mapping, Sheet, collapse
from deepwarp.models.collapsed.outputs import padded_rows
from deepwarp.runtime.compiling import runnable

_MANY = 4e6  # rows times pairs of inducing points, which NumPy would hold all at once
_TOLERANCE, _STEPS = 1e-3, 100


def statistics(mapping: Mapping, x: Normals, sheet: Sheet) -> Collapse:
    rows = padded_rows(len(x.mean))[0]
    many = len(rows) * len(mapping.inducing) ** 2 / 2 > _MANY
    padded = jax.tree.map(lambda a: a[rows], x)
    return jax.device_get(runnable(collapse, mapping, many=many)(mapping, padded, sheet.seen))


def filled(mapping: Mapping, x: Normals, sheet: Sheet) -> Sheet:
    """With the best normal for each NaN: what the other rows of its column predict."""
    if not (gaps := np.isnan(sheet.values[0])).any():
        return sheet
    parts, noise = statistics(mapping, x, sheet), float(mapping.noise_variance)
    projection = sheet.seen.T * parts.projection
    gain = projection @ parts.covariance[0] / noise
    rest, places = np.maximum(1 - np.vecdot(gain, projection), 1e-9), np.flatnonzero(gaps)
    values, scratch = np.where(gaps, 0, sheet.values[0]), np.zeros(gaps.shape)

    def predicted(table: Floats) -> Floats:
        return (gain @ (projection.T @ table)).take(places)

    def residual(cells: Floats) -> Floats:
        scratch.put(places, cells)
        return cells - predicted(scratch)

    size, diagonal = (len(places), len(places)), rest[places // gaps.shape[1]]
    system = LinearOperator(size, residual, dtype=np.float64)
    easing = LinearOperator(size, lambda cells: cells / diagonal, dtype=np.float64)
    values.put(places, cg(system, predicted(values), rtol=_TOLERANCE, maxiter=_STEPS, M=easing)[0])
    filling = Filling(1.0 * gaps.sum(axis=1), noise / rest)
    return sheet._replace(values=values[None], filling=filling)
