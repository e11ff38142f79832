"""The parameters from patches of the rows, and then one pass over them all."""

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.models.exact.evidence import Rows
from deepwarp.models.exact.kernel import Kernel
from deepwarp.models.exact.newton import Peak, climb
from deepwarp.models.exact.posterior import Shared
from deepwarp.models.exact.priors import Prior
from deepwarp.models.exact.sites import Beyond, Counts, converged
from deepwarp.models.neighbours.blocks import blocks, centres, patches
from deepwarp.models.neighbours.evidence import Vecchia

_STUDIED = 6144  # rows, from which the parameters are learned
_INDUCING, _NEIGHBOURS = 256, 64
_ROUNDS, _RESHAPED = 3, 0.25  # the second is a share of the points' spread


def by_neighbours(
    kernel: Kernel, rows: Rows, prior: Prior, max_steps: int, observed: Beyond | Counts | None
) -> tuple[Peak, Shared]:
    """Who is whose neighbour depends on the lengthscales, so a large change starts a new round."""
    curves = []
    for _ in range(_ROUNDS):
        index = patches(before := kernel.scaled(rows.x), _STUDIED)
        some = None if observed is None else observed.some(index)
        some = some if some is not None and some.where.any() else None
        here = Vecchia(kernel, rows.some(index), blocks(before[index]))
        peak = climb(here, prior, max_steps, some)
        kernel, prior, rows = peak.kernel, peak.prior, _with_stand_ins(rows, index, peak.rows)
        curves.append(peak.curve - peak.curve[-1])
        if _reshaped(before, points := kernel.scaled(rows.x)) < _RESHAPED:
            break
    whole = Vecchia(kernel, rows, blocks(points), inducing := centres(points, _INDUCING))
    if observed is not None:
        whole = converged(observed, whole)
    peak = peak._replace(rows=whole.rows, noise=whole.noise, alpha=whole.alpha)
    peak = peak._replace(left_out=whole.left_out(), curve=curves[-1] + whole.value)
    return peak, Shared(inducing, whole.beta, whole.spread, _NEIGHBOURS)


def _reshaped(before: Floats, after: Floats) -> float:
    """The share of the points' spread that has moved to other inputs."""
    old, new = (spread / max(spread.sum(), 1e-300) for spread in (before.std(0), after.std(0)))
    return float(np.abs(old - new).sum() / 2)


def _with_stand_ins(rows: Rows, index: Ints, some: Rows) -> Rows:
    if np.ndim(some.added) == 0:
        return rows
    y, added = rows.y.copy(), np.array(rows.added)
    y[index], added[index] = some.y, some.added
    return rows._replace(y=y, added=added)
