"""How rows are left out, how their predictions are scored, and the rule that compares models."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints, RandomStream
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.families import ContinuousMarginals
from deepwarp.core.marginals.mixture import LatentMoments, Noise
from deepwarp.data.dataset import FEW_DISTINCT_INPUTS, Dataset, group_ids
from deepwarp.data.observations import Observations
from deepwarp.predictive.posterior import SingleGP

_MIN_SCORE = -50.0  # Only an outlier has a lower log density, and it must not decide alone.
_N_FOLDS = 5
_TEST_SHARE, _MAX_TESTED = 0.25, 4096  # A hold-out of this size tells models apart.


class Validation(NamedTuple):
    """The distinct rows, and their leave-one-out, k-fold and hold-out splits."""

    rows: Observations  # Each distinct row stands here once, with the weight of all its copies.
    group: Ints  # Each row of the dataset has become the distinct row of this number.
    loo_fraction: Floats  # This fraction of a distinct row's weight is removed when it is left out.

    @classmethod
    def of(cls, dataset: Dataset) -> "Validation":
        return cls(*dataset.subsample().distinct_rows())

    def test_rows(self) -> Ints:
        """Return the rows of a long table on which its models are compared."""
        count = min(round(_TEST_SHARE * len(self.loo_fraction)), _MAX_TESTED)
        return np.sort(np.random.default_rng(0).permutation(len(self.loo_fraction))[:count])

    @property
    def has_too_many_to_test(self) -> bool:
        return len(self.loo_fraction) > _MAX_TESTED

    def folds(self, seed: int) -> list[Ints]:
        """Split the rows for a model that has no closed form for leaving one out."""
        count = min(_N_FOLDS, len(self.loo_fraction))
        fold = (
            np.random.default_rng([seed, RandomStream.FOLDS]).permutation(len(self.loo_fraction))
            % count
        )
        return [np.flatnonzero(fold == k) for k in range(count)]

    def replicates(self) -> Ints | None:
        """Number the rows by their inputs, if replicates can be left out together."""
        number = group_ids(self.rows.x)
        return number if FEW_DISTINCT_INPUTS <= number.max() < len(number) - 1 else None


def improves(new: Floats, old: Floats, weight: Floats) -> bool:
    """Whether the paired gain in the left-out log score is above its standard error."""
    gain = weight @ (gains := new - old)
    return bool(gain > np.sqrt(weight @ (gains - gain / weight.sum()) ** 2))


def log_scores(gp: SingleGP, f: LatentMoments, rows: Observations) -> Floats:
    """Score each row under these moments of f, and under its own noise if that is known."""
    has_own_noise = rows.std is not None and not gp.likelihood.is_discrete
    marginals = gp.observe(f, noise=not has_own_noise)
    if has_own_noise and rows.stds.any():
        assert isinstance(marginals, ContinuousMarginals)
        marginals = ContinuousMarginals(marginals.latent, Noise.normal(rows.stds**2))
    return log_density(marginals, rows)


def log_density(marginals: Marginals, rows: Observations) -> Floats:
    """Return the log density of each target that is a point, or else its log probability."""
    (lower, upper), log = rows.intervals, marginals.logpdf(y := rows.y[:, 0])
    if not (is_point := lower == upper).all():
        low, high = (np.where(np.isinf(end), y, end) for end in (lower, upper))
        probability = np.where(np.isinf(upper), marginals.at_least(low), marginals.cdf(high))
        if rows.rounding is not None:
            probability -= np.isfinite(upper - lower) * marginals.cdf(low)
        log = np.where(is_point, log, np.log(np.maximum(probability, 1e-300)))
    return np.fmax(log, _MIN_SCORE)
