"""The surrogate: what the fitted models expect of runs that have not been made."""

from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.failures import without_failures
from deepwarp.analysis.campaign.goals import Goal
from deepwarp.analysis.space.axes import Range
from deepwarp.analysis.space.conditions import Constraint
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Categorical
from deepwarp.estimators.supervised import Supervised
from deepwarp.estimators.trained import fitted_of
from deepwarp.inference.exact.optimisation_prior import with_optimisation_prior
from deepwarp.predictive.distribution import mean_and_std
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.functions import Drawn
from deepwarp.predictive.hurdles import Probit

_N_DRAWS, _N_DEEP_DRAWS = 512, 128


class ModelRows(NamedTuple):
    """Runs as a model's rows. It has two codes for any untried level, and is asked under both."""

    rows: EncodedRows  # all runs, followed by a second copy of those with an untried level
    has_new_level: Mask
    level_hash: Ints  # for each such run, a number that tells its untried levels apart

    def pair(self, answers: Floats) -> tuple[Floats, Floats]:
        """Each run's answer under the first code, and under the second."""
        first, copies = np.split(answers, [len(self.has_new_level)])
        second = first.copy()
        second[self.has_new_level] = copies
        return first, second


class ResponseModel(NamedTuple):
    """A fitted model of some results, and the map from a space's runs to its rows."""

    fitted: Fitted
    results: tuple[str, ...]
    codes: dict[int, Ints]  # by column, the model's code for each level; untried levels come last
    space: Space
    measured: Floats | None = None  # These are its training targets, if it was fitted to a sheet.

    @classmethod
    def from_fitted(cls, fitted: Fitted, results: Sequence[str], space: Space) -> "ResponseModel":
        codes = {j: np.arange(len(levels)) for j, levels in _levels(space.encoding).items()}
        return cls(fitted, tuple(results), codes, space._replace(descriptors={}))

    @classmethod
    def fit(
        cls, estimator: Supervised, space: Space, values: Floats, y: pd.Series, **targets: Floats
    ) -> "ResponseModel":
        """The estimator sees the levels by their codes, and the descriptors as more inputs."""
        frame = pd.DataFrame(_with_descriptors(space.for_models(values), space.descriptors))
        for j in (levels := _levels(space.encoding)):
            frame[j] = frame[j].map("level {:.0f}".format, "ignore").astype("category")
        logs = dict.fromkeys(_log_columns(space), "log")
        # The search sets every input, so none is a group, a time or a place.
        roles = dict.fromkeys(["groups", "time", "coordinates"])
        estimator.set_params(input_warp=logs or "auto", random_state=0, verbose=False, **roles)
        fitted = fitted_of(estimator.fit(frame.add_prefix("input "), y.to_numpy(), **targets))
        codes = {}
        for j, own in _levels(fitted.encoding).items():
            tried = [int(level.removeprefix("level ")) for level in own]
            codes[j] = np.argsort([*tried, *np.setdiff1d(range(len(levels[j])), tried)])
        return cls(fitted, (str(y.name),), codes, space, y.to_numpy())

    def with_optimisation_prior(self, space: Space, goals: Sequence[Goal]) -> Fitted:
        directions = {goal.name: goal.sign for goal in goals if goal.target is None}
        signs = [directions.get(name, 0) for name in self.results]
        spans = np.zeros(len(self.fitted.encoding.names))
        spans[list(space.axes)] = [axis.high - axis.low for axis in space.axes.values()]
        return with_optimisation_prior(self.fitted, spans, _log_columns(space), signs)

    def query(self, values: Floats) -> ModelRows:
        own = _with_descriptors(self.space.for_models(values), self.space.descriptors)
        is_new, level_hash = np.zeros(own.shape, bool), np.zeros(len(values), int)
        for j, levels in _levels(self.fitted.encoding).items():
            known = ~np.isnan(own[:, j])
            own[known, j] = self.codes[j][own[known, j].astype(int)]
            is_new[:, j] = own[:, j] >= len(levels)
            level_hash = level_hash * (len(self.codes[j]) | 1) % 2**31
            level_hash += np.where(is_new[:, j], own[:, j] - len(levels) + 1, 0).astype(int)
        has_new_level = np.asarray(is_new.any(axis=1))
        return ModelRows(
            EncodedRows.of(np.vstack([own, (own + is_new)[has_new_level]])),
            has_new_level,
            level_hash[has_new_level],
        )

    def mean(self, values: Floats, name: str) -> Floats:
        query = self.query(values)
        means = query.pair(self.fitted.distribution(query.rows).mean())
        return self.by_result(np.mean(means, axis=0))[name]

    def by_result(self, values: Floats) -> dict[str, Floats]:
        """Split values of shape (rows, results, ...), or (rows, ...) for one result, by name."""
        each = values.swapaxes(0, 1) if len(self.results) > 1 else [values]
        return dict(zip(self.results, each, strict=True))


def _log_columns(space: Space) -> list[int]:
    return [j for j, axis in space.axes.items() if isinstance(axis, Range) and axis.log]


def _levels(encoding: Encoding) -> dict[int, tuple[str, ...]]:
    return {j: c.levels for j, c in enumerate(encoding.columns) if isinstance(c, Categorical)}


def _with_descriptors(values: Floats, descriptors: dict[int, Floats]) -> Floats:
    more = (
        np.where(np.isnan(values[:, [j]]), np.nan, table[np.nan_to_num(values[:, j]).astype(int)])
        for j, table in descriptors.items()
    )
    return np.hstack([values, *more])


@final
class Surrogate:
    """Posterior draws of every result, and the probability that a run succeeds."""

    def __init__(
        self,
        models: Sequence[ResponseModel],
        failure_model: ResponseModel | None,
        goals: Sequence[Goal],
        limits: Sequence[Constraint],
        rng: np.random.Generator,
        searched: Space | None = None,
    ) -> None:
        """If a space is `searched` for an optimum, the draws come from the optimisation prior."""
        self._models, self._failure_model = models, failure_model
        self.n_draws = _N_DEEP_DRAWS if any(m.fitted.is_deep for m in models) else _N_DRAWS
        self._functions, self._gates = list[Drawn](), list[tuple[ResponseModel, Probit]]()
        self._sampled = list[ResponseModel]()
        for model in models:
            if searched is not None:
                model = model._replace(fitted=model.with_optimisation_prior(searched, goals))
            self._sampled.append(model)
            fitted, gates = without_failures(model.fitted, model.results, goals, limits)
            self._functions.append(Drawn(fitted, self.n_draws, rng))
            self._gates += [(model, gate) for gate in gates]

    def draws(self, values: Floats) -> dict[str, Floats]:
        """Each result's noise-free draws, (runs, draws), from the same functions at every call."""
        draws = {}
        for model, functions in zip(self._models, self._functions, strict=True):
            query = model.query(values)
            # Untried levels share two codes, so each takes the functions in another order.
            order = (np.arange(self.n_draws) + query.level_hash[:, None]) % self.n_draws
            for name, answers in model.by_result(functions.at(query.rows)).items():
                f, other = query.pair(answers)
                f[:, ::2] = other[:, ::2]
                f[query.has_new_level] = np.take_along_axis(f[query.has_new_level], order, axis=1)
                draws[name] = f
        return draws

    def predictions(self, values: Floats) -> dict[str, tuple[Floats, Floats]]:
        """The mean and the standard deviation of a new measurement of each result."""
        predictions = {}
        for model in self._models:
            query = model.query(values)
            means, stds = map(query.pair, mean_and_std(model.fitted.distribution(query.rows)))
            std = np.sqrt(np.mean(np.square(stds), axis=0) + np.var(means, axis=0))
            for name, mean in model.by_result(np.mean(means, axis=0)).items():
                predictions[name] = mean, model.by_result(std)[name]
        return predictions

    def noise_variance(self, values: Floats, name: str) -> Floats:
        (model,) = (model for model in self._sampled if name in model.results)
        variance = model.fitted.distribution(model.query(values).rows).noise_var()
        return model.by_result(variance)[name][: len(values)]

    def p_success(self, values: Floats) -> Floats:
        """The probability that each run gives a result, and a usable one."""
        if self._failure_model is None:
            return self.p_usable(values)
        query = self._failure_model.query(values)
        chance = self._failure_model.fitted.probabilities(query.rows)[:, 0]
        return self.p_usable(values) * np.mean(query.pair(chance), axis=0)

    def p_usable(self, values: Floats) -> Floats:
        """The probability that a result, if there is one, is no useless point mass or extreme."""
        usable = np.ones(len(values))
        for model, gate in self._gates if len(values) else ():
            query, fitted = model.query(values), model.fitted
            chance = gate(fitted.scaled(fitted.encoding.transform(query.rows.values)))[0]
            usable *= 1 - np.mean(query.pair(chance), axis=0)
        return usable
