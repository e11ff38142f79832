"""Parsing of formatted numbers, such as 1,234.5, 1.234,5, 12%, (3.50) and $ 1 200."""

import re

import numpy as np
import pandas as pd

_FORMS = {  # by decimal mark
    ".": r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?",
    ",": r"[+-]?(?:(?:\d+|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d*)?|,\d+)(?:[eE][+-]?\d+)?",
}
AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_SYMBOL = "[%$€£¥₹]"
UNIT_WORD = "[A-Za-zµμ°][A-Za-z/²³]{0,7}"  # a unit after the number
_CLEANUPS = (
    ('^\'|^="|"$', ""),  # how spreadsheets are told to keep a number as text
    ("[\u2212\u2013]", "-"),
    (f" ?{_SYMBOL} ?", ""),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([\d.,]+)-$", r"-\1"),
    ("(\\d)[ '\u2019\u00a0\u202f\u2009](\\d{3})\\b", r"\1\2"),
    ("(\\d)[ '\u2019\u00a0\u202f\u2009](\\d{3})\\b", r"\1\2"),  # again, since matches overlap
    ("[\u00a0\u202f]$", ""),
    (r"^([+-]?\d*\.\d+)[dD]([+-]\d+)$", r"\1e\2"),
)
_NUMBER = re.compile("|".join(_FORMS.values()), re.ASCII)


def strip_formatting(text: pd.Series) -> pd.Series:
    """Remove currency and percent symbols, accounting brackets and spaces between thousands."""
    for pattern, replacement in _CLEANUPS:
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def is_number(cell: str) -> bool:
    if _NUMBER.fullmatch(cell):
        return True
    for pattern, replacement in _CLEANUPS:
        cell = re.sub(pattern, replacement, cell)
    return bool(_NUMBER.fullmatch(cell))


def match_decimal_marks(text: pd.Series) -> pd.DataFrame:
    """Return, for each decimal mark, which stripped cells are numbers under it."""
    return pd.DataFrame({mark: text.str.fullmatch(form) for mark, form in _FORMS.items()})


def evident_marks(fits: pd.DataFrame) -> str:
    """Return the decimal marks that some cell requires, the more common first."""
    counts = fits[~fits.all(axis=1)].sum().sort_values(ascending=False, kind="stable")
    return "".join(counts.index[counts > 0])


def has_symbol(text: pd.Series) -> pd.Series:
    return text.str.contains(_SYMBOL)


def symbols(text: pd.Series) -> pd.Series:
    return text.str.extract(f"({_SYMBOL})", expand=False).fillna("")


def unit_of(text: pd.Series) -> str:
    """Return the word, such as kg, that follows half of the numbers, or else the usual symbol."""
    words = text.str.extract(rf"^[+-]?[\d.,]*\d ?({UNIT_WORD})$", expand=False).value_counts()
    if len(words) and words.iloc[0] >= len(text) / 2:
        return str(words.index[0])
    return str(symbols(text[has_symbol(text)]).mode().get(0, ""))


def to_float(text: pd.Series, mark: str) -> pd.Series:
    """Convert stripped cells that match the decimal `mark`."""
    plain = text.str.replace("," if mark == "." else ".", "", regex=False)
    return plain.str.replace(",", ".", regex=False).astype(np.float64)


def format_number(value: float) -> str:
    """Format a number so that its decimal point cannot be taken for a thousands separator."""
    text = repr(value).removesuffix(".0")
    return text + "0" if re.fullmatch(AMBIGUOUS, text) else text
