"""Censored targets: cells such as <0.15, flags by row, and columns that mark an event.

A side of -1 or 1 says that the truth lies below or above the target, and 0 that it is the target.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from deepwarp.arguments import normalise_name
from deepwarp.arrays import Floats, Frame, Mask, evenly_spaced
from deepwarp.data.cells import typed
from deepwarp.data.columns.kinds import Boolean, normalise_levels
from deepwarp.data.columns.names import words_of
from deepwarp.data.files.tables import Table
from deepwarp.data.validation import Sentinels, abridged, as_pandas, as_table, reject_rows
from deepwarp.exceptions import Remedy, warn

_SIGN = "^(?:[<>]=?|[\u2264\u2265])\\s*|\\+$"
# Each pattern has its side, which is doubled if the limit itself is included.
_SIDES = {">[^=].*": 1, "<[^=].*": -1, "(>=|\u2265).+|[\\d.,]+\\+": 2, "(<=|\u2264).+": -2}
_NO_LIMIT = "[<>\u2264\u2265]\\D*|n\\.?d\\.?|b[dq]l|blq|l?lo[dq]|tntc"
_NUDGE = 1e-12
_MAX_COMPARED = 4096
_OPPOSITES = re.compile(r"censored|alive|survived")
_EVENTS = re.compile(r"events?|cens\w*|\w*stat(us)?|dead|death|died|delta|observed|fail(ed|ure)?")
_MORE_EVENTS = re.compile(r"relapsed?|recurr?(ed|ence)?|churn(ed)?|arrest(ed)?|alive")
_DURATIONS = re.compile(r"\w*times?|surv\w*|durations?|tenure|life\w*|follow\w*|os|[dpr]fs|tte|t")
_TIME_UNITS = re.compile(r"(second|minute|hour|day|week|month|year|cycle)s?")


class EventColumn(NamedTuple):
    """A column that tells whether the event was seen. If not, the true time is a later one."""

    name: str
    value: str = ""  # This marks the event. If it is empty, 1, true and yes do.

    def sides(self, table: Table) -> Floats:
        cells = normalise_levels(table.column(name := table.find(self.name), "text"))
        if cells.isna().any():
            raise ValueError(
                f"{table.source}, {table.locate_unmasked(int(cells.isna().argmax()))} has no "
                f"{name!r}, so it is unknown whether the event was seen. Fill it in."
            )
        values = sorted(cells.unique())
        if self.value:
            wanted = normalise_name(normalise_levels(pd.Series([self.value]))[0])
            happened = cells.map(normalise_name) == wanted
            if len(values) > 1 and not happened.any():
                raise ValueError(
                    f"{name!r} holds {abridged(list(map(repr, values)))}, and never "
                    f"{self.value!r}. Say which marks the event, as in event='{name}={values[-1]}'."
                )
            return 1.0 - happened.to_numpy()
        if _has_word(name, _OPPOSITES):
            warn(
                f"1 in {name!r} is taken to mean that the event was seen. If it means the "
                f"opposite, give event='{name}=0'."
            )
        happened, unknown = Boolean().read(table, name)
        if np.any(unknown):
            raise ValueError(
                f"{name!r} holds {abridged(list(map(repr, values)))}, and not just 0 and 1. Say "
                f"which marks the event, as in event='{name}={values[-1]}'."
            )
        return 1 - happened


def without_signs(table: Table, name: str, *, is_number: bool = False) -> tuple[Table, Floats]:
    """Remove < and > from the cells of a column of numbers, and return codes for `with_sides`.

    Labels such as <50K and >50K are classes, so a column without a plain number stays as it is,
    unless it is known to hold numbers.
    """
    cells, sides = table.cells[name], _sides(table.cells[name])
    if (is_vague := _matches(cells, _NO_LIMIT)).any():
        is_vague = is_vague & table.notna([name], as_numbers=True)
    if (sides.any() or is_vague.any()) and not is_number:
        plain = table._replace(cells=cells[(sides == 0) & ~is_vague].to_frame())
        is_number = bool(plain.notna([name], as_numbers=True).any()) and not plain.holds_text(name)
    if not is_number:
        return table, 0 * sides
    if is_vague.any():
        raise ValueError(
            f"{table.source}, column {name!r}, {table.locate(row := int(is_vague.argmax()))}: "
            f"{cells.iloc[row]!r} names no limit. For a value beyond one, write it as in <0.15 or "
            ">600. For one that was not measured, leave the cell empty."
        )
    frames = [
        frame if frame is None else frame.assign(**{name: _unsigned(frame[name])})
        for frame in (table.cells, table.context_rows)
    ]
    return table._replace(cells=frames[0], context_rows=frames[1]), sides


def with_sides(values: Floats, codes: Floats) -> tuple[Floats, Floats]:
    """Return the limits and their sides. One that is included moves a little, for counts' sake."""
    sides, step = np.sign(codes), _NUDGE * np.abs(values) + 1e-300
    return np.where(np.abs(codes) > 1, values - sides * step, values), sides


def concordance(mean: Floats, y: Floats, sides: Floats, weight: Floats) -> float:
    """Return the share of the pairs of known order that the means put in it (Harrell's C)."""
    some = evenly_spaced(len(y), _MAX_COMPARED)
    mean, y, sides, weight = mean[some], y[some], sides[some], weight[some]
    pairs = (y[:, None] < y) * np.outer(weight * (sides <= 0), weight * (sides >= 0))
    return float(np.sum(pairs * (1 + np.sign(mean - mean[:, None]))) / 2 / pairs.sum())


def split_targets(target: Frame, sentinels: Sentinels) -> tuple[Frame, Floats | None]:
    """Return targets that have cells such as "<0.15" as numbers, and their sides."""
    array = target if isinstance(target, pd.DataFrame | pd.Series) else np.asarray(target)
    if array.ndim not in (1, 2) or (isinstance(array, np.ndarray) and array.dtype.kind not in "OU"):
        return target, None
    frame = pd.DataFrame(array)
    if not any(
        _sides(cells).any() or _matches(cells, _NO_LIMIT).any() for _, cells in frame.items()
    ):
        return target, None
    table, sides = as_table(frame, "y", sentinels), []
    for name in table.columns:
        table, side = without_signs(table, name, is_number=True)
        sides.append(side)
    numbers = np.column_stack([table.column(name, "number") for name in table.columns])
    return with_sides(numbers, np.column_stack(sides))


def read_flags(table: Table, name: str) -> Floats:
    """Read a column of flags, which may be words such as yes and no, or 1, 0 and -1."""
    yes_or_no, unknown = Boolean().read(table, name)
    return table.column(name, "number").to_numpy() if np.any(unknown) else yes_or_no


def checked_flags(flags: Frame, y: Floats) -> Floats:
    """Return the argument `censored` as sides of the targets `y`."""
    try:
        sides = np.asarray(as_pandas(flags), np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            "censored must hold True or 1 where the truth lies above y, -1 where it lies below, "
            "and otherwise False or 0."
        ) from None
    if sides.shape not in (y.shape, y.shape[:1] if y.shape[1] == 1 else None):
        raise ValueError(f"censored has the shape {sides.shape}. Give one flag for each target.")
    sides = np.where(np.isnan(y), 0, sides.reshape(y.shape))
    remedy = "Give 1 if the truth lies above the target, -1 if below, and otherwise 0"
    reject_rows(sides, ~np.isin(sides, (-1, 0, 1)), "have a wrong flag of censoring", remedy)
    return sides


def combined_sides(flags: Frame, of_cells: Floats | None, y: Floats) -> Floats | None:
    """Join the flags with the sides that the cells of y have shown."""
    if flags is None:
        return of_cells
    sides = checked_flags(flags, y)
    if of_cells is None:
        return sides
    reject_rows(y, sides * of_cells < 0, "are censored from both sides", "Correct the cell or flag")
    return np.sign(sides + of_cells)


def inclusive_counts(y: Floats, sides: Floats) -> Floats:
    """Return the nearest count that each censored target may be."""
    return np.select([sides < 0, sides > 0], [np.ceil(y) - 1, np.floor(y) + 1], y)


def event_warnings(table: Table, targets: Sequence[str], y: Floats) -> Iterator[str]:
    """Yield a warning if an input looks like the event flag of a target that is a duration."""
    if len(targets) != 1 or (y < 0).any():
        return
    if not _has_word(targets[0], _DURATIONS, _TIME_UNITS):
        return
    for name in table.columns:
        if _has_word(name, _EVENTS, _MORE_EVENTS) and 2 <= table.cells[name].nunique() <= 3:
            yield (
                f"{name!r} looks like the event flag of {targets[0]!r}, but is used as an input. "
                "If it marks the rows whose follow-up ended first, the predicted times are too "
                f"short. Then {Remedy.EVENT}."
            )
            return


def _has_word(name: str, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(word) for pattern in patterns for word in words_of(name))


def _sides(cells: pd.Series) -> Floats:
    if not _matches(cells, "[<>\u2264\u2265].*|.*\\+").any():
        return np.zeros(len(cells))
    return np.sum([1.0 * code * _matches(cells, form) for form, code in _SIDES.items()], axis=0)


def _matches(cells: pd.Series, pattern: str) -> Mask:
    if cells.dtype != object and not isinstance(cells.dtype, pd.StringDtype):
        return np.zeros(len(cells), bool)
    return typed.as_text(cells).str.fullmatch(pattern, case=False).to_numpy(bool)


def _unsigned(cells: pd.Series) -> pd.Series:
    if not (signed := _sides(cells) != 0).any():
        return cells
    return cells.mask(signed, typed.as_text(cells).str.replace(_SIGN, "", regex=True))
