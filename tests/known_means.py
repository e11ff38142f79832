"""The defaults on generated tables whose true mean is known: `python known_means.py FIRST LAST`.

Each seed draws one table of every kind. A fit must keep the total, cover new rows, have the same
mean without its noise, and never lie far behind a constant or a plain GP. The tests run one seed.
"""

import sys
import warnings
from typing import NamedTuple

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from threadpoolctl import threadpool_limits

from deepwarp import DeepGPRegressor

N_NEW = 600


def signal(x):
    """Of about unit range. The third input is idle."""
    return 0.5 * np.sin(2.5 * x[:, 0]) + 0.5 * x[:, 1]


# Each kind gives the targets of some rows, and their true means.
def plain(x, rng):
    return rng.normal(signal(x), 0.2), signal(x)


def no_signal(x, rng):
    return rng.lognormal(0, 0.7, len(x)), np.full(len(x), np.exp(0.7**2 / 2))


def lognormal(x, rng):
    return rng.lognormal(signal(x), 0.9), np.exp(signal(x) + 0.9**2 / 2)


def skewed_down(x, rng):
    return 3 * signal(x) - rng.exponential(size=len(x)), 3 * signal(x) - 1


def zeros(x, rng):
    chance, size = 0.35 + 0.25 * x[:, 0], np.exp(x[:, 1])
    return (rng.random(len(x)) < chance) * rng.gamma(3, size / 3), chance * size


def ceiling(x, rng):
    mean, nodes = 90 + 15 * signal(x), np.random.default_rng(0).normal(0, 6, (2000, 1))
    return np.minimum(rng.normal(mean, 6), 100), np.minimum(mean + nodes, 100).mean(axis=0)


def counts(x, rng):
    return rng.poisson(rate := 3 * np.exp(1.5 * signal(x))), rate


def rare_counts(x, rng):
    return rng.poisson(rate := 0.2 * np.exp(signal(x))), rate


def surcharge(x, rng):
    """Nearly without noise, but one row in eight costs far more, as in a table of claims."""
    base = 5 + 4 * signal(x)
    extra = (rng.random(len(x)) < 1 / 8) * rng.uniform(5, 15, len(x))
    return rng.normal(base + extra, 0.05), base + 10 / 8


def second_mode(x, rng):
    return rng.normal(signal(x) + 2 * (rng.random(len(x)) < 0.3), 0.1), signal(x) + 0.6


def diverged(x, rng):
    failed = rng.random(len(x)) < 0.2
    y = np.where(failed, rng.uniform(1e3, 1e4, len(x)), rng.normal(signal(x), 0.05))
    return y, 0.2 * 5500 + 0.8 * signal(x)


def ties(x, rng):
    """Rounding at random keeps the mean."""
    return np.floor(rng.normal(3 + 2 * signal(x), 0.4) + rng.random(len(x))), 3 + 2 * signal(x)


def outputs(x, rng):
    means = np.column_stack([signal(x), np.cos(3 * x[:, 2]), 2 * signal(x) + x[:, 2]])
    return rng.normal(means, 0.1), means


def with_gaps_in_x(x, y, rng):
    return np.where(rng.random(x.shape) < 0.1, np.nan, x), y


def with_gaps_in_y(x, y, rng):
    return x, np.where(rng.random(y.shape) < [0, 0.05, 0.7], np.nan, y)


def measured_thrice(x, y, rng):
    """A third as many samples, so that most of the scatter lies between them and not within."""
    some = np.arange(len(x)) // 3
    return x[some], rng.normal(y[some], 0.02)


class Kind(NamedTuple):
    draw: object
    spoil: object = None  # what is done to the training rows
    likelihood: str = "auto"


KINDS = {
    draw.__name__: Kind(draw)
    for draw in (
        *(no_signal, lognormal, skewed_down, zeros, ceiling),
        *(surcharge, second_mode, diverged, ties),
    )
} | {
    "counts": Kind(counts, likelihood="poisson"),
    "rare_counts": Kind(rare_counts, likelihood="poisson"),
    "counts_as_numbers": Kind(rare_counts),
    "gaps": Kind(lognormal, with_gaps_in_x),
    "repeats": Kind(plain, measured_thrice),
    "outputs": Kind(outputs, with_gaps_in_y),
}


def plain_gp(x, y, new):
    gp = GaussianProcessRegressor(1.0 * Matern([1, 1, 1], nu=2.5) + WhiteKernel(), normalize_y=True)
    with threadpool_limits(1):
        return gp.fit(np.nan_to_num(x), y).predict(new)


def measures(name, seed):
    """For each output: the error of the total, the coverage, and two ratios that should be 1."""
    rng, (draw, spoil, likelihood) = np.random.default_rng([seed, *name.encode()]), KINDS[name]
    x, new = rng.uniform(-1, 1, (rng.integers(90, 240), 3)), rng.uniform(-1, 1, (N_NEW, 3))
    (y, _), (y_new, truth) = draw(x, rng), draw(new, rng)
    x, y = spoil(x, y, rng) if spoil else (x, y)
    model = DeepGPRegressor(likelihood=likelihood, random_state=0, verbose=False).fit(x, y)
    distribution = model.predict_dist(new)
    answers = distribution.mean(), model.predict(new, noise=False), *distribution.interval(0.9)
    columns = (np.reshape(a, (len(a), -1)).T for a in (y, model.predict(x), y_new, truth, *answers))
    for own, fitted, seen, true, mean, quiet, lower, upper in zip(*columns, strict=True):
        has = ~np.isnan(own)
        scatter, n_rows = np.std(seen - true), len(np.unique(x[has], axis=0))
        rivals = own[has].mean(), plain_gp(x[has], own[has], new)
        ours, *theirs = (np.mean((each - true) ** 2) for each in (mean, *rivals))
        yield {
            # The total's error is in its standard errors.
            "total": np.mean((fitted - own)[has]) / scatter * np.sqrt(n_rows),
            "coverage": np.mean((lower <= seen) & (seen <= upper)),
            "without noise": 1 + np.abs(quiet - mean).max() / scatter,
            "RMSE": np.sqrt((ours + scatter**2) / (min(theirs) + scatter**2)),
        }


LIMITS = {"total": (-2, 2), "coverage": (0.75, 1), "without noise": (1, 1.001), "RMSE": (0, 1.15)}


def faults(name, seed):
    with warnings.catch_warnings(action="ignore"):
        found = list(measures(name, seed))
    return [
        f"{name}, seed {seed}: {measure} is {own[measure]:.3f}"
        for own in found
        for measure, (low, high) in LIMITS.items()
        if not low <= own[measure] <= high
    ]


if __name__ == "__main__":
    first, last = map(int, sys.argv[1:])
    every = [fault for seed in range(first, last + 1) for n in KINDS for fault in faults(n, seed)]
    print(*every, f"{len(every)} faults in {(last + 1 - first) * len(KINDS)} tables", sep="\n")
    sys.exit(bool(every))
