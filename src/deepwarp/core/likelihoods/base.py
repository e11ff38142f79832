"""The contract of a likelihood, which serves exact and deep GPs alike.

Every array of a deep GP has the outputs on its last axis. A parameter is one number, or one for
each output.
"""

from abc import abstractmethod
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from deepwarp.arrays import Floats, Mask, Tensor
from deepwarp.core.flows.monotone import Increasing
from deepwarp.core.intervals import Intervals
from deepwarp.core.marginals.base import CompoundMarginals, Marginals
from deepwarp.core.marginals.mixture import LatentMoments, LogScale, Mixture, Noise
from deepwarp.core.parameters import Module
from deepwarp.runtime.backend import is_on_numpy, xp

if TYPE_CHECKING:
    from deepwarp.core.flows.base import Flow
    from deepwarp.core.layer import Layer
    from deepwarp.core.layer_output import LayerOutput


class Observed(NamedTuple):
    """What is known of a minibatch's targets. The first three are (1, rows, outputs)."""

    y: Tensor  # An output that was not measured is NaN.
    side: Tensor | None = None  # It is -1 or 1 where the truth lies below or above y, and else 0.
    noise: Tensor | None = None  # This is the noise variance, where it is known.
    normals: Tensor | None = None  # These standard normals are (paths, rows, *normals_shape).


class InvalidTargets(NamedTuple):
    """Targets outside a likelihood's support, and the words of the error."""

    where: Mask
    fault: str
    remedy: str


class ScaleMixture(NamedTuple):
    """A shape of the noise: its variance is multiplied by scales[k] with probability weights[k]."""

    scales: Floats
    weights: Floats
    log_prior: float = 0.0


class Likelihood(Module):
    """p(y | f).

    A deep GP is trained on `variational_expectations`. An exact GP adds Gaussian noise to f, and
    takes the sum z through `tilted_moments` to fit, and through `observe` to predict.
    """

    @property
    @abstractmethod
    def noise_variance(self) -> Tensor:
        """The rough size of the noise, in the units of f."""

    @abstractmethod
    def variational_expectations(self, observed: Observed, last: "LayerOutput") -> Tensor:
        """Return E[log p(y | G(f))] for each path, row and output, or else a lower bound on it."""

    @abstractmethod
    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> Marginals:
        """Return the distribution of new observations, or without `noise` of their mean.

        `draws` are standard normals for the log variance of heteroscedastic noise.
        """

    @abstractmethod
    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        """Draw observations given G(f). Without a generator, return their mean."""

    @property
    def inner(self) -> tuple["Likelihood", ...]:
        """The likelihoods that this one wraps or joins, whose properties it takes on."""
        return ()

    @property
    def is_discrete(self) -> bool:
        return any(part.is_discrete for part in self.inner)

    @property
    def is_heavy_tailed(self) -> bool:
        return any(part.is_heavy_tailed for part in self.inner)

    @property
    def is_heteroscedastic(self) -> bool:
        return any(part.is_heteroscedastic for part in self.inner)

    @property
    def learns_noise(self) -> bool:
        return all(part.learns_noise for part in self.inner)

    @property
    def needs_uncentred_target(self) -> bool:
        """Whether zero is a special point, so that the target is scaled but not centred."""
        return False

    @property
    def gps(self) -> tuple["Layer", ...]:
        """Its own GPs, which have the same inputs as the last layer."""
        return tuple(layer for part in self.inner for layer in part.gps)

    # The next methods serve exact GPs.

    def is_gaussian_at(self, targets: Intervals) -> Mask:
        """Return the rows that observe z itself, and so need no expectation propagation."""
        return np.zeros(len(targets.lower), bool)

    def latent_scaling(
        self, y: Floats, weight: Floats, offset: Floats | float = 0.0
    ) -> tuple[float, float]:
        """Return the prior mean and standard deviation of z, less the `offset` of a link."""
        raise NotImplementedError(f"{type(self).__name__} has no exact GP.")

    def initial_sites(
        self, targets: Intervals, centre: Floats | float, scale: float
    ) -> tuple[Floats, Floats]:
        """Return the first site means and variances, for z of this prior mean and deviation."""
        raise NotImplementedError(f"{type(self).__name__} has no exact GP.")

    def tilted_moments(
        self, targets: Intervals, mean: Floats, variance: Floats
    ) -> tuple[Floats, Floats]:
        """Return the mean and variance of z under N(z | mean, variance) p(target | z)."""
        raise NotImplementedError(f"{type(self).__name__} has no exact GP.")

    def scale_mixtures(self, n_rows: float) -> list[ScaleMixture]:
        """Return the shapes of the noise among which this many left-out errors may choose."""
        return [ScaleMixture(np.ones(1), np.ones(1))]

    def observe(
        self, f: Mixture, noise: Noise | None, warp: Increasing | None, *, noisy: bool
    ) -> CompoundMarginals:
        """Return the distribution of y given z = f + noise, or unless `noisy` of its mean."""
        raise NotImplementedError(f"{type(self).__name__} has no exact GP.")

    # The remaining methods serve deep GPs.

    def censored_expectation(self, observed: Observed, last: "LayerOutput") -> Tensor:
        """Return E[log P(the target lies at or beyond y, on its `side`)]."""
        raise NotImplementedError(f"{type(self).__name__} takes no bounds.")

    def expected_log_likelihood(self, observed: Observed, last: "LayerOutput") -> Tensor:
        """Sum over the outputs, to (paths, rows). A missing target counts for nothing."""
        missing = xp.isnan(observed.y)
        observed = observed._replace(y=xp.where(missing, 1, observed.y))
        log = self.variational_expectations(observed, last)
        if observed.side is not None:
            log = xp.where(observed.side == 0, log, self.censored_expectation(observed, last))
        return xp.sum(xp.where(missing, 0, log), axis=-1)

    def log_scale(self, inputs: Tensor) -> LogScale:
        """Return the moments of the noise's log factor. The axis of the outputs may be 1."""
        return (xp.zeros((*inputs.shape[:-1], 1)),) * 2

    def mix_outputs(self, last: "LayerOutput") -> "LayerOutput":
        """Return the outputs, given the last layer's GPs."""
        return last

    def warped(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Return the target in the units of f, and the log of that map's slope."""
        return y, 0 * y

    def normals_shape(self, width: int) -> tuple[int, ...] | None:
        """Return the shape of the standard normals that the bound needs for a path and row."""
        return None

    def initialise(self, x: Floats, y: Floats, rng: np.random.Generator) -> Self:
        """Set starting values for these targets, where `x` is the last layer's input."""
        return self

    def with_known(self, variance: Floats) -> Self:
        """Set the noise variance of a new row, for the outputs that do not learn it."""
        return self

    def invalid_targets(self, y: Floats) -> InvalidTargets | None:
        return None

    def check_flow(self, flow: "Flow | None") -> None:
        """Refuse an output flow that this likelihood cannot follow."""
        for part in self.inner:
            part.check_flow(flow)

    def check_layer(self, last: "Layer") -> None:
        """Refuse a last layer that this likelihood cannot follow."""
        if last.width != 1:
            raise ValueError("A model needs at least one layer, and its last must have width 1.")


class Wrapper(Likelihood):
    """A likelihood that changes some of what `noise` does, and delegates the rest."""

    noise: Likelihood

    @property
    def inner(self) -> tuple[Likelihood, ...]:
        return (self.noise,)

    @property
    def noise_variance(self) -> Tensor:
        return self.noise.noise_variance

    def variational_expectations(self, observed: Observed, last: "LayerOutput") -> Tensor:
        return self.noise.variational_expectations(observed, last)

    def censored_expectation(self, observed: Observed, last: "LayerOutput") -> Tensor:
        return self.noise.censored_expectation(observed, last)

    def predictive(self, f: LatentMoments, draws: Floats | None, *, noise: bool) -> Marginals:
        return self.noise.predictive(f, draws, noise=noise)

    def draw(self, f: Floats, log_scale: LogScale, rng: np.random.Generator | None) -> Floats:
        return self.noise.draw(f, log_scale, rng)

    def log_scale(self, inputs: Tensor) -> LogScale:
        return self.noise.log_scale(inputs)

    def initialise(self, x: Floats, y: Floats, rng: np.random.Generator) -> Self:
        return self.replace(noise=self.noise.initialise(x, y, rng))

    def with_known(self, variance: Floats) -> Self:
        return self.replace(noise=self.noise.with_known(variance))

    def check_layer(self, last: "Layer") -> None:
        self.noise.check_layer(last)

    def mix_outputs(self, last: "LayerOutput") -> "LayerOutput":
        return self.noise.mix_outputs(last)


def unwrapped(likelihood: Likelihood) -> Likelihood:
    """Return the likelihood inside any wrappers. An exact GP has its own warp and varying noise."""
    return unwrapped(likelihood.noise) if isinstance(likelihood, Wrapper) else likelihood


def special() -> ModuleType:
    """Return the special functions of the library that `xp` stands for."""
    return import_module("scipy.special" if is_on_numpy() else "jax.scipy.special")
