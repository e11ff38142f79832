"""A command imports only what it needs, and JAX keeps its precision if it comes late."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from deepwarp import DeepGPRegressor, kernels
from deepwarp.runtime.trees import plain_map, tree_map

COMMAND = """
import sys
from deepwarp.cli.main import main
try:
    main(sys.argv[1:])
except SystemExit as stop:
    assert not stop.code
print(*sys.modules)
"""
LATE = """
import sys
from deepwarp.runtime.backend import xp
from deepwarp.runtime.compiling import numerics
with numerics():
    with numerics():
        assert "jax" not in sys.modules
        print(xp.ones(1).dtype)
    print(xp.ones(1).dtype)
print(xp.ones(1).dtype)
"""


def printed(program, *arguments):
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).split()


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=list("abcd"))
    table.mask(table > 2).to_csv("t.csv", index=False)
    return table


def test_predict_needs_neither_scikit_learn_nor_jax(table):
    DeepGPRegressor(n_members=0).fit(table[["a", "b"]], table.a + table.c / 9).save("m.dw")
    modules = {*printed(COMMAND, "predict", "m.dw", "t.csv", "-o", "p.csv")}
    assert not modules & {"sklearn", "jax", "scipy.stats", "matplotlib"} and "pandas" in modules


def test_an_embedding_of_one_layer_needs_no_jax(table):
    line = "embed t.csv --latent-dims 2 --max-iter 20 -o z.csv"
    assert "jax" not in printed(COMMAND, *line.split()) and len(pd.read_csv("z.csv")) == 30


def test_jax_has_float64_in_a_block_that_began_before_its_import_and_only_there():
    assert printed(LATE) == ["float64", "float64", "float32"]


def test_the_plain_map_of_a_tree_visits_what_jax_does():
    import jax

    kernel = (kernels.RBF([1, 2], columns=[0, 2]) + kernels.Linear()).for_inputs(3)
    tree, seen = {"b": [kernel, None], "a": (np.ones(2), 3.0)}, []
    plain_map(seen.append, tree)
    np.testing.assert_equal(seen, jax.tree.leaves(tree))
    assert plain_map(np.add, tree, tree)["b"][0] == tree_map(np.add, tree, tree)["b"][0]
