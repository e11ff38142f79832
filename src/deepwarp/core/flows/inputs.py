"""Fixed maps of the inputs. Each takes scaled rows, and gives rows of about unit variance.

`features` says what each input has become, so that lengthscales can be shared and reported.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from deepwarp.arrays import Floats, Indices, Ints, Matrix, Vector
from deepwarp.core.flows.periodic import Circle, Globe
from deepwarp.core.kernels import Feature

Features = list[Feature]

_KNOTS = 17  # With more, the rank warp would follow chance gaps between values.
_MAX_COMPONENTS = 24
_WHITENING = 0.45  # Just short of full whitening, the leading components still count for more.


class LogWarp(NamedTuple):
    """asinh((x - origin) / width): the logarithm, but finite at and below the `origin`."""

    columns: Indices
    origin: Vector
    width: Vector
    centre: Vector
    scale: Vector

    @classmethod
    def of(cls, x: Floats, columns: Ints, origin: Floats) -> "LogWarp":
        """`origin` is where each input's zero lies."""
        values = x[:, columns] - origin[columns]
        width = np.array([_linear_width(column) for column in values.T])
        logs = np.arcsinh(values / width)
        scale = np.where((std := logs.std(axis=0)) > 1e-9, std, 1.0)
        return cls(columns, origin[columns], width, logs.mean(axis=0), scale)

    @property
    def title(self) -> str:
        return "logged"

    def __call__(self, x: Floats) -> Floats:
        logs = np.arcsinh((x[:, self.columns] - self.origin) / self.width)
        return _with_columns(x, self.columns, (logs - self.centre) / self.scale)

    def features(self, before: Features) -> Features:
        return _relabelled(before, self.columns, "log", self.scale)


class RankWarp(NamedTuple):
    """The normal score of a value's rank, piecewise linear. Past the `knots` its slope is 1."""

    columns: Indices
    knots: Matrix  # (columns, knots)
    scores: Matrix

    @classmethod
    def of(cls, x: Floats, columns: Ints) -> "RankWarp":
        ordered = np.sort(x[:, columns].T, axis=1)
        knots = ordered[:, np.linspace(0, len(x) - 1, _KNOTS).round().astype(int)]
        ranks = [
            np.searchsorted(values, own, "left") + np.searchsorted(values, own, "right")
            for values, own in zip(ordered, knots, strict=True)
        ]
        return cls(columns, knots, ndtri((np.array(ranks) + 1) / (2 * len(x) + 2)))

    @property
    def title(self) -> str:
        return "ranked"

    def __call__(self, x: Floats) -> Floats:
        columns = zip(x.T[self.columns], self.knots, self.scores, strict=True)
        scores = [np.interp(v, k, s) + v - np.clip(v, k[0], k[-1]) for v, k, s in columns]
        return _with_columns(x, self.columns, np.transpose(scores))

    def features(self, before: Features) -> Features:
        return _relabelled(before, self.columns, "rank", np.ones(len(self.columns)))


class PrincipalComponents(NamedTuple):
    """The other inputs, followed by the leading principal components of these `columns`."""

    columns: Indices
    directions: Matrix  # (columns, components)

    @classmethod
    def of(cls, x: Floats, columns: Ints) -> "PrincipalComponents":
        _, sizes, directions = np.linalg.svd(x[:, columns], full_matrices=False)
        count = min(np.count_nonzero(sizes > 1e-6 * sizes[0]), _MAX_COMPONENTS, len(x) // 3)
        variances = sizes[:count] ** 2 / len(x)
        scale = variances**-_WHITENING
        return cls(columns, directions[:count].T * scale / np.sqrt(np.mean(variances * scale**2)))

    @property
    def title(self) -> str:
        return "rotated"

    def __call__(self, x: Floats) -> Floats:
        return np.hstack([np.delete(x, self.columns, axis=1), x[:, self.columns] @ self.directions])

    def features(self, before: Features) -> Features:
        rotated, new = set(self.columns), next_group(before)
        components = (Feature(f"PC{k + 1}", new + k) for k in range(self.directions.shape[1]))
        return [*(own for j, own in enumerate(before) if j not in rotated), *components]


class PeriodicFeatures(NamedTuple):
    """The inputs, followed by the cosine and sine of one of them."""

    column: int
    frequency: float  # It is in radians.

    @property
    def title(self) -> str:
        return "cycled"

    def __call__(self, x: Floats) -> Floats:
        angle = self.frequency * x[:, self.column]
        return np.column_stack([x, np.sqrt(2) * np.cos(angle), np.sqrt(2) * np.sin(angle)])

    def features(self, before: Features) -> Features:
        label, _, unit, *_ = before[self.column]
        period = 2 * np.pi / self.frequency * unit
        return [*before, *[Feature(f"{label} with period {period:.4g}", next_group(before))] * 2]


class LevelEmbedding(NamedTuple):
    """A category of many levels, each at a random point, so that all lie about as far apart.

    Of its inputs, the first become that point, and the last becomes the level's number over the
    count. Those between hold the levels' mean targets. They become 0, since the mean of a level
    would give a left-out row's target away.
    """

    columns: Indices
    origin: float  # The scaled input of a level's number is origin + step * number.
    step: float
    places: Matrix  # (levels, dimensions)

    @classmethod
    def of(
        cls, columns: Ints, origin: float, step: float, shape: tuple[int, int]
    ) -> "LevelEmbedding":
        places = np.random.default_rng(columns[0]).standard_normal(shape)
        return cls(columns, origin, step, 2 * places / np.linalg.norm(places, axis=1)[:, None])

    @property
    def title(self) -> str:
        return "embedded"

    def __call__(self, x: Floats) -> Floats:
        number, (count, size) = (
            (x[:, self.columns[-1]] - self.origin) / self.step,
            self.places.shape,
        )
        level = np.clip(np.rint(number), 0, count - 1).astype(int)
        known = np.abs(number - level) < 1e-3  # A missing cell is imputed by a mean of numbers.
        values = np.zeros((len(x), len(self.columns)))
        values[:, :size] = self.places[level] * known[:, None]
        for unseen in np.unique(np.rint(number[number > count - 0.5])):
            place = np.random.default_rng([self.columns[0], int(unseen)]).standard_normal(size)
            values[np.rint(number) == unseen, :size] = 2 * place / np.linalg.norm(place)
        values[:, -1] = np.where(known, level, -1) / count
        return _with_columns(x, self.columns, values)

    def features(self, before: Features) -> Features:
        last, count = self.columns[-1], len(self.places)
        return [own._replace(n_levels=count) if j == last else own for j, own in enumerate(before)]


class Indicator(NamedTuple):
    """The inputs, followed by an indicator that any of these `columns` has its value."""

    columns: Indices
    values: Vector

    @property
    def title(self) -> str:
        return "with an indicator"

    def __call__(self, x: Floats) -> Floats:
        matches = np.abs(x[:, self.columns] - self.values) < 1e-6  # This allows for float32.
        return np.column_stack([x, 2.0 * matches.any(axis=1)])

    def features(self, before: Features) -> Features:
        return [*before, Feature("control", next_group(before))]


InputFlow = (
    LogWarp
    | RankWarp
    | PrincipalComponents
    | PeriodicFeatures
    | LevelEmbedding
    | Indicator
    | Circle
    | Globe
)


def warp_inputs(flows: Iterable[InputFlow], x: Floats) -> Floats:
    return reduce(lambda rows, flow: flow(rows), flows, x)


def warp_features(flows: Iterable[InputFlow], features: Features) -> Features:
    return reduce(lambda before, flow: flow.features(before), flows, features)


def next_group(features: Features) -> int:
    return 1 + max(feature.group for feature in features)


def _linear_width(values: Floats) -> float:
    """Lie well below the least of positive values. Otherwise lie among the small ones."""
    sizes = np.abs(values)
    if not (nonzero := sizes > 1e-12 * sizes.max()).any():
        return 1.0
    if (nonzero & (values > 0)).all():
        return float(values.min() / 8)
    return float(np.quantile(sizes[nonzero], 0.1 if (values[nonzero] > 0).all() else 0.5))


def _relabelled(before: Features, columns: Ints, function: str, units: Floats) -> Features:
    after = list(before)
    for j, unit in zip(columns, units, strict=True):
        after[j] = before[j]._replace(label=f"{function}({before[j].label})", unit=float(unit))
    return after


def _with_columns(x: Floats, columns: Ints, values: Floats) -> Floats:
    x = x.copy()
    x[:, columns] = values
    return x
