"""What the name of a column says about it."""

import re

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
