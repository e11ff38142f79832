"""Numbers such as -999, with which instruments and older programs mark a missing value."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from deepwarp.arrays import Floats
from deepwarp.cautions import warn

_NEGATIVE = re.compile(r"-99+(\.9+)?|-3276[78]")
_ANY = re.compile(rf"{_NEGATIVE.pattern}|999+(\.9+)?|-200|-1")


def gap_codes(values: Floats) -> Iterator[float]:
    """Those at either end of a column that lie far from its other values, or alone below zero."""
    distinct = np.unique(values[~np.isnan(values)])
    ends = [end for end in (*distinct[:2], *distinct[2:][-2:]) if _ANY.fullmatch(f"{end:.15g}")]
    for end in ends:
        if len(rest := np.setdiff1d(distinct, [end, *(e for e in ends if abs(e) > 1)])) < 2:
            continue
        is_far = max(rest[0] - end, end - rest[-1]) > np.ptp(rest)
        if _NEGATIVE.fullmatch(f"{end:.15g}"):
            if is_far or rest[0] >= 0:
                yield float(end)
        elif is_far and len(rest) > 3:  # as -1 and 999 are often true values
            yield float(end)


def described(name: str, values: Floats, code: float) -> str:
    return f"{name!r} is {code:.15g} in {np.sum(values == code)} row(s), far from its other values."


def warn_of_codes(names: Iterable[str], values: Floats) -> None:
    """`values` has a column for each name."""
    extremes = zip(np.fmin.reduce(values), np.fmax.reduce(values), strict=True)
    for name, column, ends in zip(names, values.T, extremes, strict=True):
        for code in gap_codes(column) if any(_ANY.fullmatch(f"{e:.15g}") for e in ends) else ():
            remedy = f"If that marks a missing cell, give missing_values=[{code:.15g}]."
            warn(f"{described(name, column, code)} {remedy}")
