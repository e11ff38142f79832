"""A fast path for rows that lack one number, and would be predicted for each of its imputations.

Along that input, the mean of f is found at Chebyshev points and interpolated. Its variance is that
at the middle, since beside the spread of the means it hardly counts. Where the polynomial's last
terms show that it does not fit, as at a step, every imputation is predicted after all.
"""

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.flows.inputs import warp_inputs
from deepwarp.core.marginals.base import Marginals, mix
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.predictive.posterior import Ensemble
from deepwarp.predictive.warped import WarpedGP
from deepwarp.runtime.backend import on_numpy

_MIN_ROWS = 512  # With fewer training rows, the plain way is quick enough.
_NODES = chebpts2(5)
_TO_COEFFICIENTS = np.linalg.inv(chebvander(_NODES, len(_NODES) - 1))
_TOLERANCE = 0.15  # for the last two coefficients, in predictive standard deviations


def pays(ensemble: Ensemble) -> bool:
    gps = (member.posterior for member in ensemble.members)
    return all(
        isinstance(gp, WarpedGP) and gp.lattice is None and len(gp.model.y) > _MIN_ROWS
        for gp in gps
    )


@on_numpy()
def marginals(
    ensemble: Ensemble, x: Floats, fills: Ints, is_number: Mask, *, noise: bool
) -> Marginals:
    """Predict the rows `x`, of which each line of `fills` lists one row's imputations."""
    low, high = x[fills].min(axis=1), x[fills].max(axis=1)
    n_distinct = 1 + np.count_nonzero(np.diff(np.sort(fills)), axis=1)
    on_line = (
        ((high > low).sum(axis=1) == 1) & ((high > low) @ is_number) & (n_distinct > len(_NODES))
    )
    lines, middle, half = fills[on_line], (low + high)[on_line] / 2, (high - low)[on_line] / 2
    nodes = middle + _NODES[:, None, None] * half
    places = np.einsum(
        "rid,rd->ri", x[lines] - middle[:, None], half / np.vecdot(half, half)[:, None]
    )
    basis, parts = chebvander(places, len(_NODES) - 1), []
    for gp in (member.posterior for member in ensemble.members):
        assert isinstance(gp, WarpedGP)
        is_left, found = np.ones(len(x), bool), list[tuple[Ints, Floats]]()
        if len(lines):
            fits, table = _along_lines(gp, nodes, basis, noise=noise)
            is_left[lines[fits]] = False
            found.append((lines[fits].ravel(), table[fits].reshape(-1, *table.shape[2:])))
        if is_left.any():
            found.append((np.flatnonzero(is_left), gp.latent()(x[is_left]).to_array()))
        whole = np.empty((len(x), *found[0][1].shape[1:]))
        for rows, table in found:
            whole[rows] = table
        parts.append(gp.observe(LatentMoments.from_array(whole), noise=noise))
    return mix(parts, ensemble.weights)


def _along_lines(gp: WarpedGP, nodes: Floats, basis: Floats, *, noise: bool) -> tuple[Mask, Floats]:
    """Return where the polynomial fits, and the `LatentMoments` of each line's imputations."""
    at, each = gp.posterior.predict(nodes[centre := len(nodes) // 2]), []
    for k, x in enumerate(nodes):
        mean = at.mean if k == centre else gp.posterior.mean(x)
        each.append(
            gp.moments_at(warp_inputs(gp.model.flows, x), mean, at.total_variance).to_array()
        )
    coefficients = np.tensordot(_TO_COEFFICIENTS, each, 1)
    table = np.einsum("rik,krms->rims", basis, coefficients, optimize=True)
    variance = table[:, :, 0, 0].var(axis=1) + at.total_variance + noise * gp.noise_variance
    fits = np.abs(coefficients[-2:, :, 0, 0]).sum(axis=0) < _TOLERANCE * np.sqrt(variance)
    return fits & (table[:, :, 1, 0] > 0).all(axis=1), table
