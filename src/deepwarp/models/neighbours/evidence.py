"""The evidence under Vecchia's approximation of r + noise, with beta summed out exactly.

Each block gives some rows of a sparse W, for which W^T W is near the precision of r + noise. With
Z = W features, beta has the precision A = I + Z^T Z.
"""

import math
from functools import cached_property
from typing import NamedTuple, final

import numpy as np
from scipy.linalg import lapack

from deepwarp.arrays import Floats
from deepwarp.core.conditional import cavities
from deepwarp.models.exact.evidence import Marginal, Rows
from deepwarp.models.exact.kernel import NOISE, Kernel, Ties
from deepwarp.models.neighbours.basis import Basis
from deepwarp.models.neighbours.blocks import Block
from deepwarp.runtime.backend import in_threads, on_numpy

_COLUMNS = 96  # of the features at a time, which bounds the memory


class _Whitened(NamedTuple):
    block: Block
    w: Floats  # (own rows, all its rows)
    z: Floats  # W features, and last W y
    slopes: tuple[Ties, Floats] | None  # for them: the ties, and L^-1 of the neighbours


@final
class Vecchia(Marginal):
    """Only without `inducing` points has it a gradient."""

    def __init__(
        self, kernel: Kernel, rows: Rows, blocks: list[Block], inducing: Floats | None = None
    ) -> None:
        super().__init__(kernel, rows)
        self._blocks, self._inducing = blocks, inducing
        self._basis = None if inducing is None else Basis(kernel, inducing)
        self.noise, gram = np.zeros(len(rows.y)), np.zeros(())
        self._pieces = list(in_threads(self._whitened, blocks))
        for start in range(0, len(blocks), 32):
            z = np.vstack([piece.z for piece in self._pieces[start : start + 32]])
            gram = gram + z.T @ z
        inverse = _inverse_root(gram[:-1, :-1] + np.eye(len(gram) - 1))
        self.spread = inverse.T  # a factor of beta's covariance
        self.beta = self.spread @ (inverse @ gram[:-1, -1])
        self._signed = np.append(-self.beta, 1)

    def under(self, kernel: Kernel) -> "Vecchia":
        return Vecchia(kernel, self.rows, self._blocks)

    def of_rows(self, rows: Rows) -> "Vecchia":
        return Vecchia(self.kernel, rows, self._blocks, self._inducing)

    @cached_property
    def value(self) -> float:
        total = np.log(np.diag(self.spread)).sum() - 0.5 * self.beta @ self.beta
        for block, w, z, _ in self._pieces:
            total += np.log(np.diag(w, block.n_given)).sum() - 0.5 * np.sum((z @ self._signed) ** 2)
        return float(total - 0.5 * (len(self.noise) * math.log(2 * math.pi) + self._of_copies))

    @cached_property
    def alpha(self) -> Floats:
        alpha = np.zeros(len(self.noise))
        for block, w, z, _ in self._pieces:
            alpha[block.rows] += z @ self._signed @ w
        return alpha

    def left_out(self, covariance: Floats | None = None) -> tuple[Floats, Floats]:
        """So many rows leave no doubt about the parameters that is worth adding."""
        precision = np.zeros(len(self.noise))
        for block, w, _, _ in self._pieces:
            precision[block.rows] += np.sum(w**2, axis=0)
        least = 1e-9 * precision
        for start in range(0, len(self.beta), _COLUMNS):
            spread = self.spread[: start + _COLUMNS, start : start + _COLUMNS]  # it is triangular
            pulled = np.zeros((len(precision), spread.shape[1]))
            for block, w, z, _ in self._pieces:
                pulled[block.rows] += w.T @ (z[:, : len(spread)] @ spread)
            precision -= np.einsum("np,np->n", pulled, pulled)
        precision = np.maximum(precision, least)
        return cavities(precision, self.alpha, self.rows.y, self.noise, self.rows.share)

    @property
    def gradient(self) -> Floats:
        return self._derivatives[0]

    @property
    def information(self) -> Floats:
        return self._derivatives[1]

    @on_numpy()
    def _whitened(self, block: Block) -> _Whitened:
        kernel, rows, (index, n_given) = self.kernel, self.rows, block
        points = kernel.lift(rows.x[index])
        ties, features = kernel.ties(points.scaled, points.scaled), points.phi
        k = ties.smooth + ties.rough
        if self._basis is not None:
            explained = self._basis.explained(points.scaled)
            k, features = k - explained @ explained.T, np.hstack([features, explained])
        noise = self._each[index] / rows.weight[index] + self._jitter(points)
        self.noise[block.own] = noise[n_given:]
        k.flat[:: len(k) + 1] += noise
        inverse = _inverse_root(k)
        w = inverse[n_given:].copy()
        slopes = (ties, inverse[:n_given, :n_given].copy()) if self._basis is None else None
        return _Whitened(block, w, w @ np.column_stack([features, rows.y[index]]), slopes)

    @cached_property
    def _derivatives(self) -> tuple[Floats, Floats]:
        """Each is its mean under beta's posterior, as if beta were known (Fisher's identity)."""
        kernel, rows, covariance = self.kernel, self.rows, self.spread @ self.spread.T
        scaling = kernel.scaling_of_phi()  # (features, parameters)
        gradient = 0.5 * (self.beta**2 + np.diag(covariance) - 1) @ scaling
        moved = self.beta[:, None] * scaling
        information = 0.5 * moved.T @ (moved - covariance @ moved)
        for slope, white in in_threads(self._of_block, self._pieces):
            gradient, information = gradient + slope, information + white.T @ white
        if rows.known is None:
            copies = (rows.weight - 1) @ (kernel.variance(NOISE) * rows.uneven / self._each)
            gradient[NOISE] -= 0.5 * copies
        return gradient, information

    @on_numpy()
    def _of_block(self, piece: _Whitened) -> tuple[Floats, Floats]:
        """Its gradient, and a factor of its information."""
        (index, n_given), w, z, slopes = piece
        assert slopes is not None
        kernel, rows, (ties, given) = self.kernel, self.rows, slopes
        points = kernel.lift(rows.x[index])
        residuals = np.column_stack([points.phi[:n_given], rows.y[index[:n_given]]])
        # The residuals at beta's mean, and then their answer to each normal behind beta.
        own, others = (
            np.column_stack([a @ self._signed, a[:, :-1] @ self.spread])
            for a in (z, given.T @ (given @ residuals))
        )
        pull = (own @ own.T - np.eye(len(own))) @ w
        pull[:, :n_given] += 2 * own @ others.T
        weight, alpha = 0.5 * w.T @ pull, own[:, 0] @ w / math.sqrt(2)
        alpha[:n_given] += others[:, 0]
        scaled, slope = points.scaled, kernel.slope(ties)
        gradient = kernel.radial_traces(scaled, scaled, ties, slope, weight)
        moved = kernel.radial_moved(scaled, scaled, ties, slope, alpha)
        if rows.known is None:
            uneven = np.broadcast_to(rows.uneven, rows.y.shape)[index]
            noise = kernel.variance(NOISE) * uneven / rows.weight[index]
            gradient[NOISE], moved[:, NOISE] = np.diag(weight) @ noise, noise * alpha
        return gradient, w @ moved


def _inverse_root(matrix: Floats) -> Floats:
    """L^-1, for the lower Cholesky factor L."""
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed or not np.isfinite(np.diag(root)).all():
        raise np.linalg.LinAlgError("The covariance of the rows is not positive definite.")
    return lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
