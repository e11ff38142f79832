"""A sketch of the training rows, by which they are recognised later."""

import numpy as np

from deepwarp.arrays import Floats, Ints

_KEPT = 2**14  # the smallest hashes, which are a fair sample of the rows


def hashes(values: Floats) -> Ints:
    """One for each row. Digits beyond about the sixth do not count."""
    fraction, power = np.frexp(np.nan_to_num(values, nan=np.pi * 1e300))
    words = (np.round(fraction * 2**20) + power * 2.0**22).astype(np.int64).view(np.uint64)
    codes = np.zeros(len(values), np.uint64)
    for column in words.T:
        codes = (codes ^ column) * np.uint64(0x9E3779B97F4A7C15)
        codes ^= codes >> np.uint64(29)
    return codes.view(np.int64)


def sketch(values: Floats, earlier: Ints | None = None) -> Ints:
    """Of these rows, and those of an `earlier` sketch."""
    codes = hashes(values)
    if earlier is not None:
        codes = np.concatenate([earlier, _comparable(earlier, codes)])
    return np.unique(codes)[:_KEPT]


def count_known(kept: Ints, values: Floats) -> tuple[int, int]:
    """How many of these rows were among those of the sketch, out of how many it can tell."""
    codes = _comparable(kept, hashes(values))
    return int(np.isin(codes, kept).sum()), len(codes)


def _comparable(kept: Ints, codes: Ints) -> Ints:
    return codes[codes <= kept[-1]] if len(kept) == _KEPT else codes
