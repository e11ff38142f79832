"""The deep transformed GP as a scikit-learn regressor."""

import copy
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from deepwarp.arrays import Floats
from deepwarp.core.arguments import as_count, as_flag, as_generator
from deepwarp.core.flows.base import Flow
from deepwarp.core.kernels import Kernel
from deepwarp.core.likelihoods import Likelihood
from deepwarp.data.columns.encoding import Rows
from deepwarp.data.columns.kinds import Dated, Numeric
from deepwarp.data.files.paths import PathLike
from deepwarp.data.frames import as_pandas, taken
from deepwarp.data.scaling import is_constant
from deepwarp.data.streams import Part, Stream, placing
from deepwarp.data.targets import (
    Targets,
    check_repeats,
    checked_bounds,
    checked_noise,
    checked_weights,
)
from deepwarp.estimators.running import begin, digest_for, harness_of
from deepwarp.estimators.supervised import Regressor, row_count
from deepwarp.inference.diagnostics import warn_of_doubts, warn_of_missed_mean, warn_of_unused_rows
from deepwarp.inference.plan import Job, Plan, fit_posterior
from deepwarp.inference.spec import PAPER, same_model, settle
from deepwarp.inference.tails import Fences
from deepwarp.models.dsvi.exact import ExactPosterior
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.models.dsvi.problem import precision
from deepwarp.persistence.checkpoints import Digest, checksum
from deepwarp.predictive.functions import Functions, covariance
from deepwarp.predictive.posterior import Posterior
from deepwarp.runtime import memory

_JOINT_DRAWS = 1024
_STEP = 1e-3  # of an input's spread

Auto = Literal["auto"]
FlowSpec = str | Flow | None


class DeepGPRegressor(Regressor):
    """A deep transformed Gaussian process: regression with a full predictive distribution.

    Give it raw units: it scales the inputs and the target itself, and takes categories,
    dates and missing cells. What "auto" chooses may
    improve between releases. A tuple gives one entry a layer, and None turns a thing off.

    Parameters
    ----------
    effort : {"fast", "balanced", "best"}, default="balanced"
        Trades time for quality, through what "auto" chooses.
    n_layers : int, default="auto"
        GP layers. 1 is a sparse GP, or a transformed GP if there is an `output_flow`.
    width : int or tuple, default="auto"
        Outputs of each hidden layer.
    n_inducing : int or tuple, default="auto"
        Inducing points of each layer.
    kernel : str, Kernel or tuple, default="auto"
        "rbf", "matern12", "matern32", "matern52", "rational_quadratic", "linear", "periodic",
        a sum or product such as "rbf*periodic+linear", or an object from `deepwarp.kernels`.
    flow : str, Flow, None or tuple, default="auto"
        The flow after each hidden layer: "affine", "arcsinh", "sinh_arcsinh", "steptanh",
        "boxcox", "inverse_boxcox", "softplus", "exp", "spline", a chain such as
        "sinh_arcsinh+affine", or an object from `deepwarp.flows`.
    flow_type : {"fixed", "input", "bayesian", "dropout"}, default="auto"
        Where the parameters of `flow` and `output_flow` come from: constants, or a network of
        the input with a point estimate, a Gaussian posterior or Monte Carlo dropout.
    output_flow : str, Flow or None, default="auto"
        The flow after the last layer. "softplus" makes the function positive.
    target_warp : str, Flow or None, default="auto"
        A learned warp of the target, such as "log", "boxcox" or "sinh_arcsinh".
    likelihood : str or an object from `deepwarp.likelihoods`, default="auto"
        The noise: "gaussian", "student_t", "heteroscedastic" or "heteroscedastic_student_t".
        For counts, "poisson" or "negative_binomial".
    noise : float or array of shape (rows,), default="auto"
        The noise's standard deviation in the target's units, if it is known. With 0, the mean
        passes through every row, as suits a deterministic simulator.
    target_bounds : (low, high), default=None
        The least and the most that a target can be, with None for an open end.
    n_members : int, default="auto"
        Deep GPs to fit from different starts, and blend.
    exact_gp : bool, default="auto"
        Whether to blend in an exact one-layer GP, by as much as the data favour it. "auto" does so
        up to 2,048 rows, unless you have set the layers, kernel or flows yourself.
    natural_gradients : bool, default="auto"
        Whether q(u) follows its natural gradient. Otherwise Adam trains it too.
    max_iter : int, default="auto"
        The most gradient steps. "auto" gives every row its turn.
    early_stopping : bool, default=True
        Whether to stop sooner once the ELBO levels off. No rows are held out for it.
    anneal : bool, default=True
        Whether the learning rate falls to zero over the last third of the steps.
    batch_size : int, default="auto"
        Rows a step.
    learning_rate : float, default="auto"
        Adam's step size.
    n_train_samples : int, default="auto"
        Paths through the hidden layers for each row of a step.
    n_predict_samples : int, default="auto"
        Components of the predictive mixture.
    precision : {"auto", "float64"}, default="auto"
        "auto" trains the large products in float32 while that is safe. Prediction is float64.
    missing_values : list, default=None
        Numbers or words that mark a missing cell, such as [-999]. NaN, None and "NA" always do.
    warm_start : bool, default=False
        Whether `fit` goes on from the fitted model, in fewer steps. Give it old and new rows.
    n_jobs : int, default=None
        How many members to fit at a time, through joblib. -1 takes every core.
    devices : int, "all" or None, default=None
        JAX devices to split the rows between. Processes that were launched together join in.
    checkpoint : path, default=None
        A folder that keeps the progress. The same fit goes on from there, to the same model.
    random_state : int, RandomState or None, default=None
        An integer makes the fit repeat.
    verbose : bool, default="auto"
        Whether to show a progress bar. "auto" shows it on a terminal and in a notebook.

    Attributes
    ----------
    lower_bound_ : float
        The ELBO of the training data, in the target's units, estimated at the final parameters.
    training_curve_ : ndarray of shape (n_iter_,)
        Each step's estimate of the ELBO, in the same units.
    n_iter_ : int
        Steps taken.
    precision_ : {"mixed", "float64"}
        The precision that training ended in.
    model_ : deepwarp.nn.DeepGP
        The fitted deep GP, in scaled units; of several, the first. So are the figures above.
    settings_ : dict
        What each "auto" stood for, beside the arguments that were given.
    weights_ : dict
        The shares of the "deep" GPs and of the "exact" one in a prediction.
    columns_ : dict
        How each input column was read.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    target_name_ : str, tuple or None
        The name of `y` or of its columns, if it had any.
    """

    _name_on_disk = "DeepGPRegressor"
    _posterior: Posterior
    settings_: dict[str, Any] | None

    def __init__(
        self,
        *,
        effort: str = "balanced",
        n_layers: int | Auto = "auto",
        width: int | tuple[int, ...] | Auto = "auto",
        n_inducing: int | tuple[int, ...] | Auto = "auto",
        kernel: str | Kernel | tuple[str | Kernel, ...] = "auto",
        flow: FlowSpec | tuple[FlowSpec, ...] = "auto",
        flow_type: str = "auto",
        output_flow: FlowSpec = "auto",
        target_warp: FlowSpec = "auto",
        likelihood: str | Likelihood = "auto",
        noise: Any = "auto",
        target_bounds: tuple[float | None, float | None] | None = None,
        n_members: int | Auto = "auto",
        exact_gp: bool | Auto = "auto",
        natural_gradients: bool | Auto = "auto",
        max_iter: int | Auto = "auto",
        early_stopping: bool = True,
        anneal: bool = True,
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        n_train_samples: int | Auto = "auto",
        n_predict_samples: int | Auto = "auto",
        precision: str = "auto",
        missing_values: Any = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        devices: int | Literal["all"] | None = None,
        checkpoint: PathLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | Auto = "auto",
    ) -> None:
        self.effort = effort
        self.n_layers = n_layers
        self.width = width
        self.n_inducing = n_inducing
        self.kernel = kernel
        self.flow = flow
        self.flow_type = flow_type
        self.output_flow = output_flow
        self.target_warp = target_warp
        self.likelihood = likelihood
        self.noise = noise
        self.target_bounds = target_bounds
        self.n_members = n_members
        self.exact_gp = exact_gp
        self.natural_gradients = natural_gradients
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.anneal = anneal
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.n_train_samples = n_train_samples
        self.n_predict_samples = n_predict_samples
        self.precision = precision
        self.missing_values = missing_values
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.devices = devices
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_paper(cls, **arguments: Any) -> Self:
        """The protocol of the 2023 paper. Keywords override it; `flow=None` is its DGP."""
        return cls(**(PAPER | arguments))

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows `X` and their targets `y`. A fit that fails changes nothing.

        `y` may have a column for each of several outputs, with NaN where one was not measured.
        A row of `sample_weight` 2 counts as two rows. `X` may be a memmap, or the path of a file
        whose columns `y` and `sample_weight` name. Neither has to fit in memory.
        """
        return self._fitted(X, y, sample_weight)

    def _prepare(self, inputs: Any, target: Any = None, weights: Any = None) -> Job:
        harness = harness_of(self)
        stream, digest = self._stream(inputs, target, weights), digest_for(harness)
        with placing(stream.sample.place):
            plan = self._plan(stream, digest).with_noise()
        if stream.rest is None:
            feed, densities = plan.feed()
        else:
            shared = harness.at_a_time(plan.settings.n_members) > 1
            rest = self._rest(stream.rest(), plan, digest)
            feed, densities = plan.spooled(rest, stream.n_rows, shared=shared)
        if digest is not None and plan.earlier:
            digest.parts["the model that it goes on from"] = checksum(plan.earlier)
        return Job(plan, feed, densities, harness, begin(self, harness, digest))

    def _checked_targets(self, part: Part, n_rows: int, *, whole: bool) -> Targets:
        y = self._targets(as_pandas(part.y), n_rows, whole=whole)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        weight = checked_weights(part.weight, n_rows, whole=whole)
        std = checked_noise(self.noise if part.noise is None else part.noise, n_rows)
        return Targets(y, weight, std, checked_bounds(self.target_bounds, y))

    def _rest(
        self, parts: Iterator[Part], plan: Plan, digest: Digest | None
    ) -> Iterator[tuple[Floats, Targets]]:
        for part in parts:
            with placing(part.place):
                y, weight, std, _ = targets = self._checked_targets(part, len(part.y), whole=False)
                targets.check_under(plan.settings.architecture, plan.y_scaling)
                x = self._take_in(part.x, y, digest, weights=weight, noise=std)
            x, targets = targets.weighty(x)
            yield targets.within(x, plan.fences)

    def _plan(self, stream: Stream, digest: Digest | None) -> Plan:
        warm = as_flag(self.warm_start, "warm_start") and hasattr(self, "_posterior")
        before = self._encoding if warm else None
        table, target = taken(self, stream.sample.x), as_pandas(stream.sample.y)
        targets = self._checked_targets(stream.sample, row_count(table), whole=True)
        y, weight, std, _ = targets
        x = self._learn_encoding(table, target, y, y, digest, before, weights=weight, noise=std)
        check_repeats(x, targets)
        x, targets = targets.weighty(x)
        n_rows = len(x) if stream.rest is None else stream.n_rows
        arguments, task = self.get_params(deep=False), targets.task()
        settled = partial(settle, arguments, n_rows, x.shape[1], task)
        settings = settled()
        fences = Fences.of_slips(targets.y) if settings.noise_is_open else None
        x, targets = targets.within(x, fences)
        scalings = self._encoding.scaling(x), targets.scaling(settings.architecture)
        plan = Plan(settings, x, targets, *scalings, [], fences)
        if before is None:
            return plan
        settings = settled(warm=True, noise_found=(self.settings_ or {}).get("likelihood"))
        same = before.labels() == self._encoding.labels() and same_model(self.settings_, settings)
        if same and (found := plan.warm(settings, self._posterior)):
            return found
        warnings.warn(
            "warm_start has started afresh, since the columns, their scale or the model's shape "
            "have changed.",
            stacklevel=6,
        )
        return plan

    def _train(self, job: Job) -> None:
        job, self._posterior, (model, curve, value), missed = fit_posterior(job)
        (settings, *_), feed, densities, *_ = job
        jacobian = densities @ np.log(np.ravel(job.plan.y_scaling.scale))
        self.lower_bound_ = float(feed.total * value - jacobian)
        self.training_curve_ = feed.total * curve - jacobian
        self.settings_, self.n_iter_ = settings.chosen, len(curve)
        self.precision_ = "mixed" if precision(model) == np.float32 else "float64"
        if not is_constant(job.plan.targets.y).all():  # which has had its own warning
            warn_of_doubts(self._posterior, feed.sample.x, feed.sample.y, curve, settings)
        if missed:
            warn_of_missed_mean()
        warn_of_unused_rows(settings, feed.n_rows)

    @property
    def model_(self) -> DeepGP:
        check_is_fitted(self)
        return self._posterior.model

    @property
    def weights_(self) -> dict[str, float]:
        check_is_fitted(self)
        exact = sum(m.weight for m in self._posterior.others if isinstance(m.model, ExactPosterior))
        return {"deep": 1.0 - exact, "exact": float(exact)}

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> Floats | tuple[Floats, Floats]:
        """The predictive mean, and on request its standard deviation or the rows' covariance.

        They are those of new observations; with `noise=False`, those of the function itself. The
        covariance has exact variances, and correlations from 1,024 drawn functions.
        """
        if not return_cov:
            return super().predict(X, return_std, noise=noise)
        if return_std:
            raise ValueError(
                "Ask for return_std or for return_cov, whose diagonal is the variance."
            )
        own = self.predict_dist(X, noise=noise)
        cells = len(own) * np.size(self._posterior.y_scaling.scale)
        need = memory.Need(8 * cells * (len(own) + 4 * _JOINT_DRAWS), "Give fewer rows")
        memory.require([need], what=f"The covariance of {len(own)} rows needs")
        draws = self.sample_functions(_JOINT_DRAWS, random_state=0)(X)
        return own.mean(), covariance(draws, own.model_var(), own.var())

    def sample_functions(self, n_samples: int = 1, random_state: Any = None) -> Functions:
        """Whole functions, drawn through every layer and flow, to be called with any rows."""
        check_is_fitted(self)
        count, rng = as_count(n_samples, "n_samples"), as_generator(random_state)
        return Functions(self._posterior, self._encoding, copy.copy(self)._rows, count, rng)

    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = 0) -> Floats:
        """(rows, n_samples) new observations, joint over the rows and with noise."""
        rows, rng = self._rows(X), as_generator(random_state)
        return self.sample_functions(n_samples, rng)._at(rows, noise=rng)

    def predict_gradient(self, X: Any) -> Floats:
        """(rows, inputs): the slope of the mean along each input, by central differences.

        It is by the day for a date, and 0 for a category or a missing cell. Several outputs add a
        last axis.
        """
        (values, unseen), encoding = self._rows(X), self._encoding
        outputs = np.shape(self._posterior.y_scaling.scale)
        found, start = np.zeros((*values.shape, *outputs)), 0
        for j, (column, labels) in enumerate(zip(encoding.columns, encoding.labels(), strict=True)):
            if isinstance(column, Numeric | Dated):
                step = (
                    _STEP * self._posterior.x_scaling.scale[start] * (np.arange(len(values.T)) == j)
                )
                step = np.minimum(step, _STEP) if isinstance(column, Dated) else step
                up, down = (
                    self._distribution(Rows(values + s, unseen), noise=True).mean()
                    for s in (step, -step)
                )
                found[:, j] = (up - down) / (2 * step[j])
            start += len(labels)
        return found
