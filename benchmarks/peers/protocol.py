"""The problem and the conversation that every timed implementation shares.

A worker builds its model, says "ready", and then times one burst of steps for each line that it
reads. The driver can so interleave the workers, and a noisy spell hits all of them alike.
"""

import os
import sys
import time

import numpy as np

INPUTS, RATE, SAMPLES = 8, 0.01, 100
INDUCING, BATCH = (int(n) for n in os.environ.get("BENCHMARK_SIZE", "100 200").split())
ROWS = max(5000, 4 * BATCH)
DEVICE = os.environ.get("BENCHMARK_DEVICE", "cpu")  # or cuda
PREDICTED = 512 if DEVICE == "cpu" and INDUCING > 100 else 8192  # rows in a burst


def problem(n_rows=ROWS):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n_rows, INPUTS))
    y = np.sin(x[:, 0] + x[:, 1]) + 0.5 * x[:, 2] * x[:, 3] + 0.1 * rng.standard_normal(n_rows)
    return x, (y - y.mean()) / y.std()


def widths():
    """The widths from input to output, given the layers and hidden width on the command line."""
    layers, width = int(sys.argv[1]), int(sys.argv[2])
    return [INPUTS] + [width] * (layers - 1) + [1]


def serve(burst):
    """Answer each line with the milliseconds a step; `burst()` returns how many steps it took."""
    burst()
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        steps = burst()
        print(1e3 * (time.perf_counter() - start) / steps, flush=True)
