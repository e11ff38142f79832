"""A request for too much is refused before any of it is made."""

import os
import stat
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from fits import fit
from helpers import wave
from marks import slow

from deepwarp import DeepGPRegressor, sobol_indices, suggest
from deepwarp.data.files import paths
from deepwarp.runtime import memory

X, Y = wave()
MANY = np.tile(X[:1], (50_000, 1))


@pytest.fixture(scope="module")
def model():
    return DeepGPRegressor(effort="fast", random_state=0).fit(X, Y)


REQUESTS = [
    (lambda m, _: m.sample_y(X, 10**8), "n_samples may be at most 100,000"),
    (lambda m, _: m.sample_y(MANY, 10**5), "n_samples asks for 5,000,000,000 numbers"),
    (lambda m, _: m.sample_y(MANY, 10**4), "need about 12.0 GB.*Lower n_samples"),
    (lambda m, _: m.sample_functions(10**8), "n_samples may be at most 100,000"),
    (lambda m, _: m.predict_dist(X).rvs(10**8), "size asks for"),
    (lambda m, _: sobol_indices(m, n_functions=10**8), "n_functions may be at most"),
    (lambda m, _: sobol_indices(m, n_points=10**8), "n_points may be at most"),
    (lambda m, _: suggest(m, 10**7), "n may be at most 10,000"),
    (lambda _, lvm: lvm.sample(10**8), "n_samples asks for"),
    (lambda _, lvm: lvm.sample_along(0, 10**10), "n_samples may be at most"),
    (lambda *_: fit("lvm", n_init=10**8), "n_init may be at most 10,000"),
    (lambda *_: fit("regressor", n_members=10**8), "n_members may be at most 10,000"),
    (lambda *_: fit("regressor", max_iter=10**12), "max_iter may be at most"),
]


@pytest.mark.parametrize(("request_", "message"), REQUESTS, ids=range(len(REQUESTS)))
def test_too_much_is_refused_by_name_with_next_to_no_memory(
    model, viewed, request_, message, monkeypatch
):
    monkeypatch.setattr(memory, "available", lambda: 4e9)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            request_(model, viewed)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict m.dw rows.csv --samples 100000000 -o out.csv", "--samples may be at most"),
        slow("suggest m.dw -n 10000000", "may be at most 10,000"),
    ],
)
def test_the_command_refuses_under_a_cap_on_memory_and_time(model, tmp_path, line, message):
    model.save(tmp_path / "m.dw")
    pd.DataFrame(X).add_prefix("x").to_csv(tmp_path / "rows.csv", index=False)
    capped = 'ulimit -d 2000000 -t 60; exec "$@"'
    command = ["sh", "-c", capped, "sh", sys.executable, "-m", "deepwarp", *line.split()]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "JAX_COMPILATION_CACHE_DIR": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot open a folder")
def test_a_file_is_flushed_before_its_rename_and_its_folder_after(tmp_path, monkeypatch):
    seen, path = [], tmp_path / "a.txt"
    monkeypatch.setattr(
        os, "fsync", lambda own: seen.append((stat.S_ISDIR(os.fstat(own).st_mode), path.exists()))
    )
    paths.write_atomically(path, b"a")
    assert seen == [(False, False), (True, True)]


def test_where_an_open_file_cannot_be_replaced_that_is_said_beforehand(tmp_path, monkeypatch):
    (path := tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(paths, "_OPEN_FILES_ARE_LOCKED", True)
    paths.check_writable(path)

    def held(*_):
        raise PermissionError

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match="has it open"):
        patch.setattr(type(path), "open", held)
        paths.check_writable(path)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["old"]
