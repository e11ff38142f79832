"""What is known of each sample, such as its batch, sex or dose, as columns of a design."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.arrays import Floats, Frame
from deepwarp.cautions import warn
from deepwarp.data.frames import as_pandas
from deepwarp.data.samples.containers import is_annotated, tables_of
from deepwarp.unused import warn_of_unused

_REPEATS = 4  # samples a value, from which each value of a number has an effect of its own
_ROWS_A_KNOT, _MOST_KNOTS = 15, 5


class Covariate(NamedTuple):
    """A category has an effect for each level. A number's is a line from each knot to the next."""

    name: str
    levels: tuple[str, ...]
    knots: Floats
    mean: Floats  # of its columns in training, so that 0 is the average sample

    @classmethod
    def of(cls, values: pd.Series) -> "Covariate":
        levels, knots = tuple[str, ...](), np.zeros(0)
        if not types.is_numeric_dtype(values) or types.is_bool_dtype(values):
            levels = tuple(sorted(set(_words(values))))
        elif _REPEATS * len(knots := np.unique(_numbers(values))) > len(values):
            count = np.clip(len(values) // _ROWS_A_KNOT, 2, _MOST_KNOTS)
            knots = np.unique(np.quantile(_numbers(values), np.linspace(0, 1, count)))
        plain = cls(str(values.name), levels, knots, np.zeros(len(levels) + len(knots)))
        return plain._replace(mean=plain.columns(values).mean(axis=0))

    def columns(self, values: pd.Series) -> Floats:
        if not self.levels:
            x, hats = _numbers(values), np.eye(len(self.knots))
            return np.column_stack([np.interp(x, self.knots, hat) for hat in hats]) - self.mean
        places = pd.Index(self.levels).get_indexer(words := _words(values))
        if (new := places < 0).any():
            warn(
                f"The covariate {self.name!r} has the new level {words[new.argmax()]!r}, whose "
                f"effect is unknown and stays in {new.sum()} sample(s). Fit again with them."
            )
        return (np.eye(len(self.levels))[places] - self.mean) * ~new[:, None]


def covariates_of(sheet: pd.DataFrame) -> tuple[Covariate, ...]:
    every = [Covariate.of(values) for _, values in sheet.items()]
    for constant in (c for c in every if len(c.mean) == 1):
        warn_of_unused(f"The covariate {constant.name!r}", "it is the same in every sample")
    if 2 * (count := sum(len(c.mean) - 1 for c in every)) > len(sheet):
        raise ValueError(
            f"The covariates have {count} effects, and {len(sheet)} samples bear at most "
            f"{len(sheet) // 2}. Drop {max(every, key=lambda c: len(c.mean)).name!r}, or merge "
            "some of its values."
        )
    return tuple(every)


def design_of(covariates: Sequence[Covariate], sheet: pd.DataFrame) -> Floats:
    if absent := [c.name for c in covariates if c.name not in sheet]:
        raise ValueError(
            f"The model was fitted with the covariate(s) {absent}. Give them for these samples "
            "too, as in covariates=sheet."
        )
    return np.hstack([np.zeros((len(sheet), 0)), *(c.columns(sheet[c.name]) for c in covariates)])


def sheet_of(given: Frame, data: Frame, index: pd.Index | None, n_rows: int) -> pd.DataFrame:
    """A row for each sample: by its id if both have ids, and otherwise by position.

    `given` may also name columns in the `obs` of AnnData objects among the `data`.
    """
    notes = [table.obs for table in tables_of(data).values() if is_annotated(table)]
    names = [given] if isinstance(given, str) else given
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        if notes and (len(names) != n_rows or all(name in notes[0] for name in names)):
            given = _from_obs(notes, names)
        elif isinstance(given, str) or len(names) != n_rows:
            raise ValueError(
                f"covariates={given!r} names columns, which only an AnnData object has. Give the "
                "values, as in covariates=sheet[['batch']]."
            )
    sheet = pd.DataFrame(dict(given) if isinstance(given, Mapping) else as_pandas(given))
    sheet = sheet.infer_objects().rename(columns=str)
    if sheet.columns.has_duplicates:
        raise ValueError("covariates has two columns of one name. Keep one.")
    if _are_ids(index) and _are_ids(sheet.index) and not sheet.index.equals(index):
        if sheet.index.has_duplicates:
            repeated = sheet.index[sheet.index.duplicated()][0]
            raise ValueError(f"covariates has sample {repeated!r} twice. Keep one row.")
        return sheet.reindex(index)
    if len(sheet) != n_rows:
        raise ValueError(
            f"covariates has {len(sheet)} rows, and there are {n_rows} samples. Give a row for "
            "each, or data frames whose index is the sample's id."
        )
    return sheet if index is None else sheet.set_axis(index)


def _from_obs(notes: list[pd.DataFrame], names: Sequence[str]) -> pd.DataFrame:
    if absent := [name for name in names if not any(name in obs for obs in notes)]:
        raise ValueError(f"obs has no column {absent[0]!r}. It has: {list(notes[0])[:20]}.")
    sheet = pd.concat([obs.filter(items=names) for obs in notes])
    return sheet if len(notes) == 1 else sheet.groupby(level=0, sort=False).first()


def _are_ids(index: pd.Index | None) -> bool:
    return index is not None and not index.equals(pd.RangeIndex(len(index)))


def _words(values: pd.Series) -> list[str]:
    _refuse(values, values.isna())
    return [f"{v:.15g}" if isinstance(v, float) else str(v).strip() for v in values]


def _numbers(values: pd.Series) -> Floats:
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    _refuse(values, ~np.isfinite(numbers))
    return numbers


def _refuse(values: pd.Series, bad: Frame) -> None:
    if bad.any():
        raise ValueError(
            f"The covariate {values.name!r} has no usable value for {bad.sum()} sample(s), the "
            f"first being {values.index.tolist()[bad.argmax()]!r}. Fill it in, or drop those."
        )
