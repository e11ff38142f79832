"""The monotone rational-quadratic spline of Gregory and Delbourgo (1982)."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepwarp.core.flows.base import Flow, Growth, Scalar, Traits
from deepwarp.core.parameters import Positive, real

_EVEN_SHARE = 0.01  # of the interval is dealt out evenly, so that no bin closes


class _Bin(NamedTuple):
    """One piece: its lower corner, its size, and the slopes at its two ends."""

    f: Array
    g: Array
    width: Array
    height: Array
    left: Array
    right: Array

    @property
    def slope(self) -> Array:
        return self.height / self.width

    def denominator(self, t: Array) -> Array:
        return self.slope * (t**2 + (1 - t) ** 2) + (self.left + self.right) * t * (1 - t)


@final
class Spline(Flow):
    """A free-form increasing curve of `n_bins` pieces on [-bound, bound]; the identity outside."""

    widths: Float[Array, " K"]
    heights: Float[Array, " K"]
    slopes: Positive
    bound: float = eqx.field(static=True)

    def __init__(self, n_bins: int = 8, bound: float = 4.0) -> None:
        if not isinstance(n_bins, int | np.integer) or n_bins < 2 or not 0 < bound < np.inf:
            raise ValueError(f"Spline needs n_bins >= 2 and bound > 0, got {n_bins} and {bound}.")
        self.widths = real(np.zeros(n_bins), "widths")
        self.heights = real(np.zeros(n_bins), "heights")
        self.slopes = Positive(np.ones(n_bins - 1))
        self.bound = float(bound)

    def __call__(self, f: Scalar) -> Scalar:
        piece, inside = self._locate(f, by_output=False)
        t = (inside - piece.f) / piece.width
        rise = (piece.slope * t**2 + piece.left * t * (1 - t)) / piece.denominator(t)
        return jnp.where(jnp.abs(f) < self.bound, piece.g + piece.height * rise, f)

    def inverse(self, g: Scalar) -> Scalar:
        piece, inside = self._locate(g, by_output=True)
        rise = (inside - piece.g) / piece.height
        # The odds t / (1 - t) solve a quadratic; take the form of its root that does not cancel.
        b = piece.left * (1 - rise) - piece.right * rise
        q = 0.5 * (jnp.abs(b) + jnp.sqrt(b**2 + 4 * piece.slope**2 * rise * (1 - rise)))
        up = jnp.where(b > 0, piece.slope * rise, q)
        down = jnp.where(b > 0, q, piece.slope * (1 - rise))
        return jnp.where(jnp.abs(g) < self.bound, piece.f + piece.width * up / (up + down), g)

    def log_derivative(self, f: Scalar) -> Scalar:
        piece, inside = self._locate(f, by_output=False)
        t = (inside - piece.f) / piece.width
        top = piece.right * t**2 + 2 * piece.slope * t * (1 - t) + piece.left * (1 - t) ** 2
        log_slope = jnp.log(top) + 2 * jnp.log(piece.slope / piece.denominator(t))
        return jnp.where(jnp.abs(f) < self.bound, log_slope, 0)

    @property
    def traits(self) -> Traits:
        return Traits(growth=Growth.LINEAR, inverse_growth=Growth.LINEAR)

    def _locate(self, value: Scalar, *, by_output: bool) -> tuple[_Bin, Scalar]:
        """The bin that holds `value`, and `value` moved into the interval."""
        value = jnp.where(jnp.abs(value) < self.bound, value, 0)
        widths, heights = self._sizes(self.widths), self._sizes(self.heights)
        f, g = (jnp.cumsum(sizes) - sizes - self.bound for sizes in (widths, heights))
        slopes = jnp.pad(self.slopes.value, 1, constant_values=1)
        # A masked sum, because the gradient of an index is a slow scatter.
        chosen = jnp.arange(len(f)) == jnp.sum(value >= (g if by_output else f)[1:])
        columns = (f, g, widths, heights, slopes[:-1], slopes[1:])
        return _Bin(*(jnp.sum(jnp.where(chosen, column, 0)) for column in columns)), value

    def _sizes(self, raw: Array) -> Array:
        return 2 * self.bound * ((1 - _EVEN_SHARE) * jax.nn.softmax(raw) + _EVEN_SHARE / len(raw))
