"""The contract of a posterior, and two ways to join several: as a mixture, and by output."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar, cast, final

import numpy as np

from deepwarp.arrays import Floats, Matrices
from deepwarp.core.kernels import Feature
from deepwarp.core.likelihoods import Likelihood
from deepwarp.core.marginals.base import Marginals, MultiOutputMarginals, mix
from deepwarp.core.marginals.mixture import LatentMoments

# All of these take scaled rows, and answer in the model's units.
Predictor = Callable[[Floats], Marginals]
Latent = Callable[[Floats], LatentMoments]
Function = Callable[[Floats, np.random.Generator | None], Floats]  # A generator adds the noise.
Sampler = Callable[[np.random.Generator], Function]
Value = TypeVar("Value")


class Posterior(Protocol):
    """Each method does once what all later calls share, such as a factorisation."""

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        """Return a map to each row's distribution. For `many` rows, it may be compiled."""

    def sampler(self) -> Sampler:
        """Return a source of whole functions, whose values are (rows, outputs)."""


class SingleGP(Posterior, Protocol):
    """One GP, which gives the moments of its last layer and puts them under a likelihood."""

    @property
    def is_deep(self) -> bool:
        """Whether it was trained on the ELBO, whatever its number of layers."""

    @property
    def is_noise_free(self) -> bool: ...

    @property
    def likelihood(self) -> Likelihood: ...

    def describe(self, features: Sequence[Feature] = ()) -> dict[str, object]:
        """Return its columns of `members_`, where `features` are its inputs."""

    def latent(self, *, many: bool = False) -> Latent: ...

    def observe(self, f: LatentMoments, *, noise: bool) -> Marginals:
        """Return the distribution of new observations, or without `noise` of their mean."""


class Member(NamedTuple):
    posterior: Posterior
    weight: float
    loo_score: float | None = None  # This is its mean log density of a left-out row.
    # These are its `LatentMoments` at each row that is left out.
    loo_moments: Matrices | None = None

    @property
    def gp(self) -> SingleGP:
        """The posterior of a member that is known to be no composite."""
        return cast(SingleGP, self.posterior)


class Ensemble(NamedTuple):
    """A weighted mixture."""

    members: tuple[Member, ...]

    @classmethod
    def of_one(cls, posterior: Posterior) -> "Ensemble":
        return cls((Member(posterior, 1.0),))

    @property
    def weights(self) -> Floats:
        return np.array([member.weight for member in self.members])

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        each = [member.posterior.predictor(noise=noise, many=many) for member in self.members]
        return partial(_mixture, each, self.weights)

    def sampler(self) -> Sampler:
        each = [member.posterior.sampler() for member in self.members]
        return lambda rng: each[rng.choice(len(each), p=self.weights)](rng)

    def functions(self, count: int, rng: np.random.Generator) -> list[Function]:
        """Draw by systematic sampling, so that each member gets its share to within one."""
        places = rng.permutation(np.arange(count) + rng.uniform()) / count
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], places)
        samplers = {m: self.members[m].posterior.sampler() for m in set(chosen)}
        return [samplers[m](rng) for m in chosen]


class IndependentOutputs(NamedTuple):
    """Outputs that were each fitted alone."""

    outputs: tuple[Ensemble, ...]

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        return partial(
            _joined, [output.predictor(noise=noise, many=many) for output in self.outputs]
        )

    def sampler(self) -> Sampler:
        each = [output.sampler() for output in self.outputs]
        return lambda rng: partial(_stacked, [sampler(rng) for sampler in each])


@final
class Memoized(Generic[Value]):
    """It keeps its last value, since all drawn functions are asked for the same rows in turn."""

    def __init__(self, work: Callable[[Floats], Value]) -> None:
        self._work = work
        self._last: tuple[Floats, Value] | None = None

    def __call__(self, x: Floats) -> Value:
        if (last := self._last) is None or not np.array_equal(last[0], x):
            self._last = last = x.copy(), self._work(x)
        return last[1]


def _mixture(predictors: list[Predictor], weights: Floats, x: Floats) -> Marginals:
    return mix([predictor(x) for predictor in predictors], weights)


def _joined(predictors: list[Predictor], x: Floats) -> Marginals:
    columns = [(output,) for output in range(len(predictors))]
    return MultiOutputMarginals([predictor(x) for predictor in predictors], columns, len(x))


def _stacked(functions: list[Function], x: Floats, rng: np.random.Generator | None) -> Floats:
    return np.hstack([function(x, rng) for function in functions])
