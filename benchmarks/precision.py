"""Test NLL of the default fit in mixed precision and in float64, down to noise-free data.

python benchmarks/precision.py
"""

from pathlib import Path

import numpy as np
import pandas as pd

from deepwarp import DeepGPRegressor


def compare(noise, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (1300, 1))
    y = np.sin(2 * x[:, 0]) + 0.3 * x[:, 0] ** 2 + noise * rng.standard_normal(len(x))
    row = {"noise": noise, "seed": seed}
    for precision in ("float64", "auto"):
        model = DeepGPRegressor(n_inducing=32, precision=precision, random_state=seed)
        model.fit(x[:300], y[:300])
        row[precision] = -model.predict_dist(x[300:]).logpdf(y[300:]).mean()
    return row | {"ended_in": model.precision_}


if __name__ == "__main__":
    table = pd.DataFrame([compare(n, seed) for n in (0.1, 0.01, 0.001, 0) for seed in range(2)])
    print(table.round(3).to_string(index=False))
    table.round(3).to_csv(Path(__file__).parent / "results" / "precision.csv", index=False)
