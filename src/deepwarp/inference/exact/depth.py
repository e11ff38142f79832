"""How deeper models are screened by their evidence, and fitted by folds for honest scores."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from deepwarp.arrays import Floats
from deepwarp.core.kernels import RBF, Radial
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
from deepwarp.inference.exact.layers import STARTS, Gradients
from deepwarp.inference.validation import improves
from deepwarp.models.exact.calibration import Calibration
from deepwarp.models.exact.folds import CrossValidation, Fold
from deepwarp.models.exact.posterior import DensePosterior, ExactModel

# Log Bayes factors of these sizes are positive and very strong evidence (Kass and Raftery 1995).
_POSITIVE, _VERY_STRONG = 2.0, 5.0
# These are the least effective dimension, and share of the variance that is not noise.
_MIN_DIMENSION, _MIN_REDUCIBLE_SHARE = 3.0, 0.1
_N_FOLDS = 4
_MIN_DISTINCT_ROWS = 12  # Fewer leave too little to fit a layer to, once a fold is held out.
_MAX_STEPS = 15  # With more, a hidden layer fits its own rows ever better and new ones worse.


class Trial(NamedTuple):
    shallow: ExactFit
    fit: ExactFit  # It is a deeper model, which has had only a few steps.

    @property
    def found(self) -> Specification:
        return self.fit.specification._replace(is_warm=True)


def probable_layers(problem: SelectionProblem, fits: Sequence[ExactFit]) -> list[Trial]:
    """Try each start from the shallow fits, of which the first is the best."""
    best, x = fits[0], fits[0].data.x
    if not isinstance(best.specification.covariance.kernel, Radial):
        return []
    if group_ids(best.inputs).max() + 1 < _MIN_DISTINCT_ROWS:
        return []

    def tried(shallow: ExactFit, at: Gradients, *names: str) -> list[Trial]:
        starts = (STARTS[name](at)._replace(layer=name) for name in names)
        return [trial for start in starts if (trial := screen(problem, shallow, start))]

    def leading(trials: list[Trial], count: int) -> list[Trial]:
        return sorted(trials, key=lambda trial: -support(problem, trial.fit))[:count]

    linear = tried(best, at := Gradients.of(best), "direction")
    linear += tried(best, at, "subspace") if linear and x.shape[1] > 2 else []
    if problem.is_probit:  # A probit link makes its own steps.
        return leading(linear, 1)
    # A robust fit mistakes a jump for outliers, so a unit with a flow starts from a plain one.
    plain = homoscedastic_fit(fits)
    at = at if plain is best else Gradients.of(plain)
    steps = tried(plain, at, "plane", "contour")
    steps += tried(plain, at, "staircase") if steps else []
    trials = leading(linear, 1) + leading(steps, 2) + tried(plain, at, "stretch")
    if problem.known_noise == 0 and not isinstance(plain.specification.covariance.kernel, RBF):
        trials += tried(plain, at, "smooth stretch")
    return leading(trials, len(trials))


def has_reducible_error(problem: SelectionProblem, fit: ExactFit) -> bool:
    """Whether a wide, doubly stochastic deep GP could gain enough to be worth its training.

    In few dimensions a row's neighbours already lie close, and noise cannot be predicted away.
    """
    reducible = np.mean(fit.estimate.loo_variance / fit.loo_total_variance)
    spreads = fit.scaled_inputs[:, : problem.rows.x.shape[1]].std(axis=0)
    is_wide = spreads.sum() ** 2 > _MIN_DIMENSION * np.sum(spreads**2)
    return bool(is_wide and reducible > _MIN_REDUCIBLE_SHARE)


def homoscedastic_fit(fits: Sequence[ExactFit]) -> ExactFit:
    """Return the first that gives no row a noise of its own."""
    return min(fits, key=lambda fit: fit.specification.has_row_noise)


def screen(problem: SelectionProblem, shallow: ExactFit, start: Specification) -> Trial | None:
    """Optimise briefly, and drop the model if even scores that flatter it do not keep it."""
    try:
        for _ in range(2):
            fit = fit_candidate(problem, start._replace(is_warm=True))
            if support(problem, fit) < support(problem, shallow) - _POSITIVE:
                return None
            start = fit.specification
    except np.linalg.LinAlgError:  # A layer may fold noise-free rows onto one another.
        return None
    return Trial(shallow, fit) if is_kept(problem, fit, shallow) else None


def support(problem: SelectionProblem, fit: ExactFit) -> float:
    """Return the log evidence or, since that of EP's sites is not the targets', the log score."""
    return fit.estimate.log_evidence(fit.specification.prior) if problem.is_gaussian else fit.score


def is_kept(problem: SelectionProblem, fit: ExactFit, shallow: ExactFit) -> bool:
    """Apply the rule of selection, unless the evidence is far stronger than a few rows' scores."""
    weights = problem.rows.weights
    # A layer can win the log score by a sharp peak where f is flat, while its errors grow.
    if problem.is_gaussian and improves(-_crps(shallow), -_crps(fit), weights):
        return False
    gains = improves(fit.scores, shallow.scores, weights)
    return gains or support(problem, fit) > support(problem, shallow) + _VERY_STRONG


def _crps(fit: ExactFit) -> Floats:
    """Return each row's leave-one-out CRPS, under the normal distribution of its warped target."""
    std = np.sqrt(fit.loo_total_variance)
    z = fit.estimate.loo_errors / std
    return std * (z * (2 * ndtr(z) - 1) + (np.sqrt(2) * np.exp(-0.5 * z**2) - 1) / np.sqrt(np.pi))


def cross_fitted(problem: SelectionProblem, trial: Trial) -> Iterator[Specification]:
    """Yield models whose left-out rows are predicted by a layer that never saw them.

    A layer with a flow has many modes, so each fold's layer goes on to be a member.
    """
    layer = trial.found.layer
    try:
        members, folds = fit_folds(problem, trial.shallow, layer)
    except np.linalg.LinAlgError:
        return
    for k, member in enumerate([trial.found] if layer in ("direction", "subspace") else members):
        yield member._replace(is_warm=True, folds=folds, layer=layer, member=k)


def fit_folds(
    problem: SelectionProblem, shallow: ExactFit, layer: str
) -> tuple[list[Specification], CrossValidation]:
    """Start and fit the layer without each fold in turn, and predict that fold."""
    _, data, ep = observations(problem, shallow.specification)
    group, members, folds = group_ids(data.x), [], []  # Replicates stay together.
    fold = np.random.default_rng(0).permutation(group.max() + 1)[group] % _N_FOLDS
    problem = problem._replace(max_steps=min(problem.max_steps, _MAX_STEPS))
    for held_out in (fold == k for k in range(_N_FOLDS)):
        start = STARTS[layer](Gradients.of(shallow, rows := np.flatnonzero(~held_out)))
        estimate = map_estimate(problem.subset(rows), start, data.rows(rows), ep.rows(rows))
        covariance = from_vector(start.covariance, estimate.theta)
        fitted = covariance, estimate.theta_root, Calibration.identity(0)
        seen = data.x[rows], estimate.y, estimate.noise
        model = ExactModel((), *fitted, *seen, learns_noise=data.known_noise is None)
        at = (posterior := DensePosterior(model)).predict(data.x[held_out])
        folds.append(Fold(np.flatnonzero(held_out), at.mean, posterior.covariance(at)))
        members.append(start._replace(covariance=covariance))
    return members, CrossValidation(tuple(folds), shallow.estimate.n_effective)
