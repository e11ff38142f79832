"""The prior covariance of the observations of an exact GP.

    cov(z(a), z(b)) = kernel(a, b) + phi(a) . phi(b) + noise [a is b]

phi holds the features of the degenerate terms, and a constant that integrates out the mean.
"""

import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import final

import numpy as np
from scipy.linalg import block_diag

from deepwarp.arrays import Floats
from deepwarp.core.kernels import (
    ARDKernel,
    Bias,
    Degenerate,
    Feature,
    HiddenLayer,
    Kernel,
    LaplaceProduct,
    Radial,
    evaluate,
)
from deepwarp.core.kernels.base import Gram
from deepwarp.core.parameters import Module, Positive, to_vector

_MIN_NOISE = 1e-9
_CACHED = 2**15  # This many entries of a covariance matrix stay in the processor's cache.


@final
class Covariance(Module):
    """Its parameters, in the order of `to_vector`, are the hyperparameters theta."""

    kernel: Kernel
    basis: tuple[Degenerate, ...]
    noise: Positive

    @classmethod
    def of(cls, kernel: Kernel, noise: float) -> "Covariance":
        """Separate the degenerate terms, for which a solver needs no matrix of rows by rows."""
        basis = tuple(term for term in kernel.terms() if isinstance(term, Degenerate))
        others = [term for term in kernel.terms() if not isinstance(term, Degenerate)]
        return cls(reduce(operator.add, others or [Bias()]), basis, Positive(noise))

    @property
    def noise_variance(self) -> float:
        return float(self.noise.value) + _MIN_NOISE

    def features(self, x: Floats) -> Floats:
        return np.hstack([*(term.features(x) for term in self.basis), np.ones((len(x), 1))])

    def exponents(self, n_inputs: int) -> Floats:
        """Return the derivative of each feature's log variance by theta."""
        none = np.zeros((0, len(to_vector(self.kernel))))
        return block_diag(none, *(term.exponents(n_inputs) for term in self.basis), [[0.0]])

    def diagonal(self, x: Floats, features: Floats) -> Floats:
        """Return the prior variance of f."""
        return evaluate(self.kernel, x) + np.sum(features**2, axis=1)

    def row_blocks(self, n_rows: int, others: Floats) -> Iterator[slice]:
        """Split the rows of a covariance with `others`, if that is known to be faster."""
        size = max(_CACHED // len(others), 48, others.shape[1])
        if isinstance(self.kernel, HiddenLayer):
            size *= 3  # Every block passes all the others through the layer again.
        elif not all(isinstance(part, Radial | LaplaceProduct) for part in self.kernel.parts()):
            size = n_rows
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def upper_triangle(self, x: Floats) -> list[tuple[slice, Gram]]:
        """Return blocks of rows, each with the kernel between them and the rows from theirs on."""
        blocks = list(self.row_blocks(len(x), x))
        if len(blocks) == 1:  # `White` tests whether a is b, so a slice would lose its diagonal.
            return [(blocks[0], self.kernel.gram(x, x))]
        return [(rows, self.kernel.gram(x[rows], x[rows.start :])) for rows in blocks]

    def ard_weights(self, n_inputs: int) -> Floats:
        """Return 1 / lengthscale^2 by input, summed over the kernel's parts, or else ones."""
        parts = (part for part in self.kernel.parts() if isinstance(part, ARDKernel))
        return np.sum([part.weights(n_inputs) for part in parts] or [np.ones(n_inputs)], axis=0)

    def scaled(self, x: Floats) -> Floats:
        """Return x divided by the lengthscales, so that irrelevant inputs add no distance."""
        if isinstance(self.kernel, HiddenLayer):
            return self.kernel.outputs(x)
        return x * np.sqrt(self.ard_weights(x.shape[1]))

    def describe(self, features: Sequence[Feature] | None) -> str:
        is_placeholder = isinstance(self.kernel, Bias) and bool(self.basis)
        terms = self.basis if is_placeholder else (self.kernel, *self.basis)
        return " + ".join(term.describe(features) for term in terms)
