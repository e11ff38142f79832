import gc
import os
import tempfile

import matplotlib
import pytest
from helpers import sheet, simulator, small, small_lvm, wave

from deepwarp import DeepGPRegressor
from deepwarp.data import streams
from deepwarp.data.files import reader
from deepwarp.predictive import fitted as fitted_models
from deepwarp.runtime import compiling as runtime
from deepwarp.runtime.compiling import numerics
from deepwarp.training import minibatches

matplotlib.use("Agg")

# Most fits here are so brief that optimising their machine code costs more than it saves.
XLA_FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_cpu_parallel_codegen_split_count=1",
]


def pytest_configure(config):
    """Workers, and the commands that they start, share compiled programs and take a core each."""
    runtime._MAX_PROGRAMS *= 2
    gc.set_threshold(50_000, 20, 20)  # Tracing leaves so many objects that collecting is slow.
    if getattr(config.option, "numprocesses", None) and not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", folder.name)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
        os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
        os.environ.setdefault("PJRT_NPROC", "1")
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("XLA_FLAGS", " ".join(XLA_FLAGS))


def pytest_collection_finish():
    gc.freeze()  # The imported libraries stay, so the collector need not walk them.


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def x64():
    with numerics():
        yield


@pytest.fixture(scope="session")
def fitted():
    return small().fit(*wave())


@pytest.fixture(scope="session")
def viewed():
    return small_lvm(4, views={"a": range(6), "b": range(6, 12)}).fit(sheet()[1])


@pytest.fixture(scope="session")
def deep():
    return small_lvm((4, 4)).fit(sheet()[1])


@pytest.fixture(scope="session")
def emulator():
    return DeepGPRegressor(noise=0, n_members=1, random_state=0).fit(*simulator())


@pytest.fixture
def short_blocks(monkeypatch):
    """A thousand rows then go the way of ten million."""
    for module, sizes in {
        reader: {"BLOCK_BYTES": 4096, "BLOCK_CELLS": 512, "_MIN_BLOCK_ROWS": 100},
        streams: {"MAX_SAMPLE_ROWS": 300, "MIN_SAMPLE_ROWS": 300, "BLOCK_CELLS": 512},
        fitted_models: {"_MAX_UNCOMPILED_ROWS": 50},
        minibatches: {"_BLOCK_NUMBERS": 32, "_WINDOW": 64},
    }.items():
        for name, size in sizes.items():
            monkeypatch.setattr(module, name, size)
