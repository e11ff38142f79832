"""The deep transformed GP as a scikit-learn regressor."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from deepwarp.arguments import Auto, Seed, as_count, as_flag, as_generator, is_auto
from deepwarp.arrays import Floats, Frame
from deepwarp.data.censoring import combined_sides, concordance, event_warnings, split_targets
from deepwarp.data.columns.roles import Roles
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.tables import Table
from deepwarp.data.observations import Observations
from deepwarp.data.streams import Chunk, Stream
from deepwarp.data.validation import (
    Bounds,
    as_pandas,
    as_sentinels,
    check_bounds,
    check_sample_weight,
    in_seconds,
    target_observations,
)
from deepwarp.estimators.base import Devices, RandomState
from deepwarp.estimators.deep_gp import (
    Column,
    Coordinates,
    DeepGPEstimator,
    FlowSpec,
    Groups,
    InputWarp,
    KernelSpec,
    Monotone,
)
from deepwarp.estimators.supervised import Regressor
from deepwarp.estimators.trained import encode_rows, fitted_of, output_names, target_names
from deepwarp.exceptions import warn
from deepwarp.inference.base import FitResult, Job
from deepwarp.inference.defaults import PAPER, Task
from deepwarp.inference.diagnostics import warn_of_misfit, warn_of_rising_bound
from deepwarp.inference.preparation import WarmStart
from deepwarp.predictive.distribution import PredictiveDistribution
from deepwarp.predictive.functions import Drawn, Functions, as_function_count, covariance
from deepwarp.runtime import limits, memory

if TYPE_CHECKING:
    from deepwarp.core.likelihoods import Likelihood

Value = TypeVar("Value")
ByOutput: TypeAlias = Value | Mapping[str, Value] | Mapping[int, Value]

_JOINT_DRAWS = 1024


@dataclass(kw_only=True, eq=False, repr=False)
class DeepGPRegressor(Regressor, DeepGPEstimator):
    """A deep transformed Gaussian process: regression with a full predictive distribution.

    It starts with exact GPs, which on long tables use a nearest-neighbour (Vecchia) approximation.
    It adds hidden layers if their errors call for them, or if an argument asks for them.

    Give it raw units: it scales the inputs and the target itself, and takes categories, dates and
    missing cells. What "auto" chooses may improve between releases. A tuple gives one entry a
    layer, and None turns a thing off. With several outputs, `target_warp`, `likelihood`, `noise`
    and `target_bounds` also take a dict by an output's name or position.

    Parameters
    ----------
    effort : "fast", "balanced" or "best", default="balanced"
        Trades time for quality, through what "auto" chooses. "best" always tries hidden layers.
    n_layers : int, default="auto"
        GP layers. 1 is a sparse GP, or a transformed GP if there is an `output_flow`.
    width : int or tuple, default="auto"
        Outputs of each hidden layer.
    n_inducing : int or tuple, default="auto"
        Inducing points of each layer.
    kernel : str, Kernel or tuple, default="auto"
        "rbf", "matern12", "matern32", "matern52", "rational_quadratic", "linear", "periodic",
        a sum or product such as "rbf*periodic+linear", or an object from `deepwarp.kernels`,
        whose `columns` may be names. It serves the exact GPs or, if you ask for one, a deep GP.
    flow : str, Flow, None or tuple, default="auto"
        The flow after each hidden layer: "affine", "arcsinh", "sinh_arcsinh", "steptanh",
        "boxcox", "inverse_boxcox", "softplus", "exp", "spline", a chain such as
        "sinh_arcsinh+affine", or an object from `deepwarp.flows`.
    flow_type : "fixed", "input", "bayesian" or "dropout", default="auto"
        Where the parameters of `flow` and `output_flow` come from: constants, or a network of
        the input with a point estimate, a Gaussian posterior or Monte Carlo dropout.
    input_warp : "log", "rank", None or a dict by column, default="auto"
        A flow on the columns of numbers. With "auto", exact GPs try both, and none. In a dict, a
        number is the period at which a column wraps around, such as 360 for a direction.
    output_flow : str, Flow or None, default="auto"
        The flow after the last layer. "softplus" makes the function positive.
    target_warp : str, Flow or None, default="auto"
        A learned warp of the target, such as "log", "boxcox" or "sinh_arcsinh". With "auto",
        exact GPs try powers and logs.
    likelihood : str or an object from `deepwarp.likelihoods`, default="auto"
        The noise: "gaussian", "student_t", "heteroscedastic" or "heteroscedastic_student_t".
        For counts, "poisson" or "negative_binomial".
    noise : float or array of shape (rows,), default="auto"
        The noise's standard deviation in the target's units, if it is known. With 0, the mean
        passes through every row, as suits a deterministic simulator.
    target_bounds : (low, high), default=None
        The least and the most that a target can be, with None for an open end.
    groups : column, list of up to three, or None, default="auto"
        The ids of subjects, batches or sites, by name or position. Each group gets its own level
        and curve about the common one. "auto" finds ids in a table, and says so in a warning.
    time : column or None, default="auto"
        The dates or numbers along which you will forecast. They get a trend, a level and seasons,
        and models are judged by how they predict later rows. "auto" takes a column of dates.
    coordinates : two columns or None, default="auto"
        The place of each row, east and then north. It gets random fields at several scales, and
        models are judged by how they fill holes. "auto" goes by names such as lon and lat.
    exposure : column, default=None
        The time, area or number at risk, to which the mean of a count is proportional.
    monotone : dict by column, default=None
        "increasing" or "decreasing", for up to six columns. The mean and every drawn function
        keep that order.
    n_members : int, default="auto"
        Deep GPs to fit from different starts, and average. 0 gives the shallow model: exact GPs
        with no hidden layer and no trees.
    exact_gp : bool or "neighbours", default="auto"
        Whether exact GPs join the ensemble. True conditions each row on all others, and
        "neighbours" on its nearest. "auto" chooses by the rows, and fits none if you ask for a
        deep GP with other layers, kernels or flows than "auto" would give.
    init : "shallow" or "dsvi", default="auto"
        A deep GP's starting values. With "shallow", the hidden layers begin by changing little.
        "dsvi" gives those of the code of Salimbeni and Deisenroth (2017), for reproductions.
    natural_gradients : bool, default="auto"
        Whether q(u) follows its natural gradient. Otherwise Adam trains it too.
    max_iter : int, default="auto"
        The most gradient steps. "auto" allows at least one epoch.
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
    precision : "auto" or "float64", default="auto"
        "auto" trains the large products in float32 while that is safe. Prediction is float64.
    missing_values : list, default=None
        Numbers or words that mark a missing cell, such as [-999]. NaN, None and "NA" always do.
    warm_start : bool, default=False
        Whether `fit` goes on from the fitted model, in fewer steps. It needs old and new rows.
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
        Without a deep GP, the log evidence of the first exact one.
    training_curve_ : ndarray of shape (n_iter_,)
        Each step's estimate of the ELBO, in the same units.
    n_iter_ : int
        Steps taken.
    precision_ : "mixed" or "float64"
        The precision that training ended in.
    model_ : deepwarp.nn.DeepGP
        The fitted deep GP, in scaled units; of several, the first. So are the figures above.
        A model of exact GPs alone has none, and raises AttributeError.
    settings_ : dict
        What each "auto" stood for, beside the arguments that were given.
    members_ : DataFrame
        Each model in the ensemble, with its kernel, its left-out score and its weight.
    weights_ : dict
        The shares of the "deep" GPs and of the "exact" ones in a prediction. An exact GP with a
        hidden layer counts as deep.
    variance_components_ : DataFrame
        With groups, how much the target varies between them and within them.
    columns_ : dict
        How each input column was read.
    n_features_in_, feature_names_in_
        As in scikit-learn.
    target_name_ : str, tuple or None
        The name of `y` or of its columns, if it had any.
    """

    _name_on_disk = "DeepGPRegressor"
    settings_: dict[str, object] | None = field(init=False)

    effort: str = "balanced"
    n_layers: int | Auto = "auto"
    width: int | tuple[int, ...] | Auto = "auto"
    n_inducing: int | tuple[int, ...] | Auto = "auto"
    kernel: "KernelSpec | tuple[KernelSpec, ...]" = "auto"
    flow: "FlowSpec | tuple[FlowSpec, ...]" = "auto"
    flow_type: str = "auto"
    input_warp: InputWarp = "auto"
    output_flow: FlowSpec = "auto"
    target_warp: "ByOutput[FlowSpec]" = "auto"
    likelihood: "ByOutput[str | Likelihood]" = "auto"
    noise: ByOutput[ArrayLike] = "auto"
    target_bounds: ByOutput[Bounds | None] = None
    groups: Groups = "auto"
    time: Column | None = "auto"
    coordinates: Coordinates = "auto"
    exposure: Column | None = None
    monotone: Monotone = None
    n_members: int | Auto = "auto"
    exact_gp: bool | Literal["neighbours"] | Auto = "auto"
    init: str = "auto"
    natural_gradients: bool | Auto = "auto"
    max_iter: int | Auto = "auto"
    early_stopping: bool = True
    anneal: bool = True
    batch_size: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    n_train_samples: int | Auto = "auto"
    n_predict_samples: int | Auto = "auto"
    precision: str = "auto"
    missing_values: object = None
    warm_start: bool = False
    n_jobs: int | None = None
    devices: Devices = None
    checkpoint: PathLike | None = None
    random_state: RandomState = None
    verbose: bool | Auto = "auto"

    @classmethod
    def from_paper(cls, **arguments: Any) -> Self:
        """The protocol of the 2023 paper. Keywords override it; `flow=None` is its DGP."""
        return cls(**{**PAPER, **arguments})

    def fit(
        self,
        X: Frame,
        y: Frame,
        sample_weight: Frame = None,
        *,
        noise: Frame = None,
        censored: Frame = None,
    ) -> Self:
        """Learn from rows `X` and their targets `y`. A fit that fails changes nothing.

        `y` may have a column for each of several outputs, with NaN where one was not measured.
        A row of `sample_weight` 2 counts as two rows. `noise` stands for the argument of that name
        where it has a value for each row, so that cross-validation can split it. `X` may be a
        memmap, or the path of a file whose columns the others name. Neither has to fit in memory.

        `censored` is True or 1 where the truth lies above `y`, as when follow-up ended before the
        event, and -1 where it lies below. Cells of `y` such as "<0.15" say the same.
        """
        if noise is not None and not is_auto(self.noise):
            raise ValueError("noise is given both to the estimator and to fit. Leave one out.")
        noise = self.noise if noise is None else noise
        return self._fit(Chunk(X, y, sample_weight, noise, censored=censored))

    def _targets(self, chunk: Chunk, n_rows: int, *, first: bool) -> Observations:
        target, sides = split_targets(chunk.y, as_sentinels(self.missing_values))
        y = self._validate_target(target, n_rows, first=first)
        sides = combined_sides(chunk.censored, sides, y)
        if first and sides is not None and not (np.isfinite(y) & (sides == 0)).any(axis=0).all():
            raise ValueError("Every target is censored. Give some rows whose value is known.")
        if y.shape[1] == 1 and isinstance(self.target_name_, tuple):  # y is a frame of one column.
            self.target_name_ = self.target_name_[0]
        names = output_names(self, y.shape[1])
        noise = self.noise if chunk.noise is None else chunk.noise
        bounds = check_bounds(self.target_bounds, names)
        return target_observations(y, names, chunk.weight, noise, bounds, sides)

    def _is_censored(self, targets: Observations) -> bool:
        bounds = check_bounds(self.target_bounds, output_names(self, targets.y.shape[1]))
        low, high = np.array(bounds or [(None, None)], np.float64).T
        return bool(np.any(targets.sides != 1.0 * (targets.y == high) - (targets.y == low)))

    def _roles(
        self, table: Table | Floats, targets: Observations, stream: Stream
    ) -> tuple[Table | Floats, Roles]:
        if isinstance(table, Table) and stream.sample.censored is None and not targets.sides.any():
            for message in event_warnings(table, target_names(self), targets.y):
                warn(message)
        return super()._roles(table, targets, stream)

    def _task(self, sample: Observations, y: Frame) -> tuple[Task, Mapping[str, object]]:
        return Task(tuple(output_names(self, sample.y.shape[1]))), self.get_params(deep=False)

    def _earlier(self) -> WarmStart | None:
        warm = as_flag(self.warm_start, "warm_start") and hasattr(self, "_model")
        return WarmStart(self._model, self.settings_ or {}) if warm else None

    def _finish(self, job: Job, result: FitResult) -> None:
        self.settings_ = result.settings
        self.precision_ = "mixed" if result.training.mixed_precision else "float64"
        if not job.dataset.is_constant:  # A constant target has had its own warning.
            warn_of_misfit(result.dataset, result.posterior, result.has_biased_mean)
            warn_of_rising_bound(job, result.training.curve)

    @property
    def weights_(self) -> dict[str, float]:
        leaves = fitted_of(self).leaves
        weights = [leaf.member.weight for leaf in leaves]
        is_deep = [leaf.is_deep or leaf.gp.describe()["n_layers"] != 1 for leaf in leaves]
        deep = float(np.average(is_deep, weights=weights))
        return {"deep": deep, "exact": 1.0 - deep}

    def score(
        self, X: Frame, y: Frame, sample_weight: Frame = None, *, censored: Frame = None
    ) -> float:
        """R^2 or, if any target is censored, the concordance index, for which chance gives 0.5."""
        target, sides = split_targets(in_seconds(as_pandas(y)), as_sentinels(self.missing_values))
        if sides is None and censored is None:
            return float(super().score(X, target, sample_weight))
        mean = np.asarray(self.predict(X))
        mean, values = (np.asarray(a, np.float64).reshape(len(mean), -1) for a in (mean, target))
        sides, weight = (
            combined_sides(censored, sides, values),
            check_sample_weight(sample_weight, len(mean)),
        )
        assert sides is not None
        weight = np.ones(len(mean)) if weight is None else weight
        by_output = zip(mean.T, values.T, np.transpose(sides), strict=True)
        return float(np.mean([concordance(*output, weight) for output in by_output]))

    def loo_dist(self) -> PredictiveDistribution:
        """Each training row's distribution, predicted without the rows that have its inputs.

        It is slightly optimistic, since the hyperparameters and weights have seen every row.
        """
        return fitted_of(self).loo_distribution()

    def predict(
        self, X: Frame, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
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
        distribution = self.predict_dist(X, noise=noise)
        n_rows, n_outputs = len(distribution), self._model.units.n_outputs
        need = memory.Requirement(
            8 * n_rows * n_outputs * (n_rows + 4 * _JOINT_DRAWS), "Give fewer rows"
        )
        memory.require([need], what=f"The covariance of {n_rows} rows needs")
        draws = self.sample_functions(_JOINT_DRAWS, random_state=0)(X)
        return distribution.mean(), covariance(draws, distribution.model_var(), distribution.var())

    def sample_functions(self, n_samples: int = 1, random_state: Seed = None) -> Functions:
        """Whole functions, drawn through every layer and flow, to be called with any rows."""
        count = as_count(n_samples, "n_samples", limits.FUNCTIONS)
        drawn = Drawn(fitted_of(self), count, as_generator(random_state))
        return Functions(drawn, partial(encode_rows, copy.copy(self)))

    def sample_y(self, X: Frame, n_samples: int = 1, random_state: Seed = 0) -> Floats:
        """(rows, n_samples) new observations, joint over the rows and with noise."""
        rows, rng = encode_rows(self, X), as_generator(random_state)
        count = as_function_count(n_samples, "n_samples", self._model, len(rows.values))
        return Drawn(self._model, count, rng).at(rows, noise=rng)

    def predict_gradient(self, X: Frame) -> Floats:
        """(rows, inputs): the slope of the mean along each input, by central differences.

        It is by the day for a date, and 0 for a category or a missing cell. Several outputs add a
        last axis.
        """
        return fitted_of(self).slopes(encode_rows(self, X))
