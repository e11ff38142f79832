"""What a model answers at made-up rows, for its copy to learn from and to be tested on."""

from typing import NamedTuple, final

import numpy as np

from deepwarp.analysis.distillation.network import Link
from deepwarp.analysis.distillation.points import Control, Points
from deepwarp.arrays import Floats
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.predictive.distribution import mean_and_std
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.members import Leaf
from deepwarp.runtime import limits

SUMMARIES = ("mean", "std", "lower", "upper")
TOLERANCE = 0.1  # in predictive standard deviations
N_CHECKED, LESSON = 4_000, 8_000  # rows
_MIN_CLASS_STD = 0.1  # So a probability near 0 or 1 may be off by 0.01.
_CONTROL_WEIGHT, _COUNT_UNIT = 0.5, 0.3


class Answers(NamedTuple):
    x: Floats  # These are the controls' values.
    y: Floats
    std: Floats


@final
class Teacher:
    def __init__(self, fitted: Fitted, confidence: float, *, of_classes: bool) -> None:
        self._fitted, self._confidence, self._of_classes = fitted, confidence, of_classes
        self.points, self.rng = Points(fitted), np.random.default_rng(0)
        _check_size(self.points.controls)
        self._is_count = np.zeros(fitted.units.n_outputs, bool)
        for leaf in (leaf for leaf in fitted.leaves if not of_classes and is_count_model(leaf)):
            self._is_count[slice(None) if leaf.output is None else leaf.output] = True

    def answers(self, rows: Floats, *, to_learn: bool = False) -> Answers:
        """For the answers `to_learn` from, a count's distribution function is interpolated."""
        columns = [control.column for control in self.points.controls]
        if self._of_classes:
            p = self._fitted.probabilities(EncodedRows.of(rows))
            return Answers(rows[:, columns], p, np.maximum(np.sqrt(p * (1 - p)), _MIN_CLASS_STD))
        distribution = self._fitted.distribution(EncodedRows.of(rows))
        mean, std = mean_and_std(distribution)
        ends = np.array(distribution.interval(self._confidence))
        unit = np.maximum([std] * len(SUMMARIES), 1e-12 * self._fitted.units.y.scale)
        if to_learn and self._is_count.any():
            is_count = self._is_count.reshape(std.shape[1:])
            tail = np.reshape([-0.5, 0.5], (2, *[1] * std.ndim)) * self._confidence + 0.5
            below, at = distribution.cdf(ends - 1), distribution.cdf(ends)
            ends = ends - is_count * ((at - tail) / np.maximum(at - below, 1e-300)).clip(0, 1)
            # Where one count exceeds the tolerance, the copy has to round to the right one.
            unit[2:] = np.where(
                is_count & (TOLERANCE * std < 1), np.minimum(std, _COUNT_UNIT), unit[2:]
            )
        y, unit = (
            np.moveaxis(own, 0, -1).reshape(len(rows), -1)
            for own in (np.array([mean, std, *ends]), unit)
        )
        return Answers(rows[:, columns], y, unit)

    def link(self, answers: Answers) -> Link:
        count, units = answers.y.shape[1], self._fitted.units
        if self._of_classes:
            return Link.of(
                *answers[1:], np.outer([0.0, 1.0], np.ones(count)), np.zeros(count, bool)
            )
        bounds = np.outer([-np.inf, np.inf], np.ones(units.n_outputs))
        if units.bound_array is not None:
            bounds = units.bound_array.reshape(2, -1).copy()
        bounds[0, self._is_count] = bounds[0, self._is_count].clip(0)
        bounds = bounds.repeat(len(SUMMARIES), axis=1)
        bounds[:, SUMMARIES.index("std") :: len(SUMMARIES)] = np.array([[0], [np.inf]])
        is_end = np.isin(SUMMARIES, ["lower", "upper"])
        return Link.of(*answers[1:], bounds, np.outer(self._is_count, is_end).ravel())

    def test(self) -> list[Answers]:
        draws = self.points.like_data, self.points.along_controls
        return [self.answers(draw(N_CHECKED, self.rng)) for draw in draws]

    def lesson(self) -> tuple[Answers, Floats]:
        """Return rows to learn from, and their weights."""
        sizes, points, rng = (
            (LESSON * np.array([0.8, 0.15, 0.05])).astype(int),
            self.points,
            self.rng,
        )
        rows = [
            points.like_data(sizes[0], rng, rng.uniform(0.5, 1.7, sizes[0])),
            points.along_controls(sizes[1], rng),
            points.along_controls(sizes[2], rng, beyond=True),
        ]
        weights = np.repeat([1.0, _CONTROL_WEIGHT, _CONTROL_WEIGHT], sizes)
        return self.answers(np.vstack(rows), to_learn=True), weights


def is_count_model(leaf: Leaf) -> bool:
    """The 2013 model has no likelihood object."""
    return hasattr(leaf.gp, "likelihood") and leaf.gp.likelihood.is_discrete


def _check_size(controls: list[Control]) -> None:
    if not controls:
        raise ValueError("The model has no input but its groups, so there is nothing to set.")
    n_levels = int(sum(control.most + 1 for control in controls if control.is_discrete))
    if len(controls) > limits.EXPORTED_INPUTS or n_levels > limits.EXPORTED_LEVELS:
        raise ValueError(
            f"The model has {len(controls):,} inputs with {n_levels:,} categories, and an export "
            f"takes at most {limits.EXPORTED_INPUTS} and {limits.EXPORTED_LEVELS}. Use fewer."
        )
