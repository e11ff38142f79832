"""Finding the thing behind a name that a user typed."""

import unicodedata
from collections.abc import Mapping
from difflib import get_close_matches
from typing import TypeVar

Thing = TypeVar("Thing")


def look_up(name: str, known: Mapping[str, Thing], what: str) -> Thing:
    """The entry of `known` for `name`, whatever its case, hyphens and underscores."""
    for key, thing in known.items():
        if _bare(key) == _bare(name):
            return thing
    near = get_close_matches(name.lower(), known, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise ValueError(f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(known)}.")


def folded(name: str) -> str:
    """A name without its letter case and stray spaces, or the mark that NumPy puts first."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removeprefix("# ")


def _bare(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "")
