"""The deep transformed GP as a scikit-learn classifier."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin

from deepwarp.arguments import Auto, is_auto, look_up, normalise_name
from deepwarp.arrays import Floats, Frame, Ints
from deepwarp.data.files.paths import PathLike
from deepwarp.data.observations import Observations
from deepwarp.data.streams import Chunk
from deepwarp.data.validation import (
    MAX_CLASSES,
    Labels,
    abridged,
    as_pandas,
    check_labels,
    check_sample_weight,
    require_target,
    unique_classes,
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
from deepwarp.estimators.roles import finds_roles
from deepwarp.inference.base import FitResult, Job
from deepwarp.inference.defaults import Task

# The classifier lacks these arguments of the regressor, and fixes their values.
_AUTO = "likelihood natural_gradients n_train_samples n_predict_samples output_flow target_warp"
_FIXED: dict[str, object] = dict.fromkeys([*_AUTO.split(), "exact_gp", "init"], "auto")
_FIXED |= {"anneal": True}


@dataclass(kw_only=True, eq=False, repr=False)
class DeepGPClassifier(ClassifierMixin, DeepGPEstimator):
    """A deep transformed Gaussian process for two classes or more, with calibrated probabilities.

    Parameters
    ----------
    last_layer : "gps" or "flows", default="gps"
        A GP for each class, or one GP with an input-dependent affine flow for each class.
    order : list of the classes or None, default="auto"
        The classes from the lowest to the highest. One GP then serves them all, through a
        cumulative link. "auto" takes the order of an ordered `category` dtype.
    monotone : dict by column, default=None
        "increasing" or "decreasing": how the second of two classes, or a higher one of an
        `order`, becomes more probable.
    groups, time, coordinates, effort, n_layers, width, n_inducing, kernel, flow, flow_type, \
    input_warp, n_members, max_iter, early_stopping, batch_size, learning_rate, precision, \
    missing_values, n_jobs, devices, checkpoint, random_state, verbose
        As in `DeepGPRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    lower_bound_, training_curve_, n_iter_, model_, members_, settings_, columns_, \
    variance_components_, n_features_in_, feature_names_in_, target_name_
        As in `DeepGPRegressor`.
    """

    _name_on_disk = "DeepGPClassifier"
    classes_: Labels = field(init=False)

    effort: str = "balanced"
    last_layer: str = "gps"
    n_layers: int | Auto = "auto"
    width: int | tuple[int, ...] | Auto = "auto"
    n_inducing: int | tuple[int, ...] | Auto = "auto"
    kernel: "KernelSpec | tuple[KernelSpec, ...]" = "auto"
    flow: "FlowSpec | tuple[FlowSpec, ...]" = "auto"
    flow_type: str = "auto"
    input_warp: InputWarp = "auto"
    groups: Groups = "auto"
    time: Column | None = "auto"
    coordinates: Coordinates = "auto"
    order: Sequence[object] | Auto | None = "auto"
    monotone: Monotone = None
    n_members: int | Auto = "auto"
    max_iter: int | Auto = "auto"
    early_stopping: bool = True
    batch_size: int | Auto = "auto"
    learning_rate: float | Auto = "auto"
    precision: str = "auto"
    missing_values: object = None
    n_jobs: int | None = None
    devices: Devices = None
    checkpoint: PathLike | None = None
    random_state: RandomState = None
    verbose: bool | Auto = "auto"

    def fit(self, X: Frame, y: Frame, sample_weight: Frame = None) -> Self:
        """Learn from rows `X` and their labels `y`. A row of weight 2 counts as two rows.

        `X` may be a memmap, or the path of a file whose columns `y` and `sample_weight` name.
        """
        return self._fit(Chunk(X, y, sample_weight))

    def predict_proba(self, X: Frame) -> Floats:
        """(rows, classes): the probability of each of `classes_`."""
        return np.concatenate([self._model.probabilities(rows) for rows in self._blocks(X)])

    def predict(self, X: Frame) -> Labels:
        """The most probable class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _targets(self, chunk: Chunk, n_rows: int, *, first: bool) -> Observations:
        require_target(self, chunk.y)
        require_target(self, labels := check_labels(chunk.y), n_rows)
        if first:
            self.classes_ = unique_classes(labels)
            self.target_name_ = None if isinstance(self.target_name_, tuple) else self.target_name_
        if (y := 1.0 * pd.Index(self.classes_).get_indexer(labels)[:, None]).min() < 0:
            raise ValueError(f"y has over {MAX_CLASSES} classes. Merge the rare ones.")
        return Observations(y[:, :0], y, check_sample_weight(chunk.weight, n_rows))

    def _counts(self, rows: Observations) -> Floats:
        return np.bincount(rows.y[:, 0].astype(int), rows.weights, len(self.classes_)).astype(float)

    def _scores(self, targets: Observations) -> Floats:
        """Return an indicator for each class, the most common first."""
        if np.count_nonzero(counts := self._counts(targets)) < 2:
            raise ValueError(
                f"y has only one class to learn from, {str(self.classes_[counts.argmax()])!r}. "
                "Give rows of at least two."
            )
        return (targets.y == np.argsort(-counts)).astype(np.float64)

    def _task(self, sample: Observations, y: Frame) -> tuple[Task, Mapping[str, object]]:
        shares_last_gp = look_up(str(self.last_layer), {"gps": False, "flows": True}, "last_layer")
        arguments, counts = _FIXED | self.get_params(deep=False), self._counts(sample)
        if shares_last_gp and is_auto(self.flow_type):
            arguments["flow_type"] = "dropout"
        elif shares_last_gp and self.flow_type == "fixed":
            raise ValueError("last_layer='flows' needs flows of the input. Leave flow_type out.")
        frequencies, ranks = (counts + 1) / counts.sum(), self._ranks(as_pandas(y))
        task = Task(class_frequencies=frequencies, shares_last_gp=shares_last_gp, ranks=ranks)
        return task, arguments

    def _ranks(self, y: Frame) -> Ints | None:
        """Return each class's place in the order, if there is one."""
        order = self.order
        if is_auto(order):
            dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) else getattr(y, "dtype", None)
            is_ordered = getattr(dtype, "ordered", False) and len(self.classes_) > 2
            is_used = is_ordered and finds_roles(self.get_params())
            order = getattr(dtype, "categories", None) if is_used else None
        if order is None:
            return None
        is_list = isinstance(order, Iterable) and not isinstance(order, str | set | Mapping)
        listed = (
            [normalise_name(str(label)).removesuffix(".0") for label in order] if is_list else []
        )
        known = [normalise_name(str(label)).removesuffix(".0") for label in self.classes_]
        if len(set(listed)) < len(listed) or not set(known) <= set(listed):
            raise ValueError(
                f"order must list each of the classes {abridged(self.classes_)} once, from the "
                f"lowest to the highest; got {order!r}."
            )
        return np.argsort(np.argsort([listed.index(label) for label in known]))

    def _finish(self, job: Job, result: FitResult) -> None:
        self.settings_ = {k: v for k, v in result.settings.items() if k not in _FIXED}
        task, self.settings_["order"] = job.configuration.task, None
        if task.ranks is not None and "order" in task.roles:
            self.settings_["order"] = self.classes_[np.argsort(task.ranks)].tolist()
