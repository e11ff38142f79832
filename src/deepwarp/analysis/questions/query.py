"""The rows that a question is about, and weighted sums of the model's response over them."""

import re
from collections.abc import Sequence
from typing import NamedTuple, final

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from deepwarp.analysis.outputs import output_named, result_names
from deepwarp.analysis.space.inputs import as_cells
from deepwarp.arguments import Seed, as_generator, normalise_name
from deepwarp.arrays import Floats, Frame, Ints
from deepwarp.core.marginals.families import clipped_normals
from deepwarp.data.columns.encoding import EncodedRows, Encoding
from deepwarp.data.columns.kinds import Categorical, Ignored, normalise_levels
from deepwarp.data.columns.roles import POPULATION
from deepwarp.data.dataset import group_ids
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import abridged, as_table, check_sample_weight
from deepwarp.estimators.classifier import DeepGPClassifier
from deepwarp.estimators.regressor import DeepGPRegressor
from deepwarp.estimators.trained import as_model_table, encode_rows, fitted_of
from deepwarp.predictive.classes import OneVsRest
from deepwarp.predictive.fitted import Fitted
from deepwarp.predictive.functions import Drawn
from deepwarp.predictive.posterior import Ensemble

Model = DeepGPRegressor | DeepGPClassifier
Key = str | int
By = Key | Sequence[Key] | None

_BLOCK_ROWS, _MEAN_KNOTS = 2048, 10_000
# With many distinct rows there are fewer draws, down to the least, to bound the time.
_MAX_DRAWS, _MIN_DRAWS, _VALUES = 1024, 256, 2**21


class Query(NamedTuple):
    rows: EncodedRows
    weights: csr_array  # Each of its lines averages the rows of one answer.
    index: pd.Index  # This labels the answers.
    notes: list[str]

    @classmethod
    def of(
        cls, model: Model, X: Frame, by: By, weights: Frame = None, varied: int | None = None
    ) -> "Query":
        """Read the rows, which need not have the column that is `varied`."""
        encoding, notes = fitted_of(model).encoding, list[str]()
        table, rows, usual_weights = _read(model, X, varied)
        keys = [] if by is None else by if isinstance(by, list | tuple) else [by]
        names = list(dict.fromkeys(table.named_by(key, "by") for key in keys))
        if isinstance(weights, str):
            weights = table.column(table.find(weights), "number")
        weight = check_sample_weight(usual_weights if weights is None else weights, table.n_rows)
        answer, index = _answers_by(table, names, encoding)
        weight = np.ones(len(answer)) if weight is None else weight
        if not (totals := np.bincount(answer, weight)).all():
            raise ValueError("The weights of some rows to average are all zero. Leave them out.")
        shares = weight / totals[answer], (answer, np.arange(len(answer)))
        values, kept = rows.values.copy(), {*map(normalise_name, names)}
        for j in np.flatnonzero(encoding.is_id):
            if j != varied and normalise_name(encoding.names[j]) not in kept:
                values[:, j], rows.unseen[:, j] = POPULATION, False
                notes.append(f"It speaks of the whole population of {encoding.names[j]!r}.")
        return cls(rows._replace(values=values), csr_array(shares), index, notes)

    def with_column(self, column: int, values: Floats | float) -> EncodedRows:
        is_set = np.arange(self.rows.values.shape[1]) == column
        values = np.where(is_set, np.reshape(values, (-1, 1)), self.rows.values)
        return EncodedRows(values, self.rows.unseen & ~is_set)


@final
class Responses:
    """The mean response of each output or the probability of each class, and joint draws of it."""

    def __init__(self, model: Model, output: object, random_state: Seed) -> None:
        self._fitted, self._rng = _drawable(model), as_generator(random_state)
        self.has_classes = isinstance(model, DeepGPClassifier)
        names = list(model.classes_) if self.has_classes else result_names(model)
        if output is None:  # Of two classes, the second says all.
            chosen = list(range(self.has_classes and len(names) == 2, len(names)))
        elif not self.has_classes:
            chosen = [output_named(model, output)]
        elif not (chosen := [k for k, name in enumerate(names) if str(name) == str(output)]):
            raise ValueError(
                f"output must be one of the classes {abridged(names)}; got {output!r}."
            )
        self._chosen, self.names = chosen, [names[k] for k in chosen]
        is_one_class = self.has_classes and len(chosen) == 1
        self.notes = [f"The response is the probability of {str(self.names[0])!r}."] * is_one_class

    def sums(
        self, rows: Sequence[EncodedRows], weights: csr_array, mean_knots: int = _MEAN_KNOTS
    ) -> tuple[Floats, Floats]:
        """Apply the weights to these rows. Return (sums, outputs), and the same by draw.

        The mean of a monotone model needs few draws, so it is projected on up to `mean_knots`.
        """
        stacked = EncodedRows(*map(np.vstack, zip(*rows, strict=True)))
        is_free = [not self._fitted.direction(j) for j in range(stacked.values.shape[1])]
        # Rows that differ only in monotone inputs share work, so they are put side by side.
        keys = np.column_stack([group_ids(stacked.values * is_free), group_ids(*stacked)])
        _, first, number = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        distinct = stacked.take(first)
        weights = weights @ csr_array((np.ones(len(number)), (np.arange(len(number)), number)))
        count = int(np.clip(_VALUES // len(distinct.values), _MIN_DRAWS, _MAX_DRAWS))
        relaxed = self._fitted.for_summaries(distinct.values)
        unbounded = relaxed._replace(units=relaxed.units._replace(bounds=None))
        functions, bounds = Drawn(unbounded, count, self._rng), relaxed.units.bound_array
        fitted = self._fitted.for_summaries(distinct.values, mean_knots)
        sums = np.zeros((weights.shape[0], len(self._chosen), 1 + count))
        for start in range(0, len(distinct.values), _BLOCK_ROWS):
            block = distinct.take(span := slice(start, start + _BLOCK_ROWS))
            draws = functions.at(block)
            if bounds is None:
                mean = self._mean(fitted, block)
            else:  # The response is the mean of the clipped observations, and not the clipped mean.
                std = np.sqrt(unbounded.distribution(block).noise_var())[..., None] + 1e-150
                ends = [np.broadcast_to(end, draws.shape[:-1]).ravel() for end in bounds]
                flat = draws.reshape(-1, count), std.reshape(-1, 1)
                draws = clipped_normals(*flat, (ends[0], ends[1]))[0].reshape(draws.shape)
                mean = draws.mean(axis=-1)
            values = np.concatenate([mean[..., None], draws], axis=-1)
            values = values.reshape(len(values), -1, 1 + count)[:, self._chosen]
            sums += (weights[:, span] @ values.reshape(len(values), -1)).reshape(sums.shape)
        mean, draws = sums[..., 0], sums[..., 1:]
        # Centring removes the draws' sampling error, but could take a probability below 0.
        shift = 0.0 if self.has_classes else (mean - draws.mean(axis=-1))[..., None]
        return mean, draws + shift

    def index(self, of_answers: pd.Index) -> pd.Index:
        """Label each output of each answer."""
        if len(self.names) == 1:
            return of_answers
        title = "class" if self.has_classes else "output"
        if of_answers.names == [None] and len(of_answers) == 1:
            return pd.Index(self.names, name=title)
        labels = of_answers.repeat(len(self.names)).to_frame(index=False)
        labels.insert(labels.shape[1], title, self.names * len(of_answers), allow_duplicates=True)
        return pd.MultiIndex.from_frame(labels)

    def direction(self, column: int) -> int:
        """Return 1 or -1 if the response is monotone along this column, and otherwise 0."""
        return 0 if self.has_classes else self._fitted.direction(column)

    def _mean(self, fitted: Fitted, rows: EncodedRows) -> Floats:
        return fitted.probabilities(rows) if self.has_classes else fitted.distribution(rows).mean()


def input_named(model: Model, column: Key) -> int:
    encoding = _drawable(model).encoding
    if isinstance(kind := encoding.columns[j := encoding.position(column, "column")], Ignored):
        raise ValueError(f"The model does not use {encoding.names[j]!r}, which was {kind}.")
    return j


def read_values(encoding: Encoding, column: int, cells: Sequence[object]) -> Floats:
    name, kind = encoding.names[column], encoding.columns[column]
    assert not isinstance(kind, Ignored)
    table = as_table(pd.DataFrame({name: cells}), "The question", ())
    values, unseen = kind.read(table.with_options(fallback=encoding.dialect), name)
    if (bad := np.isnan(values) | unseen).any():
        raise ValueError(f"{name!r} cannot be {cells[int(bad.argmax())]!r}: it holds {kind}.")
    return values


def _drawable(model: Model) -> Fitted:
    """Leave out a classifier's forest, from which no functions can be drawn."""
    if not isinstance(model, Model):
        raise ValueError(
            f"This needs a DeepGPRegressor or a DeepGPClassifier, not a {type(model).__name__}."
        )
    fitted = fitted_of(model)
    if isinstance(classes := fitted.posterior.members[0].posterior, OneVsRest):
        return fitted._replace(posterior=Ensemble.of_one(OneVsRest(classes.gates)))
    if fitted.is_deep and isinstance(model, DeepGPClassifier):
        raise ValueError("A sparse deep classifier has no functions to draw. Fit the default one.")
    return fitted


def _read(model: Model, X: Frame, varied: int | None) -> tuple[Table, EncodedRows, Floats | None]:
    """Without `X`, take the training rows that the model keeps, and their weights."""
    encoding, sample = fitted_of(model).encoding, fitted_of(model).sample
    if X is None:
        if sample is None:
            raise ValueError("This model keeps no sample of its rows. Give the rows to ask about.")
        return (
            Table("The model", as_cells(encoding, sample.rows.values)),
            sample.rows,
            sample.weight,
        )
    table = as_model_table(model, X)
    if not isinstance(table, Table):
        table = as_table(pd.DataFrame(table, columns=encoding.names), "X", ())
    if varied is not None:
        name = encoding.names[varied]
        if normalise_name(name) not in map(normalise_name, table.columns):
            filler = as_cells(encoding, encoding.low[None])[name].iloc[0]
            table = table._replace(cells=table.cells.assign(**{name: filler}), context_rows=None)
    return table, encode_rows(model, table), None


def _labels(table: Table, name: str, encoding: Encoding) -> pd.Series:
    """Read a column as the model does, so that ids such as 1.1 and 1.10 stay apart."""
    kinds = dict(zip(map(normalise_name, encoding.names), encoding.columns, strict=True))
    kind, cells = kinds.get(normalise_name(name)), table.cells[name]
    if not isinstance(kind, Categorical):
        return table.column(name) if table.is_file else cells
    if not table.is_file and (cells.dtype.kind != "O" or cells.dtype == "category"):
        return cells
    text = normalise_levels(table.column(name, "text", kind.levels), kind.levels)
    # Zeros in front make numbers sort by their size.
    order = sorted(
        text.dropna().unique(), key=lambda a: re.sub(r"\d+", lambda n: n[0].zfill(20), a)
    )
    return text.astype(pd.CategoricalDtype(order))


def _answers_by(table: Table, names: list[str], encoding: Encoding) -> tuple[Ints, pd.Index]:
    """Number the rows by their values in these columns, and return those values in order."""
    if not names:
        return np.zeros(table.n_rows, int), pd.RangeIndex(1)
    cells = pd.DataFrame({name: _labels(table, name, encoding) for name in names})
    groups = cells.reset_index(drop=True).groupby(names, dropna=False, observed=True)
    labels = groups.size().index.to_frame(index=False).apply(np.asarray)
    return groups.ngroup().to_numpy(), labels.set_index(names).index
