"""Prediction with intervals beside GPyTorch's deep GP, interleaved in one run.

    python benchmarks/predict.py [--environments DIR] [--rounds N]

Both have 100 samples and 100 inducing points. Each is credited with its best number of threads,
and GPyTorch with its best number of rows to a call.
"""

import argparse
import os
import sys
from pathlib import Path

import pandas as pd
from step import HERE, SHAPES, interleaved, peer_python


def time_shape(layers, width, environments, rounds, threads, sizes):
    """Median milliseconds a row."""
    shape, commands = [f"{layers}", f"{width}"], {}
    peer = [peer_python("gpytorch", environments), HERE / "peers" / "gpytorch_predict.py", *shape]
    for count in threads:
        ours = [sys.executable, HERE / "peers" / "deepwarp_predict.py", *shape]
        commands["deepwarp", count] = ["env", f"PJRT_NPROC={count}", *ours]
        commands |= {("gpytorch", f"{count},{n}"): [*peer, f"{count},{n}"] for n in sizes}
    return interleaved(commands, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    settings = options.environments, options.rounds, {1, os.cpu_count()}, (32, 64, 256)
    rows = {shape: 1e3 * time_shape(*shape, *settings) for shape in SHAPES}
    table = pd.DataFrame(rows).T.rename_axis(["layers", "width"])
    table["ratio"] = table["gpytorch"] / table["deepwarp"]
    print("Median microseconds a row", table.round(1).to_string(), sep="\n")
    table.round(1).to_csv(HERE / "results" / "predict.csv")


if __name__ == "__main__":
    main()
