"""Check that a GPU agrees with the CPU, then time steps and predictions beside GPyTorch on it.

    python benchmarks/gpu.py [--environments DIR] [--rounds N] [--device cpu]

It needs JAX with CUDA. `--device cpu` rehearses all of it without a GPU, and keeps no figures.
"""

import argparse
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import predict
from step import HERE, interleaved, peer_python

# Inducing points, rows in a batch, and the lead over GPyTorch that is aimed at.
SIZES = [(100, 200, 10), (512, 8192, 3)]
LAYERS, WIDTH, TOLERANCE = 2, 8, 1e-6


def disagreement(device):
    """For each kind of training, the largest difference after 20 steps in float64."""
    import jax

    import deepwarp

    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (500, 4))
    y = np.sin(x[:, 0] * x[:, 1]) + 0.1 * rng.standard_normal(len(x))
    deep = {"max_iter": 20, "precision": "float64", "random_state": 0}
    collapsed = {"latent_dims": 2, "n_init": 1, "max_iter": 10, "random_state": 0}  # two stages
    answers = {
        "regressor": lambda: deepwarp.DeepGPRegressor(**deep).fit(x, y).predict(x, True),
        "classifier": lambda: deepwarp.DeepGPClassifier(**deep).fit(x, y > 0).predict_proba(x),
        "collapsed": lambda: deepwarp.CollapsedDeepGPRegressor(**collapsed).fit(x, y).predict(x),
    }

    def on(platform, answer):
        with jax.default_device(jax.devices(platform)[0]), warnings.catch_warnings(action="ignore"):
            return np.array(answer())

    print("On", jax.devices(device)[0].device_kind)
    return {name: np.abs(on(device, own) - on("cpu", own)).max() for name, own in answers.items()}


def times(options):
    shape, peers = [f"{LAYERS}", f"{WIDTH}"], HERE / "peers"
    python, threads = peer_python("gpytorch", options.environments), os.cpu_count()
    steps = {
        ("deepwarp", ""): [sys.executable, peers / "deepwarp_step.py", *shape, "{}"],
        ("gpytorch", ""): [python, peers / "gpytorch_step.py", *shape, f"{threads}"],
    }
    settings = options.environments, options.rounds, [threads], (64, 512)
    return {
        "ms a step": interleaved(steps, options.rounds),
        "ms a predicted row": predict.time_shape(LAYERS, WIDTH, *settings),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environments", type=Path, default=HERE / ".environments")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    options = parser.parse_args()
    # Several processes share the card, and by default each would take most of its memory.
    os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "BENCHMARK_DEVICE": options.device}
    import jax

    if (jax.default_backend() == "cpu") != (options.device == "cpu"):
        raise SystemExit(
            f"JAX runs on the {jax.default_backend()}. For a GPU, pip install 'jax[cuda13]'; to "
            "rehearse, give --device cpu under JAX_PLATFORMS=cpu."
        )
    found = disagreement(options.device)
    print("Largest differences from the CPU:", {name: f"{own:.1e}" for name, own in found.items()})
    if not all(own < TOLERANCE for own in found.values()):
        raise SystemExit(f"They differ by more than {TOLERANCE}, so times would mean nothing.")
    rows = []
    for inducing, batch, target in SIZES:
        os.environ["BENCHMARK_SIZE"] = f"{inducing} {batch}"
        for what, own in times(options).items():
            size = {"what": what, "inducing": inducing, "batch": batch}
            rows.append(size | dict(own, ratio=own["gpytorch"] / own["deepwarp"], target=target))
    print(pd.DataFrame(rows).round(4).to_string(index=False))
    if options.device != "cpu":
        pd.DataFrame(rows).round(4).to_csv(HERE / "results" / "gpu.csv", index=False)


if __name__ == "__main__":
    main()
