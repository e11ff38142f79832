"""How hidden layers are screened by their evidence, and fitted by folds for honest scores."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from deepwarp.core.kernels import HiddenLayer
from deepwarp.core.parameters import from_vector
from deepwarp.data.dataset import group_ids
from deepwarp.inference.exact.candidates import (
    ExactFit,
    SelectionProblem,
    Specification,
    fit_candidate,
    map_estimate,
    observations,
)
from deepwarp.inference.validation import improves
from deepwarp.models.exact.calibration import Calibration
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.folds import Fold
from deepwarp.models.exact.posterior import DensePosterior, ExactModel

_DECISIVE = 2.0  # A log Bayes factor of this size tells two models apart.
_N_FOLDS = 4
_MAX_STEPS = 15  # With more, a hidden layer fits its own rows ever better and new ones worse.


class Trial(NamedTuple):
    start: Specification
    found: Specification
    log_evidence: float


def screen(
    problem: SelectionProblem, shallow: ExactFit, starts: Iterable[Specification]
) -> list[Trial]:
    """Optimise each start briefly, and keep those that are more probable than the shallow model.

    Their leave-one-out scores flatter them, so those decide only where the evidence does not.
    """
    baseline, trials = shallow.estimate.log_evidence(shallow.specification.prior), []
    for start in starts:
        with suppress(np.linalg.LinAlgError):  # A layer may fold noise-free rows onto one another.
            warm = start._replace(is_warm=True)
            estimate = map_estimate(problem, warm, *observations(problem, start)[1:])
            if estimate.log_evidence(start.prior) < baseline - _DECISIVE:
                continue
            warm = warm._replace(covariance=from_vector(start.covariance, estimate.theta))
            fit = fit_candidate(problem, warm)
            log_evidence = fit.estimate.log_evidence(start.prior)
            gains = improves(fit.scores, shallow.scores, problem.rows.weights)
            if log_evidence > baseline + (-_DECISIVE if gains else _DECISIVE):
                trials.append(Trial(start, fit.specification._replace(is_warm=True), log_evidence))
    return trials


def cross_fitted(problem: SelectionProblem, trial: Trial) -> Iterator[Specification]:
    """Yield models whose left-out rows are predicted by a layer that never saw them.

    A layer with a flow has many modes, so each fold's layer goes on to be a member.
    """
    try:
        covariances, folds = fit_folds(problem, trial.start)
    except np.linalg.LinAlgError:
        return
    kernel = trial.found.covariance.kernel
    assert isinstance(kernel, HiddenLayer)
    is_linear = all(unit.flow == "identity" for unit in kernel.units)
    for member, covariance in enumerate([trial.found.covariance] if is_linear else covariances):
        yield trial.found._replace(covariance=covariance, folds=folds, member=member)


def fit_folds(
    problem: SelectionProblem, start: Specification
) -> tuple[list[Covariance], tuple[Fold, ...]]:
    """Fit the model without each fold in turn, and predict that fold. Replicates stay together."""
    _, data, ep = observations(problem, start)
    group, covariances, folds = group_ids(data.x), [], []
    fold = np.random.default_rng(0).permutation(group.max() + 1)[group] % _N_FOLDS
    problem = problem._replace(max_steps=min(problem.max_steps, _MAX_STEPS))
    for held_out in (fold == k for k in np.unique(fold)):
        rows = np.flatnonzero(~held_out)
        estimate = map_estimate(problem.subset(rows), start, data.rows(rows), ep.rows(rows))
        covariances.append(from_vector(start.covariance, estimate.theta))
        fitted = covariances[-1], estimate.theta_root, Calibration.identity(0)
        seen = data.x[rows], estimate.y, estimate.noise, data.known_noise is None
        posterior = DensePosterior(ExactModel((), *fitted, *seen))
        at = posterior.predict(data.x[held_out])
        folds.append(Fold(np.flatnonzero(held_out), at.mean, posterior.covariance(at)))
    return covariances, tuple(folds)
