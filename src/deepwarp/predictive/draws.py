"""Whole functions drawn from an exact GP, in batches that share their work."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, Protocol, final

import numpy as np
from scipy.special import ndtr

from deepwarp.arrays import Floats, Ints
from deepwarp.core.flows.targets import warped
from deepwarp.core.marginals.base import CompoundMarginals
from deepwarp.core.marginals.families import draw_counts
from deepwarp.core.marginals.mixture import Mixture, Noise
from deepwarp.models.exact.posterior import Prediction
from deepwarp.predictive.posterior import Function, Memoized, Sampler
from deepwarp.runtime.backend import on_numpy

if TYPE_CHECKING:
    from deepwarp.predictive.warped import WarpedGP

BATCH = 64


class Batch(NamedTuple):
    """Drawn functions, each of which follows one component of the calibration's scale mixture."""

    deviations: Callable[[Prediction], Floats]
    components: Ints

    @classmethod
    @on_numpy()
    def of(cls, gp: "WarpedGP", rng: np.random.Generator) -> "Batch":
        deviations, weights = gp.posterior.sample(BATCH, rng), gp.model.calibration.weights
        return cls(deviations, rng.choice(len(weights), BATCH, p=weights))

    @on_numpy()
    def scores(self, at: Prediction) -> Floats:
        """Return the standard scores of f, as (functions, rows)."""
        return self.deviations(at).T / np.sqrt(at.total_variance)

    def values(self, latent: Mixture, scores: Floats) -> Floats:
        return latent.loc.T[self.components] + latent.scale.T[self.components] * scores


class Rows(Protocol):
    """What all drawn functions have in common at the same rows. Values are (functions, rows)."""

    @property
    def noise(self) -> tuple[Floats, Noise | None]:
        """The weights of the scale mixture, and the noise under each of its components."""

    def latent(self, batch: int) -> Floats:
        """Return f in the units of the warped target."""

    def means(self, batch: int) -> Floats:
        """Return the mean of new observations along each function."""


@final
class UnconstrainedRows:
    @on_numpy()
    def __init__(self, gp: "WarpedGP", batches: Sequence[Batch], x: Floats) -> None:
        self._gp, self._batches, self._at = gp, batches, gp.posterior.predict(x)
        self._f = gp.moments(self._at)

    @cached_property
    def _of_mean(self) -> Mixture:
        return self._gp.observe(self._f, noise=False).latent

    @cached_property
    def _observed(self) -> CompoundMarginals:
        return self._gp.observe(self._f, noise=True)

    @property
    def noise(self) -> tuple[Floats, Noise | None]:
        return self._observed.latent.weight, self._observed.noise

    def latent(self, batch: int) -> Floats:
        return self._values(batch, self._observed.latent)

    def means(self, batch: int) -> Floats:
        return warped(self._gp.link, self._values(batch, self._of_mean), "inverse")

    def _values(self, index: int, latent: Mixture) -> Floats:
        return (batch := self._batches[index]).values(latent, batch.scores(self._at))


@final
class _Values:
    """One batch at some rows."""

    def __init__(self, gp: "WarpedGP", rows: Rows, batch: int) -> None:
        self._gp, self._rows, self._batch = gp, rows, batch

    @cached_property
    def _latent(self) -> Floats:
        return self._rows.latent(self._batch)

    @cached_property
    def _means(self) -> Floats:
        return self._rows.means(self._batch)

    def response(self, index: int, rng: np.random.Generator | None) -> Floats:
        if rng is None or (noise := self._rows.noise[1]) is None:
            return self._means[index, :, None].copy()
        weights, n_rows = self._rows.noise[0], len(noise.variance)
        sizes, kinds = (rng.choice(len(p), n_rows, p=p) for p in (weights, noise.weight))
        variance = noise.variance[np.arange(n_rows), sizes, kinds]
        if self._gp.likelihood.is_discrete:
            return draw_counts(self._means[index], variance, rng)[:, None]
        z = self._latent[index] + rng.normal(noise.means[kinds], np.sqrt(variance))
        return warped(self._gp.target.warp, z, "inverse")[:, None]

    def exceedance(self, index: int, thresholds: Floats) -> Floats:
        """Return the probability of lying above each warped threshold, under normal noise."""
        weights, noise = self._rows.noise
        assert noise is not None
        std = np.sqrt(noise.variance @ noise.weight @ weights)
        return ndtr((self._latent[index, :, None] - thresholds) / std[:, None])


def sampler(
    gp: "WarpedGP", rows: Callable[[Sequence[Batch], Floats], Rows], above: Floats | None
) -> Sampler:
    """The functions give responses or, with `above`, the probability to exceed each of those."""
    batches, unused = list[Batch](), list[Function]()
    shared = Memoized(partial(rows, batches))
    thresholds = None if above is None else warped(gp.target.warp, above)

    def evaluate(
        values: Callable[[Floats], _Values], index: int, x: Floats, rng: np.random.Generator | None
    ) -> Floats:
        if thresholds is None:
            return values(x).response(index, rng)
        return values(x).exceedance(index, thresholds)

    def function(rng: np.random.Generator) -> Function:
        if not unused:
            number = len(batches)
            batches.append(Batch.of(gp, rng))
            values = Memoized(lambda x: _Values(gp, shared(x), number))
            unused.extend(partial(evaluate, values, index) for index in range(BATCH))
        return unused.pop()

    return function
