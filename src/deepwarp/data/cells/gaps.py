"""Which cells are missing values. `marks` are the further spellings that the user has given."""

from collections.abc import Collection

import pandas as pd

# Among words the letter case counts, because Na is sodium, and Nan and Null are names.
USUAL = frozenset(
    ["", *"NA N/A n/a N.A. n.a. NaN nan NULL null ? #N/A <NA> NaT".split()]  # noqa: SIM905
)
LOWERED = frozenset(map(str.lower, USUAL))
_DASHES = frozenset({"-", "--", ".", "none", "\u2013", "\u2014"})  # which may be levels


def among_values(text: pd.Series, marks: Collection[str]) -> pd.Series:
    """In a column of numbers or dates."""
    return text.str.lower().isin(LOWERED | _DASHES | {mark.strip().lower() for mark in marks})


def among_words(text: pd.Series, marks: Collection[str], levels: Collection[str]) -> pd.Series:
    """The declared `levels` are no gaps, however they are spelt, unless they are `marks` too."""
    told = {mark.strip() for mark in marks}
    exact = USUAL.difference(map(str.strip, levels)) | told | {""}
    return text.isin(exact) | text.str.lower().isin({*map(str.lower, told)} - LOWERED)
