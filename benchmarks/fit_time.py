"""Seconds for one fit in a new process on all cores, compilation included, and time to quality.

    python benchmarks/fit_time.py DATA [--sets NAME ...] [--race] [--environments DIR]

With --race, GPyTorch's deep GP takes 10,000 steps, and we take ever more until we score as well.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from leaderboard import common, entrant, peer_fit
from step import HERE

PROGRAM = """
import json, sys, time
from pathlib import Path
sys.path.append({folder!r})
import common
from deepwarp import DeepGPRegressor
x, y, x_test, y_test = common.split(Path({data!r}), {name!r}, 0)
start = time.perf_counter()
model = DeepGPRegressor(random_state=0, verbose=False, **{arguments!r}).fit(x, y)
seconds = time.perf_counter() - start
print(json.dumps(dict(seconds=seconds, nll=-model.predict_dist(x_test).logpdf(y_test).mean())))
"""


def fresh_fit(data, name, **arguments):
    folder = str(HERE.parent / "reproductions")
    program = PROGRAM.format(folder=folder, data=str(data), name=name, arguments=arguments)
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True)
    return {key: round(value, 3) for key, value in json.loads(printed.stdout).items()}


def peer_run(options, name):
    x, y, x_test, y_test = common.split(options.data, name, 0)
    process = entrant("gpytorch", options.environments)
    distribution, seconds, _ = peer_fit(process, x, y, x_test, -10_000)
    return {"seconds": round(seconds, 1), "nll": round(-np.mean(distribution.logpdf(y_test)), 3)}


def race(options, name):
    peer = peer_run(options, name)
    for steps in (100, 300, 600, 1000, 1500, 2000, 3000, 5000):
        ours = fresh_fit(options.data, name, effort="fast", max_iter=steps)
        if ours["nll"] <= peer["nll"]:
            break
    return {"GPyTorch": peer, "deepwarp": ours | {"max_iter": steps}}


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--sets", nargs="+", default=["kin8nm", "protein"])
    parser.add_argument("--race", action="store_true")
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    path = HERE / "results" / ("race.json" if options.race else "fit_time.json")
    figures = json.loads(path.read_text()) if path.exists() else {}
    for name in options.sets:
        figures[name] = race(options, name) if options.race else fresh_fit(options.data, name)
        print(name, figures[name], flush=True)
        path.write_text(json.dumps(figures, indent=2) + "\n")
