"""Whole campaigns in closed loop, beside random picks, scikit-learn's GP, BoTorch and BayBE.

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
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from campaign_problems import ROUNDS, SCORED, TUNING, problem_of
from step import HERE, peer_python

sys.path.append(str(HERE.parent / "reproductions"))
import common

from deepwarp import suggest

PEERS = ["sklearn", "botorch", "botorch_mixed", "baybe"]
METHODS = ["deepwarp", "random", *PEERS]
OF_CATEGORIES = ("buchwald", "screen", "wide screen")  # where BoTorch has a second GP to offer
WITH_LIMITS = ("constrained",)  # BayBE cannot limit a result.


def peer_command(name, environments):
    python = sys.executable if name == "sklearn" else peer_python("botorch", environments)
    return [python, HERE / "peers" / "campaign.py", name]


@cache
def entrant(name, environments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(peer_command(name, environments), env=os.environ | threads, **pipes)


def request(problem, x, y, n, seed, *, one_hot=True, left=None):
    """In the terms of peers/campaign.py. Of a pool, the rows that are `left` may be picked."""
    asked = {"x": x.to_numpy().tolist(), "pool": None, "categories": []}
    if problem.pool is not None:
        words = list(problem.pool.select_dtypes(exclude="number"))
        codes = problem.pool.assign(**{w: problem.pool[w].factorize()[0] for w in words})
        numbers = pd.get_dummies(problem.pool, dtype=float) if one_hot else codes
        numbers = (numbers - numbers.min()) / (numbers.max() - numbers.min())
        left = problem.pool.drop(index=x.index) if left is None else left
        asked["x"], asked["pool"] = (
            numbers.loc[own.index].to_numpy().tolist() for own in (x, left)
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
    """If a round shares a setting, it is that of the peer's best single run."""
    process, one_hot = entrant(name, environments), name in ("sklearn", "botorch")

    def picks(n, left=None):
        asked = request(problem, x, y, n, seed, one_hot=one_hot, left=left)
        print(json.dumps(asked), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline())

    if problem.pool is None:
        return pd.DataFrame(picks(problem.batch), columns=x.columns)
    left = problem.pool.drop(index=x.index)
    if problem.shared:
        left = left[left[problem.shared] == left[problem.shared].iloc[picks(1, left)[0]]]
    return left.iloc[picks(problem.batch, left)]


def at_random(problem, x, y, seed):
    return problem.at_random(problem.batch, np.random.default_rng([seed, 1]), x.index)


def by_deepwarp(problem, x, y, seed, *, plans=False):
    """The peers are not told how many rounds are left, so deepwarp is told only if it `plans`."""
    asked = {"goal": problem.goal, "constraints": problem.constraints, "random_state": seed}
    if plans:
        asked["rounds_left"] = ROUNDS - (len(x) - problem.start) // problem.batch
    if problem.pool is None or problem.bounds:
        asked["bounds"] = problem.bounds or dict.fromkeys(problem.inputs, (0, 1))
    else:
        asked["candidates"] = problem.pool.drop(index=x.index)
    picks = suggest(pd.concat([x, y], axis=1), problem.batch, **asked)[x.columns]
    if not problem.bounds:
        return picks
    # A pick that broke a rule would be missing from the pool, and stop the benchmark.
    rows = pd.MultiIndex.from_frame(problem.pool).get_indexer(
        pd.MultiIndex.from_frame(picks.fillna(0))
    )
    assert (rows >= 0).all() and (not problem.shared or picks[problem.shared].nunique() == 1)
    return problem.pool.iloc[rows]


def run(options, method, name, seed):
    warnings.simplefilter("ignore")
    (problem, best), rng = problem_of(name, options.data), np.random.default_rng(seed)
    ours = {
        "deepwarp": by_deepwarp,
        "rounds_left": partial(by_deepwarp, plans=True),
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


def log_ratio(both):
    """Of two methods' mean regrets over the same seeds, with its variance by the delta method."""
    ours, theirs = (both / both.mean()).T.to_numpy()
    return np.log(both.mean().iloc[0] / both.mean().iloc[1]), np.var(ours - theirs, ddof=1) / len(
        both
    )


def as_ratio(logs):
    """The geometric mean of some ratios, and its standard error."""
    value, variance = np.mean(logs, axis=0)
    return f"{np.exp(value):.2f} ± {np.exp(value) * np.sqrt(variance / len(logs)):.2f}"


def report(results, names, method="deepwarp"):
    """A problem on which either of two methods had no regret at all gives them no ratio."""
    results = results[results.name.isin(names)]
    for figure in ("regret", "on_the_way"):
        rows, logs = {}, defaultdict(list)
        for name, own in results.groupby("name", sort=False):
            if method not in (scores := own.pivot(index="seed", columns="method", values=figure)):
                continue
            rows[name] = {method: f"{scores[method].mean():.3g}"}
            for other in scores.columns.drop(method):
                if len(both := scores[[method, other]].dropna()) > 1 and both.mean().all():
                    logs[other].append(log_ratio(both))
                    rows[name][f"over {other}"] = f"{as_ratio(logs[other][-1:])} ({len(both)})"
        rows["geometric mean"] = {f"over {other}": as_ratio(own) for other, own in logs.items()}
        print(common.markdown(pd.DataFrame(rows).T.rename_axis(figure)))
    totals = results.groupby("method").agg({"broken": "sum", "seconds": "median"})
    print(common.markdown(totals.round(2)))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--methods", nargs="*", default=METHODS, choices=[*METHODS, "rounds_left"])
    parser.add_argument("--problems", nargs="+", choices=[*SCORED, *TUNING])
    parser.add_argument("--tuning", action="store_true", help="the problems kept for tuning")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=HERE / "results" / "campaigns.csv")
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    names = options.problems or list(TUNING if options.tuning else SCORED)
    if {*options.methods} & {*PEERS} - {"sklearn"}:
        peer_python("botorch", options.environments)
    tasks = [
        {"method": method, "name": name, "seed": seed}
        for seed in range(options.first_seed, options.first_seed + options.seeds)
        for name in names
        for method in options.methods
        if (method != "botorch_mixed" or name in OF_CATEGORIES)
        and not (method == "baybe" and name in WITH_LIMITS)
    ]
    if tasks:
        common.run_missing(partial(run, options), tasks, options.results, options.jobs)
    report(pd.read_csv(options.results), names)


if __name__ == "__main__":
    main()
