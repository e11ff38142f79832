"""The loop around the compiled steps: rates, stopping, progress and recovery."""

from functools import partial
from typing import Generic, NamedTuple, Protocol, cast, final

import jax
import numpy as np
from jaxtyping import PyTree

from deepwarp.arrays import Floats
from deepwarp.runtime.compiling import compiled_steps
from deepwarp.runtime.distributed import explain_connection_errors
from deepwarp.runtime.progress import progress_bar
from deepwarp.runtime.sharding import ROWS, place_on_mesh
from deepwarp.training.adam import Objective, Packing, State, ascend, ascend_sharded
from deepwarp.training.context import Checkpointer, RunContext, TrainingState
from deepwarp.training.jobs import raise_if_cancelled
from deepwarp.training.natural import NaturalGradient
from deepwarp.training.schedule import Schedule
from deepwarp.training.terms import Model

_RETRIES = 6
_LONG_RUN = 10_000  # steps from which better code repays a slower compilation
_SCORING_STEPS = 200


class StochasticProblem(Protocol[Model]):
    """What the loop needs to know of a model and its data."""

    objective: Objective  # the objective per row; its identity keys the compilation
    steps_per_call: int  # steps to a compiled call; it divides 50

    def batches(self, start: int) -> PyTree:
        """The stacked batches of `steps_per_call` steps from `start`."""

    def adjust_precision(self, model: Model) -> Model:
        """Return `model`, or the same parameters in a form that now suits them better."""

    def increase_jitter(self, model: Model) -> Model:
        """Return the same parameters in a numerically safer form, after a failure."""


class ShardedProblem(StochasticProblem[Model], Protocol[Model]):
    """A problem that can train on several devices."""

    def sharded_batches(self, start: int, count: int) -> PyTree:
        """`batches` split by rows, along a new first axis. The objective is the shards' mean."""


class TrainingResult(NamedTuple, Generic[Model]):
    model: Model
    curve: Floats
    value: float  # the objective at the final parameters


@final
class AdamTrainer(Generic[Model]):
    """A model and Adam's state. A run of steps that is not finite changes neither."""

    def __init__(
        self,
        problem: StochasticProblem[Model],
        model: Model,
        max_steps: int,
        natural: NaturalGradient | None = None,
        context: RunContext | None = None,
    ) -> None:
        context = context or RunContext()
        mesh, long_run = context.mesh, max_steps >= _LONG_RUN and not context.low_memory
        self._problem, self._natural, self._mesh = problem, natural, mesh
        if mesh is None:
            self._ascend = compiled_steps(
                ascend, 0, 1, long_run=long_run, low_memory=context.low_memory
            )
        else:
            sharded = compiled_steps(ascend_sharded, 0, 1, 2, long_run=long_run, low_memory=True)
            self._ascend = partial(sharded, mesh)
        self._packing = Packing.of(model, natural)
        self._state = place_on_mesh(State.start(self._packing.pack(model)), mesh)

    @property
    def model(self) -> Model:
        return self._packing.unpack(jax.device_get(self._state.parameters))

    def progress(self) -> TrainingState:
        return self._state.to_checkpoint(self._packing)

    def resume(self, progress: TrainingState) -> None:
        self._packing = Packing.of(progress["model"], self._natural)
        self._state = place_on_mesh(State.from_checkpoint(self._packing, progress), self._mesh)

    def run(self, start: int, rates: Floats, count: int) -> list[float] | None:
        problem, mesh = self._problem, self._mesh
        if mesh is None:
            batches = problem.batches(start)
        else:
            shards = cast(ShardedProblem[Model], problem).sharded_batches(start, mesh.size)
            batches = place_on_mesh(shards, mesh, ROWS)
        natural = (0.0, 0) if self._natural is None else self._natural[1:]
        with explain_connection_errors(mesh):
            state, values, finite = self._ascend(
                problem.objective, self._packing, self._state, batches, rates, count, natural
            )
            if not finite:
                return None
        self._state = state
        return np.asarray(values)[:count].tolist()

    def adjust_precision(self) -> None:
        model = self._problem.adjust_precision(self.model)
        if Packing.of(model, self._natural) != self._packing:
            self.resume(self.progress() | {"model": model})


def train(
    problem: StochasticProblem[Model],
    model: Model,
    schedule: Schedule,
    context: RunContext | None = None,
    natural: NaturalGradient | None = None,
) -> TrainingResult[Model]:
    """Maximise the objective. After a failure, go back, increase the jitter and slow down."""
    context = context or RunContext()
    checkpointer, length, longest = Checkpointer(context), problem.steps_per_call, schedule.end
    trainer = AdamTrainer(problem, model, longest, natural, context)
    curve: list[float] = []
    good, good_step, failures = model, 0, 0

    def progress() -> TrainingState:
        ends = {"end": schedule.end, "steady_end": schedule.steady_end}
        fallback = {"good": good, "good_step": good_step, "failures": failures}
        return trainer.progress() | ends | fallback | {"curve": np.array(curve)}

    if (saved := checkpointer.recall()) is not None:
        if "value" in saved:
            return TrainingResult(saved["model"], saved["curve"], saved["value"])
        trainer.resume(saved)
        schedule.end, schedule.steady_end = saved["end"], saved["steady_end"]
        good, good_step, failures = saved["good"], saved["good_step"], saved["failures"]
        curve = saved["curve"].tolist()
    with progress_bar(schedule.end, context.verbose) as bar:
        while True:
            step, model = len(curve), trainer.model
            finished = step >= schedule.end
            if finished:
                values = _score(trainer, step, length)
            else:
                rates = schedule.rates(step, length) * 0.3**failures
                values = trainer.run(step, rates, min(length, schedule.end - step))
            if values is None:
                failures += 1
                if failures > _RETRIES:
                    raise FloatingPointError(_failure(step))
                # The very last step of the run before may be the one that went wrong.
                good = problem.increase_jitter(good)
                trainer = AdamTrainer(problem, good, longest, natural, context)
                del curve[good_step:]
            elif finished:
                outcome = TrainingResult(model, np.array(curve), float(np.mean(values)))
                checkpointer.offer(outcome._asdict, last=True)
                return outcome
            else:
                good, good_step = model, step
                curve += values
                schedule.observe(curve)
                trainer.adjust_precision()
                bar.total = schedule.end
                bar.set_postfix_str(f"scaled ELBO a row {np.mean(values):.3f}", refresh=False)
                bar.update(len(curve) - bar.n)
            checkpointer.offer(progress)


def _score(trainer: AdamTrainer[Model], step: int, length: int) -> list[float] | None:
    """The objective over some steps at a rate of zero, which needs no second compilation."""
    values: list[float] = []
    while len(values) < min(step, _SCORING_STEPS):
        raise_if_cancelled()
        more = trainer.run(step + len(values), np.zeros(length), min(step, length))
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
