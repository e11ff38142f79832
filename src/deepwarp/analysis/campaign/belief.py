"""What the models expect of runs that have not been made: draws of each result, and of success."""

from collections.abc import Sequence
from typing import final

import numpy as np

from deepwarp.analysis.campaign.goals import Goal
from deepwarp.analysis.campaign.model import Model
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats
from deepwarp.predictive.distribution import mean_and_std
from deepwarp.predictive.events import Chances, chances
from deepwarp.predictive.functions import Drawn
from deepwarp.predictive.hurdles import without_failures

_DRAWS, _DEEP_DRAWS = 512, 128


@final
class Belief:
    def __init__(
        self,
        models: Sequence[Model],
        failures: Model | None,
        searched: Space | None,
        goals: Sequence[Goal],
        rng: np.random.Generator,
    ) -> None:
        """For an optimum, the draws are wary of what the `searched` space may yet hold."""
        self._models, self._failures = models, failures
        self.count = count = _DEEP_DRAWS if any(m.fitted.is_deep for m in models) else _DRAWS
        self._functions, self._gates = list[Drawn](), list[tuple[Model, Chances]]()
        sought = {goal.name: goal.sign for goal in goals if goal.target is None}
        for model in models:
            fitted, signs = model.fitted, [sought.get(name, 0) for name in model.results]
            if searched is not None:
                fitted = model.wary(searched, signs)
                posterior, gates = without_failures(fitted.posterior, signs)
                fitted = fitted._replace(posterior=posterior)
                self._gates += [(model, chances(gate)) for gate in gates]
            self._functions.append(Drawn(fitted, count, rng))

    def draws(self, values: Floats) -> dict[str, Floats]:
        """By result, (runs, count): the same functions at every call, without noise."""
        draws = {}
        for model, functions in zip(self._models, self._functions, strict=True):
            asked = model.asked(values)
            # Untried levels share their stand-ins, so each takes the functions in another order.
            order = (np.arange(self.count) + asked.novelty[:, None]) % self.count
            for name, answers in model.by_result(functions.at(asked.rows)).items():
                f, other = asked.pair(answers)
                f[:, ::2] = other[:, ::2]
                f[asked.twice] = np.take_along_axis(f[asked.twice], order, axis=1)
                draws[name] = f
        return draws

    def predictions(self, values: Floats) -> dict[str, tuple[Floats, Floats]]:
        """By result, the mean and the standard deviation of a new measurement."""
        predictions = {}
        for model in self._models:
            asked = model.asked(values)
            means, stds = map(asked.pair, mean_and_std(model.fitted.distribution(asked.rows)))
            std = np.sqrt(np.mean(np.square(stds), axis=0) + np.var(means, axis=0))
            for name, mean in model.by_result(np.mean(means, axis=0)).items():
                predictions[name] = mean, model.by_result(std)[name]
        return predictions

    def noise(self, values: Floats, name: str) -> Floats:
        """Its variance."""
        (model,) = (model for model in self._models if name in model.results)
        variance = model.fitted.distribution(model.asked(values).rows).noise_var()
        return model.by_result(variance)[name][: len(values)]

    def success(self, values: Floats) -> Floats:
        """The chance that each run gives a result, and not one that can never be the best."""
        success = np.ones(len(values))
        for model, gate in self._gates:
            asked, fitted = model.asked(values), model.fitted
            chance = gate(fitted.scaled(fitted.encoding.completed(asked.rows.values)))[0]
            success *= 1 - np.mean(asked.pair(chance), axis=0)
        if self._failures is not None:
            asked = self._failures.asked(values)
            chance = self._failures.fitted.probabilities(asked.rows)[:, 0]
            success *= np.mean(asked.pair(chance), axis=0)
        return success
