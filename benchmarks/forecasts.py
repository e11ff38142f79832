"""Forecasts from a date column alone, beside statsforecast's AutoETS, AutoTheta and AutoARIMA.

    python benchmarks/forecasts.py DATA [--m3 m3_data.json]

Four real series are each forecast from five origins. `--m3` adds 60 series of M3 that are not in
the wide benchmark; docs/data.md says where to get that file. Only the scores that
results/forecasts.csv lacks are run, each on one thread.
"""

import json
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from leaderboard import answer, common, entrant, python_of
from step import HERE
from wide import LEVELS, PEERS
from wide_sets import read

from deepwarp import DeepGPRegressor

# Each has its file, the rows of its season, and the rows that are forecast.
REAL = {
    "passengers": ("air_passengers", 12, 12),
    "psavert": ("us_economy", 12, 18),
    "unemploy": ("us_economy", 12, 18),
    "births": ("daily_births", 7, 28),
}
ORIGINS = 5
OTHERS = {"MONTHLY": (40, 12, "MS"), "QUARTERLY": (20, 4, "QS")}


def other_series(data, m3):
    used, rng = set(read(data / "series" / "m3.csv").series), np.random.default_rng(1)
    series = json.loads(m3.read_text())
    for period, (count, *_) in OTHERS.items():
        names = [n for n in series if series[n]["period"] == [period] and n not in used]
        yield from rng.choice(names, count, replace=False).tolist()


def task(data, m3, name, origin):
    """Return the dates, the values, the rows of a season, and how many rows are forecast."""
    if name in REAL:
        file, season, horizon = REAL[name]
        table = read(data / "series" / f"{file}.csv")
        table = table[: len(table) - origin * horizon]
        return pd.to_datetime(table.date), table[name].to_numpy(float), season, horizon
    series = json.loads(m3.read_text())[name]
    y, (_, season, frequency) = np.r_[series["x"], series["xx"]], OTHERS[series["period"][0]]
    return pd.date_range("1980", periods=len(y), freq=frequency), y, season, len(series["xx"])


def scores(data, m3, environments, method, name, origin):
    warnings.simplefilter("ignore")
    dates, y, season, horizon = task(data, m3, name, origin)
    x, past, future = pd.DataFrame({"date": dates}), y[:-horizon], y[-horizon:]
    if method == "deepwarp":
        start = time.process_time()
        model = DeepGPRegressor(random_state=0, verbose=False).fit(x[:-horizon], past)
        seconds = time.process_time() - start
        quantiles = model.predict_dist(x[-horizon:]).ppf(LEVELS)
    else:
        process = entrant(method, environments, "statsforecast")
        found, _, (seconds, _) = answer(process, x=past, y=past, x_test=0 * future, more=season)
        quantiles = found.T
    errors, unit = future - quantiles, np.abs(past[season:] - past[:-season]).mean()
    lower, upper = quantiles[1:3].mean(axis=0), quantiles[-3:-1].mean(axis=0)
    return {
        "crps": 2 * np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean() / unit,
        "held_90": np.mean((quantiles[4] <= future) & (future <= quantiles[94])),
        "held_95": np.mean((lower <= future) & (future <= upper)),
        "seconds": seconds,
    }


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--m3", type=Path)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    cases = [(name, origin) for name in REAL for origin in range(ORIGINS)]
    cases += [(name, 0) for name in (other_series(options.data, options.m3) if options.m3 else ())]
    methods = ["deepwarp", *PEERS["series"]]
    tasks = [{"method": m, "name": n, "origin": origin} for m in methods for n, origin in cases]
    python_of("statsforecast", options.environments)
    run = partial(scores, options.data, options.m3, options.environments)
    table = common.run_missing(run, tasks, HERE / "results" / "forecasts.csv", options.jobs)
    table["name"] = table.name.where(table.name.isin(REAL), "others of M3")
    means = table.drop(columns="origin").groupby(["name", "method"]).mean()
    means["over the best peer"] = (
        means.crps / means.crps.drop("deepwarp", level=1).groupby("name").min()
    )
    print(common.markdown(means.round(3)))


if __name__ == "__main__":
    main()
