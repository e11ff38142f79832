"""The values that one input may take, as a map from the unit interval."""

from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Mask

_SLACK = 1e-9


class Range(NamedTuple):
    low: float
    high: float
    log: bool = False
    step: float = 0.0  # counted from `low`

    @property
    def ordered(self) -> bool:
        return True

    @property
    def size(self) -> float:
        """How many values it has."""
        span = self.high - self.low
        return np.floor(span / self.step + _SLACK) + 1 if self.step else np.inf if span else 1

    @property
    def values(self) -> Floats:
        return without_dust(self.low + self.step * np.arange(self.size))

    @property
    def is_whole(self) -> bool:
        return self.step > 0 and self.step % 1 == self.low % 1 == 0

    def at(self, u: Floats) -> Floats:
        low, high = self._ends()
        values = low + u * (high - low)
        values = np.clip(np.exp(values) if self.log else values, self.low, self.high)
        return self.rounded(values, 0) if self.step else values

    def place(self, values: Floats) -> Floats:
        low, high = self._ends()
        values = np.log(np.maximum(values, 1e-300)) if self.log else values
        return (values - low) / ((high - low) or 1.0)

    def holds(self, values: Floats) -> Mask:
        slack = _SLACK * max(abs(self.low), abs(self.high))
        return (values >= self.low - slack) & (values <= self.high + slack)

    def rounded(self, values: Floats, digits: int) -> Floats:
        """To the nearest step or, without steps, to so many digits of the range."""
        values, span = np.clip(values, self.low, self.high), self.high - self.low
        if self.step:
            steps = np.minimum(np.round((values - self.low) / self.step), self.size - 1)
            return without_dust(self.low + self.step * steps, self.step)
        if not span:
            return values
        size = np.minimum(span, 10 * values) if self.log else span
        unit = 10 ** (np.floor(np.log10(size) + _SLACK) - digits)
        least, most = np.ceil(self.low / unit - _SLACK), np.floor(self.high / unit + _SLACK)
        tidy = without_dust(unit * np.clip(np.round(values / unit), least, most))
        return np.clip(tidy, self.low, self.high)

    def _ends(self) -> Floats:
        """Half a step beyond the first and the last, so that they are as likely as the others."""
        last = self.low + self.step * (self.size - 1) if self.step else self.high
        low, high = self.low - self.step / 2, last + self.step / 2
        return np.log([max(low, self.low / 2), high]) if self.log else np.array([low, high])


class Choice(NamedTuple):
    """Some numbers, in rising order. Those of a category's levels have no order."""

    values: Floats
    ordered: bool = True

    @property
    def size(self) -> float:
        return len(self.values)

    @property
    def low(self) -> float:
        return self.values[0]

    @property
    def high(self) -> float:
        return self.values[-1]

    @property
    def is_whole(self) -> bool:
        return not (self.values % 1).any() and bool(np.abs(self.values).max() < 2**53)

    def at(self, u: Floats) -> Floats:
        return self.values[np.minimum((u * len(self.values)).astype(int), len(self.values) - 1)]

    def place(self, values: Floats) -> Floats:
        return np.interp(values, self.values, (np.arange(self.size) + 0.5) / self.size)

    def holds(self, values: Floats) -> Mask:
        return np.isclose(values, self.rounded(values, 0), rtol=_SLACK, atol=0)

    def rounded(self, values: Floats, digits: int) -> Floats:
        return self.values[np.searchsorted((self.values[1:] + self.values[:-1]) / 2, values)]


Axis = Range | Choice


def without_dust(values: Floats, least: float = 1e-280) -> Floats:
    """0.3 for 0.1 + 0.2: to 13 digits of the value, or of `least` if that is more."""
    places = 12 - np.floor(np.log10(np.maximum(np.abs(values), least)))
    up, down = 10 ** np.maximum(places, 0), 10 ** np.maximum(-places, 0)
    return np.round(values * up / down) * down / up + 0.0
