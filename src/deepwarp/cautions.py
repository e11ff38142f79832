"""Warnings that point at the user's own line."""

import os
import sys
import warnings
from types import FrameType

_HOME = os.path.dirname(__file__) + os.sep


def warn(message: str, kind: type[Warning] = UserWarning) -> None:
    frame: FrameType | None = sys._getframe()
    level = outermost = 1
    while frame is not None:
        outermost = level if frame.f_code.co_filename.startswith(_HOME) else outermost
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=outermost + 1)
