"""The loop around the compiled steps: rates, stopping, progress and recovery."""

from typing import Generic, NamedTuple, Protocol, TypeVar, final

import jax
import numpy as np
from jaxtyping import PyTree
from numpy.typing import NDArray

from deepwarp.core.runtime import compiled
from deepwarp.training.adam import Layout, Objective, State, ascend
from deepwarp.training.natural import Natural
from deepwarp.training.progress import progress_bar
from deepwarp.training.schedule import Schedule

Model = TypeVar("Model")

_RETRIES = 6
_LONG_RUN = 10_000  # steps from which better code repays a slower compilation
_SCORING_STEPS = 200


class Problem(Protocol[Model]):
    """What the loop needs to know of a model and its data."""

    objective: Objective  # a row's share of what is maximised; its identity keys the compilation
    run_length: int  # steps to a compiled call; it divides 50

    def batches(self, start: int) -> PyTree:
        """The stacked batches of `run_length` steps from `start`."""

    def review(self, model: Model) -> Model:
        """`model` itself, or its parameters in a form better suited to where it has got to."""

    def harden(self, model: Model) -> Model:
        """The same parameters in a safer form, after a failure."""


class Outcome(NamedTuple, Generic[Model]):
    model: Model
    curve: NDArray[np.float64]
    value: float  # the objective at the final parameters


@final
class Stepper(Generic[Model]):
    """A model under Adam. A run that is not finite leaves it as it was."""

    def __init__(
        self, problem: Problem[Model], model: Model, max_steps: int, natural: Natural | None = None
    ) -> None:
        self._problem, self._natural = problem, natural
        self._ascend = compiled(ascend, 0, 1, long_run=max_steps >= _LONG_RUN)
        self._layout = Layout.of(model, natural)
        self._state = State.start(self._layout.pack(model))

    @property
    def model(self) -> Model:
        return self._layout.unpack(jax.device_get(self._state.parameters))

    def run(self, start: int, rates: NDArray[np.float64], count: int) -> list[float] | None:
        batches = self._problem.batches(start)
        natural = (0.0, 0) if self._natural is None else self._natural[1:]
        state, values, finite = self._ascend(
            self._problem.objective, self._layout, self._state, batches, rates, count, natural
        )
        if not finite:
            return None
        self._state = state
        return np.asarray(values)[:count].tolist()

    def review(self) -> None:
        layout = Layout.of(self._problem.review(self.model), self._natural)
        if layout != self._layout:
            self._layout, self._state = layout, self._state.moved(self._layout, layout)


def train(
    problem: Problem[Model],
    model: Model,
    schedule: Schedule,
    verbose: bool | str = False,
    natural: Natural | None = None,
) -> Outcome[Model]:
    """Maximise the objective. After a failure, go back, harden the model and slow down."""
    stepper, length = Stepper(problem, model, schedule.end, natural), problem.run_length
    curve: list[float] = []
    good, good_step, failures = model, 0, 0
    with progress_bar(schedule.end, verbose) as bar:
        while True:
            step, model = len(curve), stepper.model
            finished = step >= schedule.end
            if finished:
                values = _score(stepper, step, length)
            else:
                rates = schedule.rates(step, length) * 0.3**failures
                values = stepper.run(step, rates, min(length, schedule.end - step))
            if values is None:
                failures += 1
                if failures > _RETRIES:
                    raise FloatingPointError(_failure(step))
                # The very last step of the run before may be the one that went wrong.
                good = problem.harden(good)
                stepper = Stepper(problem, good, schedule.end, natural)
                del curve[good_step:]
            elif finished:
                return Outcome(model, np.array(curve), float(np.mean(values)))
            else:
                good, good_step = model, step
                curve += values
                schedule.observe(curve)
                stepper.review()
                bar.total = schedule.end
                bar.set_postfix_str(f"scaled ELBO a row {np.mean(values):.3f}", refresh=False)
                bar.update(len(curve) - bar.n)


def _score(stepper: Stepper[Model], step: int, length: int) -> list[float] | None:
    """The objective over some steps at a rate of zero, which needs no second compilation."""
    values: list[float] = []
    while len(values) < min(step, _SCORING_STEPS):
        more = stepper.run(step + len(values), np.zeros(length), min(step, length))
        if more is None:
            return None
        values += more
    return values


def _failure(step: int) -> str:
    return (
        f"Training failed near step {step}: the bound or its gradient was not finite, even after "
        f"{_RETRIES} retries in float64 with more jitter and smaller steps. Either a kernel "
        "matrix is not positive definite or a flow overflows. Lower learning_rate, choose a "
        "milder flow, and check any kernel or flow of your own."
    )
