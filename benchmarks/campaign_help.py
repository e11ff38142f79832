"""What an earlier campaign, or a cheap simulator, is worth to a new campaign.

    python benchmarks/campaign_help.py DATA

Each new campaign has 4 random runs and 3 rounds of 4, once alone and once below 60 random runs
from elsewhere, unless it chooses between two sources itself. Scores are kept in
results/campaign_help.csv, and only missing ones are run.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from campaign_problems import hartmann, problem_of
from step import HERE

sys.path.append(str(HERE.parent / "reproductions"))
import common

from deepwarp import suggest

START, ROUNDS, BATCH, EARLIER = 4, 3, 4, 60
BUDGET, MAX_ROUNDS = 12, 8


def another_halide(data, rng, *, helped):
    """Buchwald's screen for one aryl halide, after that of another."""
    problem = problem_of("buchwald", data)[0]
    table = problem.pool.join(problem.truth(problem.pool))
    new, old = rng.permutation(table.aryl_halide.unique())[:2]
    own, other = (table[table.aryl_halide == halide] for halide in (new, old))
    runs, earlier = own.sample(START, random_state=rng), other.sample(EARLIER, random_state=rng)
    asked = {"goal": problem.goal, "bounds": {"aryl_halide": new}, "candidates": problem.pool}
    for _ in range(ROUNDS):
        picks = suggest(
            pd.concat([earlier[: EARLIER * helped], runs]), BATCH, **asked, random_state=rng
        )
        runs = pd.concat([runs, table.loc[picks.index]])
    return own["yield"].max() - runs["yield"].max()


def simulator(data, rng, *, helped):
    """Hartmann-6 with noise, and a simulator of it that is shifted, too low and tilted."""
    names = list("abcdef")

    def measured(u):
        y = hartmann(u) + rng.normal(0, 0.1, len(u))
        return pd.DataFrame(u, columns=names).assign(source="lab", y=y)

    runs, u = measured(rng.random((START, 6))), rng.random((EARLIER, 6))
    y = 0.7 * hartmann(u + 0.03) + 0.2 * u[:, 0]
    earlier = pd.DataFrame(u, columns=names).assign(source="simulator", y=y)
    asked = {"goal": {"y": "maximize"}, "bounds": dict.fromkeys(names, (0, 1)) | {"source": "lab"}}
    for _ in range(ROUNDS):
        picks = suggest(
            pd.concat([earlier[: EARLIER * helped], runs]), BATCH, **asked, random_state=rng
        )
        runs = pd.concat([runs, measured(picks[names].to_numpy())])
    return 3.32237 - hartmann(runs[names].to_numpy()).max()


def choice_of_source(data, rng, *, helped):
    """Hartmann-3 on a budget of 12 dear runs. If `helped`, one of them buys 20 cheap ones."""
    prices, runs, spent = {"lab": 1.0, "simulator": 0.05}, None, 0.0
    bounds = dict.fromkeys("abc", (0, 1)) | {"source": list(prices) if helped else "lab"}
    asked = {"goal": {"y": "maximize"}, "bounds": bounds, "random_state": rng}
    for round_ in range(MAX_ROUNDS):
        if (left := int(BUDGET - spent + 1e-9)) < 1:
            break
        is_last = left <= BATCH or round_ == MAX_ROUNDS - 1
        count = min(left, BATCH) if round_ or not helped else 4 * BATCH
        costs = (
            {"costs": {"source": prices}, "rounds_left": 1 if is_last else None} if helped else {}
        )
        picks = suggest(runs, count, **asked, **costs)
        u, is_dear = picks[list("abc")].to_numpy(), picks.source == "lab"
        y = np.where(
            is_dear,
            hartmann(u) + rng.normal(0, 0.1, count),
            0.7 * hartmann(u + 0.03) + 0.2 * u[:, 0],
        )
        runs, spent = pd.concat([runs, picks.assign(y=y)]), spent + picks.source.map(prices).sum()
    return 3.86278 - hartmann(runs.loc[runs.source == "lab", list("abc")].to_numpy()).max()


CASES = {
    "choice of source": choice_of_source,
    "another halide": another_halide,
    "simulator": simulator,
}


def run(data, name, helped, seed):
    warnings.simplefilter("ignore")
    return {"regret": CASES[name](data, np.random.default_rng(seed), helped=helped)}


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    tasks = [
        {"name": name, "helped": helped, "seed": seed}
        for seed in range(20)
        for name in CASES
        for helped in (False, True)
    ]
    path = HERE / "results" / "campaign_help.csv"
    regrets = common.run_missing(partial(run, options.data), tasks, path, options.jobs)
    print(
        common.markdown(
            regrets.groupby(["name", "helped"]).regret.agg(common.mean_and_error).unstack()
        )
    )
