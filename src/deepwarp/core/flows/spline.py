"""The monotone rational-quadratic spline of Gregory and Delbourgo (1982)."""

from typing import NamedTuple, final

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from deepwarp.core.flows.base import Flow, FlowTraits, Growth, Values
from deepwarp.core.parameters import Positive, real
from deepwarp.runtime.backend import xp

_EVEN_SHARE = 0.01  # This share of the interval is divided evenly, so no bin vanishes.


class _Bin(NamedTuple):
    """One bin of the spline: its lower corner, its size, and the slopes at its two ends."""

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

    widths: Float[Array, "... K"]
    heights: Float[Array, "... K"]
    slopes: Positive
    bound: float = eqx.field(static=True)

    def __init__(self, n_bins: int = 8, bound: float = 4.0) -> None:
        if not isinstance(n_bins, int | np.integer) or n_bins < 2 or not 0 < bound < np.inf:
            raise ValueError(f"Spline needs n_bins >= 2 and bound > 0, got {n_bins} and {bound}.")
        self.widths = real(np.zeros(n_bins), "widths")
        self.heights = real(np.zeros(n_bins), "heights")
        self.slopes = Positive(np.ones(n_bins - 1))
        self.bound = float(bound)

    def __call__(self, f: Values) -> Values:
        piece, inside = self._locate(f, by_output=False)
        t = (inside - piece.f) / piece.width
        rise = (piece.slope * t**2 + piece.left * t * (1 - t)) / piece.denominator(t)
        return xp.where(xp.abs(f) < self.bound, piece.g + piece.height * rise, f)

    def inverse(self, g: Values) -> Values:
        piece, inside = self._locate(g, by_output=True)
        rise = (inside - piece.g) / piece.height
        # The odds t / (1 - t) solve a quadratic; take the form of its root that does not cancel.
        b = piece.left * (1 - rise) - piece.right * rise
        q = 0.5 * (xp.abs(b) + xp.sqrt(b**2 + 4 * piece.slope**2 * rise * (1 - rise)))
        up = xp.where(b > 0, piece.slope * rise, q)
        down = xp.where(b > 0, q, piece.slope * (1 - rise))
        return xp.where(xp.abs(g) < self.bound, piece.f + piece.width * up / (up + down), g)

    def log_derivative(self, f: Values) -> Values:
        piece, inside = self._locate(f, by_output=False)
        t = (inside - piece.f) / piece.width
        top = piece.right * t**2 + 2 * piece.slope * t * (1 - t) + piece.left * (1 - t) ** 2
        log_slope = xp.log(top) + 2 * xp.log(piece.slope / piece.denominator(t))
        return xp.where(xp.abs(f) < self.bound, log_slope, 0)

    @property
    def traits(self) -> FlowTraits:
        return FlowTraits(growth=Growth.LINEAR, inverse_growth=Growth.LINEAR)

    def _locate(self, value: Values, *, by_output: bool) -> tuple[_Bin, Values]:
        """The bin that holds `value`, and `value` with 0 wherever it is outside the interval."""
        value = xp.where(xp.abs(value) < self.bound, value, 0)
        widths, heights = self._sizes(self.widths), self._sizes(self.heights)
        f, g = (xp.cumsum(sizes, axis=-1) - sizes - self.bound for sizes in (widths, heights))
        inner = self.slopes.value
        slopes = xp.concatenate([end := xp.ones_like(inner[..., :1]), inner, end], axis=-1)
        # A masked sum selects the bin, because the gradient of indexing is a slow scatter.
        passed = value[..., None] >= (g if by_output else f)[..., 1:]
        chosen = xp.arange(f.shape[-1]) == xp.sum(passed, axis=-1, keepdims=True)
        columns = (f, g, widths, heights, slopes[..., :-1], slopes[..., 1:])
        return _Bin(*(xp.sum(xp.where(chosen, column, 0), axis=-1) for column in columns)), value

    def _sizes(self, raw: Array) -> Array:
        odds = xp.exp(raw - raw.max(axis=-1, keepdims=True))
        shares = odds / odds.sum(axis=-1, keepdims=True)
        return 2 * self.bound * ((1 - _EVEN_SHARE) * shares + _EVEN_SHARE / raw.shape[-1])
