"""The choices that are made once, before the search, since its models are to share them."""

import numpy as np

from deepwarp.inference.exact.candidates import (
    ExactFit,
    SelectionProblem,
    fit_candidate,
    initial_specification,
)
from deepwarp.inference.exact.default_kernel import ADDITIVE
from deepwarp.inference.exact.depth import support
from deepwarp.inference.validation import improves

_LOG_ODDS_OF_LOGS = 2.0  # Whoever chose doses by their ratios expected f to follow their logs.
_LOG_ODDS_OF_ANGLES = 8.0  # An input named like a direction wraps around, unless f jumps there.


def first_fit(problem: SelectionProblem) -> tuple[SelectionProblem, ExactFit]:
    """Return the problem with those choices made, and its first fit."""
    fit = _fit(problem)
    for flow, log_odds in (
        (problem.layout.dilutions, _LOG_ODDS_OF_LOGS),
        (problem.layout.angles, _LOG_ODDS_OF_ANGLES),
    ):
        if flow is None:
            continue
        layout = problem.layout
        may_warp = layout.may_warp & ~np.isin(range(len(layout.may_warp)), flow.columns)
        problem = problem._replace(layout=layout._replace(may_warp=may_warp))
        other = problem._replace(layout=problem.layout._replace(flows=(*layout.flows, flow)))
        # Left-out rows cannot tell how f runs between doses or past north, so the evidence decides.
        if support(problem, warped := _fit(other)) + log_odds > support(problem, fit):
            problem, fit = other, warped
    # Effects on a rate usually multiply, so under a log link interactions must prove themselves.
    if problem.likelihood.is_discrete and problem.kernel is None:
        additive = _fit(other := problem._replace(variances=ADDITIVE))
        if not improves(fit.scores, additive.scores, problem.rows.weights):
            problem, fit = other, additive
    return problem, fit


def _fit(problem: SelectionProblem) -> ExactFit:
    start = initial_specification(
        problem, problem.layout.flows, problem.output.warp, problem.layout.axes
    )
    return fit_candidate(problem, start)
