"""A sketch of the training rows, by which they are recognised later."""

from typing import Any

import numpy as np

from deepwarp.arrays import Floats

_KEPT = 2**14  # the smallest hashes, which are a fair sample of the rows


def hashes(values: Floats) -> Any:
    """One for each row. Digits beyond about the sixth do not count."""
    fraction, power = np.frexp(np.nan_to_num(values, nan=np.pi * 1e300))
    words = (np.round(fraction * 2**20) + power * 2.0**22).astype(np.int64).view(np.uint64)
    found = np.zeros(len(values), np.uint64)
    for column in words.T:
        found = (found ^ column) * np.uint64(0x9E3779B97F4A7C15)
        found ^= found >> np.uint64(29)
    return found.view(np.int64)


def sketch(values: Floats, earlier: Any = None) -> Any:
    """Of these rows, and those of an `earlier` sketch."""
    found = hashes(values)
    if earlier is not None:
        found = np.concatenate([earlier, _comparable(earlier, found)])
    return np.unique(found)[:_KEPT]


def count_known(kept: Any, values: Floats) -> tuple[int, int]:
    """How many of these rows were among those of the sketch, out of how many it can tell."""
    found = _comparable(kept, hashes(values))
    return int(np.isin(found, kept).sum()), len(found)


def _comparable(kept: Any, found: Any) -> Any:
    return found[found <= kept[-1]] if len(kept) == _KEPT else found
