"""Kernels whose inputs have passed a hidden layer, which makes an exact GP a deep one."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from typing import final

import numpy as np

from deepwarp.arrays import Floats, Tensor
from deepwarp.core import correlations
from deepwarp.core.kernels.base import VJP, Cross, Feature, Gram, Kernel, Paths
from deepwarp.core.kernels.stationary import Radial, exact_distances, weighted_sums
from deepwarp.core.parameters import STATIC, Module, Positive

# Each flow gives its value and its slope. The last two are the 2023 paper's.
_FLOWS: dict[str, Callable[[Floats], tuple[Floats, Floats]]] = {
    "identity": lambda g: (g, np.ones_like(g)),
    "tanh": lambda g: (t := np.tanh(g), 1 - t**2),
    "arcsinh": lambda g: (np.arcsinh(g), 1 / np.hypot(1, g)),
}


@final
class HiddenUnit(Module):
    """h(x) = height flow(g(x)), where g is a GP in weight space.

    With z = scales x[columns], g(x) = gain [z, 1, Matern52(|z - centre_m|)] . weights.
    Without centres, g is linear.
    """

    weights: Tensor
    height: Positive
    flow: str = field(metadata=STATIC)
    gain: float = field(metadata=STATIC)
    columns: tuple[int, ...] = field(metadata=STATIC)
    scales: tuple[float, ...] = field(metadata=STATIC)
    centres: tuple[tuple[float, ...], ...] = field(default=(), metadata=STATIC)

    def __call__(self, x: Floats) -> Floats:
        return self.height.value * _FLOWS[self.flow](self.basis(x) @ self.weights)[0]

    def basis(self, x: Floats) -> Floats:
        count = len(self.columns)
        basis = np.ones((len(x), count + 1 + len(self.centres)))
        basis[:, :count] = z = x[:, self.columns] * self.scales
        if self.centres:
            r2 = correlations.squared_distances(z, np.array(self.centres))
            basis[:, count + 1 :] = correlations.matern52(r2)
        return self.gain * basis

    def jacobian(self, x: Floats) -> Floats:
        """Return the derivatives of h by the weights and, last, by the log height, which is h."""
        value, slope = _FLOWS[self.flow]((basis := self.basis(x)) @ self.weights)
        return self.height.value * np.concatenate([slope[:, None] * basis, value[:, None]], axis=1)

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        kind = "GP" if self.centres else "linear"
        if features is not None:
            slopes = np.abs(self.weights[: len(self.columns)] * self.scales)
            labels = [features[self.columns[j]].label for j in np.argsort(-slopes, kind="stable")]
            labels = list(dict.fromkeys(labels))
            kind += f"({', '.join(labels[:4] + ['...'] * (len(labels) > 4))})"
        return kind if self.flow == "identity" else f"{self.flow}({kind})"


@final
class HiddenLayer(Kernel):
    """k(a, b) = last([a, h(a)], [b, h(b)]): the inputs go on beside the hidden units h.

    The units are in lengthscales, so r^2 grows by |h(a) - h(b)|^2.
    """

    last: Radial
    units: tuple[HiddenUnit, ...]

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return self.last.covariance(exact_distances(self.outputs(a), self.outputs(b)))

    def diagonal(self, a: Tensor) -> Tensor:
        return self.last.diagonal(a)

    def outputs(self, x: Floats) -> Floats:
        """Return the last layer's inputs, in lengthscales."""
        return np.column_stack([self.last.in_lengthscales(x), *(unit(x) for unit in self.units)])

    def gram(self, a: Floats, b: Floats) -> Gram:
        left, n_units = self.outputs(a), len(self.units)
        right = left if b is a else self.outputs(b)
        k = self.last.covariance(r2 := exact_distances(left, right))

        def differentiate() -> VJP:
            derivatives = self.last.derivatives(r2, k)
            each = [self.last.vjp(left[:, :-n_units], right[:, :-n_units], derivatives)]
            for unit in self.units:
                at_a = unit.jacobian(a)
                each.append(_unit_vjp(derivatives[0], at_a, at_a if b is a else unit.jacobian(b)))
            return lambda weight, axis: np.hstack([vjp(weight, axis) for vjp in each])

        return Gram(k, differentiate)

    def against(self, b: Floats, alpha: Floats) -> Cross:
        def embed(x: Floats) -> tuple[Floats, Floats]:
            z, each = self.last.in_lengthscales(x), [unit.jacobian(x) for unit in self.units]
            outputs = np.concatenate([z, *(jacobian[:, -1:] for jacobian in each)], axis=1)
            return outputs, np.concatenate([-z, *each], axis=1)

        sizes = [len(unit.weights) + 1 for unit in self.units]
        owners = len(self.last.positions(b.shape[1])) + np.repeat(range(len(sizes)), sizes)
        return self.last.against_embedded(embed, owners, b, alpha)

    def batched(self, points: Floats) -> Floats:
        outputs = self.outputs(points.reshape(-1, points.shape[2]))
        return self._of_outputs(points.shape[2]).batched(outputs.reshape(*points.shape[:2], -1))

    def sample_paths(self, n_inputs: int, count: int, rng: np.random.Generator) -> Paths:
        paths = self._of_outputs(n_inputs).sample_paths(n_inputs + len(self.units), count, rng)
        return lambda x: paths(self.outputs(x))

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        counts = Counter(unit.describe(features) for unit in self.units)
        units = " and ".join(name if n == 1 else f"{n} x {name}" for name, n in counts.items())
        return f"{self.last.describe(features)} after {units}"

    def parts(self) -> Iterator[Kernel]:
        yield self.last

    def _of_outputs(self, n_inputs: int) -> Radial:
        lengthscale = Positive(np.ones(n_inputs + len(self.units)))
        return self.last.replace(lengthscale=lengthscale, groups=None)


@final
class Cokriging(Kernel):
    """k(a, b) = rho(a) rho(b) hidden(a, b), with rho(x) = 1 + weights . x[columns].

    Every source is its own multiple rho of one hidden function, as a dear simulator is of a cheap
    one (Kennedy and O'Hagan 2000). The `columns` are the sources' indicators.
    """

    hidden: Radial
    weights: Tensor
    columns: tuple[int, ...] = field(metadata=STATIC)

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        return np.outer(self.rho(a), self.rho(b)) * self.hidden(a, b)

    def diagonal(self, a: Tensor) -> Tensor:
        return self.rho(a) ** 2 * self.hidden.diagonal(a)

    def rho(self, x: Floats) -> Floats:
        return 1 + x[..., list(self.columns)] @ self.weights

    def gram(self, a: Floats, b: Floats) -> Gram:
        hidden, factors = self.hidden.gram(a, b), np.outer(self.rho(a), self.rho(b))

        def differentiate() -> VJP:
            of_hidden = hidden.differentiate()

            def vjp(weight: Floats, axis: int) -> Floats:
                own, other = (a, b) if axis else (b, a)
                columns = np.column_stack([self.rho(other), other[:, list(self.columns)]])
                sums = weighted_sums(hidden.value, weight, axis, columns)
                by_weights = own[:, list(self.columns)] * sums[:, :1]
                by_weights += self.rho(own)[:, None] * sums[:, 1:]
                return np.hstack([of_hidden(weight * factors, axis), by_weights])

            return vjp

        return Gram(factors * hidden.value, differentiate)

    def batched(self, points: Floats) -> Floats:
        rho = self.rho(points)
        return rho[:, :, None] * rho[:, None] * self.hidden.batched(points)

    def sample_paths(self, n_inputs: int, count: int, rng: np.random.Generator) -> Paths:
        paths = self.hidden.sample_paths(n_inputs, count, rng)
        return lambda x: self.rho(x)[:, None] * paths(x)

    def describe(self, features: Sequence[Feature] | None = None) -> str:
        names = () if features is None else dict.fromkeys(features[j].label for j in self.columns)
        return f"{self.hidden.describe(features)} scaled by {', '.join(names) or 'source'}"

    def parts(self) -> Iterator[Kernel]:
        yield self.hidden


def _unit_vjp(by_r2: Floats, at_a: Floats, at_b: Floats) -> VJP:
    """The derivative of r^2 is 2 (h(a) - h(b)) (J(a) - J(b)), for the unit's Jacobian J."""

    def vjp(weight: Floats, axis: int) -> Floats:
        own, other = (at_a, at_b) if axis else (at_b, at_a)
        columns = np.column_stack([np.ones(len(other)), other])
        sums = weighted_sums(by_r2, weight, axis, np.hstack([columns, other[:, -1:] * columns]))
        plain, times_h = np.split(sums, 2, axis=1)
        gaps = own[:, -1:] * plain - times_h
        return 2 * (gaps[:, :1] * own - gaps[:, 1:])

    return vjp
