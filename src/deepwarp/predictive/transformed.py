"""The posterior of an exact transformed GP. It needs NumPy alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Generic, TypeVar, final

import numpy as np
from scipy.special import ndtr, owens_t

from deepwarp.arrays import Floats
from deepwarp.core.flows.host import apply
from deepwarp.core.flows.targets import Standardised
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.components import Components
from deepwarp.core.marginals.continuous import Continuous
from deepwarp.core.marginals.counted import Counted, draw_counts
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.models.exact.posterior import Conditioned, Exact, Local
from deepwarp.models.exact.warps import Log, PowerWarp
from deepwarp.models.neighbours.posterior import Nearby
from deepwarp.predictive.posterior import Function, Predictor, Sampler, Source
from deepwarp.runtime import memory
from deepwarp.runtime.namespace import on_numpy

Answer = TypeVar("Answer")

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

    def observed(self, f: Components, *, noise: bool) -> Marginals:
        (warp, centre, scale), spread = self.target, self.model.spread
        factor = np.exp(f.log_scale[0]) * spread.scales
        widened = _of_function(f.variance, f.log_scale[0]) * spread.scales
        std = scale * np.sqrt(f.variance * widened)
        latent = Mixture(spread.shares, centre + scale * f.mean + 0 * std, std)
        added = scale**2 * self.noise * (factor if self.model.learns_noise else 1 + 0 * std)
        if self.counts:
            latent, added = latent._replace(loc=latent.loc + added / 2), np.expm1(added)
        each = Noise((added + 0 * std)[..., None], np.ones(1))
        if self.counts:
            return Counted(latent, each) if noise else Continuous(latent, None, Log())
        return Continuous(latent, each if noise and self.noise else None, warp)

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
        conditioned, spread = self._conditioned, self.model.spread
        at, unused = _Remembering(conditioned.at), list[Function]()

        def function(rng: np.random.Generator) -> Function:
            if not unused:
                with on_numpy():
                    deviations = conditioned.deviations(_SHEAF, rng)
                sizes = rng.choice(spread.scales, _SHEAF, p=spread.shares)
                sheaf = _Remembering(partial(self._sheaf, at, deviations, sizes))
                unused.extend(partial(self._along, at, sheaf, k) for k in range(_SHEAF))
            return unused.pop()

        return function

    def _sheaf(
        self,
        at: Callable[[Floats], Local],
        deviations: Callable[[Local], Floats],
        sizes: Floats,
        x: Floats,
    ) -> Floats:
        """(functions, rows): the target without noise or, of counts, their rate."""
        with on_numpy():
            local = at(x)
            widened = np.outer(sizes, _of_function(local.total, np.log(local.factor)))
            values = self.target.inverse(local.mean + np.sqrt(widened) * deviations(local).T)
            if self.counts:
                return apply(Log(), values + self.target.scale**2 * self.noise / 2, "inverse")
            return values

    def _along(
        self,
        at: Callable[[Floats], Local],
        sheaf: Callable[[Floats], Floats],
        place: int,
        x: Floats,
        rng: np.random.Generator | None,
    ) -> Floats:
        values, spread = sheaf(x)[place, :, None].copy(), self.model.spread
        if rng is None or not (self.noise or self.counts):
            return values
        with on_numpy():
            if self.counts:
                return draw_counts(values, np.expm1([self.target.scale**2 * self.noise]), rng)
            sizes = at(x).factor * rng.choice(spread.scales, len(x), p=spread.shares)
            variance = self.noise * (sizes[:, None] if self.model.learns_noise else 1)
            return self.target.inverse(rng.normal(self.target(values), np.sqrt(variance)))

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
class _Remembering(Generic[Answer]):
    """All drawn functions are asked for the same rows in turn."""

    def __init__(self, work: Callable[[Floats], Answer]) -> None:
        self._work = work
        self._last: tuple[Floats, Answer] | None = None

    def __call__(self, x: Floats) -> Answer:
        if (last := self._last) is None or not np.array_equal(last[0], x):
            self._last = last = x.copy(), self._work(x)
        return last[1]


def _components(conditioned: Conditioned | Nearby, x: Floats) -> Components:
    pieces = []
    with on_numpy():
        for start in range(0, len(x), _PIECE):
            local = conditioned.at(x[start : start + _PIECE])
            pieces.append(np.array([local.mean, local.total, np.log(local.factor)]))
    mean, variance, log_factor = np.hstack(pieces)[..., None]
    return Components(mean, variance, None, (log_factor, 0.0))


def _of_function(variance: Floats, log_factor: Floats) -> Floats:
    """The factor on the variance of f. Far from the rows, it narrows nothing."""
    return np.exp(np.maximum(log_factor, log_factor * (1 - np.minimum(variance / _UNTIED, 1))))
