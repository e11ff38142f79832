"""One exact GP: its specification, and how it is fitted, calibrated and scored."""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from deepwarp.arrays import Floats, Ints, Mask
from deepwarp.core.flows.inputs import InputFlow, warp_features, warp_inputs
from deepwarp.core.flows.monotone import Increasing
from deepwarp.core.flows.targets import CutPoints, PowerWarp, Standardised, warped
from deepwarp.core.intervals import Intervals
from deepwarp.core.kernels import (
    RBF,
    ARDKernel,
    HiddenLayer,
    Kernel,
)
from deepwarp.core.likelihoods import Heteroscedastic, Likelihood, StudentT
from deepwarp.core.likelihoods.base import unwrapped
from deepwarp.core.marginals.mixture import LatentMoments
from deepwarp.core.parameters import Positive, from_vector, to_vector
from deepwarp.data.dataset import group_ids
from deepwarp.data.observations import Observations
from deepwarp.inference.base import Axes, BlockedMoments, InputLayout
from deepwarp.inference.configuration import OutputSpec
from deepwarp.inference.exact import blocked as blocking
from deepwarp.inference.exact.default_kernel import GENERAL, Variances, initial_covariance
from deepwarp.inference.exact.groups import with_variance_uncertainty
from deepwarp.inference.exact.processes import hidden_inputs, with_processes
from deepwarp.inference.targets import MAX_OUTLIER_SHARE, TREND_MARGIN, WARP_MARGIN, is_mean_biased
from deepwarp.inference.validation import log_scores
from deepwarp.models.exact import calibration as calibrating
from deepwarp.models.exact.calibration import Calibration, Outliers, RangePrior, Residuals
from deepwarp.models.exact.covariance import Covariance
from deepwarp.models.exact.ep import ExpectationPropagation
from deepwarp.models.exact.folds import CrossValidation
from deepwarp.models.exact.optimisation import MapEstimate, optimise
from deepwarp.models.exact.posterior import ExactModel, WeightPosterior
from deepwarp.models.exact.priors import HierarchicalPrior
from deepwarp.models.exact.solver import DenseSolver, TrainingSet
from deepwarp.models.neighbours.posterior import N_NEIGHBOURS, N_NEIGHBOURS_ON_A_MAP
from deepwarp.models.neighbours.solver import optimise_by_neighbours
from deepwarp.predictive.warped import WarpedGP
from deepwarp.training.context import CheckpointStore

# Leave-one-out errors are optimistic, since the hyperparameters saw every row. The log variance
# grows by this much for each effective hyperparameter per row.
_OPTIMISM = 1.5
_OUTLYING = 4.0  # An outlier lies this many robust standard deviations from its prediction.
SIGNIFICANCE_LEVEL = 0.01
_WARM_STEPS = 6  # This limits the steps of a fit that starts near its optimum.
_MAX_TARGET = 1e3  # Scaled targets are clipped here, so that an outlier costs no precision.


class SelectionProblem(NamedTuple):
    """The rows of one output, and all else that its candidates share."""

    rows: Observations
    loo_fraction: Floats  # This fraction of a row's weight is removed when it is left out.
    output: OutputSpec
    layout: InputLayout
    kernel: Kernel | None  # The user may have given one.
    known_noise: float  # This is the noise variance of a new row, or NaN if it is learned.
    scaled_zero: float  # This is the user's 0, after the target's scaling.
    max_steps: int
    max_dense_rows: int
    may_deepen: bool = False
    is_bounded: bool = False
    warps: tuple[PowerWarp, ...] = ()  # If there are any, the target must have one of these.
    variances: Variances = GENERAL
    store: CheckpointStore | None = None
    on_step: Callable[[], object] = lambda: None

    @property
    def uses_vecchia(self) -> bool:
        return len(self.loo_fraction) > self.max_dense_rows

    @property
    def likelihood(self) -> Likelihood:
        return unwrapped(self.output.likelihood)

    @property
    def y(self) -> Floats:
        """The targets, with outliers clipped unless a given warp or a link draws them in."""
        is_transformed = self.output.warp is not None or self.likelihood.is_discrete
        return (
            self.rows.y[:, 0]
            if is_transformed
            else self.rows.y[:, 0].clip(-_MAX_TARGET, _MAX_TARGET)
        )

    @property
    def is_gaussian(self) -> bool:
        """Whether no target needs expectation propagation."""
        return bool(self.likelihood.is_gaussian_at(self.rows.intervals).all())

    @property
    def is_probit(self) -> bool:
        """Whether each row only says on which side of 0 it lies."""
        return not (self.rows.intervals.is_point.any() or self.y.any()) and self.known_noise > 0

    def subset(self, rows: Ints) -> "SelectionProblem":
        return self._replace(rows=self.rows.rows(rows), loo_fraction=self.loo_fraction[rows])

    def intervals(self, warp: Increasing | None) -> Intervals:
        sides, margin = self.rows.sides[:, 0], self.rows.rounding
        if margin is None:
            return Intervals.censored(warped(warp, self.y), sides)
        lower, upper = (
            Intervals.censored(warped(warp, self.y + m), sides) for m in (-margin, margin)
        )
        return Intervals(lower.lower, upper.upper)

    def needs_constant_spread(self, warp: Increasing | None) -> bool:
        """Whether a spread that varied could turn the mean of a monotone function the wrong way."""
        is_curved = warp is not None or self.is_bounded or self.likelihood.is_discrete
        return (
            bool(self.layout.monotone) and (is_curved or self.is_probit) and not self.is_noise_free
        )

    @property
    def is_noise_free(self) -> bool:
        return self.known_noise == 0 and not self.likelihood.is_discrete


class Specification(NamedTuple):
    """A model, and where the optimisation of its hyperparameters starts."""

    flows: tuple[InputFlow, ...]
    warp: Increasing | None
    covariance: Covariance
    prior: HierarchicalPrior
    is_warm: bool = False  # If so, the start is near the optimum.
    outlier_variance: Floats | float = 0.0  # It is added to each row's noise.
    noise_factor: Floats | float = 1.0
    # If it is given, the leave-one-out moments come from it, and not from the fit itself.
    folds: CrossValidation | None = None
    is_deeper: bool = False  # If so, it comes from the stage of depth.
    layer: str = ""  # This names the start of its hidden layer.
    member: int = 0  # Each fold's layer may be a model of its own.
    axes: Axes = Axes()

    @property
    def has_row_noise(self) -> bool:
        """Whether some rows have more noise than others."""
        return bool(np.ndim(self.outlier_variance) or np.ndim(self.noise_factor))

    @property
    def structure(self) -> tuple[object, ...]:
        """Specifications that share this differ only in where they start."""
        weighting = np.ndim(self.outlier_variance), np.ndim(self.noise_factor)
        kernel = type(self.covariance.kernel), self.layer, self.member
        return *map(id, self.flows), self.warp, kernel, weighting, self.axes

    def rows(self, index: Ints) -> "Specification":
        outlier_variance, noise_factor = (
            value[index] if isinstance(value, np.ndarray) else value
            for value in (self.outlier_variance, self.noise_factor)
        )
        return self._replace(outlier_variance=outlier_variance, noise_factor=noise_factor)

    def with_smoother_kernel(self, kind: type[ARDKernel]) -> "Specification":
        """Put a kernel of this kind in the place of a Matern one."""

        def as_kind(covariance: Covariance) -> Covariance:
            fields = {k: v for k, v in vars(covariance.kernel).items() if k != "rough"}
            # An RBF is smooth enough to stand for the nonlinear main effects too.
            basis = (b.replace(continuous=()) if kind is RBF else b for b in covariance.basis)
            return covariance.replace(kernel=kind().replace(**fields), basis=tuple(basis))

        kernel = self.covariance.kernel
        assert isinstance(kernel, ARDKernel) and kernel.lengthscale is not None
        if kind is RBF:  # A Matern kernel mimics it by a large variance and long lengthscales.
            shorter = kernel.lengthscale.value * np.exp(-0.5 - max(kernel.variance.log, 0) / 6)
            kernel = kernel.replace(lengthscale=Positive(shorter), variance=Positive(1.0))
        return self._replace(
            covariance=as_kind(self.covariance.replace(kernel=kernel)),
            prior=HierarchicalPrior(as_kind(self.prior.centre)),
        )

    def homoscedastic(self) -> "Specification":
        return self._replace(outlier_variance=0.0, noise_factor=1.0)


class ExactFit(NamedTuple):
    specification: Specification  # Its covariance is the one that was found.
    data: TrainingSet
    estimate: MapEstimate
    gp: WarpedGP
    loo_moments: LatentMoments
    scores: Floats  # This is each row's log density when it is left out, alone and in any blocks.
    blocked: tuple[BlockedMoments, ...] = ()

    @property
    def score(self) -> float:
        return float(self.scores @ self.data.weight)

    @property
    def inputs(self) -> Floats:
        """The rows as the kernel sees them, without ids or exposure."""
        return self.specification.covariance.inputs(self.data.x)

    @property
    def scaled_inputs(self) -> Floats:
        return self.specification.covariance.scaled(self.data.x)

    @property
    def loo_total_variance(self) -> Floats:
        """The predictive variance of a new observation at each row, before calibration."""
        return self.estimate.loo_variance + self.data.noise(self.specification.covariance)


def initial_specification(
    problem: SelectionProblem, flows: tuple[InputFlow, ...], warp: Increasing | None, axes: Axes
) -> Specification:
    """Start at the prior's mean."""
    features, x = warp_features(flows, problem.layout.features), warp_inputs(flows, problem.rows.x)
    hidden = hidden_inputs(features, axes) if problem.kernel is None else []
    covariance = initial_covariance(problem.kernel, features, x, problem.variances, hidden)
    if problem.kernel is None:
        covariance = with_processes(covariance, features, axes)
    return Specification(flows, warp, covariance, HierarchicalPrior(covariance), axes=axes)


def observations(
    problem: SelectionProblem, start: Specification
) -> tuple[Standardised, TrainingSet, ExpectationPropagation]:
    """Return the rows as this model sees them: warped, standardised and weighted."""
    likelihood, rows, warp = problem.likelihood, problem.rows, start.warp
    offset = start.covariance.offset(x := warp_inputs(start.flows, rows.x))
    centre, scale = likelihood.latent_scaling(warped(warp, problem.y), rows.weights, offset)
    target = Standardised(warp, centre, scale)
    ep = ExpectationPropagation(likelihood, problem.intervals(warp), centre, scale, offset)
    data = TrainingSet(
        x,
        target(problem.y),
        rows.weights,
        problem.loo_fraction,
        known_noise=None if rows.std is None else (rows.std[:, 0] / target.scale) ** 2,
        extra_noise=start.outlier_variance,
        noise_factor=start.noise_factor,
    )
    return target, data, ep


def fit_candidate(problem: SelectionProblem, start: Specification) -> ExactFit:
    likelihood, rows, warp = problem.likelihood, problem.rows, start.warp
    target, data, ep = observations(problem, start)
    known = data.known_noise
    estimate = map_estimate(problem, start, data, ep)
    if (folds := start.folds) is not None:
        mean, variance = folds.leave_one_out(estimate.y, estimate.noise, data.loo_fraction)
        estimate = estimate._replace(
            loo_mean=mean, loo_variance=variance, n_effective=folds.n_effective
        )
    covariance = from_vector(start.covariance, estimate.theta)
    total_variance = estimate.loo_variance + data.noise(covariance)
    if problem.is_probit:
        estimate = _temperature_scaled(estimate, total_variance, rows)

    is_outlier, outliers = np.zeros(len(data.y), bool), None
    if np.any(start.outlier_variance):
        is_outlier, outliers = _outlier_component(data, estimate.loo_mean, total_variance)
    calibration, factor = _calibrate(
        problem, start._replace(covariance=covariance), data, estimate, ep, is_outlier
    )
    new_noise = (
        covariance.noise_variance if known is None else problem.known_noise / target.scale**2
    )
    if isinstance(warp, CutPoints):
        mean, std = (
            target.centre + target.scale * estimate.loo_mean,
            target.scale * np.sqrt(total_variance),
        )
        cuts = calibrating.cut_points(
            np.array(warp.values), problem.y.astype(int), mean, std, data.weight
        )
        target = target._replace(warp=CutPoints.of(cuts))
    range_prior = None
    # The range prior limits extrapolation under a log link or a fitted warp, not a user's warp.
    if likelihood.is_discrete or isinstance(warp, PowerWarp):
        factors = factor * (calibration.scales @ calibration.weights)
        variances = (estimate.loo_variance + new_noise) * factors
        range_prior = RangePrior.of(estimate.loo_mean, variances, estimate.y)
        if likelihood.is_discrete:
            ceiling = estimate.posterior_mean.max() + np.log1p(WARP_MARGIN) / target.scale
            range_prior = range_prior._replace(ceiling=float(ceiling))
        if start.axes.time is not None:
            range_prior = range_prior.widened(TREND_MARGIN)
    if outliers is not None and range_prior is not None:
        outliers = outliers._replace(variance=min(outliers.variance, range_prior.max_variance))

    model = ExactModel(
        start.flows,
        covariance if problem.uses_vecchia else with_variance_uncertainty(covariance, data.x),
        estimate.theta_root,
        calibration,
        rows.x,
        estimate.y,
        estimate.noise,
        learns_noise=known is None,
        vecchia=_weight_posterior(estimate, covariance),
    )
    gp = WarpedGP(model, target, float(new_noise), likelihood, range_prior, outliers)
    loo_moments = LatentMoments.of_rows(estimate.loo_mean, estimate.loo_variance, factor)
    loo_moments = loo_moments._replace(offset=covariance.offset_moments(data.x))
    found = start._replace(covariance=covariance, is_warm=False)
    fit = ExactFit(found, data, estimate, gp, loo_moments, log_scores(gp, loo_moments, rows))
    return _validated_by_blocks(problem, fit) if start.axes.has_any else fit


def _validated_by_blocks(problem: SelectionProblem, fit: ExactFit) -> ExactFit:
    features, x = warp_features(fit.specification.flows, problem.layout.features), fit.data.x
    if not (found := blocking.blocked_predictions(fit.gp, fit.estimate, features, x)):
        return fit
    gp = blocking.calibrated(fit.gp, fit.estimate, x, found)
    blocked = tuple(BlockedMoments(rows, gp.moments_at(x[rows], *f)) for rows, *f in found)
    scores = blocking.blended_scores(gp, fit.scores, blocked, problem.rows)
    return fit._replace(gp=gp, scores=scores, blocked=blocked)


def are_outlying(z2: Floats) -> Mask:
    """Judge squared standard scores against their median, which is 0.455 for a normal."""
    return z2 > _OUTLYING**2 * np.median(z2) / 0.455


def map_estimate(
    problem: SelectionProblem,
    start: Specification,
    data: TrainingSet,
    sites: ExpectationPropagation,
) -> MapEstimate:
    """Optimise, unless a checkpoint holds the result. It is stored under a hash of its inputs."""
    steps = min(problem.max_steps, _WARM_STEPS) if start.is_warm else problem.max_steps
    ep = None if problem.is_gaussian else sites
    data, name = data if ep is None else ep.initialise(data), ""
    if problem.store is not None:
        theta = to_vector(start.covariance)
        targets = problem.rows.intervals
        inputs = *data, *targets, theta, *start.prior.minorant(theta), steps, problem.uses_vecchia
        digest = hashlib.sha256(repr(start.covariance).encode())
        for part in inputs:
            digest.update(b"" if part is None else np.asarray(part).tobytes())
        if stored := problem.store.read(name := f"exact-{digest.hexdigest()[:16]}"):
            return MapEstimate(**stored)
    prior, on_step = start.prior, problem.on_step
    if problem.uses_vecchia:
        estimate = optimise_by_neighbours(start.covariance, data, prior, steps, ep, on_step)
    else:
        estimate = optimise(DenseSolver(start.covariance, data), prior, steps, ep, on_step)
    if problem.store is not None:
        problem.store.write(name, {k: v for k, v in estimate._asdict().items() if v is not None})
    return estimate


def _weight_posterior(estimate: MapEstimate, covariance: Covariance) -> WeightPosterior | None:
    inducing, mean, root = estimate.inducing, estimate.beta_mean, estimate.beta_root
    if inducing is None or mean is None or root is None:
        return None
    return WeightPosterior(
        inducing, mean, root, N_NEIGHBOURS_ON_A_MAP if covariance.fields else N_NEIGHBOURS
    )


def _temperature_scaled(estimate: MapEstimate, variance: Floats, rows: Observations) -> MapEstimate:
    margins = rows.sides[:, 0] * estimate.loo_mean / np.sqrt(variance)
    factor = calibrating.inverse_temperature(margins, rows.weights)
    means = {name: getattr(estimate, name) for name in ("y", "alpha", "loo_mean", "beta_mean")}
    return estimate._replace(**{k: factor * v for k, v in means.items() if v is not None})


def _outlier_component(
    data: TrainingSet, mean: Floats, variance: Floats
) -> tuple[Mask, Outliers | None]:
    """Model a robust fit's outliers, if they move the mean or are too many to be mistakes."""
    is_outlier = are_outlying((errors := data.y - mean) ** 2 / variance)
    is_one_sided = is_outlier.any() and is_mean_biased(data.y, mean, data.weight)
    if not (is_one_sided or is_outlier.sum() > max(MAX_OUTLIER_SHARE * len(is_outlier), 2)):
        return np.zeros_like(is_outlier), None
    # A constant outlier probability is wrong if an input or the mean predicts the outliers, so
    # test each by rank correlation, with a Bonferroni correction.
    ranks = rankdata(np.column_stack([data.x, mean]), axis=0)
    ranks = (ranks - ranks.mean(axis=0)) / (ranks.std(axis=0) + 1e-300)
    z = (is_outlier - is_outlier.mean()) @ ranks / (is_outlier.std() * np.sqrt(len(is_outlier)))
    if np.abs(z).max() > -ndtri(SIGNIFICANCE_LEVEL / 2 / len(z)):
        return np.zeros_like(is_outlier), None
    found = Outliers.of(errors, data.weight, is_outlier)
    # Symmetric outliers get the mean 0, and keep their second moment.
    symmetric = Outliers(found.share, 0.0, found.variance + found.mean**2)
    return is_outlier, found if is_one_sided else symmetric


def _calibrate(
    problem: SelectionProblem,
    found: Specification,
    data: TrainingSet,
    estimate: MapEstimate,
    ep: ExpectationPropagation,
    is_outlier: Mask,
) -> tuple[Calibration, Floats]:
    """Calibrate the variance on the inliers, and return each row's leave-one-out factor too."""
    likelihood, is_point = problem.output.likelihood, ep.targets.is_point
    covariance, has_groups = found.covariance, bool(found.covariance.effects)
    has_residuals = likelihood.learns_noise or (
        is_point.any() and problem.max_steps > 0 and not has_groups
    )
    if likelihood.is_discrete or problem.rows.rounding is not None or not has_residuals:
        return Calibration.identity(data.x.shape[1]), np.ones(len(data.y))
    mean, variance, noise = estimate.loo_mean, estimate.loo_variance, data.noise(covariance)
    squares, weight = (data.y - mean) ** 2, data.weight * ~is_outlier
    if not is_point.all():  # The error of a censored row is replaced by its expected square.
        tilted_mean, tilted_variance = ep.tilted_moments(mean, variance + noise)
        squares = np.where(is_point, squares, (tilted_mean - mean) ** 2 + tilted_variance)
    if likelihood.learns_noise:
        parts = (noise, variance) if has_groups else (variance + noise, 0 * noise)
        residuals = Residuals(squares, *parts, weight, data.loo_fraction)
        if problem.needs_constant_spread(found.warp):
            likelihood = unwrapped(likelihood)
    else:  # Under a known noise, it is the variance of f that may vary and have heavy tails.
        residuals = Residuals(squares, variance, noise, weight, data.loo_fraction)
        # A hidden layer has its own account of where f is rough.
        is_deep = isinstance(covariance.kernel, HiddenLayer)
        likelihood = StudentT() if is_deep else Heteroscedastic(StudentT())
    # Replicates share their average leave-one-out mean, since each one's own leaks its target.
    group = group_ids(data.x)
    mean = (np.bincount(group, data.weight * mean) / np.bincount(group, data.weight))[group]
    inputs, scaled = covariance.inputs(data.x), covariance.scaled(data.x)
    calibration, factor = calibrating.calibrate(inputs, scaled, mean, residuals, likelihood)
    if problem.known_noise == 0 and likelihood.is_heteroscedastic:
        # Predictions with a variance below `loo_variance` are widened. It is a high quantile of
        # the leave-one-out variances, capped in case some rows are nearly duplicates.
        small, large = np.quantile(variance, [0.2, 0.8])
        calibration = calibration._replace(loo_variance=float(min(large, 100 * small)))
    optimism = np.exp(_OPTIMISM * min(estimate.n_effective / data.weight.sum(), 1))
    return calibration._replace(scales=calibration.scales * optimism), factor
