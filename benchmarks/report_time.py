"""What `--report` adds to `deepwarp fit`, as whole new processes in turns.

python benchmarks/report_time.py [--repeats N]
"""

import argparse
import compileall
import os
import tempfile

import numpy as np
import pandas as pd
from instant import command, common, measured
from step import HERE


def mixtures(n_rows, rng):
    x = pd.DataFrame(100 * rng.dirichlet(np.full(4, 3.0), n_rows)).add_prefix("part")
    return x.assign(y=rng.normal(x.part0 - x.part1 * x.part2 / 30 + 0.2 * x.part3, 2))


def spectra(n_rows, rng, n_columns=2000):
    amounts, centres = rng.uniform(size=(n_rows, 6)), np.linspace(0.1, 0.9, 6)[:, None]
    x = rng.normal(amounts @ np.exp(-200 * (np.linspace(0, 1, n_columns) - centres) ** 2), 0.02)
    y = rng.normal(amounts[:, 0] + amounts[:, 1] * amounts[:, 2], 0.05)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


TABLES = {
    "30 mixtures": (mixtures, 30),
    "300 mixtures": (mixtures, 300),
    "200 rows by 2,000 columns": (spectra, 200),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, rows = parser.parse_args().repeats, {}
    compileall.compile_dir(HERE.parent / "src", quiet=1)  # as an install does
    pair = [command(f"fit t.csv --target y -o m.dw {more}") for more in ("", "--report r.html")]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, (make, n_rows) in TABLES.items():
            make(n_rows, np.random.default_rng(0)).to_csv("t.csv", index=False)
            turns = [[measured(own)["all"] for own in pair] for _ in range(repeats)]
            without, including = np.median(turns, axis=0)
            rows[name] = {"fit": without, "fit --report": including, "ratio": including / without}
    table = pd.DataFrame(rows).T.round(2).rename_axis("table")
    table.to_csv(HERE / "results" / "report_time.csv")
    print(common.markdown(table))
