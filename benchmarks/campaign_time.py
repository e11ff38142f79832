"""A round of 8 from 100 runs, as a whole command, beside a BoTorch script.

    python benchmarks/campaign_time.py DATA [--repeats N]

The script is spared the reading of a table. It is credited with the better of one thread and all.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from campaign_problems import problem_of
from campaigns import common, peer_command, request
from step import HERE

COMMAND = Path(sys.executable).with_name("deepwarp")
NAMES = ["hartmann", "buchwald", "two goals"]


# A process starts with its parent's peak memory, so its parent has to be small.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def measured(command, threads=None, given=b""):
    """Seconds and megabytes."""
    environment = os.environ | ({"OMP_NUM_THREADS": threads} if threads else {})
    printed = subprocess.check_output(
        [sys.executable, "-c", LAUNCHER, *command], env=environment, input=given
    )
    return [float(figure) for figure in printed.split()]


def written(problem):
    """Our command, once its files are written, and what the peer is asked."""
    rng = np.random.default_rng(0)
    y = problem.measured(x := problem.at_random(100, rng), rng)
    x.join(y).to_csv("runs.csv", index=False)
    asked = json.dumps(request(problem, x, y, 8, 0)).encode()
    flags = [f"--{way}={name}" for name, way in problem.goal.items()]
    flags += [f"--bounds={name}=0:1" for name in problem.inputs]
    if problem.pool is not None:
        problem.pool.to_csv("pool.csv", index=False)
        flags.append("--candidates=pool.csv")
    return [COMMAND, "suggest", "runs.csv", "-n", "8", *flags], asked


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options, rows = parser.parse_args(), {}
    peer, data = peer_command("botorch", options.environments.resolve()), options.data.resolve()
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in NAMES:
            ours, asked = written(problem_of(name, data)[0])
            each = [
                [measured(ours), measured(peer, None, asked), measured(peer, "1", asked)]
                for _ in range(options.repeats)
            ]
            own, *theirs = np.median(each, axis=0)
            rows[name] = [*own, *min(theirs, key=lambda figures: figures[0])]
    table = pd.DataFrame(rows, ["seconds", "MB", "botorch seconds", "botorch MB"]).T
    table = (
        table.assign(ratio=table.seconds / table["botorch seconds"]).round(2).rename_axis("name")
    )
    table.to_csv(HERE / "results" / "campaign_time.csv")
    print(common.markdown(table))
