"""A kernel with smooth, rough, linear and additive parts, and its derivatives.

    k(a, b) = smooth Matern52(r) + rough Matern12(r) + phi(a) . phi(b)

r^2 = sum_d reach_d (a_d - b_d)^2. phi holds a constant, the inputs, and bumps along each input
that is a quantity. All features of one source column, such as a category's indicators, share their
two weights: `reach` in r, and `own` in phi. So the levels of a category are random effects.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core import correlations

# The places of the first log parameters. The columns' `reach` follow, and then their `own`.
SMOOTH, ROUGH, LINEAR, ADDITIVE, NOISE, N_VARIANCES = range(6)
ORDERS = {"matern52": 2.5, "rbf": None}

_BUMPS, _BUMP_WIDTH = np.linspace(-2, 2, 6), 0.8
_MOST_EFFECTS = 1024  # of all categories together; their rarer levels are left to r
_CELLS = 2**15  # of a block of the covariance, which then stays in the cache


class Lifted(NamedTuple):
    """Rows, as the kernel reads them."""

    scaled: Floats  # in lengthscales
    phi: Floats

    def some(self, rows: slice) -> "Lifted":
        return Lifted(self.scaled[rows], self.phi[rows])

    def blocks(self, n_others: int) -> Iterator[tuple[slice, "Lifted"]]:
        size = max(_CELLS // n_others, 48)
        for start in range(0, len(self.phi), size):
            yield (rows := slice(start, start + size)), self.some(rows)


class Ties(NamedTuple):
    """The two radial parts between some rows and others."""

    smooth: Floats
    rough: Floats
    r2: Floats

    def mirrored(self, first: int) -> "Ties":
        """From the others, as of the `first`, to the rows."""
        return Ties(*(part[:, first:].T for part in self))


# Blocks of rows, each with its ties to itself and all later rows: the upper half of a covariance.
Triangle = list[tuple[slice, Ties]]


class Kernel(NamedTuple):
    smoothness: str  # one of ORDERS
    owner: Ints  # by feature, its source column, counted from 0
    curved: Mask  # by feature, whether it has bumps
    log: Floats  # the parameters, with the noise's variance among them
    levels: tuple[tuple[int, int], ...] = ()  # features that hold a level's number / this count

    @property
    def n_columns(self) -> int:
        return (len(self.log) - N_VARIANCES) // 2

    @property
    def reach(self) -> Floats:
        """1 / lengthscale^2, by feature."""
        return np.exp(self.log[N_VARIANCES + self.owner])

    def variance(self, part: int) -> float:
        return float(np.exp(self.log[part]))

    def scaled(self, x: Floats) -> Floats:
        return x * np.sqrt(self.reach)

    def lift(self, x: Floats) -> Lifted:
        bumps = correlations.rbf(((x[:, self.curved, None] - _BUMPS) / _BUMP_WIDTH) ** 2)
        bumps -= bumps.mean(axis=2, keepdims=True)
        part, own = self._weights_of_phi()
        effects = (
            np.rint(x[:, [feature]] * count) == np.arange(size)
            for feature, count, size in self._effects()
        )
        phi = np.hstack([x, bumps.reshape(len(x), -1), *effects])
        phi *= np.exp((self.log[part] + self.log[own]) / 2)
        return Lifted(self.scaled(x), np.column_stack([phi, np.ones(len(x))]))

    def trend(self, x: Floats, alpha: Floats) -> Floats:
        """The part of k(x, x) alpha that comes from phi."""
        pieces = np.array_split(np.arange(len(x)), len(x) // 4096 + 1)
        beta = sum(alpha[rows] @ self.lift(x[rows]).phi for rows in pieces)
        return np.concatenate([self.lift(x[rows]).phi @ beta for rows in pieces])

    def diagonal(self, a: Lifted) -> Floats:
        return self.variance(SMOOTH) + self.variance(ROUGH) + np.sum(a.phi**2, axis=1)

    def __call__(self, a: Lifted, b: Lifted) -> Floats:
        k = a.phi @ np.ascontiguousarray(b.phi.T)
        for rows, block in a.blocks(len(b.phi)):
            smooth, rough, _ = self.ties(block.scaled, b.scaled)
            k[rows] += smooth + rough
        return k

    def triangle(self, a: Lifted) -> Triangle:
        blocks = a.blocks(len(a.phi))
        return [(rows, self.ties(own.scaled, a.scaled[rows.start :])) for rows, own in blocks]

    def ties(self, a: Floats, b: Floats) -> Ties:
        """Between points in lengthscales."""
        r2 = correlations.squared_distances(a, b)
        r2[r2 < 1e-13 * np.sum(a**2, axis=1, keepdims=True) + 1e-24] = 0  # rounding
        return self._ties(r2)

    def radial(self, r2: Floats) -> Floats:
        smooth, rough, _ = self._ties(r2)
        return smooth + rough

    def slope(self, ties: Ties) -> Floats:
        """dk / dr^2, and 0 for the rough part where two rows meet."""
        r = np.sqrt(ties.r2)
        of_rough = np.divide(ties.rough, -2 * r, out=np.zeros_like(r), where=r > 0)
        if self.smoothness == "rbf":
            return of_rough - 0.5 * ties.smooth
        near = 1 + np.sqrt(5) * r
        return of_rough - 5 / 6 * ties.smooth * near / (near + 5 / 3 * ties.r2)

    def moved(self, a: Lifted, b: Lifted, ties: Ties, slope: Floats, alpha: Floats) -> Floats:
        """(rows of a, parameters): the derivatives of k(a, b) alpha."""
        of_phi = a.phi * (alpha @ b.phi) @ self.scaling_of_phi()
        return self.radial_moved(a.scaled, b.scaled, ties, slope, alpha) + of_phi

    def traces(self, a: Lifted, b: Lifted, ties: Ties, slope: Floats, weight: Floats) -> Floats:
        """By parameter, the sum of `weight` times the derivative of k(a, b)."""
        of_phi = np.sum(a.phi * (weight @ b.phi), axis=0) @ self.scaling_of_phi()
        return self.radial_traces(a.scaled, b.scaled, ties, slope, weight) + of_phi

    def radial_moved(
        self, a: Floats, b: Floats, ties: Ties, slope: Floats, alpha: Floats
    ) -> Floats:
        pulled = b * alpha[:, None]
        first, second = np.split(slope @ np.hstack([pulled, pulled * b]), 2, axis=1)
        of_reach = a * (a * (slope @ alpha)[:, None] - 2 * first) + second
        return self._gathered(np.column_stack([ties.smooth @ alpha, ties.rough @ alpha]), of_reach)

    def radial_traces(
        self, a: Floats, b: Floats, ties: Ties, slope: Floats, weight: Floats
    ) -> Floats:
        pulls = weight * slope
        of_reach = pulls.sum(axis=1) @ a**2 + pulls.sum(axis=0) @ b**2
        of_reach -= 2 * np.sum(a * (pulls @ b), axis=0)
        of_parts = np.array([[np.vdot(weight, ties.smooth), np.vdot(weight, ties.rough)]])
        return self._gathered(of_parts, of_reach[None])[0]

    def scaling_of_phi(self) -> Floats:
        """(entries, parameters): 1 where the parameter is a log factor on the entry's square."""
        places, (part, own) = np.arange(len(self.log)), self._weights_of_phi()
        return np.vstack([(part[:, None] == places) | (own[:, None] == places), 0.0 * places])

    def _ties(self, r2: Floats) -> Ties:
        smooth = getattr(correlations, self.smoothness)(r2) * self.variance(SMOOTH)
        return Ties(smooth, correlations.matern12(r2) * self.variance(ROUGH), r2)

    def _effects(self) -> list[tuple[int, int, int]]:
        """The `levels`, and how many of each have an entry in phi."""
        total = sum(count for _, count in self.levels)
        return [(j, count, count * min(total, _MOST_EFFECTS) // total) for j, count in self.levels]

    def _weights_of_phi(self) -> tuple[Ints, Ints]:
        """For each entry but the constant, the places of the two parameters that scale it."""
        bumped = self.owner[self.curved].repeat(len(_BUMPS))
        effects = [np.full(size, self.owner[feature]) for feature, _, size in self._effects()]
        sizes = [len(self.owner), len(bumped), sum(map(len, effects))]
        owner = np.concatenate([self.owner, bumped, *effects])
        return np.repeat([LINEAR, ADDITIVE, LINEAR], sizes), N_VARIANCES + self.n_columns + owner

    def _gathered(self, of_parts: Floats, of_reach: Floats) -> Floats:
        """From derivatives by feature to those by parameter."""
        total = of_reach @ (N_VARIANCES + self.owner[:, None] == np.arange(len(self.log)))
        total[:, [SMOOTH, ROUGH]] = of_parts
        return total
