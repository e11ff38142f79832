"""One exact GP under one view of the inputs and one warp of the target, fitted and scored."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from deepwarp.arrays import Floats, Index, Ints, Mask
from deepwarp.core.flows.inputs import through
from deepwarp.core.flows.monotone import Increasing
from deepwarp.core.flows.targets import Standardised
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.data.dataset import group_ids
from deepwarp.data.observations import Observations
from deepwarp.inference.configuration import Observation
from deepwarp.inference.stacking import log_scores
from deepwarp.inference.tails import misses_the_mean
from deepwarp.models.exact.evidence import Evidence, Rows, learned_noise
from deepwarp.models.exact.extrapolation import RangePrior
from deepwarp.models.exact.kernel import Kernel
from deepwarp.models.exact.newton import Peak, climb, sharpened
from deepwarp.models.exact.posterior import Exact
from deepwarp.models.exact.priors import Prior
from deepwarp.models.exact.sites import Beyond, Counts
from deepwarp.models.exact.spread import Errors, Outliers, Spread, calibrated
from deepwarp.models.exact.views import View
from deepwarp.models.exact.warps import PowerWarp
from deepwarp.models.neighbours.blocks import patches
from deepwarp.models.neighbours.fit import by_neighbours
from deepwarp.predictive.transformed import TransformedGP

_TESTED, _REACH = (0.2, 0.8), 100  # quantiles of the left-out variances, and the most between them
# The parameters were chosen for the small errors that they leave. This undoes it, in the log
# variance, for each parameter a row.
_FLATTERY = 1.5
_PLATEAU = 3  # times the rows of any other target, since a symmetric design has ties too
_OUTLYING = 4.0  # standard deviations
_FALSE_ALARM = 0.01
_LAST_STEPS = 6
_COMPARED = 2048  # rows
_SAME = 1.0  # nats
_FARTHEST = 1e3  # scaled targets; only an outlier lies beyond


class Problem(NamedTuple):
    rows: Observations  # distinct, and of one output
    share: Floats  # of each, which leaves when it is left out
    observation: Observation
    known: float  # the variance of a new row's noise, or NaN if that is learned
    max_steps: int
    most_exact: int  # rows, beyond which each is conditioned on its neighbours

    @property
    def is_long(self) -> bool:
        return len(self.share) > self.most_exact

    @property
    def y(self) -> Floats:
        """Unless a warp is given, which tames it, an outlier is clipped to save the precision."""
        farthest = _FARTHEST if self.observation.warp is None else np.inf
        return np.clip(self.rows.y[:, 0], -farthest, farthest)

    @property
    def is_plain(self) -> bool:
        """Whether all are normal readings."""
        return not (self.observation.traits.discrete or self.rows.sides.any())

    @property
    def is_event(self) -> bool:
        """Whether each row only says on which side of 0 it lies."""
        return bool(self.rows.sides.all()) and not self.rows.y.any() and self.known > 0

    @property
    def has_plateau(self) -> bool:
        """Whether some rows without noise, and on no bound, have the very same target."""
        counts = np.sort(np.unique(self.y[self.rows.sides[:, 0] == 0], return_counts=True)[1])
        return self.known == 0 and len(counts) > 1 and bool(counts[-1] >= _PLATEAU * counts[-2])

    def brief(self) -> "Problem":
        """For a fit that starts near its end."""
        return self._replace(max_steps=min(self.max_steps, _LAST_STEPS))

    def some(self, index: Index) -> "Problem":
        return self._replace(rows=self.rows.rows(index), share=self.share[index])

    def target(self, warp: Increasing | None) -> Standardised:
        if not self.observation.traits.discrete:
            return Standardised.of(warp, self.y, self.rows.weights)
        counts, weight = self.rows.y[:, 0], self.rows.weights
        _, centre, scale = Standardised.of(None, np.log(counts + 0.5), weight)
        mean, scale = max(weight @ counts, 0.5) / weight.sum(), max(scale, 0.5)
        # The prior's mean count, that of a log-normal, must not lie above the observed one.
        return Standardised(None, min(centre, np.log(mean) - min(scale, 1) ** 2 / 2), scale)


class Trial(NamedTuple):
    view: View
    peak: Peak
    gp: TransformedGP
    left_out: LatentMoments
    scores: Floats  # the log density of each row, given the others
    distrusts: bool  # whether some rows were given more noise than others

    @property
    def score(self) -> float:
        return float(self.scores @ self.peak.rows.weight)

    def leads(self, other: "Trial") -> bool:
        """By more than two searches that end at the same peak would differ."""
        return self.score > other.score + _SAME

    @property
    def warp(self) -> Increasing | None:
        return self.gp.target.warp

    @property
    def start(self) -> tuple[Kernel, Prior]:
        return self.peak.kernel, self.peak.prior

    @property
    def points(self) -> Floats:
        """The rows, in lengthscales."""
        return self.peak.kernel.scaled(self.peak.rows.x)

    @property
    def close_rows(self) -> Ints:
        """Few enough to compare each with each, and all if the fit is exact."""
        exact = self.gp.model.shared is None
        return patches(self.points, len(self.scores) if exact else _COMPARED)

    @property
    def errors(self) -> Floats:
        """Left out, in the units of f."""
        return self.peak.rows.y - self.peak.left_out[0]


def tried(
    problem: Problem,
    view: View,
    warp: Increasing | None,
    start: tuple[Kernel, Prior] | None = None,
    *,
    uneven: Floats | float = 1.0,
    added: Floats | float = 0.0,
) -> Trial:
    """The last two are as in `Rows`."""
    readings, target = problem.rows, problem.target(warp)
    known = None if readings.std is None else (readings.std[:, 0] / target.scale) ** 2
    seen, z = through(view.flows, readings.x), target(problem.y)
    rows = Rows(seen, z, readings.weights, problem.share, known, added, uneven)
    observed: Beyond | Counts | None = None
    if not problem.is_plain:
        observed = Beyond(z, readings.sides[:, 0])
        if problem.observation.traits.discrete:
            observed = Counts(readings.y[:, 0], target.centre, target.scale)
        rows = observed.started(rows)
    kernel, prior = start or view.start(readings.x)
    if problem.is_long:
        peak, shared = by_neighbours(kernel, rows, prior, problem.max_steps, observed)
    else:
        peak, shared = climb(Evidence(kernel, rows), prior, problem.max_steps, observed), None
    if problem.is_event:
        peak, bolder = sharpened(peak, readings.sides[:, 0])
        shared = shared and shared._replace(beta=bolder * shared.beta)
    noise = learned_noise(peak.kernel) if known is None else problem.known / target.scale**2
    far = _one_sided_outliers(peak) if np.any(added) else np.zeros(len(z), bool)
    outliers = Outliers.of(z - peak.left_out[0], rows.weight, far) if far.any() else None
    spread, factor = _spread(problem, peak, z, far)
    values, vectors = np.linalg.eigh(peak.covariance)
    uncertainty = vectors * np.sqrt(np.maximum(values, 0))
    fitted = peak.kernel, uncertainty, spread, readings.x, peak.rows.y, peak.noise, known is None
    discrete = problem.observation.traits.discrete
    limit = None
    if discrete or isinstance(warp, PowerWarp):  # A warp that the user gave says how trends go on.
        variances = (peak.left_out[1] + noise) * factor * (spread.scales @ spread.shares)
        limit = RangePrior.of(peak.left_out[0], variances, peak.rows.y)
    model = Exact(view.flows, *fitted, shared)
    gp = TransformedGP(model, target, float(noise), discrete, limit, outliers)
    mean, variance = (moment[:, None] for moment in peak.left_out)
    f = LatentMoments(mean, variance, None, (np.log(factor)[:, None], 0.0))
    return Trial(
        view, peak, gp, f, log_scores(gp, f, readings), bool(np.any(added) or np.ndim(uneven))
    )


def are_outlying(z2: Floats) -> Mask:
    """From squared standard scores, whose median stands for their scale."""
    return z2 > _OUTLYING**2 * np.median(z2) / 0.455  # which is that of a normal's square


def _one_sided_outliers(peak: Peak) -> Mask:
    """Those of a robust fit, if it would miss the mean without them, and they fall anywhere."""
    (mean, variance), rows = peak.left_out, peak.rows
    far = are_outlying((rows.y - mean) ** 2 / (variance + rows.noise(peak.kernel)))
    if not far.any() or not misses_the_mean(rows.y, mean, rows.weight):
        return far & False
    # If an input predicts them, one share would be wrong for every row. This is a rank test.
    ranks = rankdata(np.column_stack([rows.x, mean]), axis=0)
    ranks = (ranks - ranks.mean(axis=0)) / (ranks.std(axis=0) + 1e-300)
    z = (far - far.mean()) @ ranks / (far.std() * np.sqrt(len(far)))
    return far & bool(np.abs(z).max() < -ndtri(_FALSE_ALARM / 2 / len(z)))


def _spread(problem: Problem, peak: Peak, z: Floats, far: Mask) -> tuple[Spread, Floats]:
    """Of the rows that are not `far`."""
    (mean, variance), rows, traits = peak.left_out, peak.rows, problem.observation.traits
    noise, side, learns = rows.noise(peak.kernel), problem.rows.sides[:, 0], rows.known is None
    squares = (z - mean) ** 2
    if side.any():  # what the error of such a row can be expected to have been
        tilted, narrowed = Beyond(z, side).tilted(mean, variance + noise)
        squares = np.where(side == 0, squares, (tilted - mean) ** 2 + narrowed)
    if len(steps := np.diff(np.unique(z))) > 1:  # rounded targets that hit the mean show no peak
        usual = np.average(squares, weights=rows.weight * ~far)
        squares = np.maximum(squares, learns * min(steps.min() ** 2 / 12, usual / 4))
        squares *= usual / max(np.average(squares, weights=rows.weight * ~far), 1e-300)
    weight = rows.weight * ~far
    errors = Errors(squares, variance + noise * learns, noise * (not learns), weight, rows.share)
    # Under a known noise, it is the doubt about the function that is put to the test.
    free = traits.known and bool((side == 0).any()) and problem.max_steps > 0
    shape = {"varies": traits.varies or free, "tails": traits.heavy_tailed or free}
    shape["noisy"] = learns or bool(noise.any())
    setting = group_ids(rows.x)  # within one, a left-out mean would give the row's own target away
    level = (np.bincount(setting, rows.weight * mean) / np.bincount(setting, rows.weight))[setting]
    spread, factor = calibrated(rows.x, peak.kernel.scaled(rows.x), level, errors, **shape)
    if free and not problem.known:
        small, large = np.quantile(variance, _TESTED)  # runs that cluster test small ones too
        spread = spread._replace(tested=float(min(large, _REACH * small)))
    if (learns or free) and not traits.discrete:
        flattery = np.exp(_FLATTERY * min(peak.n_fitted / rows.weight.sum(), 1))
        spread = spread._replace(scales=spread.scales * flattery)
    return spread, factor
