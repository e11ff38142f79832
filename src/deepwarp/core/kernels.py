"""Covariance functions. Each has a weight for every input column (ARD)."""

import math
import operator
from abc import abstractmethod
from collections.abc import Iterable
from functools import reduce
from typing import Self, final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from deepwarp.arguments import look_up
from deepwarp.arrays import Tensor, to_rank
from deepwarp.core import correlations
from deepwarp.core.linalg import squared_distances
from deepwarp.core.parameters import Positive
from deepwarp.runtime.backend import xp

Columns = Iterable[int] | None


class Kernel(eqx.Module):
    """A covariance function. A subclass's array fields are learned; `+` and `*` combine kernels."""

    @abstractmethod
    def __call__(self, a: Float[Array, "N D"], b: Float[Array, "M D"]) -> Float[Array, "N M"]:
        """The covariance of each row of `a` with each row of `b`."""

    @abstractmethod
    def diagonal(self, a: Float[Array, "N D"]) -> Float[Array, " N"]:
        """The variance at each row."""

    def for_inputs(self, n_inputs: int) -> Self:
        """This kernel with its parameters laid out for `n_inputs` columns."""
        return self

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented


class ARDKernel(Kernel):
    """A kernel of some columns, each with a lengthscale that starts at sqrt(D) unless given."""

    lengthscale: Positive | None
    variance: Positive
    columns: tuple[int, ...] | None = eqx.field(static=True)

    def __init__(
        self, lengthscale: ArrayLike | None = None, variance: float = 1.0, columns: Columns = None
    ) -> None:
        self.lengthscale = None if lengthscale is None else Positive(lengthscale, "lengthscale")
        self.variance = Positive(float(variance), "variance")
        self.columns = None if columns is None else _positions(columns)

    def for_inputs(self, n_inputs: int) -> Self:
        if self.columns is not None and max(self.columns) >= n_inputs:
            raise ValueError(
                f"{type(self).__name__} selects column {max(self.columns)}, but its layer has "
                f"{n_inputs} input(s), counted from 0. Give a tuple with a kernel for each layer "
                "if the selection is meant for the first layer only."
            )
        size = n_inputs if self.columns is None else len(self.columns)
        start = math.sqrt(size) if self.lengthscale is None else self.lengthscale.value
        lengthscale = _per_column(start, size, "lengthscale")
        return eqx.tree_at(lambda k: k.lengthscale, self, lengthscale, is_leaf=lambda x: x is None)

    def _selected(self, a: Tensor) -> Array:
        return a if self.columns is None else a[:, np.array(self.columns)]

    def _scaled(self, a: Array) -> Array:
        """The selected columns of `a`, or features of them, over the lengthscales."""
        if self.lengthscale is None:
            return a / math.sqrt(a.shape[-1])
        return a / to_rank(self.lengthscale.value, 2)

    def weights(self, n_inputs: int) -> Float[Array, " D"]:
        """1 / lengthscale^2 for every input, and 0 for those that are not selected."""
        return (self._scaled(self._selected(np.eye(n_inputs))) ** 2).sum(axis=1)

    def diagonal(self, a: Array) -> Array:
        return xp.full(len(a), self.variance.value)


class _Radial(ARDKernel):
    """A function of r, the distance in lengthscales."""

    @abstractmethod
    def _correlation(self, r2: Array) -> Array: ...

    def __call__(self, a: Array, b: Array) -> Array:
        r2 = squared_distances(self._scaled(self._selected(a)), self._scaled(self._selected(b)))
        return self.variance.value * self._correlation(xp.where(r2 > 0, r2, 0))


@final
class RBF(_Radial):
    """k = variance exp(-r^2 / 2): infinitely smooth functions."""

    def _correlation(self, r2: Array) -> Array:
        return correlations.rbf(r2)


@final
class Matern12(_Radial):
    """k = variance exp(-r): continuous but rough functions."""

    def _correlation(self, r2: Array) -> Array:
        return correlations.matern12(r2)


@final
class Matern32(_Radial):
    """k = variance (1 + s) exp(-s) with s = sqrt(3) r: once differentiable functions."""

    def _correlation(self, r2: Array) -> Array:
        return correlations.matern32(r2)


@final
class Matern52(_Radial):
    """k = variance (1 + s + s^2 / 3) exp(-s) with s = sqrt(5) r: twice differentiable functions."""

    def _correlation(self, r2: Array) -> Array:
        return correlations.matern52(r2)


@final
class RationalQuadratic(_Radial):
    """k = variance (1 + r^2 / (2 alpha))^-alpha: a mixture of RBFs of many lengthscales."""

    alpha: Positive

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

    def _correlation(self, r2: Array) -> Array:
        alpha = self.alpha.value
        return xp.exp(-alpha * xp.log1p(r2 / (2 * alpha)))


@final
class Periodic(ARDKernel):
    """k = variance exp(-2 sum_d sin^2(pi (a_d - b_d) / period_d) / lengthscale_d^2)."""

    period: Positive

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

    def for_inputs(self, n_inputs: int) -> Self:
        size = n_inputs if self.columns is None else len(self.columns)
        period = _per_column(self.period.value, size, "period")
        return eqx.tree_at(lambda k: k.period, super().for_inputs(n_inputs), period)

    def __call__(self, a: Array, b: Array) -> Array:
        r2 = squared_distances(self._on_circle(a), self._on_circle(b))
        return self.variance.value * correlations.rbf(r2)

    def _on_circle(self, a: Array) -> Array:
        angle = 2 * math.pi * self._selected(a) / to_rank(self.period.value, 2)
        return xp.hstack([self._scaled(xp.cos(angle)), self._scaled(xp.sin(angle))])


@final
class Linear(ARDKernel):
    """k = variance sum_d a_d b_d / lengthscale_d^2: planes through the origin."""

    def __call__(self, a: Array, b: Array) -> Array:
        a, b = self._scaled(self._selected(a)), self._scaled(self._selected(b))
        return self.variance.value * (a @ b.T)

    def diagonal(self, a: Array) -> Array:
        return self.variance.value * xp.sum(self._scaled(self._selected(a)) ** 2, axis=1)


class _Level(Kernel):
    """A kernel with nothing but a variance."""

    variance: Positive

    def __init__(self, variance: float = 1.0) -> None:
        self.variance = Positive(float(variance), "variance")

    def diagonal(self, a: Array) -> Array:
        return xp.full(len(a), self.variance.value)


@final
class Bias(_Level):
    """k = variance: a constant of unknown height."""

    def __call__(self, a: Array, b: Array) -> Array:
        return xp.full((len(a), len(b)), self.variance.value)


@final
class White(_Level):
    """k = variance between a row and itself, and 0 between any two, even with equal inputs."""

    def __call__(self, a: Array, b: Array) -> Array:
        return xp.diag(self.diagonal(a)) if a is b else xp.zeros((len(a), len(b)), a.dtype)


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def for_inputs(self, n_inputs: int) -> Self:
        return type(self)(self.left.for_inputs(n_inputs), self.right.for_inputs(n_inputs))


@final
class Sum(_Pair):
    """`left + right`."""

    def __call__(self, a: Array, b: Array) -> Array:
        return self.left(a, b) + self.right(a, b)

    def diagonal(self, a: Array) -> Array:
        return self.left.diagonal(a) + self.right.diagonal(a)


@final
class Product(_Pair):
    """`left * right`."""

    def __call__(self, a: Array, b: Array) -> Array:
        return self.left(a, b) * self.right(a, b)

    def diagonal(self, a: Array) -> Array:
        return self.left.diagonal(a) * self.right.diagonal(a)


KERNELS: dict[str, type[ARDKernel | _Level]] = {
    "rbf": RBF,
    "matern12": Matern12,
    "matern32": Matern32,
    "matern52": Matern52,
    "rational_quadratic": RationalQuadratic,
    "linear": Linear,
    "periodic": Periodic,
    "bias": Bias,
    "white": White,
}


def as_kernel(spec: object, variance: float = 1.0, lengthscale: float | None = None) -> Kernel:
    """The kernel behind a name such as "rbf*periodic+linear", each term with `variance`."""
    if isinstance(spec, Kernel):
        return spec
    if not isinstance(spec, str):
        raise ValueError(f"kernel must be a name such as 'rbf' or a Kernel object, got {spec!r}.")

    def factor(name: str, variance: float = 1.0) -> Kernel:
        kind = look_up(name, KERNELS, "kernel")
        if issubclass(kind, ARDKernel):
            return kind(lengthscale=lengthscale, variance=variance)
        return kind(variance=variance)

    def term(text: str) -> Kernel:
        first, *others = text.split("*")
        return reduce(operator.mul, map(factor, others), factor(first, variance))

    return reduce(operator.add, map(term, spec.split("+")))


def _positions(columns: Iterable[int]) -> tuple[int, ...]:
    chosen = tuple(columns) if isinstance(columns, Iterable) else ()
    if not chosen or not all(isinstance(c, int | np.integer) and c >= 0 for c in chosen):
        raise ValueError(f"columns must list positions from 0, such as [0, 2]; got {columns!r}.")
    return tuple(int(c) for c in chosen)


def _per_column(value: ArrayLike, size: int, name: str) -> Positive:
    if np.shape(value) not in ((), (1,), (size,)):
        raise ValueError(
            f"{name} has {np.size(value)} entries, but the kernel reads {size} column(s). "
            "Give one number, or one for each column."
        )
    return Positive(np.broadcast_to(value, size), name)
