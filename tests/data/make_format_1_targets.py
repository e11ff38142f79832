"""Wrote format-1-targets/, which every later release must open. Never run it again."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
from helpers import small, small_classifier, wave  # noqa: E402

from deepwarp import DeepGPRegressor  # noqa: E402

x, y = wave(30)
days = pd.date_range("2024-01-01", periods=30, freq="4D").strftime("%Y-%m-%d")
mixed = {"a": np.where(x[:, 0] < -1.2, -999, x[:, 0]), "day": days, "wet": x[:, 1] > 0}
mixed = pd.DataFrame(mixed | {"site": ["north", "south", "east"] * 10})
quick = {"n_layers": 1, "n_inducing": 8, "max_iter": 100}
fits = {
    "classes": (
        small_classifier(missing_values=[-999], **quick),
        mixed,
        np.where(y > 0, "up", "down"),
    ),
    "outputs": (small(likelihood="heteroscedastic_student_t", **quick), x, np.c_[y, y**2]),
    "counts": (small(likelihood="negative_binomial", **quick), x, np.round(np.exp(y + 1))),
    "surrogate": (
        DeepGPRegressor(noise=0, n_members=1, target_bounds=(0, None)),
        x,
        np.maximum(y, 0),
    ),
}
folder, answers = HERE / "format-1-targets", {}
folder.mkdir()
for name, (model, rows, target) in fits.items():
    model.fit(rows, target).save(folder / f"{name}.dw")
    if name == "classes":
        new = mixed[:6].assign(site=["west", *mixed["site"][1:6]])
        answers[name] = {"rows": new.to_dict("list"), "answer": model.predict_proba(new).tolist()}
    else:
        new = wave(4, seed=1)[0]
        answers[name] = {
            "rows": new.tolist(),
            "answer": np.array(model.predict(new, True)).tolist(),
        }
(folder / "answers.json").write_text(json.dumps(answers) + "\n")
