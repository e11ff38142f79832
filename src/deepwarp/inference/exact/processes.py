"""The kernel parts that a time or a place calls for, at the medians of their priors.

Variances are those of a standardised target, and durations are in standard deviations of the time.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from deepwarp.core.kernels import (
    Anisotropic,
    CalendarEffect,
    DampedTrend,
    Degenerate,
    DriftingSeason,
    Feature,
    OrnsteinUhlenbeck,
    Season,
    Temporal,
)
from deepwarp.core.parameters import Positive
from deepwarp.inference.axes import along, place_units
from deepwarp.inference.base import Axes, Timeline
from deepwarp.models.exact.covariance import Covariance

# Each pair is a variance, or its rate of growth, and a timescale.
_TREND, _DRIFT, _LEVEL = (0.05, 1.0), (0.1, 20.0), (0.2, 3.0)
_SHORT_TERM, _MOMENTUM = (0.01, 2.0), (0.02, 6.0)  # These timescales are in steps.
_SEASON, _DECAY = 0.02, 1.5
_SEASON_DRIFT, _OVERTONES = (0.01, 10.0), 2.0  # This timescale is in periods.
_CALENDAR = 0.003
_MAX_HARMONICS = 24
# Each field has a sill and a smoothness. Their ranges run from the whole survey to the spacing.
_FIELDS = (0.5, 0.5), (0.3, 1.5), (0.1, 1.5)
_LONGEST_RANGE, _SHORTEST_RANGE = 2.0, 3.0  # They are in spreads of the places, and in spacings.


def hidden_inputs(features: Sequence[Feature], axes: Axes) -> list[int]:
    """Return the inputs that only the processes see. Cycles stay, to interact with any others."""
    if axes.is_joint:
        return []
    has_others = any(not (feature.axis or feature.role) for feature in features)
    return along(features, "time", "east", "north", *() if has_others else ("cycle",))


def with_processes(covariance: Covariance, features: Sequence[Feature], axes: Axes) -> Covariance:
    processes, seasons, effects = (
        list[Temporal | Anisotropic](),
        list[Degenerate](),
        covariance.effects,
    )
    if axes.time is not None:
        (column,) = along(features, "time")
        processes += (series := tuple(_series(axes.time, column)))
        seasons += _seasons(axes.time, column, features[column].unit)
        # The finest groups are the series. Any coarser ones keep a level of their own.
        effects = (*effects[:-1], *(finest.replace(series=series) for finest in effects[-1:]))
    if axes.spacing is not None and not axes.is_joint:
        processes += _fields(features, axes.spacing)
    return covariance.replace(processes=tuple(processes), seasons=tuple(seasons), effects=effects)


def _series(time: Timeline, column: int) -> Iterator[Temporal]:
    def stationary(variance: float, timescale: float) -> OrnsteinUhlenbeck:
        return OrnsteinUhlenbeck(
            Positive(2 * variance / timescale), Positive(timescale), column=column
        )

    yield DampedTrend(*map(Positive, _TREND), column=column)
    yield DampedTrend(*map(Positive, _DRIFT), column=column)
    timescale = _MOMENTUM[1] * time.step
    yield DampedTrend(Positive(_MOMENTUM[0] / timescale), Positive(timescale), column=column)
    yield OrnsteinUhlenbeck(*map(Positive, _LEVEL), column=column)
    yield stationary(_SHORT_TERM[0], _SHORT_TERM[1] * time.step)
    for period in time.periods:
        envelope = stationary(_SEASON_DRIFT[0], _SEASON_DRIFT[1] * period)
        yield DriftingSeason(envelope, Positive(_OVERTONES), period, column=column)


def _seasons(time: Timeline, column: int, unit: float) -> Iterator[Degenerate]:
    for period in time.periods:
        # A harmonic beyond the Nyquist limit would be an alias of a lower one.
        count = int(np.clip(period / time.step / 2 + 0.25, 1, _MAX_HARMONICS))
        yield Season(Positive(_SEASON), Positive(_DECAY), column, period, count)
    for calendar in time.calendars:
        assert time.origin is not None
        yield CalendarEffect(Positive(_CALENDAR), column, time.origin, unit, calendar)


def _fields(features: Sequence[Feature], spacing: float) -> Iterator[Anisotropic]:
    layout = tuple(along(features, "east", "north")), tuple(place_units(features).tolist())
    ranges = np.geomspace(_LONGEST_RANGE, _SHORTEST_RANGE * spacing, len(_FIELDS))
    for (sill, smoothness), length in zip(_FIELDS, ranges, strict=True):
        yield Anisotropic(Positive(sill), Positive(length), np.zeros(2), smoothness, *layout)
