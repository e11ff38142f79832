"""The search for seasons and holidays in a series, beyond those that its dates suggest."""

from collections.abc import Iterator

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.ndimage import median_filter

from deepwarp.arrays import Floats
from deepwarp.inference.base import Timeline
from deepwarp.inference.defaults import MANY_ROWS

_MIN_CYCLES, _MIN_TIMES = 3, 20
_OVERSAMPLING, _MAX_FREQUENCIES = 8, 2**16
_BANDWIDTH = 21  # The background of a periodogram is the median of so many Fourier frequencies.
_SIGNIFICANCE_LEVEL = 0.01
_MIN_HOLIDAY_DAYS = 730  # A holiday must have come twice.


def with_found_season(time: Timeline, times: Floats, values: Floats) -> Iterator[Timeline]:
    """Yield the period of the sharpest peak, and its multiples, since it may be a harmonic."""
    if len(np.unique(times)) < _MIN_TIMES:
        return
    span, (turns, prominence) = np.ptp(times), periodogram(times, values, time.step)
    for known in span / np.array(time.periods):
        prominence[np.abs(turns - known * np.maximum(np.rint(turns / known), 1)) < 1] = 0
    prominence[turns < _MIN_CYCLES] = 0
    if prominence.max() > np.log(turns[-1] / _SIGNIFICANCE_LEVEL):
        for count in (c for k in (1, 2, 3) if (c := turns[prominence.argmax()] / k) >= _MIN_CYCLES):
            # A whole number of steps is likely, unless its phase would drift over the span.
            whole = max(round(span / count / time.step), 2) * time.step
            period = whole if abs(span / whole - count) < 0.25 else span / count
            yield time._replace(periods=(*time.periods, float(period)))


def periodogram(times: Floats, values: Floats, step: float) -> tuple[Floats, Floats]:
    """Return frequencies, in turns over the span, and the power at each over its background.

    A level that wanders has a steep spectrum of its own. Without a cycle, the ratio is about
    exponential with mean 1.
    """
    values = values - Chebyshev.fit(times, values, 2)(times)
    n_steps = int(np.clip(round(np.ptp(times) / step), 4, _MAX_FREQUENCIES))
    bins = np.rint((times - times.min()) / np.ptp(times) * 4 * n_steps).astype(int)
    transform = np.fft.rfft(np.bincount(bins, values), 4 * n_steps * _OVERSAMPLING)
    power = np.abs(transform[: n_steps * _OVERSAMPLING // 2 + 1]) ** 2
    # Prewhitening by a first-order autoregression levels the spectrum, so that a median fits it.
    ordered, angles = values[np.argsort(times)], np.linspace(0, np.pi, len(power))
    rho = np.maximum(ordered[1:] @ ordered[:-1] / (ordered @ ordered + 1e-300), 0)
    power *= 1 + rho**2 - 2 * rho * np.cos(angles)
    background = median_filter(power, _BANDWIDTH * _OVERSAMPLING + 1, mode="mirror") / np.log(2)
    return np.arange(len(power)) / _OVERSAMPLING, power / np.maximum(background, 1e-300)


def with_holidays(time: Timeline, n_days: float, n_rows: int) -> Iterator[Timeline]:
    """Give each date, and each day such as the first Monday of May, an effect every year."""
    # These are 800 features of each row, for which a long table has no room.
    if time.calendars and n_days > _MIN_HOLIDAY_DAYS and n_rows <= MANY_ROWS:
        yield time._replace(calendars=(*time.calendars, "day of the year", "weekday of the month"))
