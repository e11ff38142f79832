"""L-BFGS in rounds, each in coordinates where every parameter has about the same curvature."""

import warnings
from collections.abc import Callable
from typing import Generic, NamedTuple

import numpy as np
from scipy.optimize import minimize

from deepwarp.arrays import Floats, Mask
from deepwarp.runtime.lazy import PyTree
from deepwarp.training.context import Checkpointer, RunContext, TrainingState
from deepwarp.training.jobs import raise_if_cancelled
from deepwarp.training.terms import Model, flatten, unflatten

# An objective gives the value and gradient at a flat vector, and is told which entries move.
Objective = Callable[[Floats, Mask | None], tuple[float, Floats]]

ROUND = 100  # iterations between two choices of the coordinates
_FIRST_ROUNDS = (20, 30, 50)  # Early rounds are short, since the curvature changes fastest then.
_MEMORY = 15
_NEGLIGIBLE = 1e-4  # A round that ends early and gains this share of the tolerance has stalled.


class LbfgsResult(NamedTuple, Generic[Model]):
    model: Model
    n_iter: int
    gain: float  # over the last ROUND iterations


def maximise(
    objective: Callable[[Model], Objective],
    model: Model,
    step_sizes: Callable[[Model], PyTree],
    max_iter: int,
    tolerance: float,
    tick: Callable[[float], object] = lambda value: None,
    context: RunContext | None = None,
    resumes: Callable[[Model, Model], bool] = lambda saved, model: True,
) -> LbfgsResult[Model]:
    """Maximise until ROUND iterations gain less than `tolerance`.

    Each round uses the `objective` of the model that it starts from. `step_sizes(model)`
    estimates 1 / sqrt(curvature) for each parameter, and is 0 for one that is held. `tick` gets
    the objective after each iteration. `resumes` tells whether a saved model can take over.
    """
    checkpointer, curve, n_rounds = Checkpointer(context or RunContext()), list[float](), 0
    gain: float | None = None
    stalled = False  # whether no step helps

    def progress() -> TrainingState:
        state = {"n_rounds": n_rounds, "gain": gain, "stuck": stalled}
        return {"model": model, "curve": np.array(curve), **state}

    def unfinished() -> bool:
        return len(curve) < max_iter and (gain is None or gain >= tolerance) and not stalled

    saved = checkpointer.recall()
    if saved is not None and not resumes(saved["model"], model):
        warnings.warn(
            "A stage of the checkpoint starts afresh, since its release fitted other rows.",
            stacklevel=1,
        )
    elif saved is not None:
        model, curve = saved["model"], saved["curve"].tolist()
        n_rounds, gain, stalled = saved["n_rounds"], saved["gain"], saved["stuck"]
        for value in curve:
            tick(value)
    while unfinished():
        length = min((*_FIRST_ROUNDS[n_rounds:], ROUND)[0], max_iter - len(curve))
        sizes = flatten(step_sizes(model))
        vector, values = _round(objective(model), flatten(model), sizes, length, tick)
        model, n_rounds = unflatten(model, vector), n_rounds + 1
        stalled = len(values) <= length and values[-1] - values[0] <= _NEGLIGIBLE * tolerance
        curve += values[1:]
        if len(curve) > ROUND:
            gain = curve[-1] - curve[-1 - ROUND]
        checkpointer.offer(progress, last=not unfinished())
    return LbfgsResult(model, len(curve), 0.0 if stalled else np.inf if gain is None else gain)


def _round(
    objective: Objective,
    start: Floats,
    sizes: Floats,
    length: int,
    tick: Callable[[float], object],
) -> tuple[Floats, list[float]]:
    """The best point seen, and the objective at the start and after each iteration."""
    moving = sizes > 0
    values: list[float] = []
    best, highest = start, -np.inf

    def loss(u: Floats) -> tuple[float, Floats]:
        nonlocal best, highest
        raise_if_cancelled()
        vector = start.copy()
        vector[moving] += sizes[moving] * u
        value, gradient = objective(vector, moving)
        if not np.isfinite(value + gradient.sum()):
            if not values:
                raise FloatingPointError(
                    "The bound is not finite at the starting values. Check any starting values "
                    "that you gave the kernels: they are in scaled units, near 1."
                )
            # A far worse value makes the line search back off.
            return -values[-1] + 1e3 + abs(values[-1]), np.zeros_like(u)
        if not values:
            values.append(value)
        if value > highest:
            best, highest = vector, value
        return -value, -(sizes * gradient)[moving]

    def record(_: Floats) -> None:
        values.append(highest)
        tick(highest)

    options = {"maxiter": length, "maxcor": _MEMORY, "ftol": 1e-12, "maxls": 12}
    origin = np.zeros(moving.sum())
    minimize(loss, origin, jac=True, method="L-BFGS-B", callback=record, options=options)
    return best, values
