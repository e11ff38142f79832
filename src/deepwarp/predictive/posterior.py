"""What every way to fit leaves behind, and the two ways to put several together."""

from collections.abc import Callable
from functools import partial
from typing import Generic, NamedTuple, Protocol, TypeVar, final

import numpy as np

from deepwarp.arrays import Floats, Matrices
from deepwarp.core.marginals.base import Marginals, MultiOutputMarginals, mix
from deepwarp.core.marginals.mixture import LatentMoments

# All of these take scaled rows, and answer in the model's units.
Predictor = Callable[[Floats], Marginals]
Source = Callable[[Floats], LatentMoments]
Function = Callable[[Floats, np.random.Generator | None], Floats]  # with a generator, and noise
Sampler = Callable[[np.random.Generator], Function]
Answer = TypeVar("Answer")


class Posterior(Protocol):
    """Each method does once what all later calls share, such as a factorisation."""

    def predictor(self, *, noise: bool, many: bool = False) -> Predictor:
        """Each row's own distribution. For `many` rows, it may be worth compiling."""

    def sampler(self) -> Sampler:
        """Whole functions, whose values are (rows, outputs)."""


class Single(Posterior, Protocol):
    """One model, which gives normals for its last GP and puts them under a likelihood."""

    @property
    def title(self) -> str: ...

    @property
    def is_noise_free(self) -> bool: ...

    def described(self) -> dict[str, object]:
        """Its columns of `members_`."""

    def source(self, *, many: bool = False) -> Source: ...

    def observed(self, f: LatentMoments, *, noise: bool) -> Marginals: ...


class Member(NamedTuple):
    posterior: Posterior
    weight: float
    left_out: float | None = None  # its log density of a new row, if the weight rests on that
    table: Matrices | None = None  # packed components at each training row, without that row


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
        return partial(_blended, each, self.weights)

    def sampler(self) -> Sampler:
        each = [member.posterior.sampler() for member in self.members]
        return lambda rng: each[rng.choice(len(each), p=self.weights)](rng)

    def functions(self, count: int, rng: np.random.Generator) -> list[Function]:
        """Each member gets its share of them, to within one."""
        places = rng.permutation(np.arange(count) + rng.uniform()) / count
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], places)
        samplers = {m: self.members[m].posterior.sampler() for m in set(chosen)}
        return [samplers[m](rng) for m in chosen]


class SideBySide(NamedTuple):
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
class Memoized(Generic[Answer]):
    """It keeps its last answer, since all drawn functions are asked for the same rows in turn."""

    def __init__(self, work: Callable[[Floats], Answer]) -> None:
        self._work = work
        self._last: tuple[Floats, Answer] | None = None

    def __call__(self, x: Floats) -> Answer:
        if (last := self._last) is None or not np.array_equal(last[0], x):
            self._last = last = x.copy(), self._work(x)
        return last[1]


def _blended(predictors: list[Predictor], weights: Floats, x: Floats) -> Marginals:
    return mix([predictor(x) for predictor in predictors], weights)


def _joined(predictors: list[Predictor], x: Floats) -> Marginals:
    columns = [(output,) for output in range(len(predictors))]
    return MultiOutputMarginals([predictor(x) for predictor in predictors], columns, len(x))


def _stacked(functions: list[Function], x: Floats, rng: np.random.Generator | None) -> Floats:
    return np.hstack([function(x, rng) for function in functions])
