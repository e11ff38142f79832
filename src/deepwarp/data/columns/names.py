"""What the name of a column says about it."""

import math
import re
from collections.abc import Sequence

_ROW_ID = re.compile(
    r"(?i:|#|n°|(.*[ _.-])?(id|idx|index|key|no\.?|nr\.?)|id[ _.-].*|unnamed: 0|"
    r"(p|s|u|pat|subj)id|"
    r"(row|record|sample|serial|case|obs|observation|run|patient)[ _.]?(id|number|num|names?)?)"
    r"|.*[a-z](Id|ID)"
)
# These are the things that studies measure repeatedly.
_UNIT = re.compile(
    r"(subj|subject|patient|participant|person|individual|volunteer|respondent|child|student|pupil"
    r"|teacher|worker|operator|rater|judge|assessor|panell?ist|donor|animal|rat|mouse|chick|pig|cow"
    r"|calf|dog|cat|sheep|bird|fish|horse|rabbit|monkey|litter|brood|nest|dam|sire|herd|flock|cage"
    r"|pen|tank|plant|tree|seed|plot|block|farm|site|station|cent(er|re)|clinic|hospital|school"
    r"|classroom|household|family|firm|company|batch|lot|cask|plate|wafer|run|lab|laboratory|cluster"
    r"|unit|specimen|sample|item)(id|no|nr|num|number|code|name)?"
)
_TIME = re.compile(r"(year|month|week|day|date|time|timestamp|hour|period|quarter|age|visit)s?")
_CALENDAR_TIME = re.compile(r"(decimal|calendar|fiscal)?(year|yr|date|timestamp)")
# Each pair has the names of a horizontal and a vertical coordinate.
_DEGREES = ("lon|long|lng|longitude", "lat|latitude")
_COORDINATES = (
    _DEGREES,
    ("east|easting", "north|northing"),
    (
        "(utm|coord|pos)?x(coord|coordinate|pos|m|km|utm)?",
        "(utm|coord|pos)?y(coord|coordinate|pos|m|km|utm)?",
    ),
)
# Each pattern names an input that wraps around, at one of these periods.
_PERIODIC = {
    r".*(direction|bearing|azimuth|heading).*|(wind|w)dir.*|wd|aspect(deg.*)?": (
        2 * math.pi,
        360.0,
    ),
    r"(hour|hr|time)ofday|hour|hr": (24.0,),
    r"dayofyear|yday|doy|julianday": (365.25,),
    r"month(ofyear)?": (12.0,),
}


def words_of(name: str) -> list[str]:
    """Split a name at all but letters, and where its case changes, into words in lower case."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_named_as_id(name: str) -> bool:
    return bool(_ROW_ID.fullmatch(name))


def says_id(name: str) -> bool:
    """Whether the name leaves no doubt that the values are labels."""
    return "id" in words_of(name) or (names_a_unit(name) and name.lower().endswith("id"))


def names_a_unit(name: str) -> bool:
    return bool(_UNIT.fullmatch("".join(words_of(name))))


def names_a_time(name: str) -> bool:
    return any(map(_TIME.fullmatch, words_of(name)))


def names_a_calendar_time(name: str) -> bool:
    return bool(_CALENDAR_TIME.fullmatch("".join(words_of(name))))


def names_a_birth(name: str) -> bool:
    return bool(re.search(r"birth|born|\bdob\b", " ".join(words_of(name))))


def named_coordinates(names: Sequence[str]) -> tuple[str, ...]:
    """Return the horizontal and the vertical coordinate, if just one column is named like each."""
    for patterns in _COORDINATES:
        across, up = ([name for name in names if _names(name, p)] for p in patterns)
        if len(across) == len(up) == 1 and across != up:
            return across[0], up[0]
    return ()


def names_degrees(pair: Sequence[str]) -> bool:
    return len(pair) == 2 and all(map(_names, pair, _DEGREES))


def usual_periods(name: str) -> tuple[float, ...]:
    """Return the periods at which an input of this name may wrap around, the shortest first."""
    whole = "".join(words_of(name))
    return next((periods for p, periods in _PERIODIC.items() if re.fullmatch(p, whole)), ())


def _names(name: str, pattern: str) -> bool:
    """A single letter counts only as the last word, as in site_x, and not in x1 or x_speed."""
    *others, last = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name.strip(" )]"))
    texts = [*(word for word in others if len(word) > 1), last, "".join([*others, last])]
    return any(re.fullmatch(pattern, text, re.IGNORECASE) for text in texts)
