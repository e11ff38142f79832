"""A sketch of the training rows, by which they are recognised later."""

from typing import Any

import numpy as np

from deepwarp.core.quadrature import Floats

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


def sketch(values: Floats) -> Any:
    return np.unique(hashes(values))[:_KEPT]


def share_known(kept: Any, values: Floats) -> float:
    """The share of these rows that were among those of the sketch."""
    found = hashes(values)
    found = found[found <= kept[-1]] if len(kept) == _KEPT else found
    return float(np.isin(found, kept).mean()) if len(found) else 0.0
