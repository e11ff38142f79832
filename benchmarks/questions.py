"""How often the intervals of questions hold the truth, on generated studies, and their time.

    python benchmarks/questions.py [--studies 200] [--jobs 2] [--only KIND]

Every study draws its own curve and effects. Times are for one study of 500 rows of each kind.
"""

import argparse
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy import special

from deepwarp import DeepGPClassifier, DeepGPRegressor, average, compare, invert, slopes

# Each kind returns a fitted model, its rows, the true mean of rows, the input that is compared
# from 0 to 1, and the input for slopes and inversion.


def plain(rng, n=80):
    x = pd.DataFrame({"t": rng.uniform(0, 10, n), "z": rng.normal(size=n), "arm": np.arange(n) % 2})
    rate, bend, effect = rng.uniform(0.3, 1), rng.uniform(0, 1), rng.normal(size=2)

    def mean(x):
        return (
            rate * (x.t + bend * np.sin(x.t / 1.5))
            + np.tanh(x.z)
            + x.arm * (effect[0] + effect[1] * x.t / 10)
        )

    return DeepGPRegressor().fit(x, mean(x) + rng.normal(0, 0.6, n)), x, mean


def _subjects(n_subjects, n_times):
    subject = np.arange(n_subjects).repeat(n_times)
    t = np.tile(np.linspace(0, 10, n_times), n_subjects)
    return pd.DataFrame({"t": t, "arm": subject % 2, "subject": 101 + subject}), subject


def subjects(rng, n=120):
    x, subject = _subjects(n // 6, 6)
    scale, effect = rng.uniform(5, 30), rng.normal(size=2)

    def mean(x):
        return 20 + scale * (1 - np.exp(-x.t / scale)) + x.arm * (effect[0] + effect[1] * x.t / 10)

    level, slope = rng.normal(0, [[1.5], [0.15]], (2, n // 6))[:, subject]
    y = mean(x) + level + slope * x.t + rng.normal(0, 0.6, len(x))
    return DeepGPRegressor(groups="subject").fit(x, y), x, mean


def doses(rng, n=32):
    series = np.append(0, 0.25 * 2.0 ** np.arange(7))
    x = pd.DataFrame({"t": np.resize(series.repeat(2), n), "arm": np.arange(n) % 2})
    half, power, shift = rng.uniform(1, 4), rng.uniform(1, 2.5), rng.uniform(1, 1.6)

    def mean(x):
        return 1 + 9 / (1 + (x.t / (half * shift**x.arm)) ** power)

    y = mean(x) + rng.normal(0, 0.4, n)
    return DeepGPRegressor(monotone={"t": "decreasing"}).fit(x, y), x, mean


def counts(rng, n=80):
    x = pd.DataFrame({"t": rng.uniform(0, 10, n), "arm": np.arange(n) % 2})
    x["years"], rate, effect = rng.lognormal(1, 0.7, n), rng.uniform(0.1, 0.25), rng.normal(0, 0.3)

    def mean(x):
        return x.years * np.exp(rate * x.t + effect * x.arm - 0.5)

    return DeepGPRegressor(exposure="years").fit(x, rng.poisson(mean(x))), x, mean


def censored(rng, n=80):
    x = pd.DataFrame({"t": rng.uniform(0, 10, n), "arm": np.arange(n) % 2})
    rate, effect = rng.uniform(0.1, 0.25), rng.normal(0, 0.3)

    def mean(x):
        return np.exp(rate * x.t + effect * x.arm)

    y = mean(x) * rng.lognormal(-(0.3**2) / 2, 0.3, n)
    limit = np.quantile(y, 0.25)
    return DeepGPRegressor().fit(x, np.maximum(y, limit), censored=-1 * (y < limit)), x, mean


def grades(rng, n=150):
    x = pd.DataFrame({"t": rng.uniform(0, 10, n), "arm": np.arange(n) % 2})
    rate, effect = rng.uniform(0.2, 0.4), rng.normal(0, 0.4)

    def latent(x):
        return rate * (x.t - 5) + effect * x.arm

    y = np.digitize(latent(x) + rng.normal(size=n), [-0.8, 0.5])
    model = DeepGPClassifier(order=[0, 1, 2]).fit(x, y)
    return model, x, lambda x: special.ndtr(latent(x) - 0.5)


KINDS = {kind.__name__: kind for kind in (plain, subjects, doses, counts, censored, grades)}


def study(kind, seed, n_rows=None):
    """Return each answer's error in deviations, whether its interval holds, and its time."""
    with warnings.catch_warnings(action="ignore"):
        rng = np.random.default_rng(seed)
        model, x, mean = KINDS[kind](rng, *[n_rows] * bool(n_rows))
        output = {"output": 2} if kind == "grades" else {}
        # The slope of a dose response is asked where the curve falls.
        at = x.assign(t=2.0) if kind == "doses" else x
        goal = rng.uniform(1.5, 4) if kind == "doses" else rng.uniform(3, 7)
        value, rows = mean(x[:1].assign(t=goal))[0], x if n_rows else x[:1]
        questions = {
            "average": (lambda: average(model, x, **output), mean(x).mean()),
            "compare": (
                lambda: compare(model, x, "arm", (0, 1), **output),
                (mean(x.assign(arm=1)) - mean(x.assign(arm=0))).mean(),
            ),
            "slopes": (
                lambda: slopes(model, at, "t", **output),
                (mean(at.assign(t=at.t + 1e-6)) - mean(at)).mean() / 1e-6,
            ),
            "invert": (lambda: invert(model, rows, "t", value, **output), goal),
        }
        results = []
        for name, (ask, truth) in questions.items():
            start, answer = time.perf_counter(), ask().iloc[0]
            z, seconds = (answer["estimate"] - truth) / answer["std"], time.perf_counter() - start
            results.append((kind, name, z, answer["lower"] <= truth <= answer["upper"], seconds))
    return pd.DataFrame(results, columns=["kind", "question", "z", "holds", "seconds"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--only", choices=KINDS, action="append")
    options = parser.parse_args()
    kinds, seeds = options.only or KINDS, options.first_seed + np.arange(options.studies)
    tasks = (joblib.delayed(study)(kind, seed) for kind in kinds for seed in seeds)
    found = pd.concat(joblib.Parallel(options.jobs)(tasks)).groupby(
        ["kind", "question"], sort=False
    )
    table = found.agg(coverage=("holds", "mean"), z_mean=("z", "mean"), z_std=("z", "std"))
    timed = pd.concat(study(kind, 0, 500) for kind in kinds).set_index(["kind", "question"])
    table = table.assign(seconds=timed["seconds"]).round(3)
    print(table.to_string())
    if not options.only and options.studies >= 200:
        table.to_csv(Path(__file__).parent / "results" / "questions.csv")


if __name__ == "__main__":
    main()
