"""Kill and interrupt real fits at random moments, and watch the memory of many fits.

python benchmarks/faults.py [kills] [interrupts] [memory]
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

RESULTS = Path(__file__).parent / "results" / "faults.json"
# The defaults, with scoring on held-out rows, and a deep latent model with restarts.
COMMANDS = ["fit t.csv --target y -o", "embed t.csv --latent-dims 3,2 --n-init 2 -o - --model"]
rng = np.random.default_rng(0)


def table(count):
    x = rng.uniform(-2, 2, (count, 4))
    return x, np.sin(x[:, 0] * x[:, 1]) + x[:, 2] + 0.1 * rng.standard_normal(count)


def started(command, folder):
    if not (folder / "t.csv").exists():
        x, y = table(400)
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(folder / "t.csv", index=False)
    return subprocess.Popen(
        [sys.executable, "-m", "deepwarp", *command.split()],
        cwd=folder,
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )


def ended(process, seconds=None):
    try:
        complaint = process.communicate(timeout=seconds)[1]
    except subprocess.TimeoutExpired:
        return False
    if process.returncode:
        raise SystemExit(complaint.decode())
    return True


def kills(folder):
    """For each command, how often it was killed, and whether its file is the unbroken run's."""
    found = {}
    for command in COMMANDS:
        name, count = command.split()[0], 0
        ended(started(f"{command} unbroken-{name}.dw", folder))
        again = f"{command} broken-{name}.dw --checkpoint {name}"
        while not ended(process := started(again, folder), rng.uniform(1, 8 + count / 2)):
            process.kill()
            process.communicate()
            count += 1
        first, second = (path.read_bytes() for path in folder.glob(f"*broken-{name}.dw"))
        found[name] = {"kills": count, "same_bytes": first == second}
    return found


def interrupts(folder):
    """Seconds from Ctrl-C to the end of the process, which is mostly compiling at the time."""
    waits, tracebacks = [], 0
    for number in range(20):
        (own := folder / f"{number}").mkdir()
        process = started(f"{COMMANDS[number % 2]} m.dw --checkpoint c", own)
        if not ended(process, rng.uniform(0.5, 15)):
            start = time.perf_counter()
            process.send_signal(signal.SIGINT)
            tracebacks += b"Traceback" in process.communicate()[1]
            waits.append(time.perf_counter() - start)
    found = {"count": len(waits), "median": np.median(waits), "longest": max(waits)}
    return {name: round(own, 2) for name, own in found.items()} | {"tracebacks": tracebacks}


def memory(_):
    """Resident megabytes after so many fits with predictions, each to another number of rows."""
    import deepwarp

    brief, found = {"max_iter": 100, "n_inducing": 16}, {}
    uses = [
        lambda x, y: deepwarp.DeepGPRegressor(**brief).fit(x, y).predict(x),
        lambda x, y: deepwarp.DeepGPClassifier(**brief).fit(x, y > 0).predict(x),
        lambda x, y: deepwarp.CollapsedDeepGPRegressor(2, n_init=1, **brief).fit(x, y).predict(x),
        lambda x, y: deepwarp.DeepGPLVM(2, **brief).fit(x).transform(x),
    ]
    for count in range(1, 201):
        with warnings.catch_warnings(action="ignore"):
            uses[count % 4](*table(rng.integers(200, 300)))
        if count % 25 == 0:
            status = Path("/proc/self/status").read_text()
            found[count] = round(int(status.split("VmRSS:")[1].split()[0]) * 1024 / 1e6)
    return found


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # under `&`, children would ignore it
    parts = {part.__name__: part for part in (kills, interrupts, memory)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            print(name, found := parts[name](Path(folder)), flush=True)
        kept = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        RESULTS.write_text(json.dumps(kept | {name: found}, indent=2) + "\n")


if __name__ == "__main__":
    main()
