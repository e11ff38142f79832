"""Small tables as whole new processes, beside a script that fits scikit-learn's exact GP.

    python benchmarks/instant.py [--repeats N]

The two take turns, on all cores. Times are medians, and memory is the peak resident size.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from simulators import friedman
from step import HERE

sys.path.append(str(HERE.parent / "reproductions"))
import common

SCRIPT = """
import sys, time
import numpy as np, pandas as pd
{imports}
table, new = pd.read_csv(sys.argv[1]), pd.read_csv("new.csv")
y = table.pop("y")
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    model = {model}.fit(table, y)
    seconds = time.perf_counter() - start
{intervals}
print(seconds)
"""
PEER = SCRIPT.format(
    imports="""
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
kernel = 1.0 * Matern(np.full(8, 8**0.5), nu=2.5) + WhiteKernel(0.1)""",
    model="make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))",
    intervals="m, std = model.predict(new, return_std=True); m - 1.96 * std, m + 1.96 * std",
)
OURS = SCRIPT.format(
    imports="from deepwarp import DeepGPRegressor",
    model="DeepGPRegressor()",
    intervals="model.predict_dist(new).interval(0.95)",
)
COMMAND = str(Path(sys.executable).with_name("deepwarp"))


def write_table(path, n_rows, *, target=True):
    rng = np.random.default_rng(n_rows)
    table = pd.DataFrame(x := rng.uniform(size=(n_rows, 8))).add_prefix("x")
    (table.assign(y=rng.normal(friedman(x))) if target else table).to_csv(path, index=False)


def script(program, n_rows, fits=1):
    return [sys.executable, "-c", program, f"{n_rows}.csv", str(fits)]


def measured(command):
    """Its seconds, the seconds of its last fit if it prints them, and its megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    fit = np.nan if command[0] == COMMAND else float(printed)
    return {"all": time.perf_counter() - start, "fit": fit, "memory": usage.ru_maxrss / 1024}


def command(line):
    return [COMMAND, *line.split()]


TASKS = {
    **{
        f"{n} rows: import, fit, intervals (s)": (script(OURS, n), script(PEER, n), "all")
        for n in (60, 200, 1000)
    },
    "60 rows: a second fit (s)": (script(OURS, 60, 2), script(PEER, 60, 2), "fit"),
    "200 rows: fit --report (s)": (
        command("fit 200.csv --target y -o m.dw --report r.html"),
        script(PEER, 200),
        "all",
    ),
    "predict 100 rows with that model (s)": (
        command("predict m.dw new.csv -o out.csv"),
        script(PEER, 60),
        "all",
    ),
    "2000 rows: peak memory (MB)": (script(OURS, 2000), script(PEER, 2000), "memory"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats, rows = parser.parse_args().repeats, {}
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_table("new.csv", 100, target=False)
        for n_rows in (60, 200, 1000, 2000):
            write_table(f"{n_rows}.csv", n_rows)
        for name, (*pair, figure) in TASKS.items():
            count = 1 if figure == "memory" else repeats
            ours, peer = np.median([[measured(c)[figure] for c in pair] for _ in range(count)], 0)
            rows[name] = {"deepwarp": ours, "scikit-learn": peer, "ratio": ours / peer}
            print(name, rows[name], file=sys.stderr)
    table = pd.DataFrame(rows).T.round(2).rename_axis("task")
    table.to_csv(HERE / "results" / "instant.csv")
    print(common.markdown(table))
