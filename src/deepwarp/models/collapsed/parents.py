"""The priors of the parent layer Z, and KL(q(Z) || p(Z)) under each.

Observed inputs need nothing here: they are exact, and have no KL term.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.arrays import Floats, Ints
from deepwarp.core.kernels import Kernel
from deepwarp.core.linalg import inverse_and_log_det, one_by_one
from deepwarp.models.collapsed.expectations import Normals


def standard_kl(z: Normals, seen: Float[Array, " N"]) -> Float[Array, ""]:
    """Under p(Z) = N(0, I)."""
    return 0.5 * jnp.sum(seen @ (z.mean**2 + z.variance - 1 - jnp.log(z.variance)))


class Timeline(NamedTuple):
    """Whole sequences packed into B bins as long as the longest, so the cost is N L^2, not N^3."""

    rows: Ints  # (B, L); any row where a place is empty
    times: Floats  # (B, L)
    sequences: Ints  # (B, L), and -1 where a place is empty
    places: Ints  # (N,) where each row lies among the B L places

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

    The best q(Z) is the prior conditioned on one pseudo-observation a row (Damianou et al. 2011),
    so these `sites` are its parameters. K is never inverted, and times may repeat.
    """

    def of_bin(members: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        rows, times, sequences = members
        t, used = times[:, None], sequences >= 0
        k = jnp.where((sequences[:, None] == sequences[None]) & used[None], kernel(t, t), 0)
        root = jnp.asarray(sites.variance)[rows].T ** -0.5
        b = jnp.eye(len(t))[None] + root[:, :, None] * k[None] * root[:, None, :]
        inverse, log_det = inverse_and_log_det(b)
        alpha = root * jnp.einsum("qij,qj->qi", inverse, root * jnp.asarray(sites.mean)[rows].T)
        mean, taken = alpha @ k, 1 - jnp.diagonal(inverse, axis1=1, axis2=2)
        kl = 0.5 * (jnp.sum(log_det) + jnp.sum(alpha * mean - taken))
        # diag(I - B^-1) = diag(B^-1 (B - I)), and only the second keeps its digits at weak sites.
        variance = jnp.sum(inverse * k[None] * root[:, None, :], axis=2) / root
        return mean.T, variance.T, kl

    mean, variance, kl = one_by_one(of_bin, timeline[:3])
    by_row = (a.reshape(-1, a.shape[-1])[timeline.places] for a in (mean, variance))
    return Normals(*by_row), jnp.sum(kl)
