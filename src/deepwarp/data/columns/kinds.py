"""The kinds of column. Each reads its cells as one number per row, and makes features of those.

A missing cell reads as NaN. So does a category that training did not have, which `read` also marks
as unseen. `cells` inverts `features`, and `labels` names the features.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from deepwarp.arguments import normalise_name
from deepwarp.arrays import Floats, Mask, Matrix
from deepwarp.data.cells.parser import Kind
from deepwarp.data.cells.typed import as_text
from deepwarp.data.files.tables import Table

MAX_LEVELS = 10_000
# Up to _MAX_ONE_HOT levels each get an indicator. Of more, only the _N_COMMON most common do.
_MAX_ONE_HOT, _N_COMMON = 32, 16
_PRIOR_ROWS, _FOLDS = 5, 5  # the shrinkage and the cross-fitting of the target encoding
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y", "on", "wahr", "ja", "vrai", "oui", "1"], 1.0)
_BOOLEANS |= dict.fromkeys(
    ["false", "f", "no", "n", "off", "falsch", "nein", "faux", "non", "0"], 0.0
)
# Each cycle has a period, and a span that the data need to tell it from a trend, both in days.
_CYCLES = {"time of day": (1.0, 3), "day of the week": (7.0, 28), "season": (365.2425, 540)}
_EPOCH, _DAY = pd.Timestamp(0).as_unit("us"), pd.Timedelta(days=1).as_unit("us")


class Numeric(NamedTuple):
    @property
    def kind(self) -> Kind:
        return "number"

    def read(self, table: Table, name: str) -> tuple[Floats, Mask | bool]:
        return table.column(name, "number").to_numpy(np.float64), False

    def features(self, values: Floats) -> Floats:
        return values[:, None]

    def labels(self, name: str) -> list[str]:
        return [name]

    def cells(self, features: Floats) -> np.ndarray:
        return features[:, 0]

    def __str__(self) -> str:
        return "number"


class Boolean(NamedTuple):
    @property
    def kind(self) -> Kind:
        return "text"

    def read(self, table: Table, name: str) -> tuple[Floats, Mask | bool]:
        text = table.column(name, "text")
        values = text.map(lambda cell: _BOOLEANS.get(_clean(cell).lower()), na_action="ignore")
        return values.to_numpy(np.float64, na_value=np.nan), (values.isna() & text.notna()).values

    def features(self, values: Floats) -> Floats:
        return values[:, None]

    def labels(self, name: str) -> list[str]:
        return [name]

    def cells(self, features: Floats) -> np.ndarray:
        return features[:, 0] > 0.5

    def __str__(self) -> str:
        return "yes or no"


class Datetime(NamedTuple):
    """Days since 1970, and the sine and cosine of each cycle."""

    cycles: tuple[str, ...]

    @property
    def kind(self) -> Kind:
        return "date"

    def read(self, table: Table, name: str) -> tuple[Floats, Mask | bool]:
        return _days(table.column(name, "date")), False

    def features(self, values: Floats) -> Floats:
        angles = [2 * np.pi * values / period for period in self.periods]
        return np.column_stack([values, *(f(a) for a in angles for f in (np.sin, np.cos))])

    def labels(self, name: str) -> list[str]:
        return [name, *(f"{name} ({f} of {c})" for c in self.cycles for f in ("sine", "cosine"))]

    @property
    def periods(self) -> list[float]:
        return [_CYCLES[cycle][0] for cycle in self.cycles]

    def align_to_cycles(self, grid: Floats, origin: float) -> Floats:
        """Avoid aliasing, by moving `grid` to one phase of the cycles that it cannot resolve."""
        hidden = max((p for p in self.periods if p < 8 * np.ptp(grid) / len(grid)), default=None)
        return grid if hidden is None else origin + hidden * np.round((grid - origin) / hidden)

    def cells(self, features: Floats) -> np.ndarray:
        return np.round(features[:, 0] * 86_400).astype("datetime64[s]")

    def __str__(self) -> str:
        return "date" + (f" (with {', '.join(self.cycles)})" if self.cycles else "")


class Categorical(NamedTuple):
    """Indicators of the levels and, if there are many levels, their target encoding."""

    levels: tuple[str, ...]  # the most common first
    means: Matrix | None = None  # the target encoding, (levels, outputs)
    numbered: bool = False  # whether the level's index follows the means, as the last feature
    untried: tuple[str, ...] = ()  # declared, but in no row

    @property
    def kind(self) -> Kind:
        return "text"

    @property
    def n_indicators(self) -> int:
        """The number of levels that have an indicator."""
        count = len(self.levels)
        return 1 if count == 2 else count if count <= _MAX_ONE_HOT else _N_COMMON

    @property
    def has_number(self) -> bool:
        return self.numbered and self.means is not None

    def read(self, table: Table, name: str) -> tuple[Floats, Mask | bool]:
        text = table.column(name, "text", self.levels + self.untried)
        exact = {level: i for i, level in enumerate(self.levels)}
        alike = Counter(map(normalise_name, self.levels))
        loose = {
            normalise_name(level): i
            for level, i in exact.items()
            if alike[normalise_name(level)] == 1
        }
        places = {
            c: exact.get(k, loose.get(normalise_name(k), np.nan))
            for c, k in _clean_spellings(text).items()
        }
        values = text.map(places).to_numpy(np.float64, na_value=np.nan)
        return values, np.isnan(values) & text.notna().to_numpy()

    def with_untried(self, cells: Iterable[object]) -> "Categorical":
        """Add the new levels among `cells` as untried. Only an empty cell counts as missing."""
        text = as_text(pd.Series([*cells], dtype=object))
        table = Table("", pd.DataFrame({"": text}, dtype="category"))
        new = table.column("", "text")[self.including_untried().read(table, "")[1]]
        spellings = dict[str, str]()
        for level in map(_clean, new):
            spellings.setdefault(_level_key(level), level)
        return self._replace(untried=(*self.untried, *spellings.values()))

    def including_untried(self) -> "Categorical":
        """Return a column that also reads the untried levels, as indices after the others."""
        return Categorical(self.levels + self.untried)

    def features(self, values: Floats) -> Floats:
        """An index past the last level is a new one, as far from each level as they are apart.

        Among indicators, that is the next corner of their simplex. A single indicator has no room
        for that corner, so its height is laid along the indicator: up for an even index, down for
        an odd one.
        """
        features, count = 1.0 * (values[:, None] == np.arange(self.n_indicators)), len(self.levels)
        new = values >= count
        if self.means is not None:
            means = self.means[np.where(values < count, values, 0).astype(int)] * ~new[:, None]
            features = np.hstack([features, means])
        elif count == 2:
            features[new, 0] = 0.5 + np.sqrt(3) * (0.5 - values[new] % 2)
        else:
            features[new] = (1 - np.sqrt(1 + count)) / count
        if self.has_number:
            features = np.column_stack([features, values])
        return np.where(np.isnan(values)[:, None], np.nan, features)

    def labels(self, name: str) -> list[str]:
        means = range(0 if self.means is None else self.means.shape[1])
        others = [f"{name} ({k})" for k in [*means, *["number"] * self.has_number]]
        return [f"{name}={v}" for v in self.levels[: self.n_indicators]] + others

    def cells(self, features: Floats) -> np.ndarray:
        shares = features[:, : self.n_indicators]
        if len(self.levels) == 2:
            shares = np.hstack([shares, 1 - shares])
        return np.array(self.levels, dtype=object)[shares.argmax(axis=1)]

    def __str__(self) -> str:
        shown = ", ".join(level[:20] for level in self.levels[:4])
        shown += ", ..." * (len(self.levels) > 4)
        untried = f" and {len(self.untried)} untried" * bool(self.untried)
        return (
            f"{len(self.levels)} categor{'ies' if len(self.levels) > 1 else 'y'} ({shown}){untried}"
        )


class Ignored(NamedTuple):
    reason: str

    def features(self, values: Floats) -> Floats:
        return np.empty((len(values), 0))

    def labels(self, name: str) -> list[str]:
        return []

    def __str__(self) -> str:
        return f"left out ({self.reason})"


Column = Numeric | Boolean | Datetime | Categorical | Ignored


def _days(dates: pd.Series) -> Floats:
    return ((dates - _EPOCH) / _DAY).to_numpy(np.float64)


def infer_column(table: Table, name: str) -> Column:
    cells = table.column(name).dropna()
    if cells.empty:
        return Ignored("empty")
    if types.is_bool_dtype(table.cells[name]):
        return Boolean()
    if types.is_numeric_dtype(cells):
        return Numeric()
    if types.is_datetime64_any_dtype(cells):
        return _infer_cycles(_days(cells))
    counts = Counter[str]()
    for cell, count in cells.value_counts().items():
        counts[_clean(cell)] += count
    if all(level.lower() in _BOOLEANS for level in counts):
        return Boolean()
    declared = getattr(table.cells[name].dtype, "categories", ())
    if not len(declared):
        is_prose = np.mean([len(level.split()) for level in counts]) > 3
        unrepeated = len(counts) == len(cells) > 3
        if unrepeated or len(counts) > (20 if is_prose else max(table.few_levels, len(cells) / 2)):
            return Ignored("free text" if is_prose else "names or ids")
    if len(counts) > MAX_LEVELS:
        raise ValueError(
            f"{table.source}, column {name!r} has {len(counts):,} categories, and the limit is "
            f"{MAX_LEVELS:,}. Merge the rare ones, or leave the column out."
        )
    column = Categorical(_merge_levels(counts))
    if not 0 < len(declared) <= MAX_LEVELS:
        return column
    listed = Table("", pd.DataFrame({"": declared}, dtype="category"), table.options)
    return column.with_untried(listed.column("").dropna())


def target_encode(column: Column, values: Floats, targets: Floats) -> tuple[Column, Floats]:
    """Fit a target encoding, and cross-fit the features so that no row sees its own target."""
    if type(column) is not Categorical or len(column.levels) <= _MAX_ONE_HOT:
        return column, column.features(values)
    level, known = np.nan_to_num(values).astype(int), ~np.isnan(values)
    fold = np.random.default_rng(0).permutation(len(values)) % _FOLDS

    def means(rows: Mask) -> Floats:
        sums = np.zeros((len(column.levels), targets.shape[1]))
        np.add.at(sums, level[rows], targets[rows])
        return sums / (np.bincount(level[rows], minlength=len(sums))[:, None] + _PRIOR_ROWS)

    fitted = column._replace(means=means(known))
    features, first = fitted.features(values), column.n_indicators
    for k in range(_FOLDS):
        rows = known & (fold == k)
        features[rows, first : first + targets.shape[1]] = means(known & ~rows)[level[rows]]
    return fitted, features


def normalise_levels(text: pd.Series, levels: Sequence[str] | None = None) -> pd.Series:
    """Respell each cell as the most common spelling of its level, or as in `levels`."""
    keys = text.astype(object).map(_clean_spellings(text)).astype(object)
    column = Categorical(_merge_levels(Counter(keys.dropna())) if levels is None else tuple(levels))
    places, unseen = column.read(Table("", pd.DataFrame({"": keys})), "")
    respelled = pd.Series(places, text.index).map(dict(enumerate(column.levels))).astype(object)
    return respelled.mask(unseen, keys)


def _clean_spellings(text: pd.Series) -> dict[str, str]:
    return {cell: _clean(cell) for cell in text.dropna().unique()}


def _clean(cell: str) -> str:
    """Remove stray spaces, a spreadsheet's apostrophe, and the .0 of a whole number."""
    return re.sub(r"(?<![^; ])'(?=[=+@-])|(?<=^\d)\.0+$|(?<=\d\d)\.0+$", "", " ".join(cell.split()))


def _level_key(level: str) -> str:
    """Fold case, so that North and north are one level. Short codes such as Aa and AA differ."""
    return normalise_name(level) if len(level) > 3 else level


def _merge_levels(counts: Counter[str]) -> tuple[str, ...]:
    spelling, merged = dict[str, str](), Counter[str]()
    for level in sorted(counts, key=lambda level: (-counts[level], level)):
        first = spelling.setdefault(_level_key(level), level)
        merged[first] += counts[level]
    return tuple(sorted(merged, key=lambda level: (-merged[level], normalise_name(level), level)))


def _infer_cycles(values: Floats) -> Datetime:
    """Keep the cycles that the dates span often enough and sample finely enough."""
    distinct = np.unique(values)
    step = np.median(np.diff(distinct)) if len(distinct) > 1 else np.inf
    shown = (
        name
        for name, (period, span) in _CYCLES.items()
        if np.ptp(distinct) >= span and step < period / 2 and np.ptp(distinct % period) > 1e-6
    )
    return Datetime(tuple(shown))
