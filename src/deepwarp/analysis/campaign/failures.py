"""Point masses and extreme targets at the bad end of a result, which a search treats as failures.

Such a result is equally useless however far off it lies. So a search needs only its probability,
and otherwise follows the model of the other runs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np

from deepwarp.analysis.campaign.goals import Goal
from deepwarp.analysis.space.conditions import Constraint
from deepwarp.arrays import Floats
from deepwarp.predictive.autoregressive import AutoregressiveOutput
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.hurdles import Hurdle, MixtureOfExperts, Probit, probit
from deepwarp.predictive.posterior import Ensemble, IndependentOutputs
from deepwarp.predictive.warped import WarpedGP


def without_failures(
    fitted: Fitted, results: Sequence[str], goals: Sequence[Goal], limits: Sequence[Constraint]
) -> tuple[Fitted, list[Probit]]:
    """The model of the other runs, and each kind of failure's probability at scaled rows."""

    def fails(output: int, scaled: float, side: int) -> bool:
        name, value = results[output], fitted.units.output(output).y.undo(np.array([scaled]))
        own = (limit.condition for limit in limits if limit.condition.names == {name})
        return any(condition.violation({name: value}).any() for condition in own) or any(
            goal.sign == -side if goal.target is None else side * (value[0] - goal.target) > 0
            for goal in goals
            if goal.name == name
        )

    whole = fitted.posterior.members[0].posterior
    outputs = whole.outputs if isinstance(whole, IndependentOutputs) else (fitted.posterior,)
    each = [_split(own, partial(fails, k)) for k, own in enumerate(outputs)]
    rests = tuple(rest for rest, _ in each)
    posterior = Ensemble.of_one(IndependentOutputs(rests)) if len(rests) > 1 else rests[0]
    return fitted._replace(posterior=posterior), [gate for _, gates in each for gate in gates]


def _split(
    ensemble: Ensemble, fails: Callable[[float, int], bool]
) -> tuple[Ensemble, list[Probit]]:
    """`fails` takes a scaled value, and the side of the usual targets on which it lies."""
    match part := ensemble.members[0].posterior:
        case Hurdle(gate, rest, value, side):
            rest, gates = _split(rest, fails)
            kept = Ensemble.of_one(part._replace(rest=rest))
        case MixtureOfExperts(gate, rest, extreme, _, side):
            rest, gates = _split(rest, fails)
            kept = Ensemble.of_one(part._replace(usual=rest))
            value = float(cast(WarpedGP, extreme.members[0].posterior).target.inverse(0.0))
        case AutoregressiveOutput():
            rest, gates = _split(part.own, fails)
            gates = [partial(_after, part.mean_inputs(), gate) for gate in gates]
            return Ensemble.of_one(part._replace(own=rest)), gates
        case _:
            return ensemble, []
    return (rest, [probit(gate), *gates]) if fails(value, side) else (kept, gates)


def _after(inputs: Callable[[Floats], Floats], gate: Probit, x: Floats) -> tuple[Floats, Floats]:
    return gate(inputs(x))
