"""Weighted least squares for a perceptron, by Adam in Shampoo's eigenbasis (Vyas et al. 2024).

That optimiser, SOAP, reaches the small errors that a copy needs in far fewer steps than Adam.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, final

import numpy as np
from numpy.typing import NDArray

from deepwarp.analysis.distillation.network import Singles, squareplus
from deepwarp.arrays import Floats
from deepwarp.runtime.backend import in_threads

_DEPTH, _WARM_UP = 4, 50
_BLOCK_ROWS = 640  # Each thread takes this many of a batch's rows at a time.
_MIN_STD = 2e-3  # Scaling up a feature that is all but constant would scale up its rounding.
# Errors of about this size count most, since it is the worst of them that fail the test.
_LARGE_ERROR = 0.3
_MOMENTUM, _MEMORY, _REFRESH = 0.95, 0.98, 40  # The eigenbases are refreshed after so many steps.


class Examples(NamedTuple):
    features: NDArray[np.float16]  # They are whitened.
    targets: Singles
    weights: Singles  # An error times its weight is in predictive standard deviations.
    sides: Singles  # It is -1 or 1 where a target lies on a bound, past which it costs nothing.

    def sample(self, count: int, rng: np.random.Generator) -> "Examples":
        rows = rng.integers(len(self.features), size=count)
        return Examples._make(part[rows] for part in self)


class Whitening(NamedTuple):
    """It takes the features halfway to uncorrelated ones, which leaves their rounding small."""

    mean: Floats
    matrix: Floats

    @classmethod
    def of(cls, features: Singles) -> "Whitening":
        some = features.astype(np.float64)
        std = np.maximum(some.std(axis=0), _MIN_STD)
        standard = (some - some.mean(axis=0)) / std
        variances, axes = np.linalg.eigh(standard.T @ standard / len(some))
        return cls(
            some.mean(axis=0), axes / std[:, None] / np.sqrt(np.sqrt(variances.clip(0)) + 0.01)
        )

    def __call__(self, features: Singles) -> NDArray[np.float16]:
        return ((features - self.mean) @ self.matrix).astype(np.float16)


@final
class Trainer:
    """It works on whitened features and standardised targets."""

    def __init__(self, examples: Examples, width: int, rng: np.random.Generator) -> None:
        features, targets = examples[:2]
        self._rng, self.width = rng, width
        self._mean, self._std = targets.mean(axis=0), targets.std(axis=0) + np.float32(1e-6)
        sizes = [features.shape[1], *[width] * _DEPTH, targets.shape[1]]
        self._layers = [
            (rng.standard_normal((n + 1, m)) / np.sqrt(4 * n)).astype(np.float32)
            for n, m in pairwise(sizes)
        ]
        self._layers[-1] *= 0
        self._optimisers = [_Soap(layer.shape) for layer in self._layers]

    def layers(self, whitening: Whitening) -> tuple[Singles, ...]:
        """Return those of a `Network`, with all centring and scaling folded in."""
        first, *others, last = (layer.copy() for layer in self._layers)
        first[:-1] = whitening.matrix @ first[:-1]
        first[-1] -= whitening.mean @ first[:-1]
        for layer in (*others, last):
            layer[-1] -= layer[:-1].sum(axis=0)
        last *= self._std
        last[-1] += self._mean
        return first, *others, last

    def run(
        self, lessons: Sequence[Examples], size: int, n_steps: int, on_step: Callable[[], object]
    ) -> None:
        """Take steps on batches of this `size`, each block of which is from one of the lessons."""
        rng, n_blocks = self._rng, -(-size // _BLOCK_ROWS)
        for step in range(n_steps):
            blocks = [
                lessons[k].sample(size // n_blocks, rng)
                for k in rng.integers(len(lessons), size=n_blocks)
            ]
            by_block = zip(*in_threads(self._gradients, blocks), strict=True)
            gradients = [np.sum(parts, axis=0) for parts in by_block]
            rate = min((step + 1) / _WARM_UP, 1 - step / n_steps) / self.width
            for layer, gradient, optimiser in zip(
                self._layers, gradients, self._optimisers, strict=True
            ):
                layer -= rate * optimiser.direction(gradient)
            on_step()

    def _gradients(self, batch: Examples) -> list[Singles]:
        inputs, slopes = [batch.features.astype(np.float32)], []
        for layer in self._layers[:-1]:
            h = squareplus(a := inputs[-1] @ layer[:-1] + layer[-1])
            inputs.append(h - 1)  # Centred inputs train faster.
            slopes.append(h / (h - a))
        last = self._layers[-1]
        errors = (
            (inputs[-1] @ last[:-1] + last[-1]) * self._std + self._mean - batch.targets
        ) * batch.weights
        errors *= errors * batch.sides <= 0
        errors = errors.clip(-_LARGE_ERROR, _LARGE_ERROR)
        delta, gradients = errors * (0.1 + np.abs(errors)) * batch.weights * self._std, []
        for layer, h in zip(self._layers[::-1], inputs[::-1], strict=True):
            gradients.append(np.vstack([h.T @ delta, delta.sum(axis=0)]))
            if slopes:
                delta = delta @ layer[:-1].T * slopes.pop()
        return gradients[::-1]


@final
class _Soap:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._mean, self._square = np.zeros((2, *shape), np.float32)
        self._covariances = [np.zeros((size, size), np.float32) for size in shape]
        self._bases, self._count = [np.eye(size, dtype=np.float32) for size in shape], 0

    def direction(self, gradient: Singles) -> Singles:
        if self._count % 4 == 0:
            for covariance, g in zip(self._covariances, (gradient, gradient.T), strict=True):
                covariance += (1 - _MOMENTUM) * (g @ g.T - covariance)
        if self._count % _REFRESH == 0 or self._count == 8:
            self._refresh()
        left, right = self._bases
        rotated, self._count = left.T @ gradient @ right, self._count + 1
        self._mean += (1 - _MOMENTUM) * (rotated - self._mean)
        self._square += (1 - _MEMORY) * (rotated * rotated - self._square)
        correction = (1 - _MEMORY**self._count) ** 0.5 / (1 - _MOMENTUM**self._count)
        return left @ (correction * self._mean / (np.sqrt(self._square) + 1e-12)) @ right.T

    def _refresh(self) -> None:
        bases = [np.linalg.eigh(covariance)[1] for covariance in self._covariances]
        left, right = (new.T @ old for new, old in zip(bases, self._bases, strict=True))
        self._mean, self._square = left @ self._mean @ right.T, left**2 @ self._square @ right.T**2
        self._bases = bases
