"""What an earlier campaign, or a cheap simulator, is worth to a new campaign.

    python benchmarks/campaign_help.py DATA

Each new campaign has 4 random runs and 3 rounds of 4, once alone and once below 60 random runs
from elsewhere. Scores are kept in results/campaign_help.csv, and only missing ones are run.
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


CASES = {"another halide": another_halide, "simulator": simulator}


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
