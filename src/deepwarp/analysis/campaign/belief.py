"""What the models expect of runs that have not been made: draws of each result, and of success."""

from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.axes import Range
from deepwarp.analysis.campaign.space import Space
from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.columns.encoding import Rows
from deepwarp.data.columns.kinds import Categorical
from deepwarp.estimators.supervised import Supervised, fitted_of
from deepwarp.inference.exact.wary import wary
from deepwarp.predictive.distribution import mean_and_std
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.functions import Drawn

_DRAWS, _DEEP_DRAWS = 512, 128
_STRIDE = 37  # between the functions that two untried levels take; odd, as their count is even


class Model(NamedTuple):
    """A fit, and how it reads a space's values."""

    fitted: Fitted
    results: tuple[str, ...]
    numbers: dict[int, Ints]  # by category, its own for each level: past its last if it had none
    descriptors: dict[int, Floats]

    @classmethod
    def given(cls, fitted: Fitted, results: Sequence[str], space: Space) -> "Model":
        columns = enumerate(space.encoding.columns)
        numbers = {j: np.arange(len(c.levels)) for j, c in columns if isinstance(c, Categorical)}
        return cls(fitted, tuple(results), numbers, {})

    @classmethod
    def fit(cls, estimator: Supervised, space: Space, values: Floats, y: pd.Series) -> "Model":
        """The estimator sees the levels under their numbers, and the descriptors as more inputs."""
        frame = pd.DataFrame(_with_descriptors(values, space.descriptors)).add_prefix("input ")
        columns = space.encoding.columns
        counts = {j: len(c.levels) for j, c in enumerate(columns) if isinstance(c, Categorical)}
        for j in counts:
            frame.isetitem(
                j, frame.iloc[:, j].map("level {:.0f}".format, "ignore").astype("category")
            )
        logs = {j: "log" for j, axis in space.axes.items() if isinstance(axis, Range) and axis.log}
        fitted = fitted_of(estimator.set_params(input_warp=logs or "auto").fit(frame, y.to_numpy()))
        numbers = {}
        for j, count in counts.items():
            tried = [int(n.split()[1]) for n in getattr(fitted.encoding.columns[j], "levels", ())]
            numbers[j] = np.argsort([*tried, *np.setdiff1d(range(count), tried)])
        return cls(fitted, (str(y.name),), numbers, space.descriptors)

    def wary(self, space: Space) -> Fitted:
        spans = np.zeros(len(self.fitted.encoding.names))
        spans[list(space.axes)] = [axis.high - axis.low for axis in space.axes.values()]
        return wary(self.fitted, spans)

    def rows(self, values: Floats) -> tuple[Rows, Mask, Ints]:
        """With those that have an untried level once more at the end; which; and a shift for each.

        A model has two stand-ins for any untried level, of which each draw takes one. The shift
        gives different levels different draws, since they share the stand-ins.
        """
        own, shift = _with_descriptors(values, self.descriptors), np.zeros(len(values), int)
        is_new = np.zeros(own.shape, bool)
        for j, numbers in self.numbers.items():
            known, count = (
                ~np.isnan(own[:, j]),
                len(getattr(self.fitted.encoding.columns[j], "levels", ())),
            )
            own[known, j] = numbers[own[known, j].astype(int)]
            is_new[:, j] = own[:, j] >= count
            shift = shift * (len(numbers) | 1) % 2**31
            shift += np.where(is_new[:, j], own[:, j] - count + 1, 0).astype(int)
        twice = np.asarray(is_new.any(axis=1))
        return Rows.of(np.vstack([own, (own + is_new)[twice]])), twice, shift[twice] * _STRIDE

    def by_result(self, values: Floats) -> dict[str, Floats]:
        """From (rows, ...) or, of several results, (rows, results, ...)."""
        each = values.swapaxes(0, 1) if len(self.results) > 1 else [values]
        return dict(zip(self.results, each, strict=True))


@final
class Belief:
    def __init__(
        self,
        models: Sequence[Model],
        failures: Model | None,
        searched: Space | None,
        rng: np.random.Generator,
    ) -> None:
        """For an optimum, the draws are wary of what the `searched` space may yet hold."""
        self._models, self._failures = models, failures
        self.count = count = _DEEP_DRAWS if any(m.fitted.is_deep for m in models) else _DRAWS
        self._functions = [
            Drawn(m.fitted if searched is None else m.wary(searched), count, rng) for m in models
        ]

    def draws(self, values: Floats) -> dict[str, Floats]:
        """By result, (runs, count): the same functions at every call, without noise."""
        draws = {}
        for model, functions in zip(self._models, self._functions, strict=True):
            rows, twice, shift = model.rows(values)
            for name, both in model.by_result(functions.at(rows)).items():
                draws[name] = f = both[: len(values)]
                f[twice, ::2] = both[len(values) :, ::2]
                order = (np.arange(self.count) + shift[:, None]) % self.count
                f[twice] = np.take_along_axis(f[twice], order, axis=1)
        return draws

    def predictions(self, values: Floats) -> dict[str, tuple[Floats, Floats]]:
        """By result, the mean and the standard deviation of a new measurement."""
        predictions = {}
        for model in self._models:
            rows, twice, _ = model.rows(values)
            mean, std = mean_and_std(model.fitted.distribution(rows))
            between = _pooled(mean, twice, len(values), apart=True)
            both = [
                _pooled(mean, twice, len(values)),
                np.sqrt(_pooled(std**2, twice, len(values)) + between),
            ]
            for name, own in model.by_result(np.stack(both, axis=-1)).items():
                predictions[name] = own[:, 0], own[:, 1]
        return predictions

    def noise(self, values: Floats, name: str) -> Floats:
        """Its variance."""
        (model,) = (model for model in self._models if name in model.results)
        variance = model.fitted.distribution(model.rows(values)[0]).noise_var()
        return model.by_result(variance)[name][: len(values)]

    def success(self, values: Floats) -> Floats:
        """The chance that each run gives a result."""
        if self._failures is None:
            return np.ones(len(values))
        rows, twice, _ = self._failures.rows(values)
        return _pooled(self._failures.fitted.probabilities(rows)[:, 0], twice, len(values))


def _pooled(both: Floats, twice: Mask, n_rows: int, *, apart: bool = False) -> Floats:
    """The mean over the two stand-ins or, `apart`, their variance."""
    first, second = both[:n_rows], both[:n_rows].copy()
    second[twice] = both[n_rows:]
    return (first - second) ** 2 / 4 if apart else (first + second) / 2


def _with_descriptors(values: Floats, descriptors: dict[int, Floats]) -> Floats:
    more = (
        np.where(np.isnan(values[:, [j]]), np.nan, table[np.nan_to_num(values[:, j]).astype(int)])
        for j, table in descriptors.items()
    )
    return np.hstack([values, *more])
