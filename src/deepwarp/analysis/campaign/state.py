"""The state of a campaign, and how it is read from a fitted model."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.goals import Goal, parse_goals
from deepwarp.analysis.campaign.sources import Sources
from deepwarp.analysis.campaign.surrogate import ResponseModel
from deepwarp.analysis.outputs import fitted_regressor, output_named, result_names
from deepwarp.analysis.space.conditions import Constraint, Formula
from deepwarp.analysis.space.constraints import Rules, as_texts, is_formula, parse_rules
from deepwarp.analysis.space.inputs import Space, bounds_by_name, make_space
from deepwarp.analysis.space.region import FeasibleRegion
from deepwarp.arguments import normalise_name
from deepwarp.arrays import Floats, Frame, Mask
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import as_pandas
from deepwarp.estimators.supervised import Supervised
from deepwarp.estimators.trained import as_model_table, is_path
from deepwarp.exceptions import warn_of_unused

_DIGITS, _NOISE_FREE_DIGITS = 3, 5  # of a range's width, to which picks are rounded


class CampaignSpec(NamedTuple):
    """The arguments of `suggest` that say what the campaign is."""

    goal: object = "learn"
    weights: object = None
    output: object = None
    bounds: object = None
    constraints: object = None
    candidates: Frame = None
    pending: Frame = None
    failed: Frame = None
    censored: Frame = None  # flags as `fit` takes them, or a column of the runs that has them
    costs: object = None

    def tables(self, read: Callable[[Frame, str], Table | Floats]) -> dict[str, Table | Floats]:
        """The candidates, pending and failed runs, each if it has rows."""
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
    region: FeasibleRegion
    goals: tuple[Goal, ...]
    limits: tuple[Constraint, ...]  # the outcome constraints, which involve results
    done: Floats
    pending: Floats
    failed: Floats
    candidates: Floats | None
    models: tuple[ResponseModel, ...] = ()  # none until there are enough results
    measured: pd.DataFrame | None = None  # the finished runs' results, if they are known
    formulas: Mapping[str, Formula] = {}  # These results are computed, and never modelled.
    shared: tuple[int, ...] = ()  # Each of these columns has one value for a whole batch.
    sources: Sources | None = None  # With these, the `region` holds the dearest.
    is_informed: bool = False  # Until the results can be predicted, the picks fill the space.

    @classmethod
    def of(
        cls,
        space: Space,
        goals: tuple[Goal, ...],
        rules: Rules,
        tables: dict[str, Table | Floats],
        costs: object,
        digits: int = _DIGITS,
    ) -> "Campaign":
        """A campaign with no finished run. An empty region raises an error."""
        column = space.encoding.names.index
        space = space._replace(
            conditional={column(n): own.condition for n, own in rules.conditional.items()}
        )
        rows = {name: space.canonical(space.encoding.read(t).values) for name, t in tables.items()}
        on_inputs = tuple(c for c in rules.constraints if c.condition.names <= space.inputs.keys())
        limits = tuple(c for c in rules.constraints if c not in on_inputs)
        region, sources = FeasibleRegion(space, on_inputs, digits), None
        if costs is not None:
            sources = Sources.of(costs, space)
            if space.encoding.names[sources.column] in rules.shared:
                raise ValueError(
                    "costs lets each run have its own source. Leave out its same(...)."
                )
            region = region.holding({sources.column: sources.levels[0]})
        region.check_not_empty(candidates := rows.get("candidates"))
        none = np.zeros((0, len(space.encoding.names)))
        pending, failed = rows.get("pending", none), rows.get("failed", none)
        campaign = cls(region, goals, limits, none, pending, failed, candidates, sources=sources)
        campaign = campaign._replace(
            formulas=rules.formulas, shared=tuple(map(column, rules.shared))
        )
        if goals and not campaign.seeks_optimum and not campaign.results:
            raise ValueError(
                f"{goals[0].name!r} has a formula, so there is nothing to learn about it."
            )
        return campaign._replace(is_informed=bool(goals) and not campaign.results)

    @property
    def space(self) -> Space:
        return self.region.space

    @property
    def results(self) -> list[str]:
        """The results that a goal or a limit names, and that have to be measured."""
        limited = sorted({name for limit in self.limits for name in limit.condition.names})
        names = dict.fromkeys([*(goal.name for goal in self.goals), *limited])
        return [name for name in names if name not in (*self.space.inputs, *self.formulas)]

    def computed(self, values: Floats) -> dict[str, Floats]:
        named = self.space.by_name(values)
        return {name: formula.evaluate(named) for name, formula in self.formulas.items()}

    @property
    def seeks_optimum(self) -> bool:
        """False if the goal is to learn the whole function."""
        return bool(self.goals[0].sign)

    @property
    def seeks_front(self) -> bool:
        return len(self.goals) > 1 and self.goals[0].weight is None

    @property
    def is_noise_free(self) -> bool:
        return all(model.fitted.is_noise_free for model in self.models)

    def violations(self, results: pd.DataFrame) -> dict[str, Floats]:
        """By how much each finished run breaks each limit, given its results."""
        named = self.space.by_name(self.done) | {n: results[n].to_numpy() for n in results}
        return {limit.text: limit.condition.violation(named) for limit in self.limits}

    def is_done(self, values: Floats) -> Mask:
        done = self.space.isin(values, self.done)
        if self.measured is None and self.models:  # A model's `runs` are only some of its rows.
            done = done | self.models[0].fitted.was_fitted_to(values)
        return done


def from_model(model: Supervised, request: CampaignSpec) -> Campaign:
    fitted, results = fitted_regressor(model), result_names(model)
    if request.censored is not None:
        warn_of_unused("censored", "a fitted model knows its censored rows already")
    tables = request.tables(lambda rows, _: as_model_table(model, rows))
    space = make_space(
        fitted.encoding, bounds_by_name(fitted.encoding, request.bounds), tables.values()
    )
    names_another = len(results) == 1 and request.output not in (None, 0, *results)
    if names_another and isinstance(request.goal, str):
        warn_of_unused("output", f"the model has only {results[0]!r}")
        request = request._replace(output=None)
    texts = as_texts(request.constraints)
    defined = [*parse_rules(texts, space.inputs, results).formulas]
    written = list[str]()

    def named(key: object) -> str:
        is_name = normalise_name(str(key)) in map(normalise_name, [*results, *defined])
        if isinstance(key, str) and is_formula(key) and not is_name:
            written.append(key)
        return str(key) if key in (*defined, *written) else results[output_named(model, key)]

    goals = parse_goals(request.goal, request.output, request.weights, named)
    rules = parse_rules(texts, space.inputs, results, dict.fromkeys(written))
    digits = _NOISE_FREE_DIGITS if fitted.is_noise_free else _DIGITS
    campaign = Campaign.of(space, goals, rules, tables, request.costs, digits)
    models = (ResponseModel.from_fitted(fitted, results, space),)
    return campaign._replace(
        done=campaign.space.canonical(fitted.representative_rows), models=models, is_informed=True
    )
