"""What every way to fit is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.data.dataset import Dataset
from deepwarp.data.scaling import Scaling
from deepwarp.inference.configuration import Configuration
from deepwarp.models.exact.views import Layout
from deepwarp.predictive.posterior import Ensemble, Single
from deepwarp.training.context import RunContext

if TYPE_CHECKING:
    from deepwarp.inference.deep.spec import Spec

Kind = TypeVar("Kind")


class Training(NamedTuple):
    """How a model was trained. Both figures are of all rows, in the model's units."""

    bound: float
    curve: Floats
    mixed_precision: bool = False


class Candidate(NamedTuple):
    """A model that may get a say."""

    posterior: Single
    left_out: LatentMoments | None  # at each distinct row, without it. Only stacking needs them.
    training: Training
    calls_for_depth: bool = False
    tested: Ints | None = None  # the distinct rows that `left_out` has, unless it has all
    # The same without any reading at the row's inputs. It is worked out only for members.
    by_setting: Callable[[], LatentMoments] | None = None


class Job(NamedTuple):
    """A fit whose rows and settings have all been checked."""

    dataset: Dataset
    outline: Configuration
    layout: Layout
    table: Floats | None  # every row's scaled inputs, if `Observations.number` points into them
    start: Ensemble | None  # to go on from
    context: RunContext
    seed: int
    shallow: Sequence[Candidate] = ()  # what has been fitted so far, the best first

    @property
    def spec(self) -> "Spec":
        """Of the deep GPs. To ask for it imports JAX."""
        return self.outline.deep()

    def starts(self, kind: type[Kind]) -> list[Kind]:
        members = () if self.start is None else self.start.members
        return [member.posterior for member in members if isinstance(member.posterior, kind)]


class Result(NamedTuple):
    dataset: Dataset  # in the units of the posterior
    posterior: Ensemble
    training: Training
    settings: dict[str, object]
    missed_means: Mask  # by output, under a likelihood that the user gave


def in_units_of(fits: Sequence[Result], dataset: Dataset) -> Dataset:
    """Of its outputs' fits, which may have scaled them anew."""
    now, then = np.transpose([fit.dataset.units.y for fit in fits]), dataset.units.y
    return dataset.rescaled(Scaling(then.apply(now[0]), now[1] / then.scale))


def summed(fits: Sequence[Result]) -> Training:
    """The first one's, with the others' bounds added."""
    first, *others = (fit.training for fit in fits)
    rest = sum(training.bound for training in others)
    return first._replace(bound=first.bound + rest, curve=first.curve + rest)


class Inference(Protocol):
    """A module with these two functions. `plan` lists them."""

    def supports(self, job: Job) -> bool:
        """Whether it takes part in this fit."""

    def fit(self, job: Job) -> list[Candidate]: ...
