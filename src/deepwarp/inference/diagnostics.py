"""Warnings about a regression that has finished, but should not be trusted as it is."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from deepwarp.arrays import Floats
from deepwarp.core.likelihoods import Known
from deepwarp.data.scaling import is_constant
from deepwarp.inference.spec import Settings
from deepwarp.predictive.posterior import Posterior

_ROWS = 256
_NOTHING = 0.01  # of the target's variance, moved by the mean
_MISSED = 0.02  # of the target's spread
_FAR = 1.6  # standard deviations, where the median row should lie at 0.67
_RISING = 0.2  # nats a row, from the third quarter of the steps to the last


def warn_of_doubts(
    posterior: Posterior, x: Floats, y: Floats, curve: Floats, settings: Settings
) -> None:
    """`x` and `y` are scaled, and `curve` is a row's share of the ELBO at each step."""
    rows = np.linspace(0, len(x) - 1, min(len(x), _ROWS)).astype(int)
    moments = posterior.marginals(noise=False)(x[rows]).moments()
    mean, variance = (own.reshape(len(rows), -1) for own in moments)
    if (mean.var(axis=0) < _NOTHING * _bulk_variance(y.reshape(len(y), -1))).all():
        warnings.warn(
            "The fit has explained next to nothing: it predicts almost the same mean for every "
            "row, and takes the target for noise. Check that the inputs bear on the target, and "
            "that their rows are in the same order.",
            stacklevel=5,
        )
    if posterior.is_exact and np.abs(mean[:, 0] - y[rows]).max() > _MISSED:
        warnings.warn(
            "The mean misses some rows, though noise=0: rows with almost the same inputs have "
            "other targets. If the results scatter, leave noise to be learned.",
            stacklevel=5,
        )
    elif isinstance(noise := posterior.model.likelihood, Known) and noise.variance:
        spread = np.sqrt(variance[:, 0] + noise.variance)
        if np.median(np.abs(mean[:, 0] - y[rows]) / spread) > _FAR:
            warnings.warn(
                "The mean misses most rows by more than the given noise allows, so the intervals "
                "are too narrow. Give a larger noise, or leave it to be learned.",
                stacklevel=5,
            )
    quarters = [np.median(part) for part in np.array_split(curve, 4) if len(part)]
    cut_short = len(curve) >= settings.max_iter and not (
        settings.exact_iterations or settings.interpolates
    )
    if cut_short and (len(quarters) < 4 or quarters[-1] - quarters[-2] > _RISING):
        warnings.warn(
            f"Training stopped at max_iter={settings.max_iter} while the bound was still rising "
            "fast. Raise max_iter or effort for a better fit.",
            ConvergenceWarning,
            stacklevel=5,
        )


def warn_of_missed_mean() -> None:
    warnings.warn(
        "The mean misses the targets' average, since this likelihood takes their skew or second "
        "mode for noise. Leave likelihood out, or give 'gaussian'.",
        stacklevel=5,
    )


def warn_of_equal_targets(y: Floats) -> None:
    if is_constant(y).any():
        warnings.warn(
            "Every row has the same target, so nothing shows how much it varies, and the "
            "intervals are a guess. Give rows with other results.",
            stacklevel=5,
        )


def warn_of_unused_rows(settings: Settings, n_rows: int) -> None:
    if (used := settings.max_iter * settings.batch_size) < n_rows:
        warnings.warn(
            f"max_iter={settings.max_iter} steps of {settings.batch_size} rows took only {used} of "
            f"the {n_rows} rows. Leave max_iter out, and every row has its turn.",
            ConvergenceWarning,
            stacklevel=5,
        )


def _bulk_variance(y: Floats) -> Floats:
    """Without the outliers that the noise is right to absorb."""
    return np.nanvar(np.clip(y, *np.nanquantile(y, [0.05, 0.95], axis=0)), axis=0)
