"""Scores of predictions, with standard errors, and simple baselines to compare them with."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import norm
from sklearn.linear_model import BayesianRidge, LogisticRegression

from deepwarp.analysis.splits import Clusters
from deepwarp.arrays import Floats, Ints
from deepwarp.core.intervals import Intervals
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.mixture import Mixture
from deepwarp.data.scaling import Scaling
from deepwarp.predictive.distribution import PredictiveDistribution, mass_at

_EM_STEPS = 30
_P_UNKNOWN_CLASS = 1e-3  # the probability that is scored for a class that training did not have


class Scores(NamedTuple):
    """Means over the rows, in the target's units. `coverage` is that of the 95% intervals."""

    nll: float
    rmse: float
    crps: float
    coverage: float
    rows: int


class Estimate(NamedTuple):
    value: float
    error: float | None  # the standard error, or None if there is only one row or cluster


def row_scores(distribution: PredictiveDistribution, y: ArrayLike) -> pd.DataFrame:
    """Each row's scores. `level` is the probability integral transform of its target."""
    y = np.asarray(y, np.float64)
    at_most, mass = distribution.cdf(y), mass_at(distribution, y)
    inside = (at_most >= 0.025) & (at_most - mass <= 0.975)
    scores = {"nll": -distribution.logpdf(y), "rmse": distribution.mean() - y}
    scores |= {"crps": distribution.crps(y), "coverage": inside}
    # A count, or a target on its bound, covers a range of levels, so one of them is drawn.
    level = at_most - mass * np.random.default_rng(0).random(len(y))
    return pd.DataFrame(scores | {"level": level})


def censored_scores(distribution: PredictiveDistribution, y: Floats, sides: Floats) -> pd.DataFrame:
    """The scores that need no true value. A censored row counts by the probability of its side."""
    at_most = distribution.cdf(y)
    below = at_most - mass_at(distribution, y)
    low = np.select([sides < 0, sides > 0], [0, at_most], below)
    high = np.select([sides < 0, sides > 0], [below, 1], at_most)
    width = np.maximum(high - low, 1e-300)
    inside = np.clip(high, 0.025, 0.975) - np.clip(low, 0.025, 0.975)
    scores = {
        "nll": np.where(sides == 0, -distribution.logpdf(y), -np.log(width)),
        "coverage": np.where(sides == 0, (high >= 0.025) & (low <= 0.975), inside / width),
    }
    return pd.DataFrame(scores | {"level": high - width * np.random.default_rng(0).random(len(y))})


def estimate(values: ArrayLike, clusters: Clusters = None) -> Estimate:
    """The mean, with a cluster-robust standard error."""
    values = np.asarray(values, np.float64)
    mean = float(values.mean())
    if not np.isfinite(mean):
        return Estimate(mean, None)
    sums = values - mean
    if clusters is not None:
        sums = np.bincount(pd.factorize(clusters)[0], sums)
    if len(sums) < 2:
        return Estimate(mean, None)
    return Estimate(mean, float(norm(sums) * np.sqrt(len(sums) / (len(sums) - 1)) / len(values)))


def summary(rows: pd.DataFrame, clusters: Clusters = None) -> dict[str, Estimate]:
    estimates = {}
    for name, values in rows.drop(columns="level", errors="ignore").items():
        if name == "rmse":  # Use the delta method, in units whose squares do not overflow.
            size = float(norm(values) / np.sqrt(len(values)))
            error = estimate((values / (size or 1)) ** 2, clusters).error
            estimates["rmse"] = Estimate(size, error and error * size / 2)
        elif name != "auc":
            estimates[str(name)] = estimate(values, clusters)
        elif (known := values.notna().to_numpy()).any():  # A fold may hold only one class.
            estimates["auc"] = estimate(
                values[known], None if clusters is None else clusters[known]
            )
    return estimates


def pooled(parts: Sequence[tuple[int, dict[str, Estimate]]]) -> dict[str, Estimate]:
    """The `summary` of all rows, from each block's number of rows and `summary`."""
    if len(parts) == 1:
        return parts[0][1]
    counts, estimates = np.array([count for count, _ in parts], float), {}
    total = counts.sum()
    for name in (name for name in parts[0][1] if all(name in block for _, block in parts)):
        means, errors = np.array(
            [(block[name].value, block[name].error or 0) for _, block in parts]
        ).T
        unit = max(np.abs(means).max(), errors.max()) or 1.0
        means, errors = means / unit, errors / unit
        if name == "rmse":
            means, errors = means**2, 2 * means * errors
        mean = counts @ means / total
        squares = (counts * (counts - 1)) @ errors**2 + counts @ (means - mean) ** 2
        error = np.sqrt(squares / (total * (total - 1)))
        if name == "rmse":
            mean, error = mean**0.5, error / (2 * mean**0.5 or 1)
        estimates[name] = Estimate(float(unit * mean), float(unit * error))
    return estimates


def score(distribution: PredictiveDistribution, y: ArrayLike) -> Scores:
    nll, rmse, crps, coverage = (m.value for m in summary(row_scores(distribution, y)).values())
    return Scores(nll, rmse, crps, coverage, np.size(y))


def regression_baselines(
    x: Floats, y: Floats, x_new: Floats, sides: Floats | None = None
) -> dict[str, PredictiveDistribution]:
    """The predictions of Bayesian linear regression, and of one normal for all rows."""
    x_scaling, y_scaling = Scaling.of(x), Scaling.of(y)
    x, y = x_scaling.apply(x), y_scaling.apply(y)
    targets = Intervals.censored(y, 0 * y if sides is None else sides)
    (line, missed), (constant, spread) = _tobit(x, targets), _tobit(0 * x[:, :1], targets)

    def linear(rows: Floats) -> ContinuousMarginals:
        mean, std = line.predict(rows, return_std=True)
        return normal(mean, np.sqrt(std**2 + missed))

    def average(rows: Floats) -> ContinuousMarginals:
        std = 1.0 if sides is None else np.sqrt(1 / constant.alpha_ + spread)
        return normal(*(np.full(len(rows), a) for a in (constant.intercept_, std)))

    def normal(mean: Floats, std: Floats) -> ContinuousMarginals:
        return ContinuousMarginals(Mixture(np.ones(1), mean[:, None], std[:, None]), None)

    models = {"linear": linear, "average": average}
    scaled = np.clip(x_scaling.apply(x_new), -1e9, 1e9)
    return {name: PredictiveDistribution(f, scaled, y_scaling) for name, f in models.items()}


def _tobit(x: Floats, targets: Intervals) -> tuple[BayesianRidge, float]:
    """Impute censored targets by EM. Return the line, and the variance that imputing leaves out."""
    y, missed = np.where(np.isinf(targets.lower), targets.upper, targets.lower), 0.0
    line = BayesianRidge().fit(x, y)
    for _ in range(0 if targets.is_point.all() else _EM_STEPS):
        variance = np.full(len(y), 1 / line.alpha_ + missed)
        y, variances = targets.truncated_moments(line.predict(x), variance)
        line, missed = line.fit(x, y), float(variances.mean())
    return line, missed


def class_codes(classes: Iterable[object], labels: Iterable[object]) -> Ints:
    """Each label's position among the classes, matched by its text, or -1."""
    return pd.Index(list(map(str, classes))).get_indexer(list(map(str, labels)))


def class_scores(probabilities: Floats, truth: Ints) -> pd.DataFrame:
    right = truth[:, None] == np.arange(probabilities.shape[1])
    given = np.where(truth < 0, _P_UNKNOWN_CLASS, np.sum(probabilities * right, axis=1))
    brier = np.sum((probabilities - right) ** 2, axis=1) + (truth < 0)
    scores = {"log_loss": -np.log(np.maximum(given, 1e-15)), "brier": brier}
    return pd.DataFrame(scores | {"accuracy": probabilities.argmax(axis=1) == truth})


def auc_scores(p: Floats, truth: Ints) -> Floats:
    """Return values by row whose mean is the AUC, and whose standard error is DeLong's.

    `p` is the probability of the second of two classes. Without rows of both, all values are NaN.
    """
    if not ((truth == 0).any() and (truth == 1).any()):
        return np.full(len(truth), np.nan)
    placements = np.zeros(len(truth))
    for label in 0, 1:
        own, others = p[truth == label], np.sort(p[truth == 1 - label])
        below = (
            sum(np.searchsorted(others, own, side) for side in ("left", "right")) / 2 / len(others)
        )
        placements[truth == label] = below if label else 1 - below
    auc, shares = placements[truth == 1].mean(), np.bincount(truth + 1)[truth + 1] / len(truth)
    return auc + (truth >= 0) * (placements - auc) / shares


def class_baselines(x: Floats, truth: Ints, x_new: Floats) -> dict[str, Floats]:
    """The probabilities of logistic regression, and the classes' frequencies."""
    scaling = Scaling.of(x)
    line = LogisticRegression(max_iter=1000).fit(scaling.apply(x), truth)
    shares = np.tile(np.bincount(truth) / len(truth), (len(x_new), 1))
    scaled = np.clip(scaling.apply(x_new), -1e9, 1e9)
    return {"linear": line.predict_proba(scaled), "average": shares}
