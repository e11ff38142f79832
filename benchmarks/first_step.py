"""The wait for the first step of a 2-layer model in a new process, with no compilation cache.

    python benchmarks/first_step.py

It covers checking, k-means, tracing, compiling and the first 50 steps, after which the fit is
interrupted. A second fit has a few rows fewer. The command is the library with one flag of XLA's.
"""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

from deepwarp.cli.main import NO_UNROLLING

PROGRAM = """
import time
start = time.perf_counter()
from deepwarp import DeepGPRegressor
imported = time.perf_counter()
from protocol import problem
x, y = problem()
waits = [imported - start]
from deepwarp.inference.deep.dsvi import TableProblem
def interrupt(*_):
    raise KeyboardInterrupt
TableProblem.adjust_precision = interrupt
for rows in (5000, 4990):
    start = time.perf_counter()
    try:
        DeepGPRegressor{}.fit(x[:rows], y[:rows])
    except KeyboardInterrupt:
        waits.append(time.perf_counter() - start)
print(*waits)
"""
HERE = Path(__file__).parent
MODELS = {"from_paper": ".from_paper()", "default": "(exact_gp=False)"}
FLAGS = {"library": "", "command": NO_UNROLLING}


def waits(model, caller):
    command = [sys.executable, "-c", PROGRAM.format(MODELS[model])]
    environment = os.environ | {"XLA_FLAGS": FLAGS[caller]}
    printed = subprocess.check_output(command, cwd=HERE / "peers", env=environment)
    return model, caller, *map(float, printed.split())


if __name__ == "__main__":
    runs = [waits(model, caller) for _ in range(3) for model in MODELS for caller in FLAGS]
    table = pd.DataFrame(runs, columns=["model", "caller", "import", "first_fit", "second_fit"])
    table = table.groupby(["model", "caller"], sort=False).median().round(2)
    print("Median seconds", table, sep="\n")
    table.to_csv(HERE / "results" / "first_step.csv")
