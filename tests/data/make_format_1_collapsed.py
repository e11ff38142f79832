"""Wrote the first files of the 2013 model, and answers that every later release must reproduce.

Do not run it again: add a file for a new format.
"""

import json
from pathlib import Path

import numpy as np

from deepwarp import CollapsedDeepGPRegressor, DeepGPLVM

HERE = Path(__file__).parent
t = np.linspace(0, 6, 20)
y = np.sin(np.outer(t, [1, 1, 0.5, 0.5]) + np.arange(4))
y += 0.1 * np.random.default_rng(0).standard_normal(y.shape)
y[0, 0] = np.nan
common = {"n_inducing": 6, "n_init": 1, "max_iter": 200, "random_state": 0}
kernels, views = ("rbf+bias+white", "rbf+linear"), {"a": range(2), "b": range(2, 4)}
lvm = DeepGPLVM((2, 2), kernel=kernels, views=views, **common).fit(y, times=t)
regressor = CollapsedDeepGPRegressor(2, n_predict_samples=4, **common).fit(t[:, None], y)
lvm.save(HERE / "format-1-lvm.dw")
regressor.save(HERE / "format-1-collapsed.dw")
record = {
    "y": y[1:3],
    "transform": lvm.transform(y[1:3], layer=1),
    "forecast": lvm.forecast([2.5, 7], return_std=True),
    "relevance": lvm.layers_[0].relevance,
    "predict": regressor.predict([[2.5], [7]], return_std=True),
}
text = json.dumps({name: np.asarray(value).tolist() for name, value in record.items()})
(HERE / "format-1-collapsed.json").write_text(text + "\n")
