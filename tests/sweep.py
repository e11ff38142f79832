"""Random tables with random settings, too slow for the test suite, since each is compiled anew.

    python tests/sweep.py FIRST LAST

Each number is a seed. A line says "ok", "refused" with a clear error, or "FAULT".
"""

import sys
import time
import traceback

import numpy as np
from odd_tables import FORMS, TWISTS, outcome, table

import deepwarp

KERNELS = ["rbf", "matern12", "matern32", "matern52", "rational_quadratic", "linear", "periodic"]
FLOWS = ["affine", "arcsinh", "sinh_arcsinh", "steptanh", "boxcox", "inverse_boxcox", "softplus"]
FLOWS += ["exp", "spline", "sinh_arcsinh+affine", None]
DEEP = {
    "effort": ["fast"],
    "n_layers": [1, 2, 3, 4],
    "width": [1, 2, 7],
    "n_inducing": [1, 2, 9, 70],
    "kernel": [*KERNELS, "rbf*periodic+linear"],
    "flow": FLOWS,
    "flow_type": ["fixed", "input", "bayesian", "dropout"],
    "n_members": [1, 2],
    "batch_size": [1, 7, 64, 300],
    "learning_rate": [1e-3, 0.1, 1.0],
    "precision": ["float64"],
}
COLLAPSED = {
    "latent_dims": [1, 2, 6, (2, 1), (3, 3, 2)],
    "n_inducing": [1, 2, 9, 40],
    "kernel": ["rbf", "linear", "rbf+linear", "rbf+bias+white"],
    "views": ["each"],
    "groups": ["each"],
    "shared_noise": [True, False],
    "init": ["gplvm", "pca"],
}
OPTIONS = {
    "DeepGPRegressor": DEEP
    | {
        "output_flow": FLOWS,
        "target_warp": ["log", "boxcox", "sinh_arcsinh"],
        "likelihood": ["gaussian", "student_t", "heteroscedastic", "poisson", "negative_binomial"],
        "noise": [0, 0.1],
        "target_bounds": [(0, None), (-2, 2)],
        "exact_gp": [True, False],
        "natural_gradients": [True, False],
        "n_train_samples": [1, 3],
        "n_predict_samples": [1, 7],
    },
    "DeepGPClassifier": DEEP | {"last_layer": ["flows"]},
    "CollapsedDeepGPRegressor": COLLAPSED | {"n_predict_samples": [1, 7]},
    "DeepGPLVM": COLLAPSED
    | {"scale": ["view"], "whiten": [True], "min_snr": [None, 3], "batch_size": [1, 16, 500]},
}
KINDS = ["DeepGPRegressor", *OPTIONS]


def combination(seed):
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]

    def some(options, most):
        return [list(options)[j] for j in rng.permutation(len(options))[: rng.integers(most + 1)]]

    def one(options):
        return list(options)[rng.integers(len(options))]

    arguments = {name: one(OPTIONS[kind][name]) for name in some(OPTIONS[kind], 5)}
    short = {"max_iter": 200} if "flow" in OPTIONS[kind] else {"max_iter": 50, "n_init": 1}
    shape = one([3, 10, 40, 150]), one([1, 2, 5, 60])
    data = {"twists": some(TWISTS, 3), "form": one(FORMS), "seed": seed, "shape": shape}
    data["labels"] = "Classifier" in kind
    data["outputs"] = one([1, 1, 1, 3]) if "Regressor" in kind else 1
    return getattr(deepwarp, kind)(**short, **arguments, random_state=seed), data


def main(first, last):
    for seed in range(first, last + 1):
        (model, data), start = combination(seed), time.monotonic()
        try:
            refusal = outcome(model, *table(**data))
            verdict = "ok" if refusal is None else f"refused: {refusal!r}"
        except Exception:
            verdict = "FAULT\n" + traceback.format_exc(-6)
        about = " ".join(f"{model} {data}".split())
        print(f"{seed} ({time.monotonic() - start:.0f} s) {about} {verdict}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
