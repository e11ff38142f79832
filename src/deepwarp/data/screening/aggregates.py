"""The chance that a row of data is as close as it is to a sum, mean or spread of other rows."""

import numpy as np

from deepwarp.arrays import Floats

SURE = 1e-5  # the chance, below which rows of data would not fit so well
MISFIT = 30.0  # what a cell that fits nothing multiplies that chance by
NEAR = 2000  # rows above, which show what is usual
_STALE = 0.1  # how far off a sum may be that is far above every row
_DECIMALS = 10.0 ** np.arange(11)


def moments(numbers: Floats) -> Floats:
    """Each column's count, sum and sum of squares. They add up over a long file's blocks."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.nansum([~np.isnan(numbers), numbers, numbers**2], axis=1)


def chance_of(row: Floats, above: Floats, sums: Floats, *, spreads: bool = True) -> float:
    """That a row of data comes this close to one statistic in most of its cells.

    Without `spreads`, only sums and means count.
    """
    own = [_chances(row[j], above[:, j], *sums[:, j]) for j in np.flatnonzero(row == row)]
    kinds = (k for k in np.transpose(own)[: None if spreads else 1] if np.mean(k == MISFIT) <= 0.5)
    return min((float(np.prod(kind)) for kind in kinds), default=np.inf)


def _chances(value: float, above: Floats, count: float, total: float, squares: float) -> Floats:
    """That data come this close to a sum or mean, a median, a std, and an end or count."""
    if len(above := above[~np.isnan(above)]) < 2 or not squares + abs(value) < 1e200:
        return np.full(4, MISFIT)
    mean, low, high, rounding = total / count, above.min(), above.max(), float(rounding_of(value))
    std = np.sqrt(max(squares - total * mean, 0) / (count - 1))
    grain, distance = _grain(np.append(above[-NEAR:], value)), max(abs(value - mean), std, 1e-99)
    # Counts may well end on 0, a doubling series on its sum, and an experiment on its centre.
    usual = [0, 2 * high, *[low / 2 + high / 2] * (len(above) > 2)]
    ordinary = value in above or min(abs(value - np.array(usual))) <= rounding

    def near(*statistics: float, room: float = rounding) -> float:
        if min(abs(value - statistic) for statistic in statistics) > room:
            return MISFIT
        chance = min(max(2 * room, grain) / distance, 1) * max(std / distance, 0.01) ** 2
        return 1.0 if ordinary else chance

    # The rows may have been rounded after they were added.
    slack = rounding + np.sqrt(count) * rounding_of(above[-20:]).min() * bool(np.any(above % 1))
    stale = _STALE * abs(total) * (abs(total) > 6 * max(high, -low))
    summed = min(near(total, room=slack), near(total, room=stale), near(mean))
    spread = near(std, std * np.sqrt(1 - 1 / count))
    return np.array([summed, near(np.median(above)), spread, max(near(low, high, count), 1)])


def rounding_of(values: Floats | float) -> Floats:
    """Half of the last decimal place that each shows."""
    own = np.asarray(values)[..., None]
    whole = (np.rint(own * _DECIMALS) / _DECIMALS == own) | (_DECIMALS[-1] == _DECIMALS)
    return 0.5 / _DECIMALS[whole.argmax(axis=-1)] + 1e-12 * np.abs(values)


def _grain(values: Floats) -> float:
    """The step that all are multiples of."""
    return float(np.gcd.reduce(np.round(values.clip(-1e9, 1e9) * 1e6).astype(np.int64))) / 1e6
