"""A saved model, the rows that it is asked about, and the columns that it adds to them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from deepwarp.arrays import Floats
from deepwarp.cli.terminal import say
from deepwarp.data.columns.encoding import EncodedRows
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.estimators.trained import (
    Trained,
    encode_table,
    fitted_of,
    open_for_model,
    target_names,
)
from deepwarp.exceptions import warn, warn_of_unused
from deepwarp.predictive.distribution import mass_at, mean_and_std
from deepwarp.runtime import limits

if TYPE_CHECKING:
    from deepwarp.analysis.shapley import Explanation
    from deepwarp.estimators.regressor import DeepGPRegressor
    from deepwarp.estimators.supervised import Supervised

BATCH_ROWS = 8192


def load_model(path: Path) -> "Supervised":
    """Load a model that predicts a target, as an estimator that can be fitted again."""
    from deepwarp.estimators.saving import load

    if not isinstance(model := load(path), Trained):
        raise ValueError(f"{path} holds an embedding, which is for `deepwarp embed`.")
    return cast("Supervised", model)


def load_regressor(path: Path) -> "DeepGPRegressor":
    from deepwarp.estimators.regressor import DeepGPRegressor

    if not isinstance(model := load_model(path), DeepGPRegressor):
        raise ValueError(f"This needs a DeepGPRegressor, not a {type(model).__name__}.")
    return model


def predictions(
    model: Trained,
    inputs: EncodedRows,
    level: float,
    above: Sequence[float] = (),
    below: Sequence[float] = (),
) -> Mapping[str, ArrayLike]:
    if (classes := getattr(model, "classes_", None)) is not None:
        p = fitted_of(model).probabilities(inputs)
        by_class = {f"p_{name}": column for name, column in zip(classes, p.T, strict=True)}
        order = [f"p_{name}" for name in vars(model)["settings_"].get("order") or classes]
        return {"predicted": classes[p.argmax(axis=1)]} | {name: by_class[name] for name in order}
    distribution = fitted_of(model).distribution(inputs)
    values = (*mean_and_std(distribution), *distribution.interval(level))
    columns = dict(zip(("mean", "std", "lower", "upper"), values, strict=True))
    columns |= {f"p_above_{limit:.15g}": 1 - distribution.cdf(limit) for limit in above}
    for limit in below:
        chance = distribution.cdf(limit) - mass_at(distribution, limit)
        columns[f"p_below_{limit:.15g}"] = np.maximum(chance, 0)
    return per_target(model, columns)


def explanations(model: Trained, explanation: "Explanation") -> Mapping[str, ArrayLike]:
    from deepwarp.analysis.shapley import SUMMARIES

    encoding, units = fitted_of(model).encoding, fitted_of(model).units
    names: dict[object, str] = {j: f"contribution_{encoding.names[j]}" for j in encoding.used}
    if not explanation.stds:
        table = explanation.frame(None)
        return {names.get(c, str(c)): table[c].to_numpy() for c in (*names, "base")}
    tables = [explanation.frame(k) for k in range(units.n_outputs)]
    names |= {name: name for name in SUMMARIES}
    columns = {name: np.transpose([table[c] for table in tables]) for c, name in names.items()}
    noisy = columns["noise_std"] > columns["model_std"]
    columns["mostly_from"] = np.where(noisy, "noise", "lack of data")
    shape = (-1, *np.shape(units.y.scale))
    return per_target(model, {name: own.reshape(shape) for name, own in columns.items()})


def per_target(model: Trained, columns: dict[str, Floats]) -> dict[str, Floats]:
    """Split the columns by output, if there are several, and prefix the outputs' names."""
    if not np.ndim(scale := fitted_of(model).units.y.scale):
        return columns
    targets = enumerate(target_names(model) or [f"y{k}" for k in range(len(scale))])
    return {f"{t}_{name}": values[:, k] for k, t in targets for name, values in columns.items()}


def with_columns(cells: pd.DataFrame, *groups: Mapping[str, ArrayLike]) -> pd.DataFrame:
    """Append groups of columns to a table. A group with a name that is taken gets a prefix."""
    for group in groups:
        while taken := [name for name in group if name in cells.columns]:
            group = {f"predicted_{name}": values for name, values in group.items()}
            warn(f"The table has a column {taken[0]!r}, so ours are {list(group)[:5]}.")
        cells = pd.concat([cells, pd.DataFrame(group, cells.index)], axis=1)
    return cells


def batch_slices(n_rows: int, size: int = BATCH_ROWS) -> Iterator[slice]:
    """Split rows into batches small enough for their predictive distribution to be cached."""
    return (slice(start, start + size) for start in range(0, n_rows, size))


def count_doubtful(flags: Iterable[str]) -> int:
    """Count the flagged rows. New groups and later times are what such models are made for."""
    return sum(bool(re.sub(r"(^|; )(new group|forecast): [^;]*", "", flag)) for flag in flags)


def warn_of_flags(count: int, n_rows: int, more: str) -> None:
    if count:
        warn(
            f"{count} of {n_rows} rows have a missing cell, an unseen category or an input "
            f"outside the training range. {more}"
        )


class Query(NamedTuple):
    """The rows that `deepwarp predict` is asked about: a table, a grid or a forecast."""

    n_rows: int
    # This takes a batch size, and yields the rows both as written and as encoded.
    batches: Callable[[int], Iterator[tuple[pd.DataFrame, EncodedRows]]]


def table_query(model: Trained, path: Path, read_options: ReadOptions) -> Query:
    rows = open_for_model(model, path, read_options)

    def batches(size: int) -> Iterator[tuple[pd.DataFrame, EncodedRows]]:
        for block in rows.blocks() if rows.reader.is_long else ():  # A first pass finds bad cells.
            encode_table(model, block)
        for block in rows.blocks():
            inputs = encode_table(model, block)
            for batch in batch_slices(len(block.cells), size):
                yield block.cells.iloc[batch], inputs.take(batch)

    return Query(rows.n_rows, batches)


def forecast_query(model: Trained, count: int, read_options: ReadOptions) -> Query:
    """The next `count` times of each series."""
    from deepwarp.analysis.forecasts import future_rows
    from deepwarp.analysis.space.inputs import as_cells

    if (encoding := fitted_of(model).encoding).time is None:
        raise ValueError("--ahead needs a model of a series. Fit it with --time COLUMN.")
    if read_options != ReadOptions():
        warn_of_unused("An option for reading a table", "--ahead reads none")
    keys = [*encoding.roles.groups, encoding.time]
    if (exposure := encoding.roles.exposure) is not None:
        raise ValueError(
            f"--ahead does not know the future {exposure!r}. Give a TABLE that has it."
        )
    n_series = len(np.unique(fitted_of(model).kept_values(keys)[:, :-1], axis=0))
    if n_series * count > limits.FORECAST_ROWS:
        raise ValueError(
            f"--ahead writes at most {limits.FORECAST_ROWS:,} rows, for all series together."
        )
    if others := [encoding.names[j] for j in encoding.used if encoding.names[j] not in keys]:
        say(
            f"The future {', '.join(others[:8])} are taken as unknown. If you know them, "
            "give a TABLE.",
            aside=True,
        )
    values = future_rows(fitted_of(model), count)

    def batches(size: int) -> Iterator[tuple[pd.DataFrame, EncodedRows]]:
        for batch in batch_slices(len(values), size):
            yield (
                as_cells(encoding, np.nan_to_num(values[batch]))[keys],
                EncodedRows.of(values[batch]),
            )

    return Query(len(values), batches)
