"""What every likelihood is, and what a wrapper around one passes on.

Every array has the outputs on its last axis. A parameter is one number, or one for each output.
"""

from abc import abstractmethod
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from deepwarp.arrays import Floats, Tensor
from deepwarp.core.flows.base import Flow
from deepwarp.core.layer import Layer
from deepwarp.core.layer_output import LayerOutput
from deepwarp.core.marginals.base import Marginals
from deepwarp.core.marginals.mixture import LatentMoments, LogScale
from deepwarp.core.traits import Misfits, Traits
from deepwarp.runtime.backend import xp


class Observed(NamedTuple):
    """What is known of a batch's targets. The first three are (1, rows, outputs)."""

    y: Array  # NaN where an output was not measured
    side: Array | None = None  # -1 or 1 for a target on its lower or upper bound, and otherwise 0
    noise: Array | None = None  # its variance, where that is known
    normals: Array | None = None  # (paths, rows, *normals_shape) fresh standard normals


class Likelihood(eqx.Module):
    """p(y | f). A subclass writes `expectation`, `predictive` and `draw`."""

    @property
    @abstractmethod
    def noise_variance(self) -> Array:
        """Roughly, in the units of f."""

    @abstractmethod
    def expectation(self, observed: Observed, last: LayerOutput) -> Array:
        """E[log p(y | G(f))] for each path, row and output, or else a lower bound on it."""

    @abstractmethod
    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> Marginals:
        """Of new observations, or of their expected value. `draws` are normals for g."""

    @abstractmethod
    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        """Observations given G(f), or without a generator the values that they scatter around."""

    def expectation_beyond(self, observed: Observed, last: LayerOutput) -> Array:
        """E[log P(a target lies at or beyond y, on its `side`)]."""
        raise NotImplementedError(f"{type(self).__name__} takes no bounds.")

    def expected_log_likelihood(self, observed: Observed, last: LayerOutput) -> Array:
        """(paths, rows). A missing target counts for nothing, and one on a bound is censored."""
        missing = jnp.isnan(observed.y)
        observed = observed._replace(y=jnp.where(missing, 1, observed.y))
        log = self.expectation(observed, last)
        if observed.side is not None:
            log = jnp.where(observed.side == 0, log, self.expectation_beyond(observed, last))
        return jnp.sum(jnp.where(missing, 0, log), axis=-1)

    @property
    def traits(self) -> Traits:
        return Traits()

    @property
    def gps(self) -> tuple[Layer, ...]:
        """Its own, which read what the last layer reads."""
        return ()

    def log_scale(self, inputs: Array) -> LogScale:
        """At the last layer's inputs. The axis of the outputs may be 1."""
        return (xp.zeros((*inputs.shape[:-1], 1)),) * 2

    def mixed(self, last: LayerOutput) -> LayerOutput:
        """The outputs, from the last layer's GPs."""
        return last

    def warped(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """The target in the units of f, and the log of that map's slope."""
        return y, 0 * y

    def normals_shape(self, width: int) -> tuple[int, ...] | None:
        """That of the random numbers which `expectation` needs for a path and row, if any."""
        return None

    def started(self, x: Floats, y: Floats, rng: np.random.Generator) -> Self:
        """With starting values for these targets, where `x` is what the last layer reads."""
        return self

    def with_known(self, variance: Floats) -> Self:
        """With this variance of a new row's noise, for the outputs that do not learn theirs."""
        return self

    def misfits(self, y: Floats) -> Misfits | None:
        return None

    def check_flow(self, flow: Flow | None) -> None:
        """Refuse an output flow that it cannot follow."""

    def check_layer(self, last: Layer) -> None:
        """And a last layer."""
        if last.width != 1:
            raise ValueError("A model needs at least one layer, and its last must have width 1.")


class Wrapper(Likelihood):
    """A likelihood that changes some of what `noise` does, and passes on the rest."""

    noise: eqx.AbstractVar[Likelihood]

    @property
    def noise_variance(self) -> Array:
        return self.noise.noise_variance

    @property
    def traits(self) -> Traits:
        return self.noise.traits

    @property
    def gps(self) -> tuple[Layer, ...]:
        return self.noise.gps

    def expectation(self, observed: Observed, last: LayerOutput) -> Array:
        return self.noise.expectation(observed, last)

    def expectation_beyond(self, observed: Observed, last: LayerOutput) -> Array:
        return self.noise.expectation_beyond(observed, last)

    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> Marginals:
        return self.noise.predictive(f, draws, noise=noise)

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        return self.noise.draw(f, log_scale, rng)

    def log_scale(self, inputs: Array) -> LogScale:
        return self.noise.log_scale(inputs)

    def started(self, x: Floats, y: Floats, rng: np.random.Generator) -> Self:
        return self._around(self.noise.started(x, y, rng))

    def with_known(self, variance: Floats) -> Self:
        return self._around(self.noise.with_known(variance))

    def check_flow(self, flow: Flow | None) -> None:
        self.noise.check_flow(flow)

    def check_layer(self, last: Layer) -> None:
        self.noise.check_layer(last)

    def mixed(self, last: LayerOutput) -> LayerOutput:
        return self.noise.mixed(last)

    def _around(self, noise: Likelihood) -> Self:
        return eqx.tree_at(lambda wrapper: wrapper.noise, self, noise)
