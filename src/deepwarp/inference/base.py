"""What every way to fit is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from deepwarp.arrays import Floats
from deepwarp.data.dataset import Dataset
from deepwarp.inference.spec import Spec
from deepwarp.predictive.gps import GP
from deepwarp.predictive.posterior import Ensemble
from deepwarp.training.harness import Harness

Kind = TypeVar("Kind", bound=GP)


class Job(NamedTuple):
    """A fit whose rows and settings have all been checked."""

    dataset: Dataset
    spec: Spec
    start: Ensemble | None  # to go on from
    harness: Harness
    seed: int

    def starts(self, kind: type[Kind]) -> list[Kind]:
        members = () if self.start is None else self.start.members
        return [member.posterior for member in members if isinstance(member.posterior, kind)]


class Training(NamedTuple):
    """How a deep GP was trained. Both figures are of all rows, in the model's units."""

    bound: float
    curve: Floats
    mixed_precision: bool = False


class Family(NamedTuple):
    """Members that differ only in their seed, and so share their say evenly."""

    members: Sequence[GP]
    left_out: Callable[[], list[float]]  # estimates of each one's log density of a new row
    training: Training | None = None  # of the first


class Inference(Protocol):
    """A module with these two functions. `plan.WAYS` lists them."""

    def supports(self, job: Job) -> bool:
        """Whether it takes part in this fit."""

    def fit(self, job: Job) -> list[Family]: ...
