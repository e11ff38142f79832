"""Checks of a fit that has finished, and warnings that it should not be trusted as it is."""

from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepwarp.arrays import Floats, Ints, Mask, evenly_spaced
from deepwarp.data.dataset import Dataset
from deepwarp.data.observations import Observations
from deepwarp.data.scaling import Scaling
from deepwarp.exceptions import warn
from deepwarp.inference.base import Job
from deepwarp.inference.targets import is_mean_biased
from deepwarp.predictive.distribution import PredictiveDistribution, mean_and_std
from deepwarp.predictive.members import Leaf
from deepwarp.predictive.posterior import Ensemble
from deepwarp.predictive.warped import WarpedGP

_MISFIT = 0.02  # A smaller share of the variance may be lost between the knots of a lattice.
_ROWS, _ROWS_FOR_MEAN = 256, 4096
_NOTHING = 0.01  # Warn if the predicted means have under this share of the target's variance.
_MISSED = 0.02  # A noise-free fit may miss a row by this share of the target's spread.
_FAR = 1.6  # Warn if the median |z-score| exceeds this. A calibrated fit has 0.67.
_RISING = 0.2  # An ELBO that gains this many nats a row in its last quarter has not converged.


def has_biased_mean(job: Job, posterior: Ensemble) -> Mask:
    """For each output, whether a likelihood that follows the mode has left the mean biased."""
    plan = job.spec.architecture
    missed = np.array([warp is None for warp in plan.warps])
    missed &= [noise.is_heavy_tailed or noise.is_heteroscedastic for noise in plan.likelihoods]
    if missed.any():
        rows, mean = _checked_means(job.dataset, posterior)
        for output in np.flatnonzero(missed):
            y, has = rows.y[:, output], ~np.isnan(rows.y[:, output])
            missed[output] = has.any() and is_mean_biased(
                y[has], mean[has, output], rows.weights[has]
            )
    return missed


def unexplained_variance(dataset: Dataset, posterior: Ensemble) -> float:
    """Return the squared error as a share of the target's variance, summed over the outputs."""
    rows, mean = _checked_means(dataset, posterior)
    errors = rows.weights @ np.nan_to_num(rows.y - mean) ** 2 / rows.total
    return float(np.sum(errors / (np.nanvar(dataset.sample.y, axis=0) + 1e-300)))


def _checked_means(dataset: Dataset, posterior: Ensemble) -> tuple[Observations, Floats]:
    """Return some training rows, and the mean that is predicted for them."""
    some = evenly_spaced(len(dataset.sample.y), _ROWS_FOR_MEAN)
    # Noise changes the predictive mean only if the target is clipped to bounds.
    mean = _moments(dataset, posterior, some, noise=dataset.units.bounds is not None)[0]
    return dataset.sample.rows(some), mean


def warn_of_misfit(dataset: Dataset, posterior: Ensemble, missed: Mask) -> None:
    """Warn of a poor fit to the training rows. `missed` marks the outputs with a biased mean."""
    sample = dataset.sample
    some = evenly_spaced(len(sample.y), _ROWS)
    # Only a known noise needs the spread of f itself, which takes longer under a warp.
    is_learned = bool(np.isnan(dataset.known_variance).all())
    (mean, std), rows = _moments(dataset, posterior, some, noise=is_learned), sample.rows(some)
    if (mean.var(axis=0) < _NOTHING * _bulk_variance(sample.y)).all():
        warn(
            "The fit has explained next to nothing: it predicts almost the same mean for every "
            "row, and takes the target for noise. Check that the inputs bear on the target, and "
            "that their rows are in the same order."
        )
    for output, known in enumerate(dataset.known_variance):
        has = ~np.isnan(rows.y[:, output])
        miss, spreads = np.abs(mean - rows.y)[has, output], np.sqrt(std[has, output] ** 2 + known)
        if known == 0 and (miss > _MISSED).any():
            warn(
                "The mean misses some rows, though noise=0: rows with almost the same inputs have "
                "other targets. If the results scatter, leave noise to be learned."
            )
        elif known > 0 and has.any() and np.median(miss / spreads) > _FAR:
            warn(
                "The mean misses most rows by more than the given noise allows, so the intervals "
                "are too narrow. Give a larger noise, or leave it to be learned."
            )
    if missed.any():
        warn(
            "The mean misses the targets' average, since this likelihood takes their skew or "
            "second mode for noise. Leave likelihood out, or give 'gaussian'."
        )


def warn_of_contradiction(leaves: Sequence[Leaf]) -> None:
    """Warn if the monotone functions miss the rows by more than the noise does."""
    gp = max(leaves, key=lambda leaf: leaf.member.weight).gp
    if not isinstance(gp, WarpedGP) or gp.lattice is None:
        return
    if gp.lattice.misfit > max(gp.noise_variance, _MISFIT) * gp.target.scale**2:
        warn(
            "The rows do not keep the order that monotone gives, so the fit misses them and its "
            "intervals are wide. Check each direction, or leave it out."
        )


def warn_of_rising_bound(job: Job, curve: Floats) -> None:
    if not _is_trained(job):
        return
    spec, by_row = job.spec, curve / job.dataset.total
    quarters = [np.median(part) for part in np.array_split(by_row, 4) if len(part)]
    cut_short = len(curve) >= spec.max_iter and not spec.interpolates
    if cut_short and (len(quarters) < 4 or quarters[-1] - quarters[-2] > _RISING):
        warn(
            f"Training stopped at max_iter={spec.max_iter} while the bound was still rising "
            "fast. Raise max_iter or effort for a better fit.",
            ConvergenceWarning,
        )


def warn_of_unused_rows(job: Job) -> None:
    if not _is_trained(job):
        return
    spec, n_rows = job.spec, job.dataset.n_rows
    if (used := spec.max_iter * spec.batch_size) < n_rows:
        warn(
            f"max_iter={spec.max_iter} steps of {spec.batch_size} rows took only {used} of "
            f"the {n_rows} rows. Leave max_iter out, and every row is used.",
            ConvergenceWarning,
        )


def _is_trained(job: Job) -> bool:
    """Whether a deep GP's convergence matters: it is alone, or was requested on a large table."""
    configuration, long = job.configuration, job.dataset.n_rows > job.configuration.max_dense_rows
    return not any(part.exact for part in configuration.parts) or (
        long and configuration.depth == "always"
    )


def _moments(
    dataset: Dataset, posterior: Ensemble, rows: Ints, noise: bool
) -> tuple[Floats, Floats]:
    """Return the scaled mean and standard deviation at some training rows, as (rows, outputs)."""
    units, x = dataset.units, dataset.sample.x[rows]
    ends = None if units.bound_array is None else units.y.apply(units.bound_array).reshape(2, -1)
    same = Scaling.none((units.n_outputs,))
    return mean_and_std(PredictiveDistribution(posterior.predictor(noise=noise), x, same, ends))


def _bulk_variance(y: Floats) -> Floats:
    """Leave out the outliers that the noise is right to absorb."""
    return np.nanvar(np.clip(y, *np.nanquantile(y, [0.05, 0.95], axis=0)), axis=0)
