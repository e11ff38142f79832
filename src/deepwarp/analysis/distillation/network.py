"""The copy: a perceptron on a basis expansion of each input (as in Gorishniy et al. 2022).

The calculator's script and the ONNX graph do what `Network.__call__` does, step for step.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from deepwarp.analysis.distillation.points import Control
from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Datetime

Singles = NDArray[np.float32]

_RAMPS, _FINE_RAMPS = 96, 400  # The numbers share this many ramps.
_MIN_RAMPS, _MAX_RAMPS = 2, 48
_CURVES = 3  # Each also has smooth functions at so many quantiles.
_LINEAR, _UNLIMITED = 0.01, 50.0  # Up to the first limit, an arcsinh is a straight line.
_CYCLE_RAMPS = 28  # These give each day of a week four.
_CENTRES = (0.0, 0.5, 1.0)  # These quantiles of an output are tried as the centre of its sinh.
_SCALES = 4.0 ** np.arange(-3, 3)  # These are tried as its scale, in standard deviations.


class Basis(NamedTuple):
    """Feature k is arcsinh((x[source[k]] - centre[k]) / width[k]), held within its limit.

    With a small limit that is a ramp, which follows steps. Without one it is a smooth curve.
    """

    source: Ints
    period: Floats  # Where it is above 0, the input is taken modulo this.
    centre: Floats
    width: Floats
    limit: Floats

    @classmethod
    def of(
        cls, encoding: Encoding, controls: Sequence[Control], rows: Floats, *, fine: bool
    ) -> "Basis":
        """The `rows` are made up, so that no knot is a training row's value."""
        n_numbers = max(sum(not control.is_discrete for control in controls), 1)
        count = np.clip((_FINE_RAMPS if fine else _RAMPS) // n_numbers, _MIN_RAMPS, _MAX_RAMPS)
        levels = np.linspace(0.005, 0.995, count + 1)
        features = list[tuple[float, ...]]()
        for k, control in enumerate(controls):
            values, column = rows[:, control.column], encoding.columns[control.column]
            if control.is_discrete:
                features += _ramps(k, np.arange(control.most + 1))
                continue
            features += _ramps(k, np.quantile(values, levels)) + _curves(k, control, values)
            for period in column.periods if isinstance(column, Datetime) else ():
                features += _ramps(k, np.linspace(0, period, _CYCLE_RAMPS + 1), period)
        source, *others = np.transpose(features)
        return cls(source.astype(int), *others)

    def __call__(self, x: Floats) -> Singles:
        u = x[:, self.source]
        u -= self.period * np.floor(u / np.where(self.period > 0, self.period, 1))
        return (
            np.arcsinh((u - self.centre) / self.width)
            .clip(-self.limit, self.limit)
            .astype(np.float32)
        )


class Link(NamedTuple):
    """Output k is centre[k] + scale[k] sinh(a), within its bounds. It spans decades with ease."""

    centre: Floats
    scale: Floats
    low: Floats
    high: Floats
    is_whole: Mask  # A count's quantile is learned as a continuous one, and then rounded up.

    @classmethod
    def of(cls, y: Floats, unit: Floats, bounds: Floats, is_whole: Mask) -> "Link":
        """Choose each sinh so that errors of a `unit` are as large as can be on its scale."""
        best = []
        for own, size in zip(y.T, unit.T, strict=True):
            spread = own.std() + 1e-3 * size.mean()
            pairs = [(c, s * spread) for c in np.quantile(own, _CENTRES) for s in _SCALES]
            costs = [
                np.arcsinh((own - c) / s).var() * np.mean((np.hypot(s, own - c) / size) ** 2)
                for c, s in pairs
            ]
            best.append(pairs[int(np.argmin(costs))])
        centre, scale = np.transpose(best)
        return cls(centre, scale, bounds[0], bounds[1], is_whole)

    def __call__(self, a: Floats) -> Floats:
        y = self.centre + self.scale * np.sinh(a)
        return np.clip(np.where(self.is_whole, np.ceil(y), y), self.low, self.high)

    def inverse(self, y: Floats) -> Floats:
        return np.arcsinh((y - self.centre) / self.scale)

    def slope(self, y: Floats) -> Floats:
        return np.hypot(self.scale, y - self.centre)


class Network(NamedTuple):
    basis: Basis
    layers: tuple[Singles, ...]  # Each is (inputs + 1, outputs), and ends with its biases.
    link: Link

    def __call__(self, x: Floats) -> Floats:
        """Map the controls' values, (rows, controls), to (rows, outputs)."""
        h = self.basis(x)
        for layer in self.layers[:-1]:
            h = squareplus(h @ layer[:-1] + layer[-1])
        return self.link((h @ self.layers[-1][:-1] + self.layers[-1][-1]).astype(np.float64))


def squareplus(a: Singles) -> Singles:
    """A smooth rectifier that needs no exponential (Barron 2021)."""
    return a + np.sqrt(a * a + 1)


def _ramps(source: int, knots: Floats, period: float = 0.0) -> list[tuple[float, ...]]:
    """Return one between each two knots that differ."""
    knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6 * np.ptp(knots)]
    return [
        (source, period, (a + b) / 2, (b - a) / 2 / _LINEAR, _LINEAR) for a, b in pairwise(knots)
    ]


def _curves(source: int, control: Control, values: Floats) -> list[tuple[float, ...]]:
    """Return one like a line, one like a logarithm, and a few that bend among the values."""
    span = (control.most - control.least) or 1.0
    knots = np.unique(np.quantile(values, np.linspace(0, 1, _CURVES + 1)))
    pairs = [(values.mean(), span), (knots[0], np.diff(knots, append=knots[-1] + span)[0] / 4)]
    pairs += [((a + b) / 2, b - a) for a, b in pairwise(knots)]
    return [(source, 0.0, centre, max(width, 1e-6 * span), _UNLIMITED) for centre, width in pairs]
