"""Studies with subjects, exposure, censoring and a dose response, beside their classical models.

    python benchmarks/designs.py DATA [--environments DIR] [--only PART]

DATA has the folder `studies`: see docs/data.md. Each peer gets the best of the formulas listed.
"""

import argparse
import json
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import optimize, special, stats
from sklearn.model_selection import GroupKFold, KFold
from step import HERE, peer_python

import deepwarp
from deepwarp import DeepGPRegressor

LEVELS = np.arange(1, 100)[:, None] / 100
LINES, PARABOLAS = "{0}", "({0} + I({0} ** 2 / 10))"
SUBJECTS = {  # Each has its target, group, time and any treatment.
    "sleep_deprivation": ("Reaction", "Subject", "Days", ""),
    "rat_diets": ("weight", "Rat", "Time", " * C(Diet)"),
    "chick_diets": ("weight", "Chick", "Time", " * C(Diet)"),
}
COUNTS = {
    "ship_damage": ("incidents", "service", ["type + C(year) + period", "type + year + period"]),
    "car_claims": ("Claims", "Holders", ["C(District) + Group + Age", "District + Group + Age"]),
}
CLINICAL = "age + meno + size + grade + hormon + "
SURVIVAL = [CLINICAL + "nodes + pgr + er", CLINICAL + "log_nodes + log_pgr + log_er"]


def crps(quantiles, y):
    return 2 * np.mean((LEVELS - (y < quantiles)) * (y - quantiles), axis=0)


def folds(table, groups=None, repeats=2):
    """Yield five folds at a time, of rows or of whole groups."""
    for seed in range(repeats):
        splitter = (KFold if groups is None else GroupKFold)(5, shuffle=True, random_state=seed)
        for train, test in splitter.split(table, groups=groups):
            yield table.iloc[train], table.iloc[test]


def fitted(table, target, drop=(), censored=None, **arguments):
    model = DeepGPRegressor(random_state=0, **arguments)
    return model.fit(table.drop(columns=[target, *drop]), table[target], censored=censored)


def subjects(read, peer):
    for name, (target, group, time, treatment) in SUBJECTS.items():
        table = read(name)
        for task, groups in ("new subjects", table[group]), ("known subjects", None):
            ours, theirs = [], {LINES: [], PARABOLAS: []}
            for train, test in folds(table, groups):
                found, y = fitted(train, target).predict_dist(test), test[target].to_numpy()
                ours.append([crps(found.ppf(LEVELS), y), np.abs(found.cdf(y) - 0.5) < 0.475])
                for shape, scores in theirs.items():
                    terms = {"fixed": shape.format(time) + treatment, "random": shape.format(time)}
                    mean, std = peer("mixed", train, test, target=target, group=group, **terms)
                    quantiles = stats.norm.ppf(LEVELS, mean, std)
                    scores.append([crps(quantiles, y), np.abs(y - mean) < 1.96 * std])
            ours, *theirs = (np.hstack(own).mean(axis=1) for own in (ours, *theirs.values()))
            best = min(theirs, key=lambda scores: scores[0])
            yield name, f"CRPS, {task}", ours[0], best[0]
            yield name, f"95% coverage, {task}", ours[1], best[1]


def exposure(read, peer):
    def deviance(y, mean):
        return 2 * (special.xlogy(y, y / mean) - y + mean)

    for name, (target, size, formulas) in COUNTS.items():
        table, ours, theirs = read(name).query(f"{size} > 0"), [], {f: [] for f in formulas}
        for train, test in folds(table, repeats=6):
            y = test[target].to_numpy()
            ours += [
                *deviance(
                    y, fitted(train, target, exposure=size, likelihood="poisson").predict(test)
                )
            ]
            for fixed, scores in theirs.items():
                (mean,) = peer("poisson", train, test, target=target, fixed=fixed, exposure=size)
                scores += [*deviance(y, mean)]
        yield name, "deviance", np.mean(ours), min(map(np.mean, theirs.values()))


def survival(read, peer):
    table, ours, theirs = read("breast_survival"), [], {f: [] for f in SURVIVAL}
    logs = {f"log_{name}": np.log1p(table[name]) for name in ("nodes", "pgr", "er")}
    for train, test in folds(table, repeats=1):
        model = fitted(train, "rfstime", ["pid", "status"], train["status"] == 0)
        found, y = model.predict_dist(test), test["rfstime"].to_numpy()
        ours += [*np.where(test["status"], found.logpdf(y), np.log1p(-found.cdf(y)))]
        for fixed, scores in theirs.items():
            pair = (rows.assign(**logs) for rows in (train, test))
            scores += [*peer("weibull", *pair, target="rfstime", fixed=fixed, event="status")[0]]
    yield "breast_survival", "log score", np.mean(ours), max(map(np.mean, theirs.values()))
    model = fitted(table, "rfstime", ["pid", "status"], censored := table["status"] == 0)
    curve = stats.ecdf(stats.CensoredData.right_censored(table["rfstime"], censored)).sf
    band, days = curve.confidence_interval(method="log-log"), 365.25 * np.arange(1, 7)
    alive = 1 - model.predict_dist(table).cdf(days[:, None]).mean(axis=1)
    inside = (band.low.evaluate(days) <= alive) & (alive <= band.high.evaluate(days))
    yield "breast_survival", "five-year survival", alive[4], float(curve.evaluate(days[4]))
    yield "breast_survival", "years of six within Kaplan-Meier's band", inside.sum(), np.nan


def answers(read, peer):
    rats = read("rat_diets")
    lines = rats.groupby(["Diet", "Rat"]).apply(
        lambda rat: np.polyval(np.polyfit(rat["Time"], rat["weight"], 1), 36)
    )
    pooled = np.sqrt(np.sum((lines - lines.groupby("Diet").transform("mean")) ** 2) / (16 - 3))
    change = lines[3].mean() - lines[2].mean()
    for name, rows in ("number", rats), ("category", rats.astype({"Diet": "category"})):
        found = deepwarp.compare(fitted(rows, "weight"), rows.query("Time == 36"), "Diet", (2, 3))
        yield "rat_diets", f"diet 3 less 2, as a {name}", found["estimate"][0], change
        yield "rat_diets", "its standard error", found["std"][0], pooled * np.sqrt(1 / 4 + 1 / 4)

    def logistic(dose, low, high, half, power):
        return low + (high - low) / (1 + (dose / half) ** power)

    grass = read("ryegrass_dose")
    theta, covariance = optimize.curve_fit(logistic, grass["conc"], grass["rootl"], [0, 8, 3, 2])
    model = fitted(grass, "rootl", monotone={"conc": "decreasing"})
    found = deepwarp.invert(model, None, "conc", (theta[0] + theta[1]) / 2)
    yield "ryegrass_dose", "ED50", found["estimate"][0], theta[2]
    yield "ryegrass_dose", "its standard error", found["std"][0], np.sqrt(covariance[2, 2])


PARTS = {part.__name__: part for part in (subjects, exposure, survival, answers)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    parser.add_argument("--only", choices=PARTS, action="append")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    command = [peer_python("statsmodels", options.environments), HERE / "peers" / "classical.py"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as them:

        def peer(model, *tables, **settings):
            request = model, [table.to_csv(index=False) for table in tables], settings
            print(json.dumps(request), file=them.stdin, flush=True)
            return np.array(json.loads(them.stdout.readline()))

        def read(name):
            return pd.read_csv(options.data / "studies" / f"{name}.csv")

        rows = [row for name in options.only or PARTS for row in PARTS[name](read, peer)]
    table = pd.DataFrame(rows, columns=["table", "measure", "deepwarp", "peer"]).round(4)
    print(table.to_string(index=False))
    if not options.only:
        table.to_csv(HERE / "results" / "designs.csv", index=False)


if __name__ == "__main__":
    main()
