"""The contract of a kernel, and sums and products of kernels."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Literal, NamedTuple, Self, final

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.parameters import STATIC, Module, Positive, cast, from_vector, to_vector
from deepwarp.runtime.backend import runs_on_numpy, xp

Columns = Iterable[int | str] | None
Role = Literal["", "group", "exposure", "hidden"]
Axis = Literal["", "time", "cycle", "east", "north"]  # A cycle is a sine or cosine of the time.
# vjp(W, axis) is the sum of W * dK/dtheta over that axis of K, with a column for each parameter.
# W may have length 1 on the axis that is not summed, and is then broadcast.
VJP = Callable[[Floats, int], Floats]
# For new rows a, it gives K(a, b) and a way to get the derivatives of K(a, b) alpha by theta.
Cross = Callable[[Floats], tuple[Floats, Callable[[], Floats]]]
Paths = Callable[[Floats], Floats]  # It gives the values of drawn functions, as (rows, functions).

_FREQUENCIES = 128  # A drawn function has this many random Fourier features for each kernel part.
_STEP = 1e-5  # Central differences with this step are accurate to about 1e-9.


class Gram(NamedTuple):
    """A covariance matrix K, and its derivatives by the parameters in the order of `to_vector`."""

    value: Floats
    differentiate: Callable[[], VJP]  # A line search needs values alone, so this work is deferred.


class Spectrum(NamedTuple):
    """Random Fourier features of a kernel's stationary part, and the variances of its linear part.

    k(a, b) = E sum_f power_f cos(frequency_f . (a - b)) + sum_d slope_d a_d b_d.
    """

    frequency: Floats  # (F, D)
    power: Floats  # (F,)
    slope: Floats  # (D,)


class Feature(NamedTuple):
    """One input of a kernel, in the user's terms."""

    label: str
    group: int  # The inputs that encode one column have the same number, and share a lengthscale.
    unit: float = 1.0  # A step of 1 in the input is this long in the user's units.
    n_levels: int = 0  # If above 0, the input encodes a category as level index / n_levels.
    role: Role = ""  # An input with a role is no ordinary one.
    axis: Axis = ""


class Kernel(Module):
    """A covariance function. A subclass's array fields are learned; `+` and `*` combine kernels.

    A subclass needs only `__call__` and `diagonal`.
    """

    @abstractmethod
    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        """The covariance of each row of `a` with each row of `b`."""

    @abstractmethod
    def diagonal(self, a: Tensor) -> Tensor:
        """The variance at each row."""

    def for_inputs(self, n_inputs: int) -> Self:
        """This kernel with its parameters laid out for `n_inputs` columns."""
        return self

    def __add__(self, other: "Kernel") -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel") -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def gram(self, a: Floats, b: Floats) -> Gram:
        """Return K on NumPy, with central differences unless a subclass has the derivatives."""
        theta = to_vector(self)

        def derivative(step: Floats) -> Floats:
            up, down = (evaluate(from_vector(self, theta + s), a, b) for s in (step, -step))
            return (up - down) / (2 * _STEP)

        def vjp(weight: Floats, axis: int) -> Floats:
            return contract(map(derivative, _STEP * np.eye(len(theta))), weight, axis, value.shape)

        return Gram(value := evaluate(self, a, b), lambda: vjp)

    def against(self, b: Floats, alpha: Floats) -> Cross:
        """Fix the rows b and their weights. A subclass does here what all later calls share."""

        def cross(a: Floats) -> tuple[Floats, Callable[[], Floats]]:
            gram = self.gram(a, b)
            return gram.value, lambda: gram.differentiate()(alpha[None], 1)

        return cross

    def batched(self, points: Floats) -> Floats:
        """Return the covariance matrix of each set of rows in a stack of (sets, rows, inputs)."""
        return np.array([self.gram(rows, rows).value for rows in points])

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        """Draw random Fourier features (Rahimi and Recht 2007), about `count` for each part."""
        raise ValueError(
            f"Cannot draw whole functions under a {type(self).__name__} kernel, whose spectrum is "
            "not known. Fit with a built-in kernel other than 'white' or a product with 'linear', "
            "or draw each row on its own with predict_dist(X).rvs()."
        )

    def sample_paths(self, n_inputs: int, count: int, rng: np.random.Generator) -> Paths:
        """Draw prior functions. They share their frequencies, which take the time."""
        frequency, power, slope = self.spectrum(n_inputs, _FREQUENCIES, rng)
        amplitude = np.sqrt(2 * power)[:, None] * rng.standard_normal((len(power), count))
        phase = rng.uniform(0, 2 * np.pi, len(power))
        slopes = np.sqrt(slope)[:, None] * rng.standard_normal((n_inputs, count))
        return lambda x: np.cos(x @ frequency.T + phase) @ amplitude + x @ slopes

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        """Name the kernel and, given its `features`, its lengthscales in the user's units."""
        return type(self).__name__

    def parts(self) -> Iterator["Kernel"]:
        """Yield the kernels that this one is a sum or product of."""
        yield self

    def terms(self) -> Iterator["Kernel"]:
        """Yield the kernels that this one is a sum of."""
        yield self

    def map_parts(self, change: Callable[["Kernel"], "Kernel"]) -> "Kernel":
        return change(self)


class ARDKernel(Kernel):
    """A kernel of some columns, each with a lengthscale that starts at sqrt(D) unless given."""

    lengthscale: Positive | None
    variance: Positive
    columns: tuple[int | str, ...] | None = field(metadata=STATIC)
    # Selected inputs with the same number share a lengthscale, as a category's indicators do.
    groups: tuple[int, ...] | None = field(default=None, metadata=STATIC)

    def __init__(
        self, lengthscale: ArrayLike | None = None, variance: float = 1.0, columns: Columns = None
    ) -> None:
        self.lengthscale = None if lengthscale is None else Positive(lengthscale, "lengthscale")
        self.variance = Positive(float(variance), "variance")
        self.columns = None if columns is None else _checked_columns(columns)

    def for_inputs(self, n_inputs: int) -> Self:
        for column in self.columns or ():
            if isinstance(column, str):
                raise ValueError(
                    f"{type(self).__name__} names the column {column!r}, but only the first "
                    "layer of a DeepGPRegressor or DeepGPClassifier takes names. Give positions."
                )
            if column >= n_inputs:
                raise ValueError(
                    f"{type(self).__name__} selects column {column}, but its layer has {n_inputs} "
                    "input(s), counted from 0. Give a tuple with a kernel for each layer if the "
                    "selection is meant for the first layer only."
                )
        size = max(self.groups) + 1 if self.groups else len(self.positions(n_inputs))
        start = math.sqrt(size) if self.lengthscale is None else self.lengthscale.value
        return self.replace(lengthscale=per_column(start, size, "lengthscale"))

    def with_positions(self, positions: Mapping[str, Sequence[int]]) -> Self:
        """Replace each column's name by the positions of the inputs that encode it."""
        for name in self.columns or ():
            if isinstance(name, str) and not positions.get(name):
                raise ValueError(
                    f"{type(self).__name__} names {name!r}, which is no column that the model "
                    f"uses. Name one of {[name for name in positions if positions[name]][:20]}."
                )
        each = [positions[c] if isinstance(c, str) else [c] for c in self.columns or positions]
        lengthscale = self.lengthscale
        if lengthscale and lengthscale.log.shape == (len(each),):
            lengthscale = Positive(np.repeat(lengthscale.value, list(map(len, each))))
        columns = self.columns and tuple(j for inputs in each for j in inputs)
        return self.replace(columns=columns, lengthscale=lengthscale)

    def positions(self, n_inputs: int) -> Tensor:
        return np.arange(n_inputs) if self.columns is None else np.array(self.columns)

    def in_lengthscales(self, a: Tensor) -> Tensor:
        return self._scaled(self._selected(a))

    def weights(self, n_inputs: int) -> Tensor:
        """Return 1 / lengthscale^2 for every input, and 0 for those that are not selected."""
        positions = self.positions(n_inputs)
        own = self._scaled(np.ones((1, len(positions))))[0] ** 2
        return own if self.columns is None else own @ np.eye(n_inputs)[positions]

    def diagonal(self, a: Tensor) -> Tensor:
        return xp.full(len(a), self.variance.value)

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        if features is None:
            return type(self).__name__
        positions = self.positions(len(features))
        lengthscales = self.weights(len(features))[positions] ** -0.5
        first = np.unique(self.groups or positions, return_index=True)[1]
        if len(first) == 1 < len({features[j].group for j in positions}):
            return f"{type(self).__name__}(all columns, scaled: {lengthscales[0]:.3g})"
        relevant = first[np.argsort(lengthscales[first], kind="stable")]
        relevant = relevant[[not features[positions[j]].role for j in relevant]]
        shown = [self._describe_input(j, features[positions[j]], lengthscales[j]) for j in relevant]
        return f"{type(self).__name__}({', '.join(shown[:8] + ['...'] * (len(shown) > 8))})"

    def _describe_input(self, index: int, feature: Feature, lengthscale: float) -> str:
        return f"{feature.label}: {lengthscale * feature.unit:.3g}"

    def _selected(self, a: Tensor) -> Tensor:
        return a if self.columns is None else a[..., np.array(self.columns)]

    def _scaled(self, a: Tensor) -> Tensor:
        """Divide the selected columns, or features of them, by their lengthscales."""
        if self.lengthscale is None:
            return a / math.sqrt(a.shape[-1])
        values = self.lengthscale.value
        return a / (values if self.groups is None else values[np.array(self.groups)]).reshape(1, -1)

    def _by_lengthscale(self, by_input: Floats) -> Floats:
        """Add up the last axis over the selected inputs that share a lengthscale."""
        if self.groups is None:
            return by_input
        return by_input @ np.eye(max(self.groups) + 1)[list(self.groups)]


class _Pair(Kernel):
    left: Kernel
    right: Kernel

    def for_inputs(self, n_inputs: int) -> Self:
        return type(self)(self.left.for_inputs(n_inputs), self.right.for_inputs(n_inputs))

    def parts(self) -> Iterator[Kernel]:
        yield from (*self.left.parts(), *self.right.parts())

    def map_parts(self, change: Callable[[Kernel], Kernel]) -> Kernel:
        return type(self)(self.left.map_parts(change), self.right.map_parts(change))


@final
class Sum(_Pair):
    """`left + right`."""

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.left(a, b) + self.right(a, b)

    def diagonal(self, a: Tensor) -> Tensor:
        return self.left.diagonal(a) + self.right.diagonal(a)

    def gram(self, a: Floats, b: Floats) -> Gram:
        return summed([self.left.gram(a, b), self.right.gram(a, b)])

    def against(self, b: Floats, alpha: Floats) -> Cross:
        parts = self.left.against(b, alpha), self.right.against(b, alpha)

        def cross(a: Floats) -> tuple[Floats, Callable[[], Floats]]:
            (left, by_left), (right, by_right) = (part(a) for part in parts)
            return left + right, lambda: np.hstack([by_left(), by_right()])

        return cross

    def batched(self, points: Floats) -> Floats:
        return self.left.batched(points) + self.right.batched(points)

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        left, right = (part.spectrum(n_inputs, count, rng) for part in (self.left, self.right))
        frequency = np.vstack([left.frequency, right.frequency])
        return Spectrum(frequency, np.hstack([left.power, right.power]), left.slope + right.slope)

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        return f"{self.left.describe(features)} + {self.right.describe(features)}"

    def terms(self) -> Iterator[Kernel]:
        yield from (*self.left.terms(), *self.right.terms())


@final
class Product(_Pair):
    """`left * right`."""

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.left(a, b) * self.right(a, b)

    def diagonal(self, a: Tensor) -> Tensor:
        return self.left.diagonal(a) * self.right.diagonal(a)

    def gram(self, a: Floats, b: Floats) -> Gram:
        left, right = self.left.gram(a, b), self.right.gram(a, b)

        def differentiate() -> VJP:
            of_left, of_right = left.differentiate(), right.differentiate()
            return lambda w, axis: np.hstack(
                [of_left(w * right.value, axis), of_right(w * left.value, axis)]
            )

        return Gram(left.value * right.value, differentiate)

    def batched(self, points: Floats) -> Floats:
        return self.left.batched(points) * self.right.batched(points)

    def spectrum(self, n_inputs: int, count: int, rng: np.random.Generator) -> Spectrum:
        """The frequency of a product is the sum of independent frequencies of its factors."""
        left, right = (part.spectrum(n_inputs, count, rng) for part in (self.left, self.right))
        if left.slope.any() or right.slope.any():
            return super().spectrum(n_inputs, count, rng)
        total = right.power.sum()
        partners = rng.choice(len(right.power), len(left.power), p=right.power / total)
        return Spectrum(left.frequency + right.frequency[partners], left.power * total, left.slope)

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        texts = ((part, part.describe(features)) for part in (self.left, self.right))
        return " * ".join(f"({text})" if isinstance(part, Sum) else text for part, text in texts)


def evaluate(kernel: Kernel, a: Floats, b: Floats | None = None) -> Floats:
    """Return k(a, b), or the diagonal at `a`, in float64. A user's own kernel runs under JAX."""
    if runs_on_numpy(kernel):
        return kernel.diagonal(a) if b is None else kernel(a, b)
    from deepwarp.runtime.compiling import numerics

    with numerics():
        kernel, left = cast(kernel, np.float64), xp.asarray(a)
        if b is None:
            return np.array(kernel.diagonal(left))
        return np.array(kernel(left, left if b is a else xp.asarray(b)))


def summed(grams: Sequence[Gram]) -> Gram:
    def differentiate() -> VJP:
        each = [gram.differentiate() for gram in grams]
        return lambda weight, axis: np.hstack([vjp(weight, axis) for vjp in each])

    return Gram(sum((gram.value for gram in grams[1:]), grams[0].value), differentiate)


def contract(
    derivatives: Iterable[Floats], weight: Floats, axis: int, shape: tuple[int, ...]
) -> Floats:
    """Return the `VJP` of a matrix of this shape from its derivative by each parameter."""
    weight, subscripts = np.broadcast_to(weight, shape), "ij,ij->i" if axis else "ij,ij->j"
    sums = [np.einsum(subscripts, weight, np.broadcast_to(d, shape)) for d in derivatives]
    return np.reshape(sums, (len(sums), shape[1 - axis])).T


def per_column(value: ArrayLike, size: int, name: str) -> Positive:
    if np.shape(value) not in ((), (1,), (size,)):
        raise ValueError(
            f"{name} has {np.size(value)} entries, but the kernel reads {size} column(s). "
            "Give one number, or one for each column."
        )
    return Positive(np.broadcast_to(value, size), name)


def _checked_columns(columns: Iterable[int | str]) -> tuple[int | str, ...]:
    listed = [columns] if isinstance(columns, str) else columns
    chosen = tuple(listed) if isinstance(listed, Iterable) else ()
    valid = (isinstance(c, str) or (isinstance(c, int | np.integer) and c >= 0) for c in chosen)
    if not chosen or not all(valid):
        raise ValueError(
            f"columns must list names, or positions from 0, such as [0, 2]; got {columns!r}."
        )
    return tuple(str(c) if isinstance(c, str) else int(c) for c in chosen)
