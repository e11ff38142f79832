"""The deep transformed GP as a scikit-learn classifier."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from deepwarp.arrays import Floats
from deepwarp.core.arguments import is_auto
from deepwarp.core.flows.base import Flow
from deepwarp.core.flows.named import as_flow
from deepwarp.core.kernels import Kernel
from deepwarp.core.names import look_up
from deepwarp.data.checks import RowError, require_target
from deepwarp.data.columns.encoding import Rows
from deepwarp.data.copies import independence
from deepwarp.data.dataset import Feed
from deepwarp.data.files.paths import PathLike
from deepwarp.data.frames import as_pandas, taken
from deepwarp.data.scaling import Scaling
from deepwarp.data.streams import Part, Stream, placing
from deepwarp.data.targets import checked_weights
from deepwarp.estimators.running import begin, digest_for, harness_of
from deepwarp.estimators.supervised import Supervised, row_count
from deepwarp.inference.diagnostics import warn_of_unused_rows
from deepwarp.inference.dsvi import fit_members
from deepwarp.inference.efforts import Task
from deepwarp.inference.spec import Settings, settle
from deepwarp.models.dsvi.model import DeepGP
from deepwarp.models.dsvi.problem import Data, Extras
from deepwarp.persistence.checkpoints import Digest
from deepwarp.predictive.committee import Committee
from deepwarp.runtime.threads import in_threads
from deepwarp.training.harness import Harness

Auto = Literal["auto"]
FlowSpec = str | Flow | None

MOST_CLASSES = 200
_PIECE = 1024
_SPAN, _MOST_STRETCH = 4.0, 8.0  # a column's range in scaled units, unless that shrinks it more


class _Job(NamedTuple):
    settings: Settings
    feed: Feed
    scaling: Scaling
    harness: Harness
    seed: int


class DeepGPClassifier(ClassifierMixin, Supervised):
    """A deep transformed Gaussian process for two classes or more, with calibrated probabilities.

    Parameters
    ----------
    last_layer : {"gps", "flows"}, default="gps"
        A GP for each class, or one GP with an input-dependent affine flow for each class.
    effort, n_layers, width, n_inducing, kernel, flow, flow_type, n_members, max_iter, \
    early_stopping, batch_size, learning_rate, precision, missing_values, n_jobs, devices, \
    checkpoint, random_state, verbose
        As in `DeepGPRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The labels, in the order of the columns of `predict_proba`.
    lower_bound_, training_curve_, n_iter_, model_, settings_, columns_, n_features_in_, \
    feature_names_in_, target_name_
        As in `DeepGPRegressor`.
    """

    _name_on_disk = "DeepGPClassifier"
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
        n_jobs: int | None = None,
        devices: int | Literal["all"] | None = None,
        checkpoint: PathLike | None = None,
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
        self.n_jobs = n_jobs
        self.devices = devices
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from rows `X` and their labels `y`. A row of weight 2 counts as two rows.

        `X` may be a memmap, or the path of a file whose columns `y` and `sample_weight` name.
        """
        return self._fitted(X, y, sample_weight)

    def _prepare(self, inputs: Any, target: Any = None, weights: Any = None) -> _Job:
        harness = harness_of(self)
        stream, digest = self._stream(inputs, target, weights), digest_for(harness)
        with placing(stream.sample.place):
            settings, data = self._plan(stream, digest)
        centre, scale = self._encoding.scaling(data.x)
        # In a column that is nearly always the same, the rare other values must not lie far out.
        reach = np.clip(np.ptp(data.x, axis=0) / scale / _SPAN, 1, _MOST_STRETCH)
        scaling = Scaling(centre, scale * reach)
        data = data._replace(x=scaling.apply(data.x))
        if stream.rest is None:
            # Every row is discounted alike, since a rare class may be copied on purpose.
            weight = data.extras.weight
            share = np.average(independence(data.x, data.y, weight), weights=weight)
            feed = Feed.counted(data, float(share))
        else:
            rest = self._rest(stream.rest(), scaling, digest)
            shared = harness.at_a_time(settings.n_members) > 1
            feed = Feed.spooled(data, rest, stream.n_rows, shared=shared)
        return _Job(settings, feed, scaling, harness, begin(self, harness, digest))

    def _rest(
        self, parts: Iterator[Part], scaling: Scaling, digest: Digest | None
    ) -> Iterator[Data]:
        for part in parts:
            with placing(part.place):
                labels = _labels(self, part.y, len(part.y))
                y = 1.0 * pd.Index(self.classes_).get_indexer(labels)
                if (y < 0).any():
                    raise ValueError(f"y has over {MOST_CLASSES} classes. Merge the rare ones.")
                weight = checked_weights(part.weight, len(y), whole=False)
                x = scaling.apply(self._take_in(part.x, y, digest, weights=weight))
            yield Data(x, y, Extras(weight)).rows(slice(None) if weight is None else weight > 0)

    def _plan(self, stream: Stream, digest: Digest | None) -> tuple[Settings, Data]:
        table, labels = taken(self, stream.sample.x), as_pandas(stream.sample.y)
        weight = checked_weights(stream.sample.weight, row_count(table))
        self.classes_, y = _classes(self, labels, row_count(table))
        counts = np.bincount(y, weight, len(self.classes_))
        if np.count_nonzero(counts) < 2:
            raise ValueError(
                f"y has only one class to learn from, {str(self.classes_[counts.argmax()])!r}. "
                "Give rows of at least two."
            )
        x = self._learn_encoding(
            table,
            labels,
            1.0 * y,
            np.eye(len(counts))[y][:, np.argsort(-counts)],
            digest,
            weights=weight,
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
        n_rows = len(kept) if stream.rest is None else stream.n_rows
        settings = settle(
            arguments, n_rows, x.shape[1], Task(n_logits, (counts + 1) / counts.sum(), by_flows)
        )
        if by_flows:
            plan = settings.architecture
            settings = settings._replace(
                architecture=plan._replace(flows=(*plan.flows[:-1], as_flow("affine")))
            )
        return settings, Data(x, 1.0 * y, Extras(weight)).rows(kept)

    def _train(self, job: _Job) -> None:
        settings, feed, scaling, harness, seed = job
        members, (_, curve, value) = fit_members(settings, feed, seed, harness, [])
        models, draws, _ = zip(*members, strict=True)
        self._posterior = Committee(models, draws, scaling)
        self.settings_ = {name: v for name, v in settings.chosen.items() if name in vars(self)}
        self.lower_bound_, self.training_curve_ = feed.total * value, feed.total * curve
        self.n_iter_ = len(curve)
        warn_of_unused_rows(settings, feed.n_rows)

    @property
    def model_(self) -> DeepGP:
        check_is_fitted(self)
        return self._posterior.models[0]

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes): the probability of each of `classes_`."""
        return np.concatenate([self._probabilities(rows) for rows in self._blocks(X)])

    def predict(self, X: Any) -> Any:
        """The most probable class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _probabilities(self, rows: Rows) -> Floats:
        probabilities = self._posterior.probabilities()

        def piece(start: int) -> Floats:
            stacked, fills, _ = self._encoding.filled(rows.some(slice(start, start + _PIECE)))
            return probabilities(stacked)[fills].mean(axis=1)

        found = list(in_threads(piece, range(0, len(rows.values), _PIECE)))
        if np.isnan(whole := np.concatenate(found)).any():
            raise FloatingPointError(
                "The prediction overflowed. Check that the inputs are in the units of training."
            )
        return np.maximum(whole, 1e-15)  # no class is ever ruled out


def _labels(estimator: Any, labels: Any, n_rows: int) -> Any:
    require_target(estimator, labels)
    labels = column_or_1d(np.asarray(labels), warn=True)
    require_target(estimator, labels, n_rows)
    if (gaps := pd.isna(labels)).any():
        raise RowError(
            f"y contains NaN at row {gaps.argmax()} (counted from 0). Drop rows without a label.",
            gaps.argmax(),
        )
    return labels


def _classes(estimator: Any, labels: Any, n_rows: int) -> tuple[Any, Any]:
    check_classification_targets(labels := _labels(estimator, labels, n_rows))
    classes, y = np.unique(labels, return_inverse=True)
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, and the limit is {MOST_CLASSES}. Merge the rare ones "
            "or, if it is a quantity, use DeepGPRegressor."
        )
    return classes, y
