"""Where a step's time goes, by kind of operation, from XLA's own trace.

    python benchmarks/profile_step.py

XLA is held to one thread here, so that the parts add up to the whole.
"""

import os
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import jax
import pandas as pd
from step import SHAPES

HERE = Path(__file__).parent
sys.path.append(str(HERE / "peers"))
from deepwarp_step import make_burst  # noqa: E402

STEPS = 500
KINDS = {
    "products and sums": r"(ynn_fusion|dot|dot_general)(\.\d+)?",
    "factor and inverse": r"(cholesky|triangular_solve)\.\d+",
    "copies and transposes": r"(copy|transpose)\w*(\.\d+)?",
    "elementwise": r"[a-z_-]+_fusion(\.\d+)?|(?!while)[a-z_-]+\.\d+",
}


def profile(layers, width):
    burst, spent = make_burst(n_layers=layers, width=width), Counter()
    burst()
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            start = time.perf_counter()
            burst(STEPS)
            total = time.perf_counter() - start
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    for event in (e for plane in trace.planes for line in plane.lines for e in line.events):
        kind = next((k for k, pattern in KINDS.items() if re.fullmatch(pattern, event.name)), None)
        spent[kind] += event.duration_ns / 1e9
    shares = {kind: spent[kind] / total for kind in KINDS}
    return shares | {"dispatch, batches and tracing": 1 - sum(shares.values())}


if __name__ == "__main__":
    os.environ["PJRT_NPROC"] = "1"
    table = pd.DataFrame({shape: profile(*shape) for shape in SHAPES}).T.round(3)
    table = table.rename_axis(["layers", "width"])
    print("Share of a step", table.T.to_string(), sep="\n")
    table.to_csv(HERE / "results" / "profile.csv")
