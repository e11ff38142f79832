"""The deep transformed GP as a scikit-learn regressor."""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, check_random_state

from deepwarp.core.flows.base import Flow
from deepwarp.core.kernels import Kernel
from deepwarp.core.likelihoods import Heteroscedastic, Likelihood, StudentT, parts
from deepwarp.core.quadrature import Floats, even_normals
from deepwarp.dsvi.model import DeepGP
from deepwarp.dsvi.predict import fixed_draws
from deepwarp.dsvi.problem import precision, with_precision
from deepwarp.estimators.doubts import warn_of_doubts
from deepwarp.estimators.inputs import target_scaling
from deepwarp.estimators.members import alongside, fit_deep, fit_exact, weighed
from deepwarp.estimators.posterior import Member, Posterior
from deepwarp.estimators.scaling import Scaling
from deepwarp.estimators.settings import PAPER, Settings, settle
from deepwarp.estimators.supervised import Regressor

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
    n_members : int, default="auto"
        Deep GPs to fit from different starts, and blend.
    exact_gp : bool, default="auto"
        Whether to blend in an exact one-layer GP, by as much as the data favour it. "auto" does so
        up to 2,048 rows, unless you have set the layers, kernel or flows yourself.
    natural_gradients : bool, default="auto"
        Whether q(u) follows its natural gradient. Otherwise Adam trains it too.
    max_iter : int, default="auto"
        The most gradient steps.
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
    target_name_ : str or None
        The name of `y`, if it had one.
    """

    _posterior: Posterior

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
        self.random_state = random_state
        self.verbose = verbose

    @classmethod
    def from_paper(cls, **arguments: Any) -> Self:
        """The protocol of the 2023 paper. Keywords override it; `flow=None` is its DGP."""
        return cls(**(PAPER | arguments))

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Learn from rows `X` and their targets `y`. A fit that fails changes nothing."""
        return self._fitted(X, y)

    def _prepare(self, inputs: Any, target: Any) -> tuple[Floats, Floats, Settings, Scaling]:
        """Every check that comes before training."""
        x, y = self._training_data(inputs, target, outputs=False)
        settings = settle(self.get_params(deep=False), *x.shape)
        plan = settings.architecture
        robust = isinstance(parts(plan.likelihood)[0], StudentT)
        return x, y, settings, target_scaling(y, plan.flows[-1], plan.target_warp, robust=robust)

    def _fit(self, inputs: Any, target: Any) -> None:
        x, y, settings, y_scaling = self._prepare(inputs, target)
        plan, x_scaling = settings.architecture, self._encoding.scaling(x)
        seed = int(check_random_state(self.random_state).randint(2**31))
        x, y = x_scaling.apply(x), y_scaling.apply(y)
        n_paths, rounds = settings.n_predict_samples, settings.exact_iterations
        job = partial(fit_exact, plan.likelihood, x, y, seed, rounds)
        with alongside(job if rounds else lambda tick: None) as exact:
            seeds = range(seed, seed + settings.n_members)
            outcomes = [fit_deep(settings, x, y, own, self.verbose) for own in seeds]
            members = [
                Member(with_precision(model, np.float64), fixed_draws(model, n_paths, own), 1.0)
                for (model, *_), own in zip(outcomes, seeds, strict=True)
            ]
            members += [Member(exact(), None, 1.0)] if rounds else []
        noise_draws = None
        if isinstance(plan.likelihood, Heteroscedastic):
            rng = np.random.default_rng([seed, 5])
            noise_draws = rng.permutation(even_normals(n_paths, 1, rng)[:, 0])
        first, *others = weighed(members, noise_draws)
        assert isinstance(first.model, DeepGP) and first.draws is not None
        self._posterior = Posterior(
            first.model, first.draws, x_scaling, y_scaling, tuple(others), noise_draws
        )
        self.settings_ = settings.chosen
        model, curve, value = outcomes[0]
        log_scale = float(np.log(y_scaling.scale))
        self.lower_bound_ = len(x) * (value - log_scale)
        self.training_curve_ = len(x) * (curve - log_scale)
        self.n_iter_ = len(curve)
        self.precision_ = "mixed" if precision(model) == np.float32 else "float64"
        warn_of_doubts(self._posterior, x, y, curve, settings)

    @property
    def model_(self) -> DeepGP:
        check_is_fitted(self)
        return self._posterior.model

    @property
    def weights_(self) -> dict[str, float]:
        check_is_fitted(self)
        exact = sum(m.weight for m in self._posterior.others if not isinstance(m.model, DeepGP))
        return {"deep": 1.0 - exact, "exact": float(exact)}
