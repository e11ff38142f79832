"""The times that follow those of a fitted series."""

import numpy as np
import pandas as pd

from deepwarp.arrays import Floats
from deepwarp.data.columns.kinds import Datetime
from deepwarp.predictive.fitted import Fitted

_RECENT = 256  # The last so many times show the rhythm.
_MIN_SHARE = 0.05  # A rarer gap is not the step of a series.
_LAST_DAY = 2_932_896  # This is the end of the year 9999.


def future_rows(fitted: Fitted, count: int) -> Floats:
    """Return the next `count` times of each series, with any other inputs missing."""
    encoding = fitted.encoding
    assert encoding.time is not None
    j, keys = encoding.names.index(encoding.time), list(encoding.roles.groups)
    kept, is_date = (
        fitted.kept_values([encoding.time, *keys]),
        isinstance(encoding.columns[j], Datetime),
    )
    ids, series = np.unique(np.rint(kept[:, 1:]), axis=0, return_inverse=True)
    rows = np.full((len(ids), count, len(encoding.names)), np.nan)
    rows[..., [encoding.names.index(key) for key in keys]] = ids[:, None]
    for k in range(len(ids)):
        own = np.unique(kept[series == k, 0])
        # A series of too few rows has the rhythm of the whole table.
        times = own if len(own) > 2 else np.unique(kept[:, 0])
        following = next_dates if is_date else next_numbers
        rows[k, :, j] = following(times[-_RECENT:], own[-1] if keys else encoding.high[j], count)
    return rows.reshape(-1, len(encoding.names))


def usual_step(times: Floats) -> float:
    """Return the step of a regular series, however many times it lacks, or else the median gap."""
    multiples = (gaps := np.diff(times)) / gaps.min()
    is_regular = (
        np.allclose(multiples, np.rint(multiples)) and np.mean(multiples < 1.5) > _MIN_SHARE
    )
    return float(gaps.min() if is_regular else np.quantile(gaps, 0.5, method="lower"))


def next_numbers(times: Floats, last: float, count: int) -> Floats:
    values = last + usual_step(times) * np.arange(1, count + 1)
    return np.array([float(f"{value:.12g}") for value in values])  # Scaling has left rounding.


def next_dates(days: Floats, last: float, count: int) -> Floats:
    """Go on by months, by working days or by a fixed step, whichever the dates have done."""
    seconds, end = np.rint(days * 86_400), np.datetime64(round(last * 86_400), "s")
    dates, steps = pd.DatetimeIndex(seconds.astype("datetime64[s]")), np.arange(1, count + 1)
    step = int(usual_step(seconds))
    if last + count * step / 86_400 * 1.5 > _LAST_DAY:
        raise ValueError(f"{count:,} steps ahead would pass the year 9999. Ask for fewer.")
    midnight = end.astype("datetime64[D]")
    if step >= 28 * 86_400 and (dates.is_month_end.all() or dates.day.nunique() == 1):
        months = end.astype("datetime64[M]") + round(step / 86_400 / 30.44) * steps
        first, final = months.astype("datetime64[D]"), (months + 1).astype("datetime64[D]") - 1
        following = (
            final if dates.is_month_end.all() else np.minimum(first + dates.day[0] - 1, final)
        )
    elif step == 86_400 and len(dates) > 10 and dates.day_of_week.max() < 5:
        following = np.busday_offset(midnight, steps, roll="backward")
    else:
        return (end.astype(np.int64) + step * steps) / 86_400
    return (following + (end - midnight)).astype(np.int64) / 86_400
