"""The posterior of an exact transformed GP. It needs NumPy alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import final

import numpy as np
from scipy.special import ndtr, owens_t

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.monotone import apply
from deepwarp.core.flows.targets import Standardised
from deepwarp.core.marginals.families import ContinuousMarginals, CountMarginals, draw_counts
from deepwarp.core.marginals.mixture import LatentMoments, Mixture, Noise
from deepwarp.models.exact.extrapolation import RangePrior
from deepwarp.models.exact.posterior import Conditioned, Exact, Local
from deepwarp.models.exact.spread import Outliers
from deepwarp.models.exact.warps import Log, PowerWarp
from deepwarp.models.neighbours.posterior import Nearby
from deepwarp.predictive.posterior import Function, Memoized, Predictor, Sampler, Source
from deepwarp.runtime import memory
from deepwarp.runtime.backend import on_numpy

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

    def observed(self, f: LatentMoments, *, noise: bool) -> ContinuousMarginals | CountMarginals:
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
            return (
                CountMarginals(latent, each) if noise else ContinuousMarginals(latent, None, Log())
            )
        if self.outliers is not None:
            share, offset, wide = self.outliers
            variances = np.stack(np.broadcast_arrays(added, scale**2 * wide), axis=-1)
            each = Noise(variances, np.array([1 - share, share]), np.array([0, scale * offset]))
        readings = ContinuousMarginals(latent, each if self.noise else None, warp)
        return readings if noise else readings.without_noise()

    def chance(self, f: LatentMoments) -> tuple[Floats, Floats]:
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
                components = rng.choice(len(shares), _SHEAF, p=shares)
                sheaf = Memoized(lambda x: _Sheaf(at(x), deviations, components))
                unused.extend(partial(_along, sheaf, place) for place in range(_SHEAF))
            return unused.pop()

        return function

    @cached_property
    def _conditioned(self) -> Conditioned | Nearby:
        if self.model.shared is not None:
            with on_numpy():
                return Nearby(self.model, self.model.shared)
        need = memory.Requirement(8 * 3 * len(self.model.y) ** 2, "Use a machine with more")
        memory.require([need], what="This model's predictions need")
        with on_numpy():
            return Conditioned(self.model)


@final
class _AtRows:
    """What all drawn functions share at the same rows."""

    def __init__(self, gp: TransformedGP, conditioned: Conditioned | Nearby, x: Floats) -> None:
        with on_numpy():
            self.gp, self.local = gp, conditioned.at(x)

    @cached_property
    def of_function(self) -> ContinuousMarginals | CountMarginals:
        return self.gp.observed(_normals(self.local), noise=False)

    @cached_property
    def of_readings(self) -> ContinuousMarginals | CountMarginals:
        return self.gp.observed(_normals(self.local), noise=True)


@final
class _Sheaf:
    """Drawn functions at the same rows. Each follows one component of the mixture."""

    def __init__(
        self, rows: _AtRows, deviations: Callable[[Local], Floats], components: Ints
    ) -> None:
        self._rows, self._components = rows, components
        with on_numpy():
            self._scores = deviations(rows.local).T / np.sqrt(rows.local.total)

    @cached_property
    def functions(self) -> Floats:
        """(functions, rows): the mean of new readings."""
        gp, (_, loc, scale, _) = self._rows.gp, self._rows.of_function.latent
        z = loc.T[self._components] + scale.T[self._components] * self._scores
        warp = Log() if gp.counts else gp.target.warp
        return z if warp is None else apply(warp, z, "inverse")

    def readings(self, place: int, rng: np.random.Generator) -> Floats:
        gp, readings = self._rows.gp, self._rows.of_readings
        (shares, loc, scale, _), noise = readings.latent, readings.noise
        if noise is None:
            return self.functions[place].copy()
        component, score = self._components[place], self._scores[place]
        sizes, kinds = (rng.choice(len(p), len(score), p=p) for p in (shares, noise.weight))
        variance = noise.variance[np.arange(len(score)), sizes, kinds]
        if gp.counts:
            return draw_counts(self.functions[place], variance, rng)
        z = loc[:, component] + scale[:, component] * score
        z += rng.normal(noise.means[kinds], np.sqrt(variance))
        return z if (warp := gp.target.warp) is None else apply(warp, z, "inverse")


def _along(
    sheaf: Callable[[Floats], _Sheaf], place: int, x: Floats, rng: np.random.Generator | None
) -> Floats:
    drawn = sheaf(x)
    return (drawn.functions[place].copy() if rng is None else drawn.readings(place, rng))[:, None]


def _normals(local: Local) -> LatentMoments:
    log_factor = np.log(local.factor)[:, None]
    return LatentMoments(local.mean[:, None], local.total[:, None], None, (log_factor, 0.0))


def _components(conditioned: Conditioned | Nearby, x: Floats) -> LatentMoments:
    with on_numpy():
        starts = range(0, len(x), _PIECE)
        pieces = [
            _normals(conditioned.at(x[start : start + _PIECE])).to_array() for start in starts
        ]
    return LatentMoments.from_array(np.concatenate(pieces))


def _of_function(variance: Floats, log_factor: Floats) -> Floats:
    """The factor on the variance of f. Far from the rows, it narrows nothing."""
    return np.exp(np.maximum(log_factor, log_factor * (1 - np.minimum(variance / _UNTIED, 1))))
