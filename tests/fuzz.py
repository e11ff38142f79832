"""Open spoiled files under a cap on memory and time. Anything but a clear error is a FAULT.

    python tests/fuzz.py {models,predictions,tables} FIRST LAST

Each number is a seed. "predictions" also uses each model that opens, which takes compiling.
"""

import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import spoiled
from odd_tables import answers, is_clear

import deepwarp
from deepwarp.data.columns.encoding import infer_encoding
from deepwarp.data.files import reader
from deepwarp.data.files.dialect import ReadOptions

MODELS = sorted((Path(__file__).parent / "data").rglob("*.dw"))
SECONDS, MORE_BYTES = 20, 2**30


class Overtime(BaseException):
    pass


def rows_for(model):
    names = getattr(model, "feature_names_in_", None)
    x = np.random.default_rng(0).random((3, model.n_features_in_))
    if names is None:
        return x
    columns = zip(names, model._model.encoding.columns, strict=True)
    cells = {"text": lambda own: getattr(own, "levels", ["yes"])[0], "date": lambda _: "2020-01-01"}
    odd = {name: cells[own.kind](own) for name, own in columns if getattr(own, "kind", "") in cells}
    return pd.DataFrame(x, columns=names).assign(**odd)


def read(path, rng):
    reader.BLOCK_BYTES, reader.BLOCK_CELLS = spoiled.one_of([(2**22, 2**19), (512, 32)], rng)
    reader._MIN_BLOCK_ROWS = 10
    source = reader.TableReader(path, ReadOptions(), ["y"])
    encoding = infer_encoding(source.head)
    for block in source.blocks():
        assert not np.isinf(encoding.read(block).values).any()


def cap():
    """Above what the libraries have taken so far."""

    def stop(*_):
        raise Overtime

    signal.signal(signal.SIGVTALRM, stop)
    if (status := Path("/proc/self/status")).exists():
        most = 1024 * int(status.read_text().split("VmData:")[1].split()[0]) + MORE_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))


def main(what, first, last):
    warnings.simplefilter("ignore")
    clean, verdicts = spoiled.tables(), Counter()
    rows = {} if what == "tables" else {own: rows_for(deepwarp.load(own)) for own in MODELS}
    if what == "predictions":
        for own in MODELS:
            answers(deepwarp.load(own), rows[own])
    cap()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first, last + 1):
            rng, own = np.random.default_rng(seed), MODELS[seed % len(MODELS)]
            content, how = spoiled.model(own, rng) if rows else spoiled.table(clean, rng)
            (path := Path(folder) / "file").write_bytes(content)
            signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
            try:
                model = deepwarp.load(path) if rows else read(path, rng)
                if what == "predictions":
                    assert all(np.isfinite(part).all() for part in answers(model, rows[own]))
                verdicts["opened"] += 1
            except (Exception, Overtime) as error:
                if is_clear(error) and not isinstance(error.__cause__, MemoryError):
                    verdicts["refused"] += 1
                    continue
                verdicts["FAULT"] += 1
                print(seed, own.name * bool(rows), how, traceback.format_exc(-2), flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print(dict(verdicts))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
