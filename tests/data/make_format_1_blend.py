"""Wrote the first file of a blend, and the predictions that every later release must reproduce.

Do not run it again: add a file for a new format.
"""

import json
from pathlib import Path

import numpy as np

from deepwarp import DeepGPRegressor

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, (30, 2))
y = np.sin(x[:, 0]) + 0.1 * np.exp(x[:, 1]) * rng.standard_normal(30)
model = DeepGPRegressor(n_inducing=4, n_members=2, exact_gp=True, max_iter=100, random_state=0)
path = Path(__file__).with_name("format-1-blend.dw")
model.fit(x, y).save(path)
mean, std = model.predict(x[:4], return_std=True)
record = {"x": x[:4].tolist(), "mean": mean.tolist(), "std": std.tolist()}
path.with_suffix(".json").write_text(json.dumps(record) + "\n")
