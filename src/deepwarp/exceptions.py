"""Warnings that point at the user's own line, and the remedies that messages suggest."""

import os
import sys
import warnings
from enum import StrEnum
from types import FrameType

_HOME = os.path.dirname(__file__) + os.sep


def warn(message: str, kind: type[Warning] = UserWarning) -> None:
    """Issue a warning at the outermost call into this package."""
    frame: FrameType | None = sys._getframe()
    level = outermost = 1
    while frame is not None:
        outermost = level if frame.f_code.co_filename.startswith(_HOME) else outermost
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=outermost + 1)


class UnusedArgumentWarning(UserWarning):
    """An argument has no effect. That is no error, since a grid search may well give one."""


def warn_of_unused(name: str, reason: str) -> None:
    warn(f"{name} has no effect: {reason}. Leave it out.", UnusedArgumentWarning)


class Remedy(StrEnum):
    """Advice for a misread file, worded for Python. The command replaces each with its flags."""

    ENCODING = "read it with pandas, giving its encoding"
    HEADER = "read it with pandas and header=0"
    NO_HEADER = "read it with pandas and header=None"
    LAYOUT = "read it with pandas, giving sep or skiprows"
    SHEET = "read it with pandas.read_excel"
    DECIMAL = "Convert the column first, as with pandas.read_csv(decimal=',')"
    DATES = "Convert the column first, as with pandas.to_datetime"
    CATEGORY = "the dtype 'category' in a frame"
    RESULT = "put the inputs first, then the goal, and that column after it"
    DROP = "drop that column"
    EVENT = "take it out of X, and give those rows to fit as censored"
