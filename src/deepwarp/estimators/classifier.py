"""The deep transformed GP as a scikit-learn classifier."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_random_state, column_or_1d

from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.named import as_flow
from deepwarp.core.kernels import Kernel
from deepwarp.core.names import look_up
from deepwarp.core.quadrature import Floats
from deepwarp.dsvi.model import DeepGP
from deepwarp.dsvi.problem import Extras
from deepwarp.estimators.arguments import is_auto
from deepwarp.estimators.committee import Committee
from deepwarp.estimators.efforts import Task
from deepwarp.estimators.encoding import Rows
from deepwarp.estimators.frames import as_pandas, taken
from deepwarp.estimators.inputs import require_target
from deepwarp.estimators.members import Data, fit_members
from deepwarp.estimators.scaling import Scaling
from deepwarp.estimators.settings import Settings, settle
from deepwarp.estimators.supervised import Supervised, row_count
from deepwarp.estimators.targets import checked_weights

Auto = Literal["auto"]
FlowSpec = str | Flow | None

MOST_CLASSES = 200
_PIECE = 1024
_SPAN, _MOST_STRETCH = 4.0, 8.0  # a column's range in scaled units, unless that shrinks it more


class DeepGPClassifier(ClassifierMixin, Supervised):
    """A deep transformed Gaussian process for two classes or more, with calibrated probabilities.

    Parameters
    ----------
    last_layer : {"gps", "flows"}, default="gps"
        A GP for each class, or one GP with an input-dependent affine flow for each class.
    effort, n_layers, width, n_inducing, kernel, flow, flow_type, n_members, max_iter, \
    early_stopping, batch_size, learning_rate, precision, missing_values, random_state, verbose
        As in `DeepGPRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    lower_bound_, training_curve_, n_iter_, model_, settings_, columns_, n_features_in_, \
    feature_names_in_, target_name_
        As in `DeepGPRegressor`.
    """

    _posterior: Committee

    def __init__(
        self,
        *,
        effort: str = "balanced",
        last_layer: str = "gps",
        n_layers: int | Auto = "auto",
        width: int | tuple[int, ...] | Auto = "auto",
        n_inducing: int | tuple[int, ...] | Auto = "auto",
        kernel: str | Kernel | tuple[str | Kernel, ...] = "auto",
        flow: FlowSpec | tuple[FlowSpec, ...] = "auto",
        flow_type: str = "auto",
        n_members: int | Auto = "auto",
        max_iter: int | Auto = "auto",
        early_stopping: bool = True,
        batch_size: int | Auto = "auto",
        learning_rate: float | Auto = "auto",
        precision: str = "auto",
        missing_values: Any = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | Auto = "auto",
    ) -> None:
        self.effort = effort
        self.last_layer = last_layer
        self.n_layers = n_layers
        self.width = width
        self.n_inducing = n_inducing
        self.kernel = kernel
        self.flow = flow
        self.flow_type = flow_type
        self.n_members = n_members
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.precision = precision
        self.missing_values = missing_values
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows `X` and their labels `y`. A row of weight 2 counts as two rows."""
        return self._fitted(X, y, sample_weight)

    def _prepare(self, inputs: Any, target: Any, weights: Any = None) -> tuple[Settings, Data]:
        """Every check that comes before training."""
        table, labels = taken(self, inputs), as_pandas(target)
        weight = checked_weights(weights, row_count(table))
        self.classes_, y = _classes(self, labels, row_count(table))
        counts = np.bincount(y, weight, len(self.classes_))
        if np.count_nonzero(counts) < 2:
            raise ValueError(
                f"y has only one class to learn from, {str(self.classes_[counts.argmax()])!r}. "
                "Give rows of at least two."
            )
        x = self._learn_encoding(
            table, labels, 1.0 * y, np.eye(len(counts))[y][:, np.argsort(-counts)]
        )
        by_flows = look_up(str(self.last_layer), {"gps": False, "flows": True}, "last_layer")
        arguments: dict[str, Any] = dict.fromkeys(
            ("natural_gradients", "n_train_samples", "n_predict_samples"), "auto"
        )
        arguments |= {
            "output_flow": None,
            "target_warp": None,
            "likelihood": "auto",
            "exact_gp": False,
        }
        arguments |= self.get_params(deep=False) | {"anneal": True}
        if by_flows and is_auto(self.flow_type):
            arguments["flow_type"] = "dropout"
        elif by_flows and self.flow_type == "fixed":
            raise ValueError("last_layer='flows' needs flows of the input. Leave flow_type out.")
        n_logits = 1 if by_flows or len(counts) == 2 else len(counts)
        kept = np.flatnonzero(np.ones(len(y)) if weight is None else weight)
        settings = settle(
            arguments, len(kept), x.shape[1], Task(n_logits, (counts + 1) / counts.sum())
        )
        if by_flows:
            plan = settings.architecture
            settings = settings._replace(
                architecture=plan._replace(flows=(*plan.flows[:-1], as_flow("affine")))
            )
        return settings, Data(x, 1.0 * y, Extras(weight)).rows(kept)

    def _fit(self, *given: Any) -> None:
        settings, data = self._prepare(*given)
        centre, scale = self._encoding.scaling(data.x)
        # In a column that is nearly always the same, the rare other values must not lie far out.
        reach = np.clip(np.ptp(data.x, axis=0) / scale / _SPAN, 1, _MOST_STRETCH)
        scaling = Scaling(centre, scale * reach)
        seed = int(check_random_state(self.random_state).randint(2**31))
        data = data._replace(x=scaling.apply(data.x))
        members, (_, curve, value) = fit_members(settings, data, seed, self.verbose, [])
        models, draws, _ = zip(*members, strict=True)
        self._posterior = Committee(models, draws, scaling)
        self.settings_ = {name: v for name, v in settings.chosen.items() if name in vars(self)}
        self.lower_bound_, self.training_curve_ = data.total * value, data.total * curve
        self.n_iter_ = len(curve)

    @property
    def model_(self) -> DeepGP:
        check_is_fitted(self)
        return self._posterior.models[0]

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes): the probability of each of `classes_`."""
        return self._probabilities(self._rows(X))

    def predict(self, X: Any) -> Any:
        """The most probable class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _probabilities(self, rows: Rows) -> Floats:
        found = []
        for start in range(0, len(rows.values), _PIECE):
            stacked, fills, _ = self._encoding.filled(
                Rows(*(a[start : start + _PIECE] for a in rows))
            )
            found.append(self._posterior.probabilities(stacked)[fills].mean(axis=1))
        if np.isnan(whole := np.concatenate(found)).any():
            raise FloatingPointError(
                "The prediction overflowed. Check that the inputs are in the units of training."
            )
        return np.maximum(whole, 1e-15)  # no class is ever ruled out


def _classes(estimator: Any, labels: Any, n_rows: int) -> tuple[Any, Any]:
    require_target(estimator, labels)
    labels = column_or_1d(np.asarray(labels), warn=True)
    require_target(estimator, labels, n_rows)
    if (gaps := pd.isna(labels)).any():
        raise ValueError(
            f"y contains NaN at row {gaps.argmax()} (counted from 0). Drop rows without a label."
        )
    check_classification_targets(labels)
    classes, y = np.unique(labels, return_inverse=True)
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, and the limit is {MOST_CLASSES}. Merge the rare ones "
            "or, if it is a quantity, use DeepGPRegressor."
        )
    return classes, y
