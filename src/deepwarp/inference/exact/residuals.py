"""Residual diagnostics: signal that a fit has taken for noise."""

import numpy as np
from scipy.special import ndtri

from deepwarp.arrays import Floats, Ints
from deepwarp.core.correlations import squared_distances
from deepwarp.core.flows.inputs import InputFlow, PeriodicFeatures
from deepwarp.inference.exact.candidates import SIGNIFICANCE_LEVEL, ExactFit, SelectionProblem
from deepwarp.inference.targets import MIN_COUNT_RATIO, is_continuous
from deepwarp.models.neighbours.blocks import cluster_sample

DENSE_ROWS = 2048  # Up to this many rows, all pairs can be compared.
_MIN_ROWS = 20  # Fewer rows, or fewer distinct values of an input, show no pattern.
_N_SEARCHES = 40  # A fit's tests share the significance level, by this Bonferroni factor.
_BINS_PER_ROW, _PADDING = 32, 4  # These set the resolution of the periodogram's FFT.


def dense_rows(fit: ExactFit) -> Ints:
    """Return all rows of a dense fit, and a cluster sample of any other."""
    is_dense = fit.gp.model.vecchia is None
    return cluster_sample(
        fit.specification.covariance.coordinates(fit.data.x),
        len(fit.scores) if is_dense else DENSE_ROWS,
    )


def has_plateau(problem: SelectionProblem) -> bool:
    """Whether many noise-free rows have the same target. A symmetric design has a few ties too."""
    counts = np.sort(np.unique(problem.y[problem.rows.intervals.is_point], return_counts=True)[1])
    return (
        problem.known_noise == 0
        and len(counts) > 1
        and bool(counts[-1] >= MIN_COUNT_RATIO * counts[-2])
    )


def detrended(fit: ExactFit) -> Floats:
    """Return the targets less the posterior mean of the degenerate terms."""
    features, x = fit.specification.covariance.features, fit.data.x
    pieces = np.array_split(np.arange(len(x)), len(x) // 4096 + 1)
    beta = sum(fit.estimate.alpha[rows] @ features(x[rows]) for rows in pieces)
    return fit.estimate.y - np.concatenate([features(x[rows]) @ beta for rows in pieces])


def find_cycle(problem: SelectionProblem, fit: ExactFit) -> PeriodicFeatures | None:
    if (errors := _errors(problem, fit)) is None:
        return None
    found = significant_cycle(fit.data.x, errors, columns := _continuous_inputs(fit))
    if found is None and problem.is_gaussian:
        # A cycle that the fit follows from row to row leaves no trace in its errors.
        found = significant_cycle(fit.data.x, detrended(fit), columns, min_share=0.5)
    return found


def find_short_lengthscales(problem: SelectionProblem, fit: ExactFit) -> Floats | None:
    if (errors := _errors(problem, fit)) is None:
        return None
    rows = dense_rows(fit)
    return short_lengthscales(fit.inputs[rows], errors[rows], _continuous_inputs(fit))


def short_lengthscales(x: Floats, errors: Floats, columns: Ints) -> Floats | None:
    """If neighbours' errors correlate, return lengthscales by input that would make them close."""
    if not len(columns):
        return None
    z, order = _winsorised(errors), np.argsort(x[:, columns], axis=0)
    along = np.sum(z[order[1:]] * z[order[:-1]], axis=0) / np.sqrt(len(x))
    r2 = squared_distances(x, x)
    r2[r2 < 1e-10] = np.inf
    jointly = z @ z[r2.argmin(axis=1)] / np.sqrt(1.6 * len(x))  # Most such pairs count twice.
    lengthscales, significant = (
        np.full(x.shape[1], np.inf),
        -ndtri(SIGNIFICANCE_LEVEL / _N_SEARCHES),
    )
    if along.max() > max(significant, jointly):
        lengthscales[columns[along.argmax()]] = 20 / len(x)  # It then spans about five rows.
    elif jointly > significant:
        lengthscales[:] = 3 * np.sqrt(np.median(r2.min(axis=1)))
    return lengthscales if np.isfinite(lengthscales).any() else None


def significant_cycle(
    x: Floats, values: Floats, columns: Ints, min_share: float = 0
) -> PeriodicFeatures | None:
    """Return the highest peak of any input's periodogram, unless chance could have made it."""
    peaks = {int(j): periodogram_peak(x[:, j], values) for j in columns}
    column = max(peaks, key=lambda j: peaks[j][1], default=0)
    frequency, power = peaks.get(column, (0.0, 0.0))
    share, n_tests = min(2 * power / len(x), 0.999), _N_SEARCHES * len(x) * max(len(columns), 1)
    is_significant = (len(x) - 3) / 2 * np.log1p(-share) < np.log(SIGNIFICANCE_LEVEL / n_tests)
    return PeriodicFeatures(column, frequency) if is_significant and share > min_share else None


def periodogram_peak(t: Floats, values: Floats) -> tuple[float, float]:
    """Return its frequency, and its power, which is exponential with mean 1 under noise alone."""
    if len(distinct := np.unique(t)) < _MIN_ROWS:
        return 0.0, 0.0
    z, span, n_bins = _winsorised(values), np.ptp(t), _BINS_PER_ROW * len(t)
    bins = np.round((t - t.min()) / span * (n_bins - 1)).astype(int)
    power = np.abs(np.fft.rfft(np.bincount(bins, z), _PADDING * n_bins)) ** 2
    turns = np.arange(len(power)) / _PADDING
    # Fewer than three turns are a trend. Above the Nyquist limit, an even design shows aliases.
    nyquist = min(0.5 * span / np.quantile(np.diff(distinct), 0.1), n_bins / 8)
    power[(turns < 3) | (turns > nyquist)] = 0
    if not power.any():
        return 0.0, 0.0
    near = 2 * np.pi / span * (turns[power.argmax()] + np.linspace(-1, 1, 41) / _PADDING)
    power = np.abs(np.exp(1j * np.outer(near, t)) @ z) ** 2 / len(t)
    return float(near[power.argmax()]), float(power.max())


def is_same_cycle(flow: PeriodicFeatures, other: InputFlow) -> bool:
    """Whether they drift apart by under half a radian in a standard deviation of the input."""
    if not isinstance(other, PeriodicFeatures):
        return False
    return other.column == flow.column and abs(other.frequency - flow.frequency) < 0.5


def _errors(problem: SelectionProblem, fit: ExactFit) -> Floats | None:
    """Return errors of mean 0, or None if they are too few to show a pattern."""
    # The few errors of a classifier that loses under 0.3 nats a row would pass for a pattern.
    if len(fit.scores) < _MIN_ROWS or (problem.is_probit and fit.scores.mean() > -0.3):
        return None
    if not problem.is_gaussian:
        return fit.estimate.alpha  # The sites' residuals are biased, but alpha has mean zero.
    return fit.estimate.loo_errors / np.sqrt(fit.estimate.loo_variance + fit.estimate.noise)


def _continuous_inputs(fit: ExactFit) -> Ints:
    """The inputs of one category, or of one cycle, share a lengthscale and are not searched."""
    groups = np.array(getattr(fit.gp.model.covariance.kernel, "groups", None) or range(0), int)
    is_alone = np.bincount(groups)[groups] == 1 if len(groups) == fit.data.x.shape[1] else True
    return np.flatnonzero(is_continuous(fit.inputs) & is_alone)


def _winsorised(errors: Floats) -> Floats:
    clipped = np.clip(errors, *np.quantile(errors, [0.03, 0.97]))
    return (clipped - clipped.mean()) / max(clipped.std(), 1e-300)
