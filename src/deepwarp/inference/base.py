"""What every way to fit is given, and what it gives back."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.flows.inputs import InputFlow, LogWarp
from deepwarp.core.flows.periodic import Circle
from deepwarp.core.kernels import Feature
from deepwarp.core.kernels.temporal import Calendar
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.data.dataset import Dataset
from deepwarp.inference.configuration import Configuration
from deepwarp.predictive.posterior import Ensemble, SingleGP
from deepwarp.training.context import RunContext

if TYPE_CHECKING:
    from deepwarp.inference.deep.spec import DeepSpec

AnyGP = TypeVar("AnyGP")


class Timeline(NamedTuple):
    """What the rows' times allow a series to have. Durations are in units of the scaled time."""

    step: float  # This is the usual gap between two times.
    periods: tuple[float, ...] = ()
    calendars: tuple[Calendar, ...] = ()
    origin: float | None = None  # Of dates, this is the day at which the scaled time is 0.


class Axes(NamedTuple):
    """How a model treats the time and the place of its rows."""

    time: Timeline | None = None
    spacing: float | None = None  # This is the usual distance between places, over their spread.
    # If so, the kernel of the other inputs sees them too, and stands for the fields over places.
    is_joint: bool = False

    @property
    def has_any(self) -> bool:
        return self.time is not None or self.spacing is not None


class InputLayout(NamedTuple):
    """What an exact GP knows of each scaled input."""

    features: list[Feature]
    origin: Floats  # This is each raw input's 0, after scaling.
    may_warp: Mask  # The search may warp these inputs.
    flows: tuple[InputFlow, ...] = ()  # Every candidate starts with these.
    monotone: tuple[
        tuple[int, int], ...
    ] = ()  # Each pair is an input, and 1 or -1 as f rises or falls.
    dilutions: LogWarp | None = None  # This logs the inputs whose values form a geometric series.
    angles: Circle | None = None  # This wraps the inputs that are named like angles or hours.
    axes: Axes = Axes()


class TrainingSummary(NamedTuple):
    """The bound and its curve are those of all rows, in the model's units."""

    bound: float
    curve: Floats
    mixed_precision: bool = False


class BlockedMoments(NamedTuple):
    """Predictions of rows from which a whole block was left out. A row may have several."""

    rows: Ints
    moments: LatentMoments


class Candidate(NamedTuple):
    """A fitted GP that may get a weight in the stack."""

    gp: SingleGP
    # An exact last layer gives these by leave-one-out, and a sparse one by k-fold or hold-out.
    cv_moments: LatentMoments | None
    training: TrainingSummary
    has_reducible_error: bool = False  # If so, a sparse deep GP may beat it on a long table.
    is_deeper: bool = False  # If so, it is an exact GP that `n_members=0` would not give.
    test_rows: Ints | None = None  # If given, `cv_moments` has only these rows.
    # This leaves out all replicates of a row together. It is called only for members of the stack.
    leave_replicates_out: Callable[[], LatentMoments] | None = None
    # Each of these leaves out more than a row: its group, all later rows, or a hole around it.
    blocked: tuple[BlockedMoments, ...] = ()


class Job(NamedTuple):
    """A fit whose rows and settings have all been checked."""

    dataset: Dataset
    configuration: Configuration
    layout: InputLayout
    all_inputs: Floats | None  # `Observations.row_index` points into these scaled inputs.
    start: Ensemble | None  # A warm start goes on from this posterior.
    context: RunContext
    seed: int
    exact_candidates: Sequence[Candidate] = ()  # These have been fitted, and the best is first.

    @property
    def spec(self) -> "DeepSpec":
        """The deep GPs' settings. Reading them imports JAX."""
        return self.configuration.deep()

    def configured(self, **changes: object) -> "Job":
        return self._replace(configuration=self.configuration._replace(**changes))  # type: ignore[arg-type]

    def starts(self, kind: type[AnyGP]) -> list[AnyGP]:
        """Return the members of this kind that a warm start goes on from."""
        members = () if self.start is None else self.start.members
        return [member.posterior for member in members if isinstance(member.posterior, kind)]


class FitResult(NamedTuple):
    dataset: Dataset  # It is in the units of the posterior.
    posterior: Ensemble
    training: TrainingSummary
    settings: dict[str, object]
    has_biased_mean: Mask  # These outputs' means are biased under a likelihood that the user gave.
