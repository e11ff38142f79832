"""Which rows are held out, so that the scores answer the question that will be asked."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, GroupShuffleSplit, KFold, train_test_split

from deepwarp.arrays import Floats, Ints, evenly_spaced
from deepwarp.data.dataset import Groups

Clusters = Ints | Floats | None  # each row's cluster, or None if the errors are independent

_FEW_ROWS = 500  # Below this, one held-out fifth says too little, so folds are used.
_FOLDS, _SHARE = 5, 0.2
_FEW_GROUPS = 25
_MAX_SCORED = 5000
_BLOCKS, _ROWS_A_BLOCK = (3, 10), 8  # A side has between 3 and 10 blocks.
_PERIODS = 10  # The held-out time is cut into this many clusters, for standard errors.


class Split(NamedTuple):
    folds: list[tuple[Ints, Ints]]  # the rows to fit to, and the rows to score
    clusters: Clusters
    method: str  # in words
    unit: str = "row"  # what is held out whole: a row, a group, a block or a later time

    def thinned(self, most: int) -> "Split":
        """The same split, with at most `most` training rows in each fold."""
        folds = [(train[evenly_spaced(len(train), most)], test) for train, test in self.folds]
        return self._replace(
            folds=folds, method=f"{self.method}, by a fit to {len(folds[0][0])} rows"
        )


def at_random(settings: Groups, share: float | None, seed: int) -> Split:
    """Rows with the same number among `settings` have the same inputs, and stay together."""
    distinct = np.arange(settings.max() + 1)
    clusters = None if len(distinct) == len(settings) else settings
    together = "" if clusters is None else "; equal inputs stay together"

    def rows(chosen: Groups) -> Groups:
        return chosen if clusters is None else np.flatnonzero(np.isin(settings, chosen))

    if share is None and len(distinct) < _FEW_ROWS:
        splits = KFold(_FOLDS, shuffle=True, random_state=seed).split(distinct)
        folds = [(rows(train), _thin(rows(test))) for train, test in splits]
        method = f"all {len(settings)} rows, each held out in one of {_FOLDS} random folds"
        return Split(folds, clusters, method + together)
    count = min(max(round((share or _SHARE) * len(distinct)), 1), _MAX_SCORED)
    train, test = map(rows, train_test_split(distinct, test_size=count, random_state=seed))
    test = _thin(test)
    return Split([(train, test)], clusters, f"{len(test)} held-out rows, drawn at random{together}")


def by_time(times: np.ndarray, share: float | None, name: str) -> Split:
    """Earlier rows predict later ones, and simultaneous rows stay together."""
    # `before` is the share of all rows that are earlier than each row.
    before = (pd.Series(times).rank(method="min").to_numpy() - 1) / len(times)
    if not before.any():
        raise ValueError(f"Every row has the same {name}, so none is later. Split another way.")
    rolling = share is None and len(times) < _FEW_ROWS
    starts = np.linspace(0.5, 1, _FOLDS + 1)[:-1] if rolling else [1 - (share or _SHARE)]
    cuts = [*np.unique(np.minimum(np.subtract(starts, 1e-9), before.max())), 1]
    folds = [
        (np.flatnonzero(before < start), _thin(test))
        for start, end in pairwise(cuts)
        if len(test := np.flatnonzero((before >= start) & (before < end)))
    ]
    periods = np.floor((before - cuts[0]) / (1 - cuts[0]) * _PERIODS)
    count = sum(len(test) for _, test in folds)
    steps = f", in {len(folds)} steps" if len(folds) > 1 else ""
    return Split(
        folds,
        periods,
        f"{count} late rows by {name}, predicted from earlier ones{steps}",
        "later time",
    )


def by_blocks(places: Floats, share: float | None, seed: int, name: str) -> Split:
    """The range of two coordinates is cut like a chessboard, and whole squares are held out."""
    count = int(np.clip(np.sqrt(len(places) / _ROWS_A_BLOCK), *_BLOCKS))
    across, up = (pd.cut(axis, count, labels=False) for axis in places.T)
    return by_group(across + count * up, share, seed, name, "block")


def by_group(
    groups: np.ndarray, share: float | None, seed: int, name: str, noun: str = "group"
) -> Split:
    codes, names = pd.factorize(groups)
    if len(names) < 2:
        raise ValueError(f"Every row has the same {name}, so no {noun} can be held out.")
    if share is None and (len(codes) < _FEW_ROWS or len(names) < _FEW_GROUPS):
        splitter = GroupKFold(min(_FOLDS, len(names)), shuffle=True, random_state=seed)
    else:
        splitter = GroupShuffleSplit(1, test_size=share or _SHARE, random_state=seed)
    folds = [(train, _thin(test)) for train, test in splitter.split(codes, groups=codes)]
    scored = np.concatenate([test for _, test in folds])
    held = f"{len(scored)} rows of {len(np.unique(codes[scored]))} {noun}s by {name}"
    return Split(folds, codes, f"{held}, each predicted from other {noun}s", noun)


def _thin(rows: Ints) -> Ints:
    return rows[evenly_spaced(len(rows), _MAX_SCORED)]
