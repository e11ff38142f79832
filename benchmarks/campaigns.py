"""Whole campaigns in closed loop, beside random picks, scikit-learn's GP and BoTorch.

    python benchmarks/campaigns.py DATA [--methods NAME ...] [--problems NAME ...] [--tuning]

For one seed, all methods start from the same random runs, and get the same noise. Scores are kept
in results/campaigns.csv, and only missing ones are run. To score deepwarp anew, delete its rows.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from campaign_problems import ROUNDS, SCORED, TUNING, problem_of
from step import HERE, peer_python

sys.path.append(str(HERE.parent / "reproductions"))
import common

from deepwarp import DeepGPRegressor, suggest

PEERS = ["sklearn", "botorch", "botorch_mixed"]
METHODS = ["deepwarp", "random", *PEERS]
OF_CATEGORIES = ("buchwald", "screen", "wide screen")  # where BoTorch has a second GP to offer


def peer_command(name, environments):
    python = sys.executable if name == "sklearn" else peer_python("botorch", environments)
    return [python, HERE / "peers" / "campaign.py", name]


@cache
def entrant(name, environments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(peer_command(name, environments), env=os.environ | threads, **pipes)


def request(problem, x, y, n, seed, *, one_hot=True):
    """In the terms of peers/campaign.py."""
    asked = {"x": x.to_numpy().tolist(), "pool": None, "categories": []}
    if problem.pool is not None:
        words = list(problem.pool.select_dtypes(exclude="number"))
        codes = problem.pool.assign(**{w: problem.pool[w].factorize()[0] for w in words})
        numbers = pd.get_dummies(problem.pool, dtype=float) if one_hot else codes
        numbers = (numbers - numbers.min()) / (numbers.max() - numbers.min())
        asked["x"], asked["pool"] = (
            rows.to_numpy().tolist() for rows in (numbers.loc[x.index], numbers.drop(index=x.index))
        )
        asked["categories"] = [list(codes).index(word) for word in words]
    at_most, limit = problem.at_most, problem.limit
    return asked | {
        "y": problem.gains(y).tolist(),
        "limit": limit and (y[limit[0]] - limit[1]).tolist(),
        "at_most": at_most and [[1.0 * at_most[0].get(name, 0) for name in x], at_most[1]],
        "is_mixture": problem.is_mixture,
        "n": n,
        "seed": seed,
    }


def by_peer(name, environments, problem, x, y, seed):
    process = entrant(name, environments)
    asked = request(problem, x, y, problem.batch, seed, one_hot=name != "botorch_mixed")
    print(json.dumps(asked), file=process.stdin, flush=True)
    picks = json.loads(process.stdout.readline())
    if problem.pool is None:
        return pd.DataFrame(picks, columns=x.columns)
    return problem.pool.drop(index=x.index).iloc[picks]


def at_random(problem, x, y, seed):
    return problem.at_random(problem.batch, np.random.default_rng([seed, 1]), x.index)


def by_deepwarp(problem, x, y, seed, *, fitted=False):
    """From the table of runs, or from a default model that was `fitted` to it."""
    where = {"bounds": dict.fromkeys(problem.inputs, (0, 1))}
    if problem.pool is not None:
        where = {"candidates": problem.pool.drop(index=x.index)}
    asked = {"goal": problem.goal, "constraints": problem.constraints, "random_state": seed}
    known = DeepGPRegressor(random_state=seed).fit(x, y) if fitted else pd.concat([x, y], axis=1)
    return suggest(known, problem.batch, **asked, **where)[x.columns]


def run(options, method, name, seed):
    warnings.simplefilter("ignore")
    (problem, best), rng = problem_of(name, options.data), np.random.default_rng(seed)
    ours = {
        "deepwarp": by_deepwarp,
        "model": partial(by_deepwarp, fitted=True),
        "random": at_random,
    }
    choose = ours.get(method, partial(by_peer, method, options.environments))
    x = problem.at_random(problem.start, rng)
    y, made, start = problem.measured(x, rng), [], time.perf_counter()
    for round_ in range(ROUNDS):
        picks = choose(problem, x, y, 100 * seed + round_)
        x, y = (
            pd.concat(pair, ignore_index=problem.pool is None)
            for pair in ((x, picks), (y, problem.measured(picks, rng)))
        )
        made.append(x)
    seconds = (time.perf_counter() - start) / ROUNDS
    regrets = [problem.regret(rows, best) for rows in made]
    scores = {"regret": regrets[-1], "on_the_way": np.mean(regrets), "seconds": seconds}
    return scores | {"broken": int(problem.breaks(x).sum())}


def standing(scores):
    """Ours beside the best peer's, by the standard error of their difference over the seeds."""
    peers = scores.columns.intersection(PEERS)
    gap = (scores["deepwarp"] - scores[scores[peers].mean().idxmin()]).dropna()
    word = "ahead" if gap.mean() < -gap.sem() else "behind" if gap.mean() > gap.sem() else "level"
    return f"{word} ({gap.mean():+.2g} ± {gap.sem():.2g})"


def report(results, names):
    for figure in ("regret", "on_the_way"):
        rows = {}
        for name, own in results[results.name.isin(names)].groupby("name", sort=False):
            scores = own.pivot(index="seed", columns="method", values=figure)
            rows[name] = {m: f"{v.mean():.3g} ± {v.sem():.2g}" for m, v in scores.items()}
            if "deepwarp" in scores and len(scores.columns.intersection(PEERS)):
                rows[name]["standing"] = standing(scores)
        print(common.markdown(pd.DataFrame(rows).T.rename_axis(figure)))
    totals = results.groupby("method").agg({"broken": "sum", "seconds": "median"})
    print(common.markdown(totals.round(2)))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=[*METHODS, "model"])
    parser.add_argument("--problems", nargs="+", choices=[*SCORED, *TUNING])
    parser.add_argument("--tuning", action="store_true", help="the problems kept for tuning")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=HERE / "results" / "campaigns.csv")
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    names = options.problems or list(TUNING if options.tuning else SCORED)
    if any(method.startswith("botorch") for method in options.methods):
        peer_python("botorch", options.environments)
    tasks = [
        {"method": method, "name": name, "seed": seed}
        for seed in range(options.first_seed, options.first_seed + options.seeds)
        for name in names
        for method in options.methods
        if method != "botorch_mixed" or name in OF_CATEGORIES
    ]
    if tasks:
        common.run_missing(partial(run, options), tasks, options.results, options.jobs)
    report(pd.read_csv(options.results), names)


if __name__ == "__main__":
    main()
