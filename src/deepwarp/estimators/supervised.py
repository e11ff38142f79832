"""What the estimators that predict a target share: reading rows, and the way to a distribution."""

import copy
import os
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from deepwarp.core.quadrature import Floats
from deepwarp.estimators import fingerprints
from deepwarp.estimators.distribution import PredictiveDistribution, mean_and_std
from deepwarp.estimators.encoding import Encoding, Rows, learned
from deepwarp.estimators.frames import as_pandas, sentinels, taken, without_sentinels
from deepwarp.estimators.inputs import refuse_values, targets
from deepwarp.estimators.marginals import Marginals
from deepwarp.estimators.saving import save_estimator
from deepwarp.storage.tables import Table


class Supervised(BaseEstimator):
    missing_values: Any
    _posterior: Any
    _encoding: Encoding
    _fingerprints: Any
    _unnamed_width: int | None = None  # of the file that the command read, if it had no header

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def columns_(self) -> dict[str, str]:
        check_is_fitted(self)
        return dict(zip(self._encoding.names, map(str, self._encoding.columns), strict=True))

    def flag_rows(self, X: Any) -> Any:
        """For each row, text that says why its prediction is less sure; empty for most.

        The reasons are a missing cell, an unseen category and a value outside the training range.
        """
        return self._encoding.flags(self._rows(X))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `deepwarp.load` opens."""
        check_is_fitted(self)
        save_estimator(self, path)

    def _fitted(self, *data: Any) -> Self:
        """`_fit` on a copy, so that a fit that fails changes nothing."""
        draft = copy.copy(self)
        draft._fit(*data)
        self.__dict__ = draft.__dict__
        return self

    def _fit(self, *data: Any) -> None:
        raise NotImplementedError

    def _training_data(self, inputs: Any, target: Any, *, outputs: bool) -> tuple[Floats, Floats]:
        """The features and the targets. With `outputs`, those may have columns, and then gaps."""
        table, target = taken(self, inputs), as_pandas(target)
        y = targets(self, target, len(table.cells if isinstance(table, Table) else table), outputs)
        y = without_sentinels(y, sentinels(self.missing_values))
        refuse_values(y, "y", None, gaps=y.ndim == 2 and y.shape[1] > 1)
        self._encoding, values, x = learned(table, y)
        self._fingerprints = fingerprints.sketch(self._content(values, y))
        self._unnamed_width = None
        name = getattr(target, "name", None)
        self.target_name_ = name if isinstance(name, str) and name else None
        return x, y

    def _content(self, values: Floats, y: Any) -> Floats:
        return np.column_stack([values[:, self._encoding.used], y])

    def _rows(self, rows: Any) -> Rows:
        check_is_fitted(self)
        found = self._encoding.read(taken(self, rows, self._encoding))
        if self._encoding.gaps is None:
            refuse_values(found.values, "X", self._encoding.names)
        return found

    def _distribution(self, rows: Rows, *, noise: bool) -> PredictiveDistribution:
        marginals = partial(_marginals, self._encoding, self._posterior.marginals(noise=noise))
        packed = np.column_stack([rows.values, rows.unseen.any(axis=1)])
        return PredictiveDistribution(
            partial(marginals, self._posterior.scaled), packed, self._posterior.y_scaling
        )


class Regressor(RegressorMixin, Supervised):
    def predict(
        self, X: Any, return_std: bool = False, *, noise: bool = True
    ) -> Floats | tuple[Floats, Floats]:
        """The predictive mean, shaped as `y` was, and its standard deviation on request.

        They are those of a new observation; with `noise=False`, those of the function itself.
        """
        mean, std = mean_and_std(self.predict_dist(X, noise=noise))
        return (mean, std) if return_std else mean

    def predict_dist(self, X: Any, *, noise: bool = True) -> PredictiveDistribution:
        """Each row's distribution of a new observation or, with `noise=False`, of the function."""
        return self._distribution(self._rows(X), noise=noise)


def _marginals(encoding: Encoding, of_scaled: Any, scaled: Any, packed: Floats) -> Marginals:
    features, unseen = encoding.features(packed[:, :-1]), packed[:, -1] > 0
    if encoding.gaps is None:
        return of_scaled(scaled(features))
    return encoding.gaps.averaged(lambda x: of_scaled(scaled(x)), features, unseen)
