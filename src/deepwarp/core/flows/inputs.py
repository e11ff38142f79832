"""Flows on the inputs. Each takes scaled rows, and gives rows of about unit variance."""

from collections.abc import Iterable
from typing import NamedTuple, cast

import numpy as np
from scipy.special import ndtri

from deepwarp.arrays import Floats, Ints

_KNOTS = 17
_MOST_COMPONENTS, _WHITENING = 24, 0.45  # the second is a power of the variance


class Logged(NamedTuple):
    """asinh((x - origin) / width): the logarithm, but finite at and below the `origin`."""

    columns: Ints
    origin: Floats
    width: Floats
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, x: Floats, columns: Ints, origin: Floats) -> "Logged":
        """`origin` is where each input's zero lies."""
        values = x[:, columns] - origin[columns]
        width = np.array([_width(column) for column in values.T])
        logs = np.arcsinh(values / width)
        return cls(columns, origin[columns], width, logs.mean(axis=0), _spread(logs))

    def __call__(self, x: Floats) -> Floats:
        logs = np.arcsinh((x[:, self.columns] - self.origin) / self.width)
        return _with(x, self.columns, (logs - self.centre) / self.scale)


class Ranked(NamedTuple):
    """The normal score of a value's rank, in straight pieces. Past the `knots` the slope is 1."""

    columns: Ints
    knots: Floats  # (columns, knots)
    scores: Floats

    @classmethod
    def of(cls, x: Floats, columns: Ints) -> "Ranked":
        ordered = np.sort(x[:, columns].T, axis=1)
        knots = ordered[:, np.linspace(0, len(x) - 1, _KNOTS).round().astype(int)]
        ranks = [
            np.searchsorted(values, own, "left") + np.searchsorted(values, own, "right")
            for values, own in zip(ordered, knots, strict=True)
        ]
        return cls(columns, knots, ndtri((np.array(ranks) + 1) / (2 * len(x) + 2)))

    def __call__(self, x: Floats) -> Floats:
        each = [
            np.interp(values, knots, scores) + values - np.clip(values, knots[0], knots[-1])
            for values, knots, scores in zip(
                x.T[self.columns], self.knots, self.scores, strict=True
            )
        ]
        return _with(x, self.columns, np.transpose(each))


class Rotated(NamedTuple):
    """The leading principal components, nearly whitened. They follow the other inputs."""

    columns: Ints
    directions: Floats  # (columns, components)

    @classmethod
    def of(cls, x: Floats, columns: Ints) -> "Rotated":
        _, sizes, directions = np.linalg.svd(x[:, columns], full_matrices=False)
        count = min(np.count_nonzero(sizes > 1e-6 * sizes[0]), _MOST_COMPONENTS, len(x) // 3)
        variances = sizes[:count] ** 2 / len(x)
        scale = variances**-_WHITENING
        return cls(columns, directions[:count].T * scale / np.sqrt(np.mean(variances * scale**2)))

    def __call__(self, x: Floats) -> Floats:
        return np.hstack([np.delete(x, self.columns, axis=1), x[:, self.columns] @ self.directions])


class Cycled(NamedTuple):
    """The inputs, and after them the point on a circle that one of them goes round."""

    column: int
    frequency: float  # in radians

    def is_near(self, other: object) -> bool:
        same = isinstance(other, Cycled) and other.column == self.column
        return same and abs(cast(Cycled, other).frequency - self.frequency) < 0.5

    def __call__(self, x: Floats) -> Floats:
        angle = self.frequency * x[:, self.column]
        return np.column_stack([x, np.sqrt(2) * np.cos(angle), np.sqrt(2) * np.sin(angle)])


class Embedded(NamedTuple):
    """A category of many levels, each at a place of its own, so that all lie about as far apart.

    Of its features, the first become that place and the last the level's number over the count.
    Those between, the levels' mean targets, become 0: other rows' means hold a row's own target.
    """

    columns: Ints
    origin: float  # of the number, and its step
    step: float
    places: Floats  # (levels, dimensions)

    @classmethod
    def of(cls, columns: Ints, origin: float, step: float, shape: tuple[int, int]) -> "Embedded":
        places = np.random.default_rng(columns[0]).standard_normal(shape)
        return cls(columns, origin, step, 2 * places / np.linalg.norm(places, axis=1)[:, None])

    def __call__(self, x: Floats) -> Floats:
        number, (count, size) = (
            (x[:, self.columns[-1]] - self.origin) / self.step,
            self.places.shape,
        )
        level = np.clip(np.rint(number), 0, count - 1).astype(int)
        known = np.abs(number - level) < 1e-3  # a gap is filled with a mean of numbers
        values = np.zeros((len(x), len(self.columns)))
        values[:, :size] = self.places[level] * known[:, None]
        for new in np.unique(np.rint(number[number > count - 0.5])):  # a level that no row had
            place = np.random.default_rng([self.columns[0], int(new)]).standard_normal(size)
            values[np.rint(number) == new, :size] = 2 * place / np.linalg.norm(place)
        values[:, -1] = np.where(known, level, -1) / count
        return _with(x, self.columns, values)


class WithIndicator(NamedTuple):
    """The inputs, and after them an indicator that any of these `columns` has its value."""

    columns: Ints
    values: Floats

    def __call__(self, x: Floats) -> Floats:
        matches = np.abs(x[:, self.columns] - self.values) < 1e-6  # This allows for float32.
        return np.column_stack([x, 2.0 * matches.any(axis=1)])


InputFlow = Logged | Ranked | Rotated | Cycled | Embedded | WithIndicator


def through(flows: Iterable[InputFlow], x: Floats) -> Floats:
    for flow in flows:
        x = flow(x)
    return x


def _width(values: Floats) -> float:
    """Well below the least of positive values. Otherwise among the small ones, so zero is near."""
    sizes = np.abs(values)
    if not (apart := sizes > 1e-12 * sizes.max()).any():
        return 1.0
    if (apart & (values > 0)).all():
        return float(values.min() / 8)
    return float(np.quantile(sizes[apart], 0.1 if (values[apart] > 0).all() else 0.5))


def _spread(values: Floats) -> Floats:
    return np.where((std := values.std(axis=0)) > 1e-9, std, 1.0)


def _with(x: Floats, columns: Ints, values: Floats) -> Floats:
    x = x.copy()
    x[:, columns] = values
    return x
