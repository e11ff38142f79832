"""The prior covariance of the observations of an exact GP.

    cov(z(a), z(b)) = kernel(a, b) + effects(a, b) + processes(a, b) + phi(a) . phi(b)
                      + noise [a is b]

phi holds the features of the degenerate terms, and a constant that integrates out the mean. The
effects are those of groups, and they alone see the ids. The processes and the seasons are functions
of a time or a place, which are usually hidden from the kernel. Nothing here sees an exposure.
"""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import field
from functools import reduce
from typing import final

import numpy as np
from scipy.linalg import block_diag

from deepwarp.arrays import Floats
from deepwarp.core.kernels import (
    Anisotropic,
    ARDKernel,
    Bias,
    Degenerate,
    Feature,
    GroupEffects,
    HiddenLayer,
    Hierarchical,
    Kernel,
    LaplaceProduct,
    Radial,
    Temporal,
    evaluate,
)
from deepwarp.core.kernels.base import Gram
from deepwarp.core.kernels.groups import zeroed
from deepwarp.core.parameters import STATIC, Module, Positive, to_vector

_MIN_NOISE, _MIN_EXPOSURE = 1e-9, 1e-100
_GROUP_SPACING = 10.0  # Groups lie this many lengthscales apart when neighbours are sought.
_SHORT_LAG = 0.01  # This lag is in standard deviations of the time.
_MIN_BLOCK_ROWS, _ALL_ROWS = 24, 2**40
_CACHED = 2**15  # This many entries of a covariance matrix stay in the processor's cache.


@final
class Covariance(Module):
    """Its parameters, in the order of `to_vector`, are the hyperparameters theta."""

    kernel: Kernel
    effects: tuple[GroupEffects, ...] = field(default=(), kw_only=True)
    processes: tuple[Temporal | Anisotropic, ...] = field(default=(), kw_only=True)
    basis: tuple[Degenerate, ...]
    seasons: tuple[Degenerate, ...] = field(default=(), kw_only=True)
    noise: Positive
    exposure: int | None = field(default=None, kw_only=True, metadata=STATIC)
    # These inputs give a time or a place, and are hidden from the kernel and the basis.
    axes: tuple[int, ...] = field(default=(), kw_only=True, metadata=STATIC)

    @classmethod
    def of(cls, kernel: Kernel, noise: float) -> "Covariance":
        """Separate the degenerate terms, for which a solver needs no matrix of rows by rows."""
        basis = tuple(term for term in kernel.terms() if isinstance(term, Degenerate))
        others = [term for term in kernel.terms() if not isinstance(term, Degenerate)]
        return cls(reduce(operator.add, others or [Bias()]), basis, Positive(noise))

    @property
    def noise_variance(self) -> float:
        return float(self.noise.value) + _MIN_NOISE

    @property
    def whole_kernel(self) -> Kernel:
        """The kernel, the effects and the processes, whose parameters come first in theta."""
        hidden, others = self._hidden, (*self.effects, *self.processes)
        return Hierarchical(self.kernel, others, hidden) if hidden or others else self.kernel

    @property
    def has_only_processes(self) -> bool:
        return bool(self.processes) and isinstance(self.kernel, Bias)

    @property
    def fields(self) -> list[Anisotropic]:
        """The processes over places."""
        return [part for part in self.processes if isinstance(part, Anisotropic)]

    @property
    def _hidden(self) -> tuple[int, ...]:
        ids = sorted({j for effects in self.effects for j in effects.ids})
        return *ids, *self.axes, *([] if self.exposure is None else [self.exposure])

    def inputs(self, x: Floats) -> Floats:
        """Return the rows with 0 for all that is hidden from the kernel."""
        return zeroed(x, self._hidden)

    def offset(self, x: Floats) -> Floats:
        """Return the log exposure, which is added to the log of a count's mean."""
        if self.exposure is None:
            return np.zeros(len(x))
        return np.log(np.maximum(x[:, self.exposure], _MIN_EXPOSURE))

    def offset_moments(self, x: Floats) -> tuple[Floats, ...]:
        """Return the offset, and the variance of the effects that a row without a group lacks."""
        if not self.effects and self.exposure is None:
            return ()
        each = (~part.has_group(x) * part.variances(x) for part in self.effects)
        return self.offset(x)[:, None], sum(each, np.zeros(len(x)))[:, None]

    def features(self, x: Floats) -> Floats:
        inputs = self.inputs(x)
        blocks = [term.features(inputs) for term in self.basis]
        seasons = (term.features(x) for term in self.seasons)
        return np.concatenate([*blocks, *seasons, np.ones((len(x), 1))], axis=1)

    def exponents(self, n_inputs: int) -> Floats:
        """Return the derivative of each feature's log variance by theta."""
        none = np.zeros((0, len(to_vector((self.kernel, self.effects, self.processes)))))
        terms = *self.basis, *self.seasons
        return block_diag(none, *(term.exponents(n_inputs) for term in terms), [[0.0]])

    def diagonal(self, x: Floats, features: Floats) -> Floats:
        """Return the prior variance of f."""
        return evaluate(self.whole_kernel, x) + np.vecdot(features, features)

    def block_rows(self, others: Floats) -> int:
        """Return how many rows of a covariance with `others` are best computed at a time."""
        if all(isinstance(part, Radial | LaplaceProduct | Bias) for part in self.kernel.parts()):
            return max(_CACHED // len(others), _MIN_BLOCK_ROWS, others.shape[1])
        return _ALL_ROWS

    def upper_triangle(self, x: Floats) -> list[tuple[slice, Gram]]:
        """Return blocks of rows, each with the kernel between them and the rows from theirs on."""
        # Every block passes all the others through any hidden layer again.
        size = max(self.block_rows(x), 48) * (3 if isinstance(self.kernel, HiddenLayer) else 1)
        blocks, kernel = [slice(k, k + size) for k in range(0, len(x), size)], self.whole_kernel
        if len(blocks) == 1:  # `White` tests whether a is b, so a slice would lose its diagonal.
            return [(blocks[0], kernel.gram(x, x))]
        return [(rows, kernel.gram(x[rows], x[rows.start :])) for rows in blocks]

    def ard_weights(self, n_inputs: int) -> Floats:
        """Return 1 / lengthscale^2 by input, summed over the kernel's parts, or else ones."""
        parts = (part for part in self.kernel.parts() if isinstance(part, ARDKernel))
        return np.sum([part.weights(n_inputs) for part in parts] or [np.ones(n_inputs)], axis=0)

    def scaled(self, x: Floats) -> Floats:
        """Return x divided by the lengthscales, so that irrelevant inputs add no distance.

        Any place comes first.
        """
        inputs = self.inputs(x)
        if isinstance(self.kernel, HiddenLayer):
            scaled = self.kernel.outputs(inputs)
        else:
            scaled = inputs * np.sqrt(self.ard_weights(x.shape[1]))
        return np.hstack([*self._axes_in_lengthscales(x), scaled]) if self.processes else scaled

    def _axes_in_lengthscales(self, x: Floats) -> Iterator[Floats]:
        """Measure the place and the time as the part does that varies most over short distances."""
        if self.fields:
            steepest = max(self.fields, key=lambda part: part.sill.value / part.range.value)
            yield np.sqrt(steepest.sill.value) * steepest.in_ranges(x)
        series = [*self.processes, *(part for effects in self.effects for part in effects.series)]
        if series := [part for part in series if isinstance(part, Temporal)]:
            lags = np.array([0, _SHORT_LAG])
            variogram = sum(-np.diff(part.covariance(lags))[0] for part in series)
            yield np.sqrt(2 * variogram) / _SHORT_LAG * x[:, [series[0].column]]

    def coordinates(self, x: Floats) -> Floats:
        """Return the points among which neighbours are sought. A row's own group lies nearest."""
        ids = [effects.ids[0] for effects in self.effects[:1]]
        return np.hstack([self.scaled(x), _GROUP_SPACING * x[:, ids]]) if ids else self.scaled(x)

    def describe(self, features: Sequence[Feature] | None) -> str:
        is_placeholder = isinstance(self.kernel, Bias) and bool(self.basis or self.processes)
        terms = self.basis if is_placeholder else (self.kernel, *self.basis)
        others = *self.processes, *self.seasons, *self.effects
        # A kernel names no input that has a role, which is right for any that it does not see.
        seen = features and [
            own._replace(role="hidden") if j in self.axes else own for j, own in enumerate(features)
        ]
        return " + ".join(
            [*(a.describe(seen) for a in terms), *(a.describe(features) for a in others)]
        )
