"""The defaults on many short tables, classes and series: each set's mean, and its worst table.

    python benchmarks/wide.py DATA [--sets NAME ...] [--last FILE]

Run it before any change to a default. It fits deepwarp anew, prints the scores beside those of
the last run, and then takes that run's place in results/wide.csv. A run that was stopped goes on
where it stood. Peers are run only where results/wide_peers.csv lacks them.
"""

import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import wide_sets
from leaderboard import FIELD_PEERS, answer, as_numbers, common, entrant, peer_fit, python_of
from sklearn.metrics import log_loss, roc_auc_score
from step import HERE
from wide_standings import report

from deepwarp import DeepGPClassifier, DeepGPRegressor

LEVELS = np.arange(1, 100)[:, None] / 100
KEYS = ["kind", "name", "split"]
SCORES = ["crps", "rmse", "coverage", "log_loss", "1-auc", "seconds"]
PEERS = {
    "assorted": FIELD_PEERS,
    "edge": FIELD_PEERS,
    "classes": ["logistic", "random_forest", "catboost_classes"],
    "series": ["auto_ets", "auto_theta", "auto_arima"],
}
ENVIRONMENTS = dict.fromkeys(PEERS["series"], "statsforecast") | {"catboost_classes": "catboost"}


def ours(data, kind, name, split):
    warnings.simplefilter("ignore")
    x, y, x_test, _ = rows = wide_sets.split(data, kind, name, split)
    of_classes = kind == "classes" or (kind == "arena" and len(set(y)) <= 3)
    model = (DeepGPClassifier if of_classes else DeepGPRegressor)(random_state=0, verbose=False)
    start = time.process_time()
    model.fit(x, y)
    seconds = time.process_time() - start
    if of_classes:
        return class_scores(rows, model.predict_proba(x_test), seconds)
    distribution = model.predict_dist(x_test)
    return scores(kind, rows, distribution.mean(), distribution.ppf(LEVELS), seconds)


def peer(data, environments, method, kind, name, split):
    x, y, x_test, _ = rows = wide_sets.split(data, kind, name, split)
    process = entrant(method, environments, ENVIRONMENTS.get(method))
    if kind == "series":
        steps, season = np.zeros(len(x_test)), wide_sets.season_of(x.date)
        quantiles, mean, seconds = answer(process, x=y, y=y, x_test=steps, more=season)
        return scores(kind, rows, mean[:, 0], quantiles.T, seconds[0])
    x, x_test, more = as_numbers(x, x_test, native=method.startswith("catboost"))
    if kind == "classes":
        codes = np.unique(y, return_inverse=True)[1]
        probabilities, _, seconds = answer(process, x=x, y=codes, x_test=x_test, more=more)
        return class_scores(rows, probabilities, seconds[0])
    distribution, seconds, _ = peer_fit(process, x, y, x_test, more)
    return scores(kind, rows, distribution.mean(), distribution.ppf(LEVELS), seconds)


def scores(kind, rows, mean, quantiles, seconds):
    """The CRPS is twice the mean pinball loss of 99 quantiles, and the coverage that of 90%."""
    y, errors, unit = rows.y_test, rows.y_test - quantiles, 1.0
    if kind == "series":
        season = wide_sets.season_of(rows.x.date)
        unit = np.abs(rows.y[season:] - rows.y[:-season]).mean()
    slack = 1e-6 * rows.y.std()  # a quantile of the forest is itself a target
    return dict.fromkeys(SCORES, np.nan) | {
        "crps": 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean() / unit,
        "rmse": np.sqrt(np.mean((mean - y) ** 2)) / unit,
        "coverage": np.mean((quantiles[4] - slack <= y) & (y <= quantiles[94] + slack)),
        "seconds": seconds,
    }


def class_scores(rows, probabilities, seconds):
    classes, y = np.unique(rows.y), rows.y_test
    auc = roc_auc_score(y == classes[1], probabilities[:, 1]) if len(classes) == 2 else np.nan
    loss = log_loss(y, probabilities, labels=classes)
    return dict.fromkeys(SCORES, np.nan) | {"log_loss": loss, "1-auc": 1 - auc, "seconds": seconds}


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=wide_sets.SETS, choices=wide_sets.SETS)
    parser.add_argument("--last", type=Path, default=HERE / "results" / "wide.csv")
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    data, running = options.data, options.last.with_suffix(".running")
    tasks = [
        dict(zip(KEYS, (kind, *split), strict=True))
        for kind in options.sets
        for split in wide_sets.splits_of(data, kind)
    ]
    now = common.run_missing(partial(ours, data), tasks, running, options.jobs)
    of_peers = HERE / "results" / "wide_peers.csv"
    if tasks := [{"method": m} | task for task in tasks for m in PEERS.get(task["kind"], ())]:
        scored = set(pd.read_csv(of_peers).method) if of_peers.exists() else set()
        for method in {task["method"] for task in tasks} - scored:  # Workers must not both install.
            python_of(ENVIRONMENTS.get(method, method), options.environments)
        common.run_missing(partial(peer, data, options.environments), tasks, of_peers, options.jobs)
    last = pd.read_csv(options.last) if options.last.exists() else now[:0]
    report(now, last, pd.read_csv(of_peers), pd.read_csv(data / "arena-published.csv"))
    kept = last[~last.kind.isin(options.sets)]
    pd.concat([kept, now]).sort_values(KEYS).to_csv(options.last, index=False)
    running.unlink()


if __name__ == "__main__":
    main()
