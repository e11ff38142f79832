"""All that is known of a campaign, and how a fitted model tells it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.goals import Goal, goals_of
from deepwarp.analysis.campaign.model import Model
from deepwarp.analysis.outputs import fitted_regressor, output_named, result_names
from deepwarp.analysis.space.constraints import Constraint
from deepwarp.analysis.space.grammar import as_texts, parsed
from deepwarp.analysis.space.inputs import Space, by_input, space_of
from deepwarp.analysis.space.region import Region
from deepwarp.arrays import Floats, Frame, Mask
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import as_pandas
from deepwarp.estimators.base import is_path
from deepwarp.estimators.supervised import Supervised, as_model_table
from deepwarp.exceptions import warn_of_unused

_DIGITS, _EXACT_DIGITS = 3, 5  # of a range; the second is for a simulator


class Request(NamedTuple):
    """The arguments of `suggest` that say what the campaign is."""

    goal: object = "learn"
    weights: object = None
    output: object = None
    bounds: object = None
    constraints: object = None
    candidates: Frame = None
    pending: Frame = None
    failed: Frame = None

    def tables(self, read: Callable[[Frame, str], Table | Floats]) -> dict[str, Table | Floats]:
        """Those that have rows."""
        given = {"candidates": self.candidates, "pending": self.pending, "failed": self.failed}
        tables = {
            name: read(as_pandas(rows), name)
            for name, rows in given.items()
            if rows is not None and (isinstance(rows, Table) or is_path(rows) or len(rows))
        }
        if self.candidates is not None and "candidates" not in tables:
            raise ValueError("candidates has no rows. Give some, or bounds instead.")
        return tables


class Campaign(NamedTuple):
    region: Region
    goals: tuple[Goal, ...]
    limits: tuple[Constraint, ...]  # on results
    done: Floats
    pending: Floats
    failed: Floats
    candidates: Floats | None
    models: tuple[Model, ...] = ()  # none until there are enough results
    measured: pd.DataFrame | None = None  # the results of the runs that are done, if they are known

    @classmethod
    def of(
        cls,
        space: Space,
        goals: tuple[Goal, ...],
        constraints: Sequence[Constraint],
        tables: dict[str, Table | Floats],
        digits: int = _DIGITS,
    ) -> "Campaign":
        """With no run done. An empty region is refused."""
        rows = {name: space.encoding.read(table).values for name, table in tables.items()}
        on_inputs = tuple(c for c in constraints if c.condition.names <= space.inputs.keys())
        limits = tuple(c for c in constraints if c not in on_inputs)
        region, none = Region(space, on_inputs, digits), np.zeros((0, len(space.encoding.names)))
        region.refuse_if_empty(candidates := rows.get("candidates"))
        waiting, lost = rows.get("pending", none), rows.get("failed", none)
        return cls(region, goals, limits, none, waiting, lost, candidates)

    @property
    def space(self) -> Space:
        return self.region.space

    @property
    def results(self) -> list[str]:
        """Those that a goal or a limit names."""
        limited = sorted({name for limit in self.limits for name in limit.condition.names})
        names = dict.fromkeys([*(goal.name for goal in self.goals), *limited])
        return [name for name in names if name not in self.space.inputs]

    @property
    def seeks_front(self) -> bool:
        return len(self.goals) > 1 and self.goals[0].weight is None

    @property
    def is_noise_free(self) -> bool:
        return all(model.fitted.is_noise_free for model in self.models)

    def is_done(self, values: Floats) -> Mask:
        done = self.space.among(values, self.done)
        if self.measured is None and self.models:  # a model's runs are only some of its rows
            done = done | self.models[0].fitted.was_fitted_to(values)
        return done


def of_model(model: Supervised, request: Request) -> Campaign:
    fitted, results = fitted_regressor(model), result_names(model)
    tables = request.tables(lambda rows, _: as_model_table(model, rows))
    space = space_of(fitted.encoding, by_input(fitted.encoding, request.bounds), tables.values())
    if (
        len(results) == 1
        and request.output not in (None, 0, *results)
        and isinstance(request.goal, str)
    ):
        warn_of_unused("output", f"the model has only {results[0]!r}")
        request = request._replace(output=None)
    goals = goals_of(
        request.goal, request.output, request.weights, lambda key: results[output_named(model, key)]
    )
    constraints = [parsed(text, space.inputs, results) for text in as_texts(request.constraints)]
    digits = _EXACT_DIGITS if fitted.is_noise_free else _DIGITS
    campaign = Campaign.of(space, goals, constraints, tables, digits)
    return campaign._replace(done=fitted.runs, models=(Model.given(fitted, results, space),))
