"""The results in a table of runs: which runs are done, and a model of each result."""

import re
import warnings

import numpy as np
import pandas as pd

from deepwarp.analysis.campaign.model import Model
from deepwarp.analysis.campaign.roles import Roles, is_failed
from deepwarp.analysis.campaign.screening import warn_of_leaks
from deepwarp.analysis.campaign.state import Campaign
from deepwarp.analysis.space.inputs import Space
from deepwarp.arrays import Floats
from deepwarp.data.columns.kinds import Numeric
from deepwarp.data.files.tables import Table
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.exceptions import warn

_FEWEST = 3  # results, before a model chooses


def with_runs(campaign: Campaign, table: Table, roles: Roles) -> Campaign:
    """Every number teaches its model, even in a run that has failed or lacks another goal's."""
    values, goals = campaign.space.encoding.read(table).values, [g.name for g in campaign.goals]
    marks = pd.DataFrame({name: is_failed(table, name) for name in roles.results})
    readable = table._replace(cells=table.cells.assign(**table.cells[roles.results].mask(marks)))
    results = pd.DataFrame({name: _numbers(readable, name) for name in campaign.results})
    failed, blank = marks.any(axis=1).to_numpy(), np.isnan(values).all(axis=1)
    done = results[goals].notna().all(axis=1).to_numpy() & ~failed
    campaign = campaign._replace(
        done=values[done],
        pending=np.vstack([campaign.pending, values[~(done | failed | blank)]]),
        failed=np.vstack([campaign.failed, values[failed]]),
        measured=results[done],
    )
    _warn_of_mixture(campaign)
    for goal in goals:
        warn_of_leaks(table, roles, results[goal])
    if (counts := results.count()).min() < _FEWEST <= counts.max():
        warn(
            f"{counts.idxmin()!r} has fewer than {_FEWEST} numbers, so the picks only fill the "
            "space. Measure it, or take it out of the goals and constraints."
        )
    if counts.min() < _FEWEST or results[goals].nunique().max() < 2:
        return campaign
    models = (_fit(campaign.space, values[y.notna()], y.dropna()) for _, y in results.items())
    return campaign._replace(models=tuple(models))


def _warn_of_mixture(campaign: Campaign) -> None:
    """Some inputs that have added up to the same in every run are likely meant to."""
    named = {
        name for constraint in campaign.region.constraints for name in constraint.condition.names
    }
    free = [n for n, column in campaign.space.inputs.items() if type(column) is Numeric]
    x = pd.DataFrame(campaign.space.by_name(campaign.done))[free].dropna().drop_duplicates()
    x = x.loc[:, (x.nunique() > 2) & ~x.columns.isin(named)]
    if campaign.candidates is None and len(x) > x.shape[1] + 2 > 3:
        weights = np.abs(np.linalg.svd((x - x.mean()) / x.std(), full_matrices=False)[2][-1])
        parts = x.loc[:, weights / x.std() > (weights / x.std()).max() / 2]
        if (total := parts.sum(axis=1)).std() < 0.02 * parts.std().min():
            text = f"{' + '.join(parts)} == {total.median():.4g}"
            warn(f"Every run has had {text}, but the picks will not. Make it a constraint.")


def _numbers(table: Table, name: str) -> Floats:
    try:
        return table.column(name, "number").to_numpy()
    except ValueError as error:
        fault, remedy, _ = str(error).partition(" Correct it or")
        raise ValueError(
            fault + " A result is a number, empty, or 'failed'." * bool(remedy)
        ) from None


def _fit(space: Space, values: Floats, y: pd.Series) -> Model:
    """A fit's warnings have its arguments for remedies. Only a slip matters here."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = Model.fit(DeepGPRegressor(n_members=0), space, values, y)
    for slip in (re.match(r"Left out \d+ row.*?\.(?= If)", str(w.message)) for w in caught):
        if slip:
            warn(
                f"{y.name!r}: {slip[0]} Correct it or, if it is real, give the result's logarithm."
            )
    return model
