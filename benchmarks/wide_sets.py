"""The sets of the wide benchmark: which tables each has, and how their rows are split."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, train_test_split

FOLDERS = {"assorted": "assorted", "edge": "assorted", "classes": "classes", "arena": "arena"}
SETS = (*FOLDERS, "series")
FOLDS, EDGE_SHARE, CLASS_SHARE = 3, 0.15, 0.3


class Split(NamedTuple):
    x: pd.DataFrame
    y: np.ndarray
    x_test: pd.DataFrame
    y_test: np.ndarray


def splits_of(data, kind):
    """The name and the number of each split of a set."""
    if kind == "series":
        names = list(read(data / "series" / "m3.csv").series.unique())
    else:
        names = sorted(path.stem for path in (data / FOLDERS[kind]).glob("*.csv"))
    if not names:
        raise SystemExit(f"No table in {data / FOLDERS[kind]}: see docs/data.md.")
    return [(name, n) for n in range(FOLDS if kind == "assorted" else 1) for name in names]


def split(data, kind, name, number):
    if kind == "series":
        table = read(data / "series" / "m3.csv").query("series == @name").drop(columns="series")
        table = table.assign(date=pd.to_datetime(table.date))
    else:
        table = read(data / FOLDERS[kind] / f"{name}.csv")
    x, y, rows = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(), np.arange(len(table))
    if kind == "assorted":
        test = list(KFold(FOLDS, shuffle=True, random_state=0).split(rows))[number][1]
    elif kind == "edge":
        test = farthest(x)
    elif kind == "classes":
        test = train_test_split(rows, test_size=CLASS_SHARE, random_state=0, stratify=y)[1]
    else:
        x, test = x.drop(columns="test"), np.flatnonzero(x.test)
    held = np.isin(rows, test)
    return Split(x[~held], y[~held], x[held], y[held])


def farthest(x):
    """The rows farthest from the centre of the standardised numeric inputs, or any if none are."""
    numbers = x.select_dtypes("number")
    distance = (((numbers - numbers.mean()) / numbers.std()) ** 2).sum(axis=1).to_numpy()
    shuffled = np.random.default_rng(0).permutation(len(x))
    return shuffled[np.argsort(-distance[shuffled], kind="stable")][: round(EDGE_SHARE * len(x))]


def season_of(dates):
    """The rows in a year of a monthly or quarterly series."""
    return round(365.25 / dates.diff().dt.days.median())


@cache
def read(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])
