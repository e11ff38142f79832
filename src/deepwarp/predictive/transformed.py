"""The posterior of an exact transformed GP. It needs NumPy alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import final

import numpy as np
from scipy.special import ndtr, owens_t

from deepwarp.arrays import Floats
from deepwarp.core.flows.host import apply
from deepwarp.core.flows.targets import Standardised
from deepwarp.core.marginals.components import Components
from deepwarp.core.marginals.continuous import Continuous
from deepwarp.core.marginals.counted import Counted, draw_counts
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.models.exact.extrapolation import RangePrior
from deepwarp.models.exact.posterior import Conditioned, Exact, Local
from deepwarp.models.exact.spread import Outliers
from deepwarp.models.exact.warps import Log, PowerWarp
from deepwarp.models.neighbours.posterior import Nearby
from deepwarp.predictive.posterior import Function, Memoized, Predictor, Sampler, Source
from deepwarp.runtime import memory
from deepwarp.runtime.namespace import on_numpy

_PIECE = 512  # rows at a time
_SHEAF = 64  # functions that are drawn and worked out together
_UNTIED = 0.25  # a variance of f, from which on the rows say nothing of how small the errors are


@final
@dataclass(frozen=True, eq=False)
class TransformedGP:
    """target(y) = f + noise or, of `counts`, their log rate is the inverse of that."""

    model: Exact
    target: Standardised
    noise: float  # the variance of a new reading, in the units of f
    counts: bool
    range_prior: RangePrior | None = None  # under a warp or a link that could run away
    outliers: Outliers | None = None  # if they lie on one side, and so move the mean

    @property
    def title(self) -> str:
        return "exact GP" if self.model.shared is None else "neighbours GP"

    @property
    def is_noise_free(self) -> bool:
        return self.noise == 0 and not self.counts

    def described(self) -> dict[str, object]:
        warp, flows = self.target.warp, self.model.flows
        named = warp.title if isinstance(warp, PowerWarp) else "as given"
        return {
            "n_layers": 1,
            "kernel": {"rbf": "RBF", "matern52": "Matern52"}[self.model.kernel.smoothness],
            "inputs": ", ".join(type(flow).__name__.lower() for flow in flows) or "plain",
            "target": "plain" if warp is None else named,
        }

    def source(self, *, many: bool = False) -> Source:
        return partial(_components, self._conditioned)

    def observed(self, f: Components, *, noise: bool) -> Continuous | Counted:
        """Without `noise`, the distribution of the mean of new readings."""
        (warp, centre, scale), spread = self.target, self.model.spread
        mean, variance = f.mean, f.variance * _of_function(f.variance, f.log_scale[0])
        if self.range_prior is not None:
            mean, variance = self.range_prior.limited(mean, variance)
        variance = variance * spread.scales
        factor = np.exp(f.log_scale[0]) * spread.scales if self.model.learns_noise else 1.0
        added = np.broadcast_to(self.noise * factor, variance.shape)
        if self.range_prior is not None:
            narrowing = np.minimum(self.range_prior.max_variance / (variance + added), 1)
            variance, added = narrowing * variance, narrowing * added
        std, added = scale * np.sqrt(variance), scale**2 * added
        latent = Mixture(spread.shares, centre + scale * mean + 0 * std, std)
        if self.counts:
            latent, added = latent._replace(loc=latent.loc + added / 2), np.expm1(added)
        each = Noise(added[..., None], np.ones(1))
        if self.counts:
            return Counted(latent, each) if noise else Continuous(latent, None, Log())
        if self.outliers is not None:
            share, offset, wide = self.outliers
            variances = np.stack(np.broadcast_arrays(added, scale**2 * wide), axis=-1)
            each = Noise(variances, np.array([1 - share, share]), np.array([0, scale * offset]))
        readings = Continuous(latent, each if self.noise else None, warp)
        return readings if noise else readings.without_noise()

    def chance(self, f: Components) -> tuple[Floats, Floats]:
        """That a reading lies above 0, and the variance of that chance."""
        mean, variance = f.mean[:, 0], f.variance[:, 0]
        p = ndtr(z := mean / np.sqrt(variance + self.noise))
        twice = p - 2 * owens_t(z, np.sqrt(self.noise / (self.noise + 2 * variance)))
        return p, np.maximum(twice - p**2, 0)

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        source = self.source()
        return lambda x: self.observed(source(x), noise=noise)

    def sampler(self) -> Sampler:
        conditioned, shares = self._conditioned, self.model.spread.shares
        at, unused = Memoized(partial(_AtRows, self, conditioned)), list[Function]()

        def function(rng: np.random.Generator) -> Function:
            if not unused:
                with on_numpy():
                    deviations = conditioned.deviations(_SHEAF, rng)
                scores = Memoized(lambda x: at(x).standard_scores(deviations))
                for place, component in enumerate(rng.choice(len(shares), _SHEAF, p=shares)):
                    unused.append(partial(_along, at, scores, place, component))
            return unused.pop()

        return function

    @cached_property
    def _conditioned(self) -> Conditioned | Nearby:
        if self.model.shared is not None:
            with on_numpy():
                return Nearby(self.model, self.model.shared)
        need = memory.Need(8 * 3 * len(self.model.y) ** 2, "Use a machine with more")
        memory.require([need], what="This model's predictions need")
        with on_numpy():
            return Conditioned(self.model)


@final
class _AtRows:
    """What all drawn functions share at the same rows."""

    def __init__(self, gp: TransformedGP, conditioned: Conditioned | Nearby, x: Floats) -> None:
        with on_numpy():
            self._gp, self._local = gp, conditioned.at(x)

    def standard_scores(self, deviations: Callable[[Local], Floats]) -> Floats:
        """(rows, functions): how many standard deviations each function lies from the mean."""
        with on_numpy():
            return deviations(self._local) / np.sqrt(self._local.total)[:, None]

    def function(self, component: int, score: Floats) -> Floats:
        """The mean of new readings."""
        _, loc, scale, _ = self._of_function.latent
        z = loc[:, component] + scale[:, component] * score
        warp = Log() if self._gp.counts else self._gp.target.warp
        return z if warp is None else apply(warp, z, "inverse")

    def readings(self, component: int, score: Floats, rng: np.random.Generator) -> Floats:
        (shares, loc, scale, _), noise = self._of_readings.latent, self._of_readings.noise
        if noise is None:
            return self.function(component, score)
        sizes, kinds = (rng.choice(len(p), len(score), p=p) for p in (shares, noise.weight))
        variance = noise.variance[np.arange(len(score)), sizes, kinds]
        if self._gp.counts:
            return draw_counts(self.function(component, score), variance, rng)
        z = loc[:, component] + scale[:, component] * score
        z += rng.normal(noise.means[kinds], np.sqrt(variance))
        return z if (warp := self._gp.target.warp) is None else apply(warp, z, "inverse")

    @cached_property
    def _of_function(self) -> Continuous | Counted:
        return self._gp.observed(_normals(self._local), noise=False)

    @cached_property
    def _of_readings(self) -> Continuous | Counted:
        return self._gp.observed(_normals(self._local), noise=True)


def _along(
    at: Callable[[Floats], _AtRows],
    scores: Callable[[Floats], Floats],
    place: int,
    component: int,
    x: Floats,
    rng: np.random.Generator | None,
) -> Floats:
    rows, own = at(x), scores(x)[:, place]
    values = rows.function(component, own) if rng is None else rows.readings(component, own, rng)
    return values[:, None]


def _normals(local: Local) -> Components:
    log_factor = np.log(local.factor)[:, None]
    return Components(local.mean[:, None], local.total[:, None], None, (log_factor, 0.0))


def _components(conditioned: Conditioned | Nearby, x: Floats) -> Components:
    with on_numpy():
        starts = range(0, len(x), _PIECE)
        pieces = [_normals(conditioned.at(x[start : start + _PIECE])).packed() for start in starts]
    return Components.unpacked(np.concatenate(pieces))


def _of_function(variance: Floats, log_factor: Floats) -> Floats:
    """The factor on the variance of f. Far from the rows, it narrows nothing."""
    return np.exp(np.maximum(log_factor, log_factor * (1 - np.minimum(variance / _UNTIED, 1))))
