"""Which of two finished fits predicts better the rows that it was not shown."""

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.inference.base import Result
from deepwarp.inference.stacking import log_density
from deepwarp.predictive.members import has_left_out, left_out


def improves(new: Result, old: Result) -> bool:
    """Whether the paired gain in the left-out log score is above its standard error."""
    weight = old.dataset.sample.weights
    gains = _scores(new) - _scores(old)
    gain = weight @ gains
    return bool(gain > np.sqrt(weight @ (gains - gain / weight.sum()) ** 2))


def is_comparable(result: Result) -> bool:
    return has_left_out(result.posterior)


def _scores(result: Result) -> Floats:
    """By row, in the user's units."""
    dataset = result.dataset
    rows, predictor = dataset.sample, left_out(result.posterior).predictor(noise=True)
    assert rows.number is not None
    log = log_density(predictor(rows.number[:, None].astype(float)), rows)
    return log - (rows.sides[:, 0] == 0) * np.log(dataset.units.y.scale)
