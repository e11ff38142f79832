"""Newton's method on the evidence and the prior. Its last curvature is a Laplace approximation."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from deepwarp.arrays import Floats
from deepwarp.models.exact.evidence import Marginal, Rows
from deepwarp.models.exact.kernel import Kernel
from deepwarp.models.exact.priors import Bumpy, Prior
from deepwarp.models.exact.sites import Beyond, Counts, converged, has_converged, swept

_LONGEST, _LEAST_GAIN = 2.0, 0.05  # of a step in a log parameter, and in nats
_BOLDNESS, _BOLDNESS_STD = np.linspace(0, 1, 21), 0.3  # logs of a factor on the mean
_SECANTS = 3
_SHARES = (0.5, 0.15, 0.03)  # of a safe step, tried in turn if the bold one fails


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
    n_fitted: float  # how many of the parameters the rows have determined

    @property
    def height(self) -> float:
        return float(self.curve[-1]) + self.prior.height(self.kernel.log)


def climb(
    here: Marginal, prior: Prior, max_steps: int, observed: Beyond | Counts | None = None
) -> Peak:
    """If targets are `observed` through sites, each step is also a sweep of EP."""
    curve, secants = [here.value], list[tuple[Floats, Floats]]()
    for step in range(max_steps):
        prior = prior.learned(here.kernel.log) if step else prior
        there = _step(here, prior, secants[-_SECANTS:])
        if observed is not None:
            stepped, there = there is not None, (there or here).of_rows(swept(observed, here))
            if not stepped and has_converged(here, there):
                break
        elif there is None:
            break
        else:
            secants.append((there.kernel.log - here.kernel.log, here.gradient - there.gradient))
        here = there
        curve.append(here.value)
    else:
        if observed is not None and max_steps:
            here = converged(observed, here)
            curve[-1] = here.value
    curvature = here.information + prior.derivatives(here.kernel.log)[1]
    covariance = np.linalg.inv(curvature).astype(np.float64)
    left_out, n_fitted = here.left_out(covariance), float(np.vdot(covariance, here.information))
    return Peak(
        here.kernel,
        here.rows,
        prior,
        covariance,
        here.noise,
        here.alpha,
        left_out,
        np.array(curve),
        n_fitted,
    )


def summit(here: Marginal, prior: Bumpy, max_steps: int) -> tuple[Marginal, Floats]:
    """The same under a fixed prior: the top, and a factor of the parameters' covariance there."""
    secants = list[tuple[Floats, Floats]]()
    while len(secants) < max_steps and (there := _step(here, prior, secants[-_SECANTS:])):
        secants.append((there.kernel.log - here.kernel.log, here.gradient - there.gradient))
        here = there
    values, vectors = np.linalg.eigh(here.information + prior.precision)
    return here, vectors / np.sqrt(values)


def _step(
    here: Marginal, prior: Prior | Bumpy, secants: list[tuple[Floats, Floats]]
) -> Marginal | None:
    """None if no step is worth its cost."""
    pull, precision = prior.derivatives(log := here.kernel.log)
    gradient = here.gradient + pull
    curvature = plain = here.information + precision
    for moved, fallen in secants:  # along a flat ridge, the information overstates it
        curvature = _corrected(curvature, moved, fallen + precision @ moved)
    bold, safe = (np.linalg.solve(matrix, gradient) for matrix in (curvature, plain))
    if not 0.5 * gradient @ bold > _LEAST_GAIN:
        return None
    height, safe = here.value + prior.log_density(log), safe / max(np.abs(safe).max() / _LONGEST, 1)
    for step in (np.clip(bold, -_LONGEST, _LONGEST), *np.outer(_SHARES, safe)):
        moved = log + step
        try:
            there = here.under(here.kernel._replace(log=moved))
        except np.linalg.LinAlgError:
            continue
        if there.value + prior.log_density(moved) > height:
            return there
    return None


def _corrected(curvature: Floats, moved: Floats, fallen: Floats) -> Floats:
    """The BFGS update for a gradient that has `fallen`, damped to stay positive (Powell 1978)."""
    expected = curvature @ moved
    due, seen = moved @ expected, moved @ fallen
    if seen < 0.2 * due:
        fallen = expected + 0.8 * due / (due - seen) * (fallen - expected)
    return (
        curvature - np.outer(expected, expected) / due + np.outer(fallen, fallen) / (moved @ fallen)
    )


def sharpened(peak: Peak, side: Floats) -> tuple[Peak, float]:
    """With a mean so many times bolder as left-out rows bear. Clear-cut classes leave it meek."""
    (mean, variance), rows = peak.left_out, peak.rows
    z = side * mean / np.sqrt(variance + rows.noise(peak.kernel))
    heights = log_ndtr(np.outer(np.exp(_BOLDNESS), z)) @ rows.weight
    factor = np.exp(_BOLDNESS[np.argmax(heights - 0.5 * (_BOLDNESS / _BOLDNESS_STD) ** 2)])
    rows, alpha = rows._replace(y=factor * rows.y), factor * peak.alpha
    return peak._replace(rows=rows, alpha=alpha, left_out=(factor * mean, variance)), factor
