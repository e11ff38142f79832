"""The Vecchia approximation, beside features that all rows share (Gyger, Furrer and Sigrist 2025).

    z(x) = features(x) . beta + r(x) + noise,    beta ~ N(0, I)

The features are those of the degenerate terms, and the part of the kernel that inducing points
explain. Only the remainder r is approximated: each block of rows gives some rows of a sparse W, for
which W^T W is near the precision of r + noise. With Z = W features, beta is integrated out exactly
under its posterior precision I + Z^T Z.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, final

import numpy as np
from scipy.linalg import lapack

from deepwarp.arrays import Floats, Ints
from deepwarp.core.conditional import leave_one_out
from deepwarp.core.kernels import Kernel
from deepwarp.core.kernels.base import Gram
from deepwarp.core.parameters import from_vector, to_vector
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.ep import ExpectationPropagation
from deepwarp.models.exact.optimisation import MapEstimate, optimise
from deepwarp.models.exact.priors import Prior
from deepwarp.models.exact.solver import Solver, TrainingSet, cholesky_in_place
from deepwarp.models.neighbours.blocks import (
    Block,
    blocks,
    cluster_sample,
    kd_partition,
    multiscale_sample,
)
from deepwarp.runtime.backend import in_threads, on_numpy

_JITTER = 1e-9  # This share of the kernel's variance is added at the inducing points.
# A time or a place has at most three dimensions, which half as many inducing points cover.
_N_INDUCING = 256
_MAX_TRAINING_ROWS = 6144  # This many rows determine the hyperparameters well enough.
# Neighbours are found again, for at most this many rounds, if this share of the metric has changed.
_ROUNDS, _METRIC_TOLERANCE = 3, 0.25
_COLUMNS = 96  # This many features are worked on at a time, which bounds the memory.


@final
class InducingBasis:
    """The features k(x, Z) L^-T, whose products are the Nystrom approximation of the kernel."""

    def __init__(self, kernel: Kernel, inducing: Floats) -> None:
        self.kernel, self.inducing = kernel, inducing
        k = kernel.gram(inducing, inducing).value
        self.jitter = _JITTER * np.diag(k)
        self.whitening = _inverse_root(k + np.diag(self.jitter)).T if k.size else k

    def features(self, x: Floats) -> Floats:
        pieces = np.array_split(x, len(x) // 128 + 1)
        return np.vstack(
            [self.kernel.gram(p, self.inducing).value @ self.whitening for p in pieces]
        )


class _Factor(NamedTuple):
    """One block's rows of W and Z."""

    block: Block
    w: Floats  # (own rows, all its rows)
    z: Floats  # The last column is W y.
    for_gradient: tuple[Gram, Floats] | None  # These are its kernel, and L^-1 of its neighbours.


@final
class VecchiaSolver(Solver):
    """The Vecchia likelihood. Its gradient is available only without `inducing` points."""

    def __init__(
        self,
        covariance: Covariance,
        data: TrainingSet,
        blocks: list[Block],
        inducing: Floats | None = None,
    ) -> None:
        super().__init__(covariance, data)
        self._blocks, self._inducing = blocks, inducing
        self._basis = None if inducing is None else InducingBasis(covariance.whole_kernel, inducing)
        self.noise, products = np.zeros(len(data.y)), np.zeros(())
        self._factors = list(in_threads(self._factorise, blocks))
        for start in range(0, len(blocks), 32):
            z = np.vstack([factor.z for factor in self._factors[start : start + 32]])
            products = products + z.T @ z
        self.beta_root = _inverse_root(products[:-1, :-1] + np.eye(len(products) - 1)).T
        self.beta_mean = self.beta_root @ (self.beta_root.T @ products[:-1, -1])
        self._to_residual = np.append(-self.beta_mean, 1)  # It takes [features, y] to y - mean.

    def with_covariance(self, covariance: Covariance) -> "VecchiaSolver":
        return VecchiaSolver(covariance, self.data, self._blocks)

    def with_data(self, data: TrainingSet) -> "VecchiaSolver":
        return VecchiaSolver(self.covariance, data, self._blocks, self._inducing)

    @cached_property
    def log_marginal_likelihood(self) -> float:
        total = np.log(np.diag(self.beta_root)).sum() - 0.5 * self.beta_mean @ self.beta_mean
        for block, w, z, _ in self._factors:
            total += np.log(np.diag(w, block.n_neighbours)).sum()
            total -= 0.5 * np.sum((z @ self._to_residual) ** 2)
        return float(total - 0.5 * self._normaliser)

    @cached_property
    def alpha(self) -> Floats:
        alpha = np.zeros(len(self.noise))
        for block, w, z, _ in self._factors:
            alpha[block.rows] += z @ self._to_residual @ w
        return alpha

    def leave_one_out(self, theta_covariance: Floats | None = None) -> tuple[Floats, Floats]:
        """Ignore `theta_covariance`, since one row among thousands hardly moves theta."""
        precision = np.zeros(len(self.noise))
        for block, w, _, _ in self._factors:
            precision[block.rows] += np.sum(w**2, axis=0)
        floor = 1e-9 * precision
        for start in range(0, len(self.beta_mean), _COLUMNS):  # This is Woodbury's identity.
            root = self.beta_root[: start + _COLUMNS, start : start + _COLUMNS]  # It is triangular.
            low_rank = np.zeros((len(precision), root.shape[1]))
            for block, w, z, _ in self._factors:
                low_rank[block.rows] += w.T @ (z[:, : len(root)] @ root)
            precision -= np.einsum("np,np->n", low_rank, low_rank)
        precision = np.maximum(precision, floor)
        return leave_one_out(precision, self.alpha, self.data.y, self.noise, self.data.loo_fraction)

    @property
    def gradient(self) -> Floats:
        return self._derivatives[0]

    @property
    def information(self) -> Floats:
        return self._derivatives[1]

    @on_numpy()
    def _factorise(self, block: Block) -> _Factor:
        (rows, n_neighbours), x = block, self.data.x[block.rows]
        gram, features = self.covariance.whole_kernel.gram(x, x), self.covariance.features(x)
        noise = self._diagonal(rows, features)
        self.noise[block.own] = noise[n_neighbours:]
        k = gram.value + np.diag(noise)
        if self._basis is not None:
            nystrom = self._basis.features(x)
            k, features = k - nystrom @ nystrom.T, np.hstack([features, nystrom])
        inverse = _inverse_root(k)
        w = inverse[n_neighbours:].copy()
        kept = (gram, inverse[:n_neighbours, :n_neighbours].copy()) if self._basis is None else None
        return _Factor(block, w, w @ np.column_stack([features, self.data.y[rows]]), kept)

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        """Each is the posterior mean of its value at a known beta (Fisher's identity)."""
        beta, covariance = self.beta_mean, self.beta_root @ self.beta_root.T
        exponents = self.covariance.exponents(self.data.x.shape[1])
        gradient = 0.5 * (beta**2 + np.diag(covariance) - 1) @ exponents
        jacobian = beta[:, None] * exponents
        information = 0.5 * jacobian.T @ (jacobian - covariance @ jacobian)
        for of_block, root in in_threads(self._block_derivatives, self._factors):
            gradient, information = gradient + of_block, information + root.T @ root
        gradient[-1] -= 0.5 * self._dnormaliser_dtheta
        return gradient, information

    @on_numpy()
    def _block_derivatives(self, factor: _Factor) -> tuple[Floats, Floats]:
        """Return the gradient of a block's conditional density, and a root of its information."""
        (rows, n_neighbours), w, z, kept = factor
        assert kept is not None
        (gram, inverse), data, given = kept, self.data, rows[:n_neighbours]
        at_given = np.column_stack(
            [self.covariance.features(data.x[rows])[:n_neighbours], data.y[given]]
        )
        # The first column is the residual at beta's mean. The others are its derivatives by beta.
        own, neighbours = (
            np.column_stack([a @ self._to_residual, a[:, :-1] @ self.beta_root])
            for a in (z, inverse.T @ (inverse @ at_given))
        )
        dlogp_dw = (own @ own.T - np.eye(len(own))) @ w
        dlogp_dw[:, :n_neighbours] += 2 * own @ neighbours.T
        dlogp_dk, alpha = 0.5 * w.T @ dlogp_dw, own[:, 0] @ w / math.sqrt(2)
        alpha[:n_neighbours] += neighbours[:, 0]
        vjp, dnoise_dtheta = gram.differentiate(), self._dnoise_dtheta[rows] / data.weight[rows]
        by_kernel, n_parameters = vjp(dlogp_dk, 1).sum(axis=0), self._n_parameters
        gradient, dk_alpha = np.zeros(n_parameters), np.zeros((len(rows), n_parameters))
        gradient[: len(by_kernel)], gradient[-1] = by_kernel, np.diag(dlogp_dk) @ dnoise_dtheta
        dk_alpha[:, : len(by_kernel)], dk_alpha[:, -1] = vjp(alpha[None], 1), dnoise_dtheta * alpha
        return gradient, w @ dk_alpha

    @cached_property
    def _n_parameters(self) -> int:
        return len(to_vector(self.covariance))


def optimise_by_neighbours(
    covariance: Covariance,
    data: TrainingSet,
    prior: Prior,
    max_steps: int,
    ep: ExpectationPropagation | None,
    on_step: Callable[[], object],
) -> MapEstimate:
    """Learn theta from a cluster sample of the rows, and then condition on all rows in one pass."""
    data = data._replace(
        y=data.y.copy(), extra_noise=np.full(len(data.y), data.extra_noise, np.float64)
    )
    for _ in range(_ROUNDS):
        rows = training_sample(covariance, data.x, _MAX_TRAINING_ROWS)
        before = covariance.coordinates(data.x)
        ep_of_rows = ep.rows(rows) if ep is not None and ep.has_site[rows].any() else None
        start = partial(VecchiaSolver, covariance, data.rows(rows), blocks(before[rows]))
        estimate = optimise(start(), prior, max_steps, ep_of_rows, on_step)  # It is freed early.
        covariance = from_vector(covariance, estimate.theta)
        data.y[rows], np.asarray(data.extra_noise)[rows] = estimate.y, estimate.extra_noise
        if _change_of_metric(before, scaled := covariance.coordinates(data.x)) < _METRIC_TOLERANCE:
            break
    inducing = _inducing_points(covariance, data.x)
    solver = VecchiaSolver(covariance, data, blocks(scaled), inducing)
    solver = solver if ep is None else ep.converge(solver)
    curve = estimate.curve - estimate.curve[-1] + solver.log_marginal_likelihood
    return MapEstimate.of(solver, estimate.theta_covariance, estimate.n_effective, curve)._replace(
        inducing=inducing, beta_mean=solver.beta_mean, beta_root=solver.beta_root
    )


def training_sample(covariance: Covariance, x: Floats, n_rows: int) -> Ints:
    """Choose rows to learn theta from. A time or a place has parts at several scales."""
    sample = multiscale_sample if covariance.processes else cluster_sample
    return sample(covariance.coordinates(x), n_rows)


def _inducing_points(covariance: Covariance, x: Floats) -> Floats:
    """Cover the population's function, and the levels of any further column of ids."""
    cells = kd_partition(covariance.scaled(x), _N_INDUCING // (1 + covariance.has_only_processes))
    points = np.array([x[rows].mean(axis=0) for rows in cells])
    points[:, [j for effects in covariance.effects for j in effects.ids]] = -1
    points = np.unique(points, axis=0)
    for (j,) in (effects.ids for effects in covariance.effects[1:] if len(effects.ids) == 1):
        levels, counts = np.unique(x[:, j], return_counts=True)
        common = levels[np.argsort(-counts, kind="stable")[:_N_INDUCING]]
        of_levels = np.tile(points[len(points) // 2], (len(common), 1))
        of_levels[:, j] = common
        points = np.vstack([of_levels, points])
    return points


def _change_of_metric(before: Floats, after: Floats) -> float:
    """Return the share of the rows' spread, in lengthscales, that has moved to other inputs."""
    old, new = (spread / max(spread.sum(), 1e-300) for spread in (before.std(0), after.std(0)))
    return float(np.abs(old - new).sum() / 2)


def _inverse_root(matrix: Floats) -> Floats:
    """Return L^-1 for the lower Cholesky factor L. The matrix is overwritten."""
    return lapack.dtrtri(cholesky_in_place(matrix), lower=True, overwrite_c=True)[0]
