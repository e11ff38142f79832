"""A fitted model of some results, and how it reads a space's runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.space.axes import Range
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Categorical
from deepwarp.estimators.supervised import Supervised, fitted_of
from deepwarp.inference.exact.wary import wary
from deepwarp.predictive.fitted import Fitted


class Asked(NamedTuple):
    """A model has two stand-ins for any untried level, so a run with one is asked about twice."""

    rows: EncodedRows  # with those runs once more at the end
    twice: Mask
    novelty: Ints  # of those, a number that tells their untried levels apart

    def pair(self, answers: Floats) -> tuple[Floats, Floats]:
        """For each run, under the one stand-in and the other."""
        first, second = answers[: len(self.twice)], answers[: len(self.twice)].copy()
        second[self.twice] = answers[len(self.twice) :]
        return first, second


class Model(NamedTuple):
    fitted: Fitted
    results: tuple[str, ...]
    numbers: dict[int, Ints]  # by category, its own for each level: past its last if it had none
    descriptors: dict[int, Floats]

    @classmethod
    def given(cls, fitted: Fitted, results: Sequence[str], space: Space) -> "Model":
        numbers = {j: np.arange(len(levels)) for j, levels in _levels(space.encoding).items()}
        return cls(fitted, tuple(results), numbers, {})

    @classmethod
    def fit(cls, estimator: Supervised, space: Space, values: Floats, y: pd.Series) -> "Model":
        """The estimator sees the levels under their numbers, and the descriptors as more inputs."""
        frame = pd.DataFrame(_with_descriptors(values, space.descriptors))
        for j in (levels := _levels(space.encoding)):
            frame[j] = frame[j].map("level {:.0f}".format, "ignore").astype("category")
        logs = dict.fromkeys(_logs(space), "log")
        estimator.set_params(input_warp=logs or "auto", random_state=0, verbose=False)
        fitted, numbers = fitted_of(estimator.fit(frame.add_prefix("input "), y.to_numpy())), {}
        for j, own in _levels(fitted.encoding).items():
            tried = [int(level.removeprefix("level ")) for level in own]
            numbers[j] = np.argsort([*tried, *np.setdiff1d(range(len(levels[j])), tried)])
        return cls(fitted, (str(y.name),), numbers, space.descriptors)

    def wary(self, space: Space, signs: Sequence[int]) -> Fitted:
        spans = np.zeros(len(self.fitted.encoding.names))
        spans[list(space.axes)] = [axis.high - axis.low for axis in space.axes.values()]
        return wary(self.fitted, spans, _logs(space), signs)

    def asked(self, values: Floats) -> Asked:
        own, novelty = _with_descriptors(values, self.descriptors), np.zeros(len(values), int)
        is_new = np.zeros(own.shape, bool)
        for j, levels in _levels(self.fitted.encoding).items():
            known = ~np.isnan(own[:, j])
            own[known, j] = self.numbers[j][own[known, j].astype(int)]
            is_new[:, j] = own[:, j] >= len(levels)
            novelty = novelty * (len(self.numbers[j]) | 1) % 2**31
            novelty += np.where(is_new[:, j], own[:, j] - len(levels) + 1, 0).astype(int)
        twice = np.asarray(is_new.any(axis=1))
        return Asked(EncodedRows.of(np.vstack([own, (own + is_new)[twice]])), twice, novelty[twice])

    def by_result(self, values: Floats) -> dict[str, Floats]:
        """From (rows, ...) or, of several results, (rows, results, ...)."""
        each = values.swapaxes(0, 1) if len(self.results) > 1 else [values]
        return dict(zip(self.results, each, strict=True))


def _logs(space: Space) -> list[int]:
    return [j for j, axis in space.axes.items() if isinstance(axis, Range) and axis.log]


def _levels(encoding: Encoding) -> dict[int, tuple[str, ...]]:
    return {j: c.levels for j, c in enumerate(encoding.columns) if isinstance(c, Categorical)}


def _with_descriptors(values: Floats, descriptors: dict[int, Floats]) -> Floats:
    more = (
        np.where(np.isnan(values[:, [j]]), np.nan, table[np.nan_to_num(values[:, j]).astype(int)])
        for j, table in descriptors.items()
    )
    return np.hstack([values, *more])
