"""`suggest`: from a table of runs, a fitted model or nothing, to the next runs."""

from collections.abc import Iterable, Mapping

import pandas as pd

from deepwarp.analysis.campaign.batches import Proposal, next_batch
from deepwarp.analysis.campaign.reasons import assess
from deepwarp.analysis.campaign.search import Strategy
from deepwarp.analysis.campaign.sheet import from_table
from deepwarp.analysis.campaign.state import Campaign, CampaignSpec, from_model
from deepwarp.arguments import Seed, as_count, as_flag, as_generator, look_up
from deepwarp.arrays import Frame
from deepwarp.data.files.tables import Table
from deepwarp.data.screening.totals import without_totals
from deepwarp.data.validation import as_pandas, as_table
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.exceptions import warn, warn_of_unused
from deepwarp.runtime import limits
from deepwarp.runtime.progress import clock


@clock("Choosing runs")
def suggest(
    model: DeepGPRegressor | Frame,
    n: int = 1,
    *,
    goal: str | float | Mapping[str, str | float] | Mapping[int, str | float] = "learn",
    weights: Mapping[str, float] | Mapping[int, float] | None = None,
    method: str = "auto",
    bounds: object = None,
    constraints: Iterable[str] | None = None,
    candidates: Frame = None,
    pending: Frame = None,
    failed: Frame = None,
    censored: Frame = None,
    costs: Mapping[str, Mapping[str, float]] | None = None,
    rounds_left: int | None = None,
    output: str | int | None = None,
    explain: bool = False,
    random_state: Seed = None,
) -> pd.DataFrame:
    """The `n` runs to try next: Bayesian optimisation, active learning, or a first design.

    Parameters
    ----------
    model : DeepGPRegressor, DataFrame or None
        A fitted model; or the table of runs, in which a row without a result is pending and one
        marked "failed" has failed; or None, for runs that fill the space. From a table, the picks
        come in its own columns.
    goal : "learn", "minimize", "maximize", a number to match, or a dict of them by output
        To learn is to lower the model's uncertainty most, over the whole space. Several goals
        stand for their Pareto front.
    weights : dict
        By goal, for one compromise instead of the front. Each is taken over the runs' range.
    method : "auto", "ei" or "thompson"
        For an optimum: the batch's expected improvement, which "auto" stands for, or the best row
        of a drawn function for each pick.
    bounds : dict or list
        By input: `(low, high)` with "log", "int" or a step after them; a set of numbers; a list
        of levels, tried or not; a data frame with descriptors for each level; or one value to
        hold. An input that is left out keeps the range or the levels that it has had.
    constraints : list of str
        Such as "a + b + c == 1", "not (ligand == A and base == B)" or "impurity <= 0.02". Every
        pick keeps those on inputs, and those on outputs count by their probability. Also
        "count(a, b, c) <= 2", "same(temp)" for one value in the whole batch, "dose only if
        ligand != none", and "cost = 2 * a + b" for a result that is computed.
    candidates : table
        Rows to choose from. The chosen ones come back with their index.
    pending, failed : table
        Runs that are under way, which count as made; and runs that gave no result, which teach
        where runs fail.
    censored : column name, or a flag for each run
        For a table of runs with one goal, as in `DeepGPRegressor.fit`. Results such as "<0.15"
        need no flag.
    costs : dict
        The cost of each source, as in `{"source": {"simulator": 1, "lab": 20}}`. The dearest is
        the one that counts, and each pick goes to the one that teaches most for its cost.
    rounds_left : int
        How many batches remain, this one included. Early ones explore, and the last exploits.
    output : str or int
        The one that is meant, of several, if `goal` does not name it.
    explain : bool
        Whether to add NAME_mean and NAME_std for each output, p_improve, p_feasible and why.
    """
    request = CampaignSpec(
        goal, weights, output, bounds, constraints, candidates, pending, failed, censored, costs
    )
    explain, rng = as_flag(explain, "explain"), as_generator(random_state)
    as_count(n, "n", limits.PICKS)
    rounds_left = None if rounds_left is None else as_count(rounds_left, "rounds_left")
    sheet, model = None, as_pandas(model)
    if isinstance(model, pd.DataFrame):
        runs = as_table(model.reset_index(drop=True), "The table of runs", ())
        ((runs, _),) = without_totals([(runs._replace(index_unit="row"), True)])
        campaign, sheet = from_table(runs, request)
    else:
        campaign = from_table(None, request)[0] if model is None else from_model(model, request)
    for limit in campaign.limits if model is None else ():
        warn(f"{limit.text!r} names no input, so it counts only once there are results.")
    for name, reason in sheet.roles.left_out.items() if sheet and bounds is None else ():
        if reason not in ("ids", "notes"):
            warn(f"{name!r} is no input ({reason}). Give it bounds to make it one, or drop it.")
    batch = next_batch(campaign, n, rng, strategy(campaign, method, rounds_left))
    picks = as_rows(campaign, batch, as_pandas(candidates))
    picks = picks if sheet is None else sheet.as_new_rows(picks)
    if explain:
        picks = picks.assign(**assess(campaign, batch, rng)[0].set_axis(picks.index))
    return picks


def strategy(campaign: Campaign, method: str, rounds_left: int | None) -> Strategy:
    thompson = look_up(str(method), {"auto": False, "ei": False, "thompson": True}, "method")
    if campaign.goals and not campaign.seeks_optimum:
        if method != "auto":
            raise ValueError(f"method={method!r} needs goal='minimize' or 'maximize'.")
        if rounds_left is not None and campaign.sources is None:
            warn_of_unused("rounds_left", "to learn is always to explore")
    return Strategy(thompson, rounds_left)


def as_rows(campaign: Campaign, batch: Proposal, candidates: Frame) -> pd.DataFrame:
    """The picks and their computed results. Candidates keep their own cells and index."""
    exact = campaign.computed(batch.values)
    computed = {name: [float(f"{value:.6g}") for value in own] for name, own in exact.items()}
    if batch.rows is None:
        return campaign.space.to_frame(batch.values).assign(**computed)
    cells = candidates.cells if isinstance(candidates, Table) else candidates
    if not isinstance(cells, pd.DataFrame):
        cells = pd.DataFrame(cells, columns=campaign.space.encoding.names)
    return cells.iloc[batch.rows].assign(**computed)
