"""Kernels with finitely many features, k(a, b) = phi(a) . phi(b): Bayesian linear models."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import field
from functools import lru_cache
from typing import final

import numpy as np

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core import correlations
from deepwarp.core.kernels.base import ARDKernel, Feature, Gram, Kernel, Spectrum
from deepwarp.core.parameters import STATIC, Positive
from deepwarp.runtime.backend import xp

# Six radial basis functions cover the bulk of a standardised input, each overlapping the next.
_CENTRES, _WIDTH = np.linspace(-2, 2, 6), 0.8
_MAX_LEVELS = 1024  # This bounds the features of all categories together.


class Degenerate(Kernel):
    """A kernel whose parameters only scale its features. Solvers treat it in weight space."""

    @abstractmethod
    def features(self, a: Tensor) -> Tensor: ...

    @abstractmethod
    def exponents(self, n_inputs: int) -> Floats:
        """Return the derivative of each feature's log variance by each log parameter."""

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.features(a) @ self.features(b).T

    def diagonal(self, a: Tensor) -> Tensor:
        return xp.sum(self.features(a) ** 2, axis=1)

    def gram(self, a: Floats, b: Floats) -> Gram:
        left, right = self.features(a), self.features(b)

        def vjp(weight: Floats, axis: int) -> Floats:
            sums = left * (weight @ right) if axis else right * (weight.T @ left)
            return sums @ self.exponents(a.shape[1])

        return Gram(left @ right.T, lambda: vjp)


@final
class Linear(Degenerate, ARDKernel):
    """k = variance sum_d a_d b_d / lengthscale_d^2: planes through the origin."""

    __init__ = ARDKernel.__init__

    def features(self, a: Tensor) -> Tensor:
        return xp.sqrt(self.variance.value) * self.in_lengthscales(a)

    def exponents(self, n_inputs: int) -> Floats:
        size = len(self.positions(n_inputs))
        return np.column_stack([self._by_lengthscale(-2 * np.eye(size)), np.ones(size)])

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        slope = np.asarray(self.variance.value * self.weights(n_inputs))
        return Spectrum(np.zeros((0, n_inputs)), np.zeros(0), slope)

    def _describe_input(self, index: int, feature: Feature, lengthscale: float) -> str:
        return feature.label


@final
class Bias(Degenerate):
    """k = variance: a constant offset with a Gaussian prior."""

    variance: Positive

    def __init__(self, variance: float = 1.0) -> None:
        self.variance = Positive(float(variance), "variance")

    def features(self, a: Tensor) -> Tensor:
        return xp.full((len(a), 1), xp.sqrt(self.variance.value))

    def exponents(self, n_inputs: int) -> Floats:
        return np.ones((1, 1))

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        power = np.reshape(self.variance.value, 1)
        return Spectrum(np.zeros((1, n_inputs)), power, np.zeros(n_inputs))


@final
class Interactions(Degenerate):
    """k = variance sum_ij a_i b_i a_j b_j, over inputs i of `first` and j of `second`."""

    variance: Positive
    first: tuple[int, ...] = field(metadata=STATIC)
    second: tuple[int, ...] = field(metadata=STATIC)

    def features(self, a: Tensor) -> Tensor:
        products = a[:, np.array(self.first), None] * a[:, None, np.array(self.second)]
        return xp.sqrt(self.variance.value) * products.reshape(len(a), -1)

    def exponents(self, n_inputs: int) -> Floats:
        return np.ones((len(self.first) * len(self.second), 1))


@final
class MainEffects(Degenerate):
    """An additive model, k = sum_d relevance_d (linear a_d b_d + nonlinear psi(a_d) . psi(b_d)).

    psi is a centred RBF basis. The inputs that encode one column share a relevance, so the levels
    of a category are random effects.
    """

    relevance: Positive
    linear: Positive
    nonlinear: Positive
    groups: tuple[int, ...] = field(metadata=STATIC)  # Input d has relevance[groups[d]].
    continuous: tuple[int, ...] = field(metadata=STATIC)  # These inputs have a basis psi.
    # Each pair is (input, n_levels), for an input that encodes a category as index / n_levels.
    levels: tuple[tuple[int, int], ...] = field(metadata=STATIC)

    def features(self, a: Tensor) -> Tensor:
        offsets = a[:, np.array(self.continuous, int), None] - _CENTRES[None, None]
        psi = correlations.rbf((offsets / _WIDTH) ** 2)
        psi = (psi - psi.sum(axis=2, keepdims=True) / len(_CENTRES)).reshape(len(a), -1)
        indicators = (
            (xp.rint(a[:, j, None] * count) == np.arange(float(size))[None]).astype(a.dtype)
            for j, count, size in self._indicator_counts()
        )
        group, is_nonlinear = self._layout()
        variance = xp.where(is_nonlinear, self.nonlinear.value, self.linear.value)
        scale = xp.sqrt(variance * self.relevance.value[group])
        return xp.concatenate([a, psi, *indicators], axis=1) * scale[None]

    def exponents(self, n_inputs: int) -> Floats:
        group, is_nonlinear = self._layout()
        of_relevance = group[:, None] == np.arange(self.relevance.log.size)
        return np.column_stack([of_relevance, ~is_nonlinear, is_nonlinear]).astype(np.float64)

    def _indicator_counts(self) -> Sequence[tuple[int, int, int]]:
        """Return the `levels`, each with how many of its commonest levels have an indicator."""
        total = sum(count for _, count in self.levels)
        return [(j, count, count * min(total, _MAX_LEVELS) // total) for j, count in self.levels]

    def _layout(self) -> tuple[Ints, Tensor]:
        """Return each feature's group, and whether it belongs to a basis psi."""
        return _layout(self.groups, self.continuous, tuple(self._indicator_counts()))


@lru_cache(maxsize=32)
def _layout(
    of_inputs: tuple[int, ...],
    continuous: tuple[int, ...],
    counts: tuple[tuple[int, int, int], ...],
) -> tuple[Ints, Tensor]:
    groups = np.array(of_inputs)
    of_psi = groups[list(continuous)].repeat(len(_CENTRES))
    of_levels = [np.full(size, groups[j]) for j, _, size in counts]
    sizes = len(groups), len(of_psi), sum(map(len, of_levels))
    return np.concatenate([groups, of_psi, *of_levels]), np.repeat([False, True, False], sizes)
