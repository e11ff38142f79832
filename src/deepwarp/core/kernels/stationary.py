"""Kernels that depend only on the difference between two rows."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import partial
from typing import Self, final

import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import special

from deepwarp.arrays import Floats, Ints, Tensor
from deepwarp.core import correlations
from deepwarp.core.kernels.base import (
    VJP,
    ARDKernel,
    Columns,
    Cross,
    Feature,
    Gram,
    Kernel,
    Spectrum,
    contract,
    per_column,
)
from deepwarp.core.parameters import STATIC, Positive
from deepwarp.runtime.backend import is_on_numpy, xp

_ROUNDING = 1e-13  # A squared distance below this share of the squared norms is taken for 0.
_RAREST = 1e-9  # This share of a spectrum lies beyond its highest sampled frequency.


class Radial(ARDKernel):
    """A function of r, the distance in lengthscales."""

    @abstractmethod
    def covariance(self, r2: Tensor) -> Tensor: ...

    @abstractmethod
    def derivatives(self, r2: Floats, k: Floats) -> tuple[Floats, ...]:
        """Return the derivatives of k by r^2, the log variance and any further log parameters."""

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        r2 = _squared_distances(self.in_lengthscales(a), self.in_lengthscales(b))
        return self.covariance(xp.where(r2 > 0, r2, 0))

    def gram(self, a: Floats, b: Floats) -> Gram:
        a, b = self.in_lengthscales(a), self.in_lengthscales(b)
        k = self.covariance(r2 := exact_distances(a, b))
        return Gram(k, lambda: self.vjp(a, b, self.derivatives(r2, k)))

    def profile(self, r2: Floats) -> tuple[Floats, Callable[[], tuple[Floats, ...]]]:
        """Return `covariance` and a way to get the `derivatives`, which may share its work."""
        k = self.covariance(r2)
        return k, partial(self.derivatives, r2, k)

    def against(self, b: Floats, alpha: Floats) -> Cross:
        def embed(x: Floats) -> tuple[Floats, Floats]:
            return (z := self.in_lengthscales(x)), -z

        return self.against_embedded(embed, np.zeros(0, int), b, alpha)

    def against_embedded(
        self,
        embed: Callable[[Floats], tuple[Floats, Floats]],
        owners: Ints,
        b: Floats,
        alpha: Floats,
    ) -> Cross:
        """Measure r between the rows' embeddings h, which start with the inputs in lengthscales.

        `embed` gives h and its Jacobian J. Each parameter moves one entry of h: a lengthscale its
        own, and a further parameter that of its `owners`. So dr^2 = 2 (h_a - h_b) (J_a - J_b).
        """
        (h, jacobian), ones = embed(b), np.ones((len(b), 1))
        n_inputs, count = jacobian.shape[1] - len(owners), jacobian.shape[1]
        owners = np.append(np.arange(n_inputs), owners)
        weighted = (
            2 * alpha[:, None] * np.hstack([h[:, owners], jacobian, h[:, owners] * jacobian, ones])
        )
        distances = distances_to(h)

        def cross(a: Floats) -> tuple[Floats, Callable[[], Floats]]:
            h, jacobian = embed(a)
            k, derivatives = self.profile(distances(h))

            def differentiate() -> Floats:
                by_r2, *by_others = derivatives()
                sums = by_r2 @ weighted
                of_h, of_jacobian, of_both = (
                    sums[:, j * count : (j + 1) * count] for j in range(3)
                )
                total = (
                    h[:, owners] * (jacobian * sums[:, -1:] - of_jacobian)
                    - jacobian * of_h
                    + of_both
                )
                rest = ((derivative @ alpha)[:, None] for derivative in by_others)
                return np.concatenate(
                    [self._by_lengthscale(total[:, :n_inputs]), *rest, total[:, n_inputs:]], axis=1
                )

            return k, differentiate

        return cross

    def vjp(self, a: Floats, b: Floats, derivatives: tuple[Floats, ...]) -> VJP:
        """Return the `VJP` from the rows in lengthscales, and the kernel's `derivatives`."""
        by_r2, *by_others = derivatives

        def vjp(weight: Floats, axis: int) -> Floats:
            own, other = (a, b) if axis else (b, a)
            ones = np.ones((len(other), 1))
            sums = weighted_sums(by_r2, weight, axis, np.hstack([ones, other, other**2]))
            total, first, second = np.split(sums, [1, 1 + own.shape[1]], axis=1)
            # By a log lengthscale, r^2 has the derivative -2 (own - other)^2.
            by_input = -2 * (own * (own * total - 2 * first) + second)
            rest = (weighted_sums(derivative, weight, axis, ones) for derivative in by_others)
            return np.hstack([self._by_lengthscale(by_input), *rest])

        return vjp

    def batched(self, points: Floats) -> Floats:
        # Measured from the first row of each set, the distances lose fewer digits.
        centred = self.in_lengthscales(points - points[:, :1])
        norms = np.einsum("qmd,qmd->qm", centred, centred)
        both = norms[:, :, None] + norms[:, None]
        r2 = both - 2 * centred @ centred.mT
        r2[r2 < _ROUNDING * both] = 0
        return self.covariance(r2)

    def _spectrum(
        self, order: float | None, n_inputs: int, count: int, rng: np.random.Generator
    ) -> Spectrum:
        """Sample the spectral density of a Matern kernel of this order, or else of an RBF.

        Only high frequencies matter between close rows, so half of them come from the tail, with
        importance weights.
        """
        scale, half = np.sqrt(np.asarray(self.weights(n_inputs))), count // 2
        uniform, exponent = (np.arange(half) + rng.uniform(1e-9, 1, (2, half))) / half
        tail, n_read = np.hstack([uniform, _RAREST**exponent]), np.count_nonzero(scale)
        density = half * (1 + (tail > _RAREST) / (tail * -np.log(_RAREST)))
        if order:
            squared = 2 * order * (1 / special.betaincinv(order, n_read / 2, tail) - 1)
        else:
            squared = special.chdtri(n_read, tail)
        direction = rng.standard_normal((len(tail), n_inputs)) * (scale > 0)
        direction *= np.sqrt(squared / np.sum(direction**2, axis=1))[:, None]
        return Spectrum(direction * scale, float(self.variance.value) / density, 0 * scale)


@final
class RBF(Radial):
    """k = variance exp(-r^2 / 2): infinitely smooth functions."""

    def covariance(self, r2: Tensor) -> Tensor:
        return self.variance.value * correlations.rbf(r2)

    def derivatives(self, r2: Floats, k: Floats) -> tuple[Floats, ...]:
        return -0.5 * k, k

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        return self._spectrum(None, n_inputs, count, rng)


@final
class Matern12(Radial):
    """k = variance exp(-r): continuous but rough functions."""

    def covariance(self, r2: Tensor) -> Tensor:
        return self.variance.value * correlations.matern12(r2)

    def derivatives(self, r2: Floats, k: Floats) -> tuple[Floats, ...]:
        return _matern12_slope(np.sqrt(r2), k), k

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        return self._spectrum(0.5, n_inputs, count, rng)


@final
class Matern32(Radial):
    """k = variance (1 + s) exp(-s) with s = sqrt(3) r: once differentiable functions."""

    def covariance(self, r2: Tensor) -> Tensor:
        return self.variance.value * correlations.matern32(r2)

    def derivatives(self, r2: Floats, k: Floats) -> tuple[Floats, ...]:
        return -1.5 * k / (1 + np.sqrt(3 * r2)), k

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        return self._spectrum(1.5, n_inputs, count, rng)


@final
class Matern52(Radial):
    """k = variance (1 + s + s^2 / 3) exp(-s) with s = sqrt(5) r: twice differentiable functions."""

    def covariance(self, r2: Tensor) -> Tensor:
        return self.variance.value * correlations.matern52(r2)

    def derivatives(self, r2: Floats, k: Floats) -> tuple[Floats, ...]:
        return _matern52_slope(np.sqrt(r2), r2, k), k

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        return self._spectrum(2.5, n_inputs, count, rng)


@final
class MaternMixture(Radial):
    """k = variance Matern52(r) + rough Matern12(r): the data decide how smooth the function is."""

    rough: Positive  # type: ignore[misc]

    def __init__(self, lengthscale: ArrayLike | None, variance: float, rough: float) -> None:
        ARDKernel.__init__(self, lengthscale, variance)
        self.rough = Positive(rough)

    def covariance(self, r2: Tensor) -> Tensor:
        if isinstance(r2, np.ndarray) and is_on_numpy():
            return self.profile(r2)[0]
        smooth = self.variance.value * correlations.matern52(r2)
        return smooth + self.rough.value * correlations.matern12(r2)

    def profile(self, r2: Floats) -> tuple[Floats, Callable[[], tuple[Floats, ...]]]:
        """Most of a default model's time is spent here, so the arrays are worked on in place."""
        variance, r = float(self.variance.value), np.sqrt(r2)
        rough, decay = math.log(self.rough.value) - r, r * -math.sqrt(5)
        linear = 1 - decay
        decay += math.log(variance)
        np.exp(rough, out=rough)
        linear *= np.exp(decay, out=decay)
        smooth = decay
        smooth *= r2
        smooth *= 5 / 3
        smooth += linear

        def derivatives() -> tuple[Floats, ...]:
            by_r2 = _matern12_slope(r, rough)
            by_r2 -= 5 / 6 * linear
            return by_r2, smooth, rough

        return smooth + rough, derivatives

    def diagonal(self, a: Tensor) -> Tensor:
        return xp.full(len(a), self.variance.value + self.rough.value)

    def derivatives(self, r2: Floats, k: Floats) -> tuple[Floats, ...]:
        rough = self.rough.value * np.exp(-(r := np.sqrt(r2)))
        smooth = k - rough
        return _matern52_slope(r, r2, smooth) + _matern12_slope(r, rough), smooth, rough

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        smooth, rough = (self._spectrum(order, n_inputs, count, rng) for order in (2.5, 0.5))
        power = np.hstack([smooth.power, rough.power * self.rough.value / self.variance.value])
        return Spectrum(np.vstack([smooth.frequency, rough.frequency]), power, smooth.slope)


@final
class RationalQuadratic(Radial):
    """k = variance (1 + r^2 / (2 alpha))^-alpha: a mixture of RBFs of many lengthscales."""

    alpha: Positive  # type: ignore[misc]

    def __init__(
        self,
        lengthscale: ArrayLike | None = None,
        variance: float = 1.0,
        columns: Columns = None,
        *,
        alpha: float = 1.0,
    ) -> None:
        ARDKernel.__init__(self, lengthscale, variance, columns)
        self.alpha = Positive(float(alpha), "alpha")

    def covariance(self, r2: Tensor) -> Tensor:
        alpha = self.alpha.value
        return self.variance.value * xp.exp(-alpha * xp.log1p(r2 / (2 * alpha)))

    def derivatives(self, r2: Floats, k: Floats) -> tuple[Floats, ...]:
        u = r2 / (2 * self.alpha.value)
        return -0.5 * k / (1 + u), k, self.alpha.value * k * (u / (1 + u) - np.log1p(u))

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        rbf, alpha = self._spectrum(None, n_inputs, count, rng), self.alpha.value
        precisions = rng.gamma(alpha, 1 / alpha, (len(rbf.power), 1))
        return rbf._replace(frequency=rbf.frequency * np.sqrt(precisions))


@final
class LaplaceProduct(Kernel):
    """k = variance prod_d exp(-rate shares_d |a_d - b_d|): functions of thresholds in each input.

    It is the covariance of infinitely many random trees, which split input d in its share of all
    cases (Balog et al. 2016).
    """

    variance: Positive
    rate: Positive
    shares: tuple[float, ...] = field(metadata=STATIC)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        distance = xp.abs(a[:, None] - b[None]) @ np.array(self.shares)
        return self.variance.value * xp.exp(-self.rate.value * distance)

    def diagonal(self, a: Tensor) -> Tensor:
        return xp.full(len(a), self.variance.value)

    def gram(self, a: Floats, b: Floats) -> Gram:
        rates = self.rate.value * np.array(self.shares)
        exponent = -scipy.spatial.distance.cdist(a * rates, b * rates, "cityblock")
        k = self.variance.value * np.exp(exponent)
        return Gram(k, lambda: partial(contract, (k, k * exponent), shape=k.shape))

    def against(self, b: Floats, alpha: Floats) -> Cross:
        rates, variance = self.rate.value * np.array(self.shares), self.variance.value
        b = b * rates

        def cross(a: Floats) -> tuple[Floats, Callable[[], Floats]]:
            exponent = -scipy.spatial.distance.cdist(a * rates, b, "cityblock")
            k = variance * np.exp(exponent)
            return k, lambda: np.array([k @ alpha, (k * exponent) @ alpha]).T

        return cross

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        """Each input's frequency is Cauchy. In half of the features, one comes from the tail."""
        scale = np.asarray(self.rate.value) * self.shares
        read, half = np.flatnonzero(scale), count // 2
        tail = rng.uniform(_RAREST, 1, (2 * half, n_inputs))
        tail[np.arange(half), rng.choice(read, half)] = _RAREST ** rng.random(half)
        density = half * (1 + np.mean(1 / (tail[:, read] * -np.log(_RAREST)), axis=1))
        cauchy = rng.choice([-1, 1], tail.shape) / np.tan(np.pi / 2 * tail)
        return Spectrum(cauchy * scale, float(self.variance.value) / density, 0 * scale)


@final
class Periodic(ARDKernel):
    """k = variance exp(-2 sum_d sin^2(pi (a_d - b_d) / period_d) / lengthscale_d^2)."""

    period: Positive  # type: ignore[misc]

    def __init__(
        self,
        lengthscale: ArrayLike | None = None,
        variance: float = 1.0,
        columns: Columns = None,
        *,
        period: ArrayLike = 2 * math.pi,
    ) -> None:
        super().__init__(lengthscale, variance, columns)
        self.period = Positive(period, "period")

    def with_positions(self, positions: Mapping[str, Sequence[int]]) -> Self:
        """A date's name selects its time alone, without the sines and cosines of its cycles."""
        first = {name: inputs[:1] for name, inputs in positions.items()}
        return super().with_positions(first if self.columns else positions)

    def for_inputs(self, n_inputs: int) -> Self:
        period = per_column(self.period.value, len(self.positions(n_inputs)), "period")
        return super().for_inputs(n_inputs).replace(period=period)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        r2 = _squared_distances(self._on_circle(a), self._on_circle(b))
        return self.variance.value * correlations.rbf(r2)

    def gram(self, a: Floats, b: Floats) -> Gram:
        k, squares = self(a, b), self._scaled(np.ones((1, self.period.log.size)))[0] ** 2

        def differences() -> Iterator[tuple[Floats, float]]:
            angles = zip(self._angles(a).T, self._angles(b).T, squares, strict=True)
            return ((first[:, None] - second, square) for first, second, square in angles)

        def vjp(weight: Floats, axis: int) -> Floats:
            by_input = (2 * square * (1 - np.cos(d)) for d, square in differences())
            by_period = (square * d * np.sin(d) for d, square in differences())
            log_derivatives = by_input, iter([np.ones(())]), by_period
            sums = [contract(d, weight * k, axis, k.shape) for d in log_derivatives]
            return np.hstack([self._by_lengthscale(sums[0]), *sums[1:]])

        return Gram(k, lambda: vjp)

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        """The harmonics of this kernel follow a Skellam distribution."""
        base = np.zeros(n_inputs)
        base[self.positions(n_inputs)] = 2 * np.pi / np.asarray(self.period.value)
        up, down = rng.poisson(np.asarray(self.weights(n_inputs)) / 2, (2, count, n_inputs))
        return Spectrum(base * (up - down), np.full(count, self.variance.value / count), 0 * base)

    def _describe_input(self, index: int, feature: Feature, lengthscale: float) -> str:
        return f"{feature.label}: period {self.period.value[index] * feature.unit:.4g}"

    def _angles(self, a: Tensor) -> Tensor:
        return 2 * math.pi * self._selected(a) / self.period.value.reshape(1, -1)

    def _on_circle(self, a: Tensor) -> Tensor:
        angle = self._angles(a)
        return xp.hstack([self._scaled(xp.cos(angle)), self._scaled(xp.sin(angle))])


@final
class White(Kernel):
    """k = variance between a row and itself, and 0 between any two, even with equal inputs."""

    variance: Positive

    def __init__(self, variance: float = 1.0) -> None:
        self.variance = Positive(float(variance), "variance")

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return xp.diag(self.diagonal(a)) if a is b else xp.zeros((len(a), len(b)), a.dtype)

    def diagonal(self, a: Tensor) -> Tensor:
        return xp.full(len(a), self.variance.value)


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    if is_on_numpy():
        return correlations.squared_distances(a, b)
    from deepwarp.core.linalg import squared_distances  # This one has a faster gradient.

    return squared_distances(a, b)


def exact_distances(a: Floats, b: Floats) -> Floats:
    """Return the squared distances on NumPy, with exactly 0 between equal rows."""
    r2 = correlations.squared_distances(a, b)
    r2[r2 < _ROUNDING * np.sum(a**2, axis=1, keepdims=True) + 1e-24] = 0
    return r2


def distances_to(b: Floats) -> Callable[[Floats], Floats]:
    """Return `exact_distances` to these rows."""
    if b.shape[1] == 1:
        return partial(exact_distances, b=b)
    right = np.vstack([-2 * b.T, np.ones(len(b)), np.sum(b * b, axis=1)])

    def distances(a: Floats) -> Floats:
        left = np.ones((len(a), len(right)))
        left[:, :-2], left[:, -2] = a, (a * a).sum(axis=1)
        r2 = left @ right
        if r2.min(initial=np.inf) < (limit := _ROUNDING * left[:, -2:-1] + 1e-24).max(initial=0):
            r2[r2 < limit] = 0
        return r2

    return distances


def weighted_sums(matrix: Floats, weight: Floats, axis: int, columns: Floats) -> Floats:
    """Return (matrix * weight) @ columns, where the product runs over this axis of the matrix."""
    if not axis:
        matrix, weight = matrix.T, weight.T
    return matrix @ (weight.T * columns) if len(weight) == 1 else (matrix * weight) @ columns


@np.errstate(divide="ignore", invalid="ignore")
def _matern12_slope(r: Floats, k: Floats) -> Floats:
    """Where two rows coincide the slope is infinite, but no lengthscale changes their distance."""
    slope = k / (-2 * r)
    if not r.all():
        slope[r == 0] = 0
    return slope


def _matern52_slope(r: Floats, r2: Floats, k: Floats) -> Floats:
    linear = 1 + math.sqrt(5) * r
    return -5 / 6 * k * linear / (linear + 5 / 3 * r2)
