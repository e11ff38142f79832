"""Newton's method on the evidence and the prior. Its last curvature is a Laplace approximation."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.models.exact.evidence import Evidence, Rows
from deepwarp.models.exact.kernel import Kernel
from deepwarp.models.exact.priors import Prior

# From the last evidence, the readings that stand in for what is no normal reading. If the flag
# allows it to end, None once they have settled.
Sites = Callable[[Evidence, bool], Rows | None]

_LONGEST, _LEAST_GAIN = 2.0, 0.05  # of a step in a log parameter, and in nats
_SHARES = (1, 0.4, 0.1)  # of a step, tried in turn


class Peak(NamedTuple):
    """Where the search has ended. It holds no matrix of the rows."""

    kernel: Kernel
    rows: Rows
    prior: Prior
    covariance: Floats  # of the log parameters
    noise: Floats  # on the diagonal of the rows' covariance
    alpha: Floats
    left_out: tuple[Floats, Floats]  # the mean and variance of f at each row, given the others
    curve: Floats  # the evidence after each step


def climb(
    kernel: Kernel, rows: Rows, prior: Prior, max_steps: int, sites: Sites | None = None
) -> Peak:
    """With `sites`, each step is also a sweep of expectation propagation."""
    here, curve = Evidence(kernel, rows), []
    while True:
        covariance = np.linalg.inv(here.information + prior.derivatives(here.kernel.log)[1])
        curve.append(here.value)
        if len(curve) > max_steps:
            break
        if len(curve) > 1:
            prior = prior.learned(here.kernel.log, covariance)
        there = _step(here, prior)
        if sites is not None and (swept := sites(here, there is None)) is not None:
            there = (there or here).of_rows(swept)
        if there is None:
            break
        here = there
    left_out = here.left_out(covariance)
    return Peak(
        here.kernel, here.rows, prior, covariance, here.noise, here.alpha, left_out, np.array(curve)
    )


def _step(here: Evidence, prior: Prior) -> Evidence | None:
    """None if no step is worth its cost."""
    pull, precision = prior.derivatives(log := here.kernel.log)
    gradient = here.gradient + pull
    step = np.linalg.solve(here.information + precision, gradient)
    if not 0.5 * gradient @ step > _LEAST_GAIN:
        return None
    height = here.value + prior.log_density(log)
    for share in _SHARES:
        moved = log + np.clip(share * step, -_LONGEST * share, _LONGEST * share)
        try:
            there = Evidence(here.kernel._replace(log=moved), here.rows)
        except np.linalg.LinAlgError:
            continue
        if there.value + prior.log_density(moved) > height:
            return there
    return None
