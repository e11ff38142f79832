"""How closely exported copies follow their models, on the tables of `assorted`.

    python benchmarks/exports.py DATA

Each model is fitted to two thirds of a table, and its ONNX file is run on the other third. Scores
are kept in results/exports.csv, and only missing ones are run.
"""

import re
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from step import HERE
from wide_sets import split, splits_of

sys.path.append(str(HERE.parent / "reproductions"))
import common

from deepwarp import DeepGPRegressor, export

YES = ("yes", "true", "1")


def share_within(model, path, x):
    """Of the rows that have no missing cell or new category."""
    session = onnxruntime.InferenceSession(path)
    read = {
        "tensor(double)": lambda cells: cells.to_numpy(float),
        "tensor(bool)": lambda cells: cells.astype(str).str.lower().isin(YES).to_numpy(),
        "tensor(string)": lambda cells: cells.astype(str).to_numpy(object),
    }
    x = x[[own.name for own in session.get_inputs()]].dropna()
    feed = {own.name: read[own.type](x[own.name]) for own in session.get_inputs()}
    theirs = np.array(session.run(["mean", "std", "lower", "upper"], feed))
    distribution = model.predict_dist(x)
    ours = np.array([distribution.mean(), distribution.std(), *distribution.interval(0.95)])
    errors = np.max(np.abs(theirs - ours) / ours[1], axis=0)
    return np.mean(errors[~np.isnan(errors)] <= 0.1)


def run(data, name):
    warnings.simplefilter("ignore")
    x, y, x_test, _ = split(data, "assorted", name, 0)
    model = DeepGPRegressor(random_state=0).fit(x, y)
    scores = dict.fromkeys(["within", "along_controls", "held_out", "kilobytes"], np.nan)
    with tempfile.TemporaryDirectory() as folder:
        start, path = time.process_time(), Path(folder) / "model.onnx"
        try:
            scores["within"], scores["along_controls"] = export(model, path, verbose=False)
        except ValueError as refusal:
            scores["within"] = float(re.search(r"on ([\d.]+)%", str(refusal))[1]) / 100
        seconds = time.process_time() - start
        if is_written := path.exists():
            scores["held_out"] = share_within(model, path, x_test)
            scores["kilobytes"] = path.stat().st_size / 1000
    return {"written": is_written, **scores, "processor_seconds": seconds}


if __name__ == "__main__":
    options = common.parser(__doc__).parse_args()
    tasks = [{"name": name} for name, fold in splits_of(options.data, "assorted") if not fold]
    path = HERE / "results" / "exports.csv"
    results = common.run_missing(partial(run, options.data), tasks, path, options.jobs)
    print(common.markdown(results.set_index("name").round(3)))
    print(results[results.written].describe().round(3))
