"""What the models expect of runs that have not been made: draws of each result, and of success."""

from typing import final

import numpy as np

from deepwarp.analysis.campaign.failures import without_failures
from deepwarp.analysis.campaign.model import Model
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.arrays import Floats
from deepwarp.predictive.distribution import mean_and_std
from deepwarp.predictive.events import Chances
from deepwarp.predictive.functions import Drawn

_DRAWS, _DEEP_DRAWS = 512, 128


@final
class Belief:
    def __init__(
        self, campaign: Campaign, failures: Model | None, rng: np.random.Generator, *, wary: bool
    ) -> None:
        """For an optimum, the draws are `wary` of what the space may yet hold."""
        self._models, self._failures = campaign.models, failures
        self.count = _DEEP_DRAWS if any(m.fitted.is_deep for m in self._models) else _DRAWS
        self._functions, self._gates = list[Drawn](), list[tuple[Model, Chances]]()
        sought = {goal.name: goal.sign for goal in campaign.goals if goal.target is None}
        for model in self._models:
            signs = [sought.get(name, 0) for name in model.results]
            fitted = model.wary(campaign.space, signs) if wary else model.fitted
            fitted, gates = without_failures(fitted, model.results, campaign.goals, campaign.limits)
            self._functions.append(Drawn(fitted, self.count, rng))
            self._gates += [(model, gate) for gate in gates]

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
        """The chance that each run gives a result that is of use."""
        if self._failures is None:
            return self.usable(values)
        asked = self._failures.asked(values)
        chance = self._failures.fitted.probabilities(asked.rows)[:, 0]
        return self.usable(values) * np.mean(asked.pair(chance), axis=0)

    def usable(self, values: Floats) -> Floats:
        """The chance that a result is of use, if the run gives one."""
        usable = np.ones(len(values))
        for model, gate in self._gates if len(values) else ():
            asked, fitted = model.asked(values), model.fitted
            chance = gate(fitted.scaled(fitted.encoding.transform(asked.rows.values)))[0]
            usable *= 1 - np.mean(asked.pair(chance), axis=0)
        return usable
