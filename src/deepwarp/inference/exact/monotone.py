"""The lattice on which a fitted GP is made monotone, and a check that the rows agree with it."""

from dataclasses import replace

import numpy as np

from deepwarp.arrays import evenly_spaced
from deepwarp.inference.exact.candidates import SelectionProblem
from deepwarp.models.lattice import Lattice
from deepwarp.predictive.monotone import SMOOTHING, fixed_draws
from deepwarp.predictive.warped import WarpedGP

_POINTS = 8192  # The misfit is measured at as many rows as have this many knots around them.
_MIN_ROWS = 32


def with_lattice(problem: SelectionProblem, gp: WarpedGP) -> WarpedGP:
    """If the projection moves f by more than its uncertainty, the excess widens each interval."""
    if not problem.layout.monotone:
        return gp
    lattice = Lattice.of(x := gp.model.x, problem.layout.monotone)
    x = x[evenly_spaced(len(x), max(_POINTS // lattice.size, _MIN_ROWS))]
    f = gp.latent_mixture(gp.latent()(x))
    variance, moved = f.scale**2 @ f.weight, fixed_draws(gp, lattice, x).mean(axis=0) - f.loc[:, 0]
    misfit = max(np.mean(moved**2 - variance), 0)
    if is_constant := problem.needs_constant_spread(gp.target.warp):
        misfit += SMOOTHING**2 * np.median(variance)
    lattice = lattice._replace(misfit=float(misfit), has_constant_spread=is_constant)
    return replace(gp, lattice=lattice)
