"""Random effects: what the rows of one subject, batch or other group have in common."""

from collections.abc import Sequence
from dataclasses import field
from typing import final

import numpy as np
import scipy

from deepwarp.arrays import Floats, Ints, Mask, Vector
from deepwarp.core import correlations
from deepwarp.core.kernels.base import VJP, Feature, Gram, Kernel, Paths, evaluate, summed
from deepwarp.core.kernels.temporal import Temporal
from deepwarp.core.parameters import STATIC, Module, Positive

# These are the prior median variances of a level, of all slopes together, and of a curve.
_LEVEL, _SLOPES, _CURVE = 0.1, 0.03, 0.01
_LENGTHSCALE = 1.5
_GROWTH_GAIN = 0.25  # A curve's amplitude may well grow by e^0.5 in a standard deviation.
_FREQUENCIES = 64


@final
class Curves(Module):
    """A random line and a random curve over the `inputs` that vary within a group.

        k = sum_d slope_d (a_d - pivot_d) (b_d - pivot_d) + variance s(a) s(b) Matern32(a, b)

    The pivot stands for the correlation of slopes and levels. The amplitude s is log-linear over
    the bulk of the inputs, so that curves can start alike and fan out.
    """

    slope: Positive
    pivot: Vector
    variance: Positive
    lengthscale: Positive
    growth: Vector
    inputs: tuple[int, ...] = field(metadata=STATIC)

    @classmethod
    def of(cls, inputs: Sequence[int]) -> "Curves":
        ones = np.ones(count := len(inputs))
        lengthscale = Positive(_LENGTHSCALE * np.sqrt(count) * ones)
        slope = Positive(_SLOPES / count * ones)
        return cls(slope, 0 * ones, Positive(_CURVE), lengthscale, 0 * ones, tuple(inputs))

    def paired(self, a: Floats, b: Floats) -> Floats:
        """Return the covariance of each row of `a` with the same row of `b`."""
        a, b = a[:, self.inputs], b[:, self.inputs]
        r2 = np.sum(((a - b) / self.lengthscale.value) ** 2, axis=1)
        curve = self._amplitude(a) * self._amplitude(b) * correlations.matern32(r2)
        return (a - self.pivot) * (b - self.pivot) @ self.slope.value + curve

    def derivatives(self, a: Floats, b: Floats) -> Floats:
        """Return those of `paired`, as (rows, parameters)."""
        a, b, slope = a[:, self.inputs], b[:, self.inputs], self.slope.value
        squares = ((a - b) / self.lengthscale.value) ** 2
        r2 = squares.sum(axis=1, keepdims=True)
        curve = (self._amplitude(a) * self._amplitude(b))[:, None] * correlations.matern32(r2)
        of_line = slope * (a - self.pivot) * (b - self.pivot), slope * (2 * self.pivot - a - b)
        by_lengthscale = 3 * curve / (1 + np.sqrt(3 * r2)) * squares
        return np.hstack([*of_line, curve, by_lengthscale, curve * (_bounded(a) + _bounded(b))])

    def random_features(self, rng: np.random.Generator) -> Paths:
        """Return features whose products have the covariance as their mean."""
        # The spectrum of a Matern 3/2 kernel is a Student t with 3 degrees of freedom.
        normals = rng.standard_normal((_FREQUENCIES, len(self.inputs)))
        frequency = (
            normals / np.sqrt(rng.chisquare(3, (_FREQUENCIES, 1)) / 3) / self.lengthscale.value
        )

        def features(x: Floats) -> Floats:
            angles, a = x[:, self.inputs] @ frequency.T, x[:, self.inputs]
            scale = self._amplitude(a)[:, None] / np.sqrt(_FREQUENCIES)
            line = (a - self.pivot) * np.sqrt(self.slope.value)
            return np.hstack([line, scale * np.cos(angles), scale * np.sin(angles)])

        return features

    def _amplitude(self, a: Floats) -> Floats:
        return np.sqrt(self.variance.value) * np.exp(_bounded(a) @ self.growth)


@final
class GroupEffects(Kernel):
    """k = level + curves(a, b) + series(a, b) between rows that agree in all `ids`, and else 0.

    A row with a negative id belongs to no group, and so has the function of the population.
    """

    level: Positive
    curves: Curves | None
    ids: tuple[int, ...] = field(metadata=STATIC)
    # This multiplies the level and the curves, whose variances only few groups have estimated.
    inflation: float = field(default=1.0, metadata=STATIC)
    series: tuple[Temporal, ...] = ()  # Each group runs its own course in time.

    @classmethod
    def of(cls, ids: Sequence[int], inputs: Sequence[int]) -> "GroupEffects":
        return cls(Positive(_LEVEL), Curves.of(inputs) if len(inputs) else None, tuple(ids))

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self.gram(a, b).value

    def has_group(self, a: Floats) -> Mask:
        return np.asarray((a[:, self.ids] >= 0).all(axis=1))

    def variances(self, a: Floats) -> Floats:
        """Return the variance between groups at each row, whatever its own group."""
        return self._paired(a, a)

    def diagonal(self, a: Floats) -> Floats:
        return self.has_group(a) * self.variances(a)

    def gram(self, a: Floats, b: Floats) -> Gram:
        """Only the pairs within a group are worked on, which are few."""
        (rows, columns), k = self._pairs(a, b), np.zeros((len(a), len(b)))
        k[rows, columns] = self._paired(a[rows], b[columns])

        def differentiate() -> VJP:
            derivatives = self._derivatives(a[rows], b[columns])

            def vjp(weight: Floats, axis: int) -> Floats:
                weights = np.broadcast_to(weight, k.shape)[rows, columns]
                places = rows if axis else columns, np.arange(len(rows))
                return (
                    scipy.sparse.csr_array((weights, places), (k.shape[1 - axis], len(rows)))
                    @ derivatives
                )

            return vjp

        return Gram(k, differentiate)

    def sample_paths(self, n_inputs: int, count: int, rng: np.random.Generator) -> Paths:
        """A group's weights are seeded by its id, so that it has the same curve at every call."""
        of_curves = self.curves.random_features(rng) if self.curves else lambda x: x[:, :0]
        seed = int(rng.integers(2**63))
        spectra = [part.spectrum(n_inputs, _FREQUENCIES, rng) for part in self.series]
        waves = [
            (w, np.sqrt(2 * power), rng.uniform(0, 2 * np.pi, len(w))) for w, power, _ in spectra
        ]

        def paths(x: Floats) -> Floats:
            values, grouped = np.zeros((len(x), count)), np.flatnonzero(self.has_group(x))
            level = np.full(len(grouped), np.sqrt(self.level.value))
            of_series = (size * np.cos(x[grouped] @ w.T + phase) for w, size, phase in waves)
            inflated = np.sqrt(self.inflation) * np.column_stack([level, of_curves(x[grouped])])
            features = np.hstack([inflated, *of_series])
            ids, group = np.unique(x[grouped][:, self.ids] + 0.0, axis=0, return_inverse=True)
            for k, key in enumerate(ids.view(np.uint64).tolist()):
                weights = np.random.default_rng([seed, *key]).normal(
                    size=(features.shape[1], count)
                )
                values[grouped[group == k]] = features[group == k] @ weights
            return values

        return paths

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        if features is None:
            return type(self).__name__
        return f"{type(self).__name__}({' by '.join(features[j].label for j in self.ids)})"

    def _pairs(self, a: Floats, b: Floats) -> tuple[Ints, ...]:
        same = self.has_group(a)[:, None]
        for j in self.ids:
            same = same & (a[:, j, None] == b[:, j])
        return np.nonzero(same)

    def _paired(self, a: Floats, b: Floats) -> Floats:
        of_curves = self.curves.paired(a, b) if self.curves else np.zeros(len(a))
        of_series = sum(part.covariance(np.abs(a - b)[:, part.column]) for part in self.series)
        return self.inflation * (self.level.value + of_curves) + of_series

    def _derivatives(self, a: Floats, b: Floats) -> Floats:
        """Return those of `_paired`, as (rows, parameters)."""
        columns = [np.full(len(a), self.inflation * self.level.value)]
        if self.curves is not None:
            columns.append(self.inflation * self.curves.derivatives(a, b))
        for part in self.series:
            lag = np.abs(a - b)[:, part.column]
            columns += part.derivatives(lag, part.covariance(lag))
        return np.column_stack(columns)


@final
class Hierarchical(Kernel):
    """The kernel of the population, which sees none of the `hidden` inputs, plus their effects."""

    population: Kernel
    effects: tuple[Kernel, ...]
    hidden: tuple[int, ...] = field(metadata=STATIC)

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self.gram(a, b).value

    def diagonal(self, a: Floats) -> Floats:
        of_groups = sum(part.diagonal(a) for part in self.effects)
        return evaluate(self.population, zeroed(a, self.hidden)) + of_groups

    def gram(self, a: Floats, b: Floats) -> Gram:
        left = zeroed(a, self.hidden)
        grams = [self.population.gram(left, left if b is a else zeroed(b, self.hidden))]
        return summed([*grams, *(part.gram(a, b) for part in self.effects)])

    def batched(self, points: Floats) -> Floats:
        of_groups = sum(part.batched(points) for part in self.effects)
        return self.population.batched(zeroed(points, self.hidden)) + of_groups

    def sample_paths(self, n_inputs: int, count: int, rng: np.random.Generator) -> Paths:
        parts = self.population, *self.effects
        shared, *own = (part.sample_paths(n_inputs, count, rng) for part in parts)
        return lambda x: shared(zeroed(x, self.hidden)) + sum(paths(x) for paths in own)


def zeroed(x: Floats, columns: Sequence[int]) -> Floats:
    """Set these inputs to 0, which hides them from any kernel."""
    return np.where(np.isin(range(x.shape[-1]), columns), 0, x) if columns else x


def _bounded(a: Floats) -> Floats:
    return _GROWTH_GAIN * 2 * np.tanh(a / 2)
