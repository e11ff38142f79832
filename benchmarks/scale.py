"""Time, memory and accuracy of a fit to 100,000, 1 million and 10 million generated rows.

    python benchmarks/scale.py FOLDER [--only NAME ...] [--again]

FOLDER gets 4 GB of tables. Each run is a process of its own, with nothing compiled beforehand.
A run named "predict-..." or "evaluate-..." is that command on a table, with the fit to it.
Runs that are already in results/scale.csv are skipped.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

RESULTS = Path(__file__).parent / "results" / "scale.csv"
NAMES = [*(f"x{j}" for j in range(10)), "y"]
BLOCK, TEST_ROWS = 100_000, 20_000
# A name is the table's file. A .npy file is fitted as a memmap, and the others by the command.
RUNS = [
    "100000.parquet",
    "1000000-sorted.csv",
    "10000000.parquet",
    "10000000.csv",
    "10000000.npy",
    *(f"predict-{10**n}.parquet" for n in (5, 7)),
    "evaluate-100000.parquet",
]


def truth(x):
    """The mean, with a ridge, an interaction and a jump, and the noise's standard deviation."""
    ridge = np.sin(3 * x[:, 0] * x[:, 1] + 2 * x[:, 2]) + np.abs(x[:, 3] + x[:, 4]) * x[:, 5]
    return ridge + 0.5 * (x[:, 6] + 0.5 * x[:, 7] ** 2 > 0.2), 0.1 * np.exp(0.5 * x[:, 8])


def rows(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (count, 10))
    return np.column_stack([x, rng.normal(*truth(x))])


def write(path):
    count = int(path.stem.removesuffix("-sorted").removeprefix("test-"))
    seed = 2 if path.stem.startswith("test-") else 1
    blocks = (rows(min(BLOCK, count - at), [seed, at]) for at in range(0, count, BLOCK))
    if path.stem.endswith("-sorted"):
        whole = np.vstack(list(blocks))
        blocks = [whole[np.argsort(whole[:, -1])]]
    if path.suffix == ".npy":
        file = np.lib.format.open_memmap(path, "w+", np.float64, (count, len(NAMES)))
        for number, block in enumerate(blocks):
            file[number * BLOCK : (number + 1) * BLOCK] = block
        return
    kind = pa.csv.CSVWriter if path.suffix == ".csv" else pa.parquet.ParquetWriter
    with kind(path, pa.schema(dict.fromkeys(NAMES, pa.float64()))) as writer:
        for block in blocks:
            writer.write_table(pa.table(list(block.T), NAMES))


def table(folder, name):
    if not (folder / name).exists():  # by another process, since a child inherits our peak memory
        subprocess.run([sys.executable, __file__, "--write", folder / name], check=True)
    return folder / name


def fit(path, model):
    """In the measured process. Its last line has the steps of the fit to all rows."""
    from deepwarp import DeepGPRegressor
    from deepwarp.cli.main import main
    from deepwarp.training.loop import AdamTrainer

    run, times = AdamTrainer.run, []

    def timed(self, start, rates, count):
        if start == 0:
            times.clear()
        begun, values = time.perf_counter(), run(self, start, rates, count)
        times.append(1e3 * (time.perf_counter() - begun) / count)
        return values

    AdamTrainer.run = timed
    try:
        if path.suffix == ".npy":
            cells = np.load(path, mmap_mode="r")
            DeepGPRegressor(random_state=0).fit(cells[:, :-1], cells[:, -1]).save(model)
        else:
            main(["fit", str(path), "--target", "y", "-o", str(model)])
    finally:
        print(json.dumps({"step_ms": np.median(times)}))


def measured(*command):
    """Seconds, peak resident gigabytes, and the last line printed."""
    start, cold = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": ""}
    process = subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, env=cold)
    lines = process.stdout.read().splitlines()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, b"".join(lines[-1:])


def one_use(folder, name):
    command, own = name.split("-")
    words = [command, folder / f"{own}.dw", table(folder, own)]
    words += ["-o", folder / "predicted.parquet"] if command == "predict" else []
    seconds, peak, _ = measured("-m", "deepwarp", *words)
    return {"run": name, "seconds": seconds, "peak_gb": peak}


def one_run(folder, name):
    if not name[0].isdigit():
        return one_use(folder, name)
    path, model = table(folder, name), folder / f"{name}.dw"
    seconds, peak, line = measured(__file__, "--fit", path, model)
    steps = f"import deepwarp; m = deepwarp.load({str(model)!r}); "
    steps += "print([m.n_iter_, m.n_iter_ * m.settings_['batch_size']])"
    n_iter, drawn = json.loads(measured("-c", steps)[2])
    test = table(folder, f"test-{TEST_ROWS}.parquet")
    words = ["evaluate", model, test, "--target", "y"]
    scores = json.loads(measured("-m", "deepwarp", *words, "--json")[2])
    found = {"run": name, "seconds": seconds, "peak_gb": peak, **json.loads(line), "steps": n_iter}
    found["passes"] = drawn / int(path.stem.removesuffix("-sorted"))
    return found | {key: scores[key] for key in ("nll", "nll_se", "rmse", "coverage")}


def main():
    if sys.argv[1:2] in (["--write"], ["--fit"]):
        return {"--write": write, "--fit": fit}[sys.argv[1]](*map(Path, sys.argv[2:]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=RUNS)
    parser.add_argument("--again", action="store_true")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    done = pd.read_csv(RESULTS).to_dict("records") if RESULTS.exists() else []
    done = {row["run"]: row for row in done}
    for name in options.only:
        if options.again or name not in done:
            done[name] = one_run(options.folder, name)
            pd.DataFrame(done.values()).round(4).to_csv(RESULTS, index=False)
    print(pd.read_csv(RESULTS).to_string(index=False))
    cells = rows(TEST_ROWS, [2, 0])
    mean, std = truth(cells)
    best = np.mean(0.5 * ((cells[:, -1] - mean) / std) ** 2 + np.log(std * np.sqrt(2 * np.pi)))
    print(f"The NLL of the true distribution is {best:.4f}.")


if __name__ == "__main__":
    main()
