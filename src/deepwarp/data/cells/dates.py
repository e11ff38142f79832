"""Parsing of dates and times. Those with a time zone are converted to UTC."""

import re

import pandas as pd

ORDERS = ("dmy", "mdy", "ymd")
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:Z|UTC|GMT|[+-]\d\d:?\d*))?"
_DOTTED = r"([01]?\d|2[0-3])\.([0-5]\d)\.([0-5]\d)"  # a time in Italy and Finland, or else a date
_TIME_SUFFIX = rf"(?:(?:T|,? +)(?:{_TIME}|\d{{1,2}}\.\d\d(?:\.\d\d)?))?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR_FIRST = rf"[12]\d{{3}}(?:[-/.]\d{{1,2}}[-/.]\d{{1,2}}{_TIME_SUFFIX}|-(?:0[1-9]|1[0-2]))"
_DIGITS = rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.](\d{{4}}|\d\d)({_TIME_SUFFIX})"
_BEFORE_YEAR = rf"(?:[A-Z][a-z]{{2,8}},? )?(?:{_DAY}[- ]{_MONTH},?[- ]|{_MONTH} {_DAY},? )"
_SHORT_YEAR = rf"({_BEFORE_YEAR})(\d\d)({_TIME_SUFFIX})"
_NAMED = rf"{_BEFORE_YEAR}(?:\d{{4}}|\d\d){_TIME_SUFFIX}|{_MONTH}[- ]\d{{4}}"
_ANY = "|".join((_YEAR_FIRST, _DIGITS, _NAMED, _TIME))


def is_date(cell: str) -> bool:
    return bool(re.fullmatch(_ANY, cell))


def look_like_dates(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(_ANY)


def infer_order(text: pd.Series, given: str | None, fallback: str | None) -> str | None:
    """Infer how to read 03/04/20: one of `ORDERS`, "hms" for times, or None if nothing shows it."""
    if (text := text[is_ambiguous(text)]).empty:
        return given or fallback
    if (
        fallback
        and (given is None or fallback == "hms")
        and to_datetime(text, fallback).notna().all()
    ):
        return fallback
    first, second = (text.str.extract(_DIGITS)[j].astype(int) for j in (0, 1))
    days_first, days_second = (first > 12).sum(), (second > 12).sum()
    shown = "dmy" if days_first >= days_second else "mdy"
    if text.str.fullmatch(_DOTTED).all():
        on_the_minute = given is None and text.str.endswith(".00").all()
        if on_the_minute or to_datetime(text, given or shown).isna().mean() > 0.3:
            return "hms"
    return given or (shown if days_first or days_second else None)


def order_matters(text: pd.Series) -> bool:
    """Return whether swapping day and month would change any date."""
    parts = text[is_ambiguous(text)].str.extract(_DIGITS)
    return bool((parts[0].astype(int) != parts[1].astype(int)).any())


def is_ambiguous(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(_DIGITS)


def to_datetime(text: pd.Series, order: str) -> pd.Series:
    """Parse dates in the given `order`, with NaT where a cell is no date."""

    def year_first(match: re.Match[str]) -> str:
        year, month, day = (int(match[1 + order.index(part)]) for part in "ymd")
        return f"{_four_digit_year(year)}-{month:02}-{day:02}{match[4]}"

    text = text.where(look_like_dates(text))
    if order == "hms":
        text = text.str.replace(f"^{_DOTTED}$", r"\1:\2:\3", regex=True)
        text = text.mask(is_ambiguous(text))
    elif is_ambiguous(text).any():
        text = text.str.replace(f"^{_DIGITS}$", year_first, regex=True)
    text = text.str.replace(r"([T ]\d{1,2})\.(\d\d)\.(\d\d)$", r"\1:\2:\3", regex=True)
    text = text.str.replace(r"([T ]\d{1,2})\.(\d\d)$", r"\1:\2", regex=True)
    # The lenient parser would choose the century by today's date.
    if text.str.fullmatch(_SHORT_YEAR).any():
        text = text.str.replace(
            f"^{_SHORT_YEAR}$", lambda m: f"{m[1]}{_four_digit_year(int(m[2]))}{m[3]}", regex=True
        )
    text = text.str.replace(f"^({_TIME})$", r"1970-01-01 \1", regex=True)
    times = _parse(text, "ISO8601")
    if (rest := times.isna() & text.notna()).any():
        # Left to itself, the lenient parser would swap a month above 12 with the day.
        swapped = text.str.match(r"\d{4}[-/.](?:1[3-9]|[2-9]\d)")
        times = times.where(~rest, _parse(text[rest & ~swapped], "mixed"))
    return times


def _four_digit_year(year: int) -> int:
    """Follow POSIX, in which 69 is 1969 and 68 is 2068."""
    return year + (0 if year > 99 else 2000 if year < 69 else 1900)


def _parse(text: pd.Series, form: str) -> pd.Series:
    return to_utc(pd.to_datetime(text, format=form, utc=True, errors="coerce"))


def to_utc(times: pd.Series) -> pd.Series:
    return (times.dt.tz_convert(None) if times.dt.tz else times).dt.as_unit("us")
