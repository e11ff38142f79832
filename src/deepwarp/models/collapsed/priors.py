"""The priors of the parent layer Z, standard normal or a GP over time, and q(Z) under each.

Observed inputs need nothing here: they are exact, and have no KL term.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from deepwarp.arrays import Floats, Indices, Ints, Vector
from deepwarp.core.conditional import conditional
from deepwarp.core.kernels import Kernel
from deepwarp.core.linalg import inverse_and_log_det, one_by_one
from deepwarp.models.collapsed.expectations import Normals
from deepwarp.runtime.compiling import runnable
from deepwarp.runtime.lazy import Array, jnp


def standard_kl(z: Normals, seen: Float[Array, " N"]) -> Float[Array, ""]:
    """KL(q(Z) || N(0, I)), with a weight for each row."""
    return 0.5 * jnp.sum(seen @ (z.mean**2 + z.variance - 1 - jnp.log(z.variance)))


class Timeline(NamedTuple):
    """The rows' times, with whole sequences packed into B bins of the longest one's length L.

    The time prior then costs O(N L^2) instead of O(N^3).
    """

    rows: Ints  # (B, L), with an arbitrary row in an empty slot
    times: Floats  # (B, L)
    sequences: Ints  # (B, L), with -1 in an empty slot
    places: Ints  # (N,), the position of each row among the B L slots

    @classmethod
    def of(cls, times: Floats, sequences: Ints) -> "Timeline":
        """`sequences` numbers each row's sequence from 0."""
        lengths = np.bincount(sequences)
        bins: list[list[int]] = [[]]
        for number in np.argsort(-lengths, kind="stable"):
            if len(bins[-1]) + lengths[number] > lengths.max():
                bins.append([])
            bins[-1].extend(np.flatnonzero(sequences == number))
        rows = np.array([members + [-1] * (lengths.max() - len(members)) for members in bins])
        places = np.argsort(rows.ravel(), kind="stable")[-len(times) :]
        return cls(rows, times[rows], np.where(rows < 0, -1, sequences[rows]), places)

    def by_row(self) -> tuple[Floats, Ints]:
        """Each row's time and sequence."""
        return self.times.ravel()[self.places], self.sequences.ravel()[self.places]


def smooth(kernel: Kernel, sites: Normals, timeline: Timeline) -> tuple[Normals, Float[Array, ""]]:
    """The marginals of q(Z) and its KL, under a GP over time for each dimension and sequence.

    The optimal q(Z) is the prior conditioned on one pseudo-observation per row (Damianou et al.
    2011), so these `sites` are its parameters. K is never inverted, and so times may repeat.
    """

    def of_bin(members: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, times, sequences = members
        t, used = times[:, None], sequences >= 0
        k = jnp.where((sequences[:, None] == sequences[None]) & used[None], kernel(t, t), 0)
        root = jnp.asarray(sites.variance)[rows].T ** -0.5
        b = jnp.eye(len(t))[None] + root[:, :, None] * k[None] * root[:, None, :]
        inverse, log_det = inverse_and_log_det(b)
        alpha = root * jnp.einsum("qij,qj->qi", inverse, root * jnp.asarray(sites.mean)[rows].T)
        mean, reduction = alpha @ k, 1 - jnp.diagonal(inverse, axis1=1, axis2=2)
        kl = 0.5 * (jnp.sum(log_det) + jnp.sum(alpha * mean - reduction))
        # diag(I - B^-1) = diag(B^-1 (B - I)), and only the second is accurate for weak sites.
        variance = jnp.sum(inverse * k[None] * root[:, None, :], axis=2) / root
        return mean.T, variance.T, kl

    mean, variance, kl = one_by_one(of_bin, timeline[:3])
    by_row = (a.reshape(-1, a.shape[-1])[timeline.places] for a in (mean, variance))
    return Normals(*by_row), jnp.sum(kl)


class Dynamics(NamedTuple):
    """q(Z) at any time: the GP of `kernel` conditioned on the `sites` of the training rows."""

    kernel: Kernel
    sites: Normals
    times: Vector
    sequences: Indices

    def prior_variance(self) -> float:
        diagonal = runnable(type(self.kernel).diagonal, self.kernel)
        return float(np.mean(diagonal(self.kernel, self.times[:, None])))

    def at(self, times: Floats, sequence: int) -> Normals:
        rows = self.sequences == sequence
        t, (mean, variance) = self.times[rows, None], (a[rows] for a in self.sites)
        covariances = runnable(_covariances, self.kernel)(self.kernel, t, times[:, None])
        (k, cross, prior), by_dimension = map(np.asarray, covariances), []
        # As in Rasmussen and Williams (3.26), factorising I + W^1/2 K W^1/2 lets times repeat.
        for y, root in zip(mean.T, variance.T**-0.5, strict=True):
            factor = np.linalg.cholesky(np.eye(len(t)) + root[:, None] * k * root)
            by_dimension.append(conditional(factor, root * y, root[:, None] * cross.T, prior))
        return Normals(*np.stack(by_dimension, axis=-1))


def _covariances(kernel: Kernel, t: Array, new: Array) -> tuple[Array, Array, Array]:
    return kernel(t, t), kernel(new, t), kernel.diagonal(new)
