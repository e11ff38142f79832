"""Write what a release stores, for later ones to open: `python freeze.py RELEASE [CASE...]`.

Run it once, with that release installed. A release's folder is never written again. Until the next
release, the folder `unreleased` holds just the cases that are named, for the new names on disk.
"""

import gzip
import json
import pickle
import shutil
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from released import cases  # noqa: E402
from released.surface import surface  # noqa: E402

from deepwarp import DeepGPRegressor, flows, kernels, likelihoods  # noqa: E402
from deepwarp.persistence.checkpoints import Checkpoint  # noqa: E402
from deepwarp.training import context  # noqa: E402


def write_json(path, entries):
    lines = (f"{json.dumps(k)}: {json.dumps(v, default=np.ndarray.tolist)}" for k, v in entries)
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def freeze_models(folder, scratch, wanted):
    fitted, answers = {}, {}
    for name, (model, data, rows) in cases.models(scratch).items():
        if wanted and name not in wanted:
            continue
        fitted[name] = model = cases.fitted(model, data)
        model.save(folder / f"{name}.dw")
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))
        answers[name] = cases.answers(model, rows)
    write_json(folder / "answers.json", answers.items())
    return fitted


def freeze_search(folder):
    objects = {"likelihood": likelihoods.Gaussian(0.1), "output_flow": flows.Affine()}
    grid = {"kernel": [kernels.RBF(), kernels.Linear() + kernels.Bias()]}
    search = GridSearchCV(DeepGPRegressor(n_layers=1, **objects, **cases.FEW), grid, cv=2)
    search.fit(cases.X, cases.Y)
    joblib.dump((search, search.predict(cases.X[:4])), folder / "search.joblib", compress=3)


def freeze_checkpoints(folder, scratch, wanted):
    write, answers = Checkpoint.write, {}
    context._PAUSE = context._WORK = 0
    for name, (model, data, halved) in cases.checkpoints().items():
        if wanted and name not in wanted:
            continue
        versions = defaultdict(list)

        def keeping(self, stage, progress, versions=versions, own=scratch / name):
            write(self, stage, progress)
            versions[stage].append((own / f"{stage}.checkpoint").read_bytes())

        Checkpoint.write = keeping
        cases.fitted(model.set_params(checkpoint=scratch / name), data)
        shutil.copytree(scratch / name, folder / name)
        for stage in halved:
            kept = versions[stage]
            assert len(kept) > 1
            (folder / name / f"{stage}.checkpoint").write_bytes(kept[(len(kept) - 1) // 2])
        answers[name] = {"lower_bound": model.lower_bound_, "n_iter": model.n_iter_}
    write_json(folder / "answers.json", answers.items())


def main(release, *wanted):
    warnings.simplefilter("ignore")
    (folder := HERE / release).mkdir()
    for part in ("models", "checkpoints"):
        (folder / part).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        fitted = freeze_models(folder / "models", Path(scratch), wanted)
        if not wanted:
            write_json(folder / "surface.json", surface(cases.results(fitted)).items())
            freeze_search(folder)
        freeze_checkpoints(folder / "checkpoints", Path(scratch), wanted)


if __name__ == "__main__":
    main(*sys.argv[1:])
