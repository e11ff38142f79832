"""A regular grid over two inputs, and which two are worth a map."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from deepwarp.analysis.effects import typical_row
from deepwarp.arrays import Floats, Ints
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Numeric
from deepwarp.predictive.fitted import Fitted

# Each pair has the names of a horizontal and a vertical coordinate.
_DEGREES = ("lon|long|lng|longitude", "lat|latitude")
_COORDINATES = (_DEGREES, ("east|easting", "north|northing"), ("x|utmx|xcoord", "y|utmy|ycoord"))
_DOMINANT, _NOTABLE = 0.8, 0.1  # the least share of all importance: for the pair, and for each


def grid(fitted: Fitted, axes: Sequence[int], count: int, points: Ints) -> Floats:
    """The given `points` of a count-by-count grid over the training range, as encoded rows.

    The first axis runs fastest, and all other inputs have a typical value that has occurred.
    """
    encoding = fitted.encoding
    rows = np.tile(typical_row(encoding, fitted.representative_rows, "higher"), (len(points), 1))
    for j, step in zip(axes, (points % count, points // count), strict=True):
        rows[:, j] = np.linspace(encoding.low[j], encoding.high[j], count)[step]
    return rows


def coordinates(encoding: Encoding) -> tuple[int, int] | None:
    """Two columns of numbers whose names say that they give a place."""
    numbers = _varying_numbers(encoding)
    for patterns in _COORDINATES:
        across, up = ([j for j in numbers if _has_word(encoding.names[j], p)] for p in patterns)
        if len(across) == len(up) == 1 and across != up:
            return across[0], up[0]
    return None


def dominant(encoding: Encoding, importance: Mapping[str, float]) -> tuple[int, int] | None:
    """The only two inputs, or two that hold nearly all of the importance."""
    numbers = _varying_numbers(encoding)
    if len(numbers) == len(encoding.used) == 2:
        return numbers[0], numbers[1]
    gains = np.maximum([importance.get(name, 0) for name in encoding.names], 0)
    pair = sorted(sorted(numbers, key=lambda j: -gains[j])[:2])
    if len(pair) < 2 or gains[pair].min() <= _NOTABLE * gains.sum():
        return None
    return (pair[0], pair[1]) if gains[pair].sum() >= _DOMINANT * gains.sum() else None


def aspect(encoding: Encoding, axes: Sequence[int]) -> float:
    """The length on the ground of a vertical unit of these coordinates, over a horizontal one."""
    latitude = (encoding.low[axes[1]] + encoding.high[axes[1]]) / 2
    in_degrees = _has_word(encoding.names[axes[1]], _DEGREES[1]) and abs(latitude) < 85
    return float(1 / np.cos(np.radians(latitude))) if in_degrees else 1.0


def _varying_numbers(encoding: Encoding) -> list[int]:
    numbers = (j for j in encoding.used if isinstance(encoding.columns[j], Numeric))
    return [j for j in numbers if encoding.low[j] < encoding.high[j]]


def _has_word(name: str, pattern: str) -> bool:
    words = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name)
    return any(re.fullmatch(pattern, word, re.IGNORECASE) for word in words)
