"""Signal that a fit has taken for noise: a cycle along an input, or detail between close rows."""

import numpy as np

from deepwarp.arrays import Floats, Ints
from deepwarp.core.correlations import squared_distances
from deepwarp.core.flows.inputs import Cycled

_SURE = 3.5  # standard errors
_FEWEST_ROWS, _FEWEST_VALUES, _FEWEST_TURNS = 20, 20, 3
_BINS_A_ROW, _PADDING, _FALSE_ALARMS = 32, 4, 1e-3


def short_reach(x: Floats, errors: Floats, columns: Ints) -> Floats | None:
    """1 / lengthscale^2 by input, or 0, under which rows whose errors agree would be close."""
    if len(x) < _FEWEST_ROWS or not len(columns):
        return None
    z, rows = _standard(errors), np.argsort(x[:, columns], axis=0)
    along = np.sum(z[rows[1:]] * z[rows[:-1]], axis=0) / np.sqrt(len(x))
    r2 = squared_distances(x, x)
    r2[r2 < 1e-10] = np.inf
    together = z @ z[r2.argmin(axis=1)] / np.sqrt(1.6 * len(x))  # most such pairs count twice
    reach = np.zeros(x.shape[1])
    if along.max() > max(_SURE, together):
        reach[columns[along.argmax()]] = (len(x) / 20) ** 2  # about five rows to a lengthscale
    elif together > _SURE and np.isfinite(nearest := np.median(r2.min(axis=1))):
        reach[:] = 1 / (9 * nearest)
    return reach if reach.any() else None


def cycle(x: Floats, errors: Floats, columns: Ints, least_share: float = 0) -> Cycled | None:
    """The highest peak of any input's periodogram, unless chance could have made it."""
    if len(x) < _FEWEST_ROWS:
        return None
    z, found, most = _standard(errors), None, 0.0
    for column in columns:
        if len(distinct := np.unique(x[:, column])) >= _FEWEST_VALUES:
            frequency, power = _peak(x[:, column], z, distinct)
            if power > most:
                found, most = Cycled(int(column), frequency), power
    share, chances = min(2 * most / len(x), 0.999), 4 * len(x) * max(len(columns), 1)
    sure = -(len(x) - 3) / 2 * np.log1p(-share) > np.log(chances / _FALSE_ALARMS)
    return found if sure and share > least_share else None


def _peak(t: Floats, z: Floats, distinct: Floats) -> tuple[float, float]:
    """Its frequency and its power, which is exponential with the mean 1 under noise alone."""
    span, n_bins = np.ptp(t), _BINS_A_ROW * len(t)
    bins = np.round((t - t.min()) / span * (n_bins - 1)).astype(int)
    power = np.abs(np.fft.rfft(np.bincount(bins, z), _PADDING * n_bins)) ** 2
    turns = np.arange(len(power)) / _PADDING
    # Above the limit that the closest values set, an even design would show aliases.
    most = min(0.5 * span / np.quantile(np.diff(distinct), 0.1), n_bins / 8)
    power[(turns < _FEWEST_TURNS) | (turns > most)] = 0
    if not power.any():
        return 0.0, 0.0
    near = 2 * np.pi / span * (turns[power.argmax()] + np.linspace(-1, 1, 41) / _PADDING)
    power = np.abs(np.exp(1j * np.outer(near, t)) @ z) ** 2 / len(t)
    return float(near[power.argmax()]), float(power.max())


def _standard(errors: Floats) -> Floats:
    clipped = np.clip(errors, *np.quantile(errors, [0.03, 0.97]))
    return (clipped - clipped.mean()) / max(clipped.std(), 1e-300)
