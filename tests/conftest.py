import os

import matplotlib
import pytest
from helpers import small, wave

from deepwarp.core.runtime import numerics

matplotlib.use("Agg")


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
