"""A default `DeepGPLVM` fit as a whole new process, beside a mofapy2 script with ten factors.

    python benchmarks/structure_time.py DATA [--repeats N]

Both read their views from one NumPy file. MOFA is credited with the better of one thread and all.
"gaps" is our fit with 5% of the cells missing, and "filling" that fit and then `impute`.
"""

import compileall
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from campaign_time import measured
from step import HERE, peer_python
from structure import common
from studies import PUBLISHED, study

NAMES = (*PUBLISHED, "factors", "large")


def timed(views, python, repeats):
    rng, tables = np.random.default_rng(0), [view.to_numpy() for view in views.values()]
    np.savez("whole.npz", *tables)
    np.savez("gaps.npz", *(np.where(rng.random(t.shape) < 0.05, np.nan, t) for t in tables))
    ours = [sys.executable, HERE / "peers" / "deepwarp_structure.py"]
    theirs = [python, HERE / "peers" / "mofa_structure.py", "whole.npz", "10", "out.npz"]
    commands = {
        "deepwarp": [[*ours, "whole.npz", "fit", "out.npz"]],
        "gaps": [[*ours, "gaps.npz", "fit", "out.npz"]],
        "filling": [[*ours, "gaps.npz", "fill", "out.npz"]],
        "MOFA": [theirs],
        "MOFA on one thread": [theirs, "1"],
    }
    rounds = [[measured(*command) for command in commands.values()] for _ in range(repeats)]
    figures = dict(zip(commands, np.median(rounds, axis=0).tolist(), strict=True))
    figures["MOFA"] = min(figures["MOFA"], figures.pop("MOFA on one thread"))
    row = {f"{who} s": round(seconds, 1) for who, (seconds, _) in figures.items()}
    row["ratio"] = round(figures["deepwarp"][0] / figures["MOFA"][0], 2)
    return row | {f"{who} MB": round(size) for who, (_, size) in figures.items()}


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    options = parser.parse_args()
    python, data = peer_python("mofa", options.environments.resolve()), options.data.resolve()
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # as an install does
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        rows = {name: timed(study(name, data).views, python, options.repeats) for name in NAMES}
    table = pd.DataFrame(rows).T.rename_axis("name")
    table.to_csv(HERE / "results" / "structure_time.csv")
    print(common.markdown(table))
