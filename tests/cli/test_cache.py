import os
import subprocess
import sys
import zlib

import pyarrow
import pytest
from marks import slow

from deepwarp.cli import cache
from deepwarp.cli.main import NO_UNROLLING

CONTENT = bytes(range(256)) * 999
PROGRAM = """
from deepwarp.cli.cache import use_compilation_cache
use_compilation_cache()
import jax
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.jit(lambda x: 2 * x)(1.0)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cache's place is Linux's")
def test_an_entry_that_was_cut_short_is_written_again(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, "-W", "error::UserWarning", "-c", PROGRAM]
    subprocess.run(command, env=environment, check=True)
    (entry,) = tmp_path.glob("deepwarp/compiled/*lambda*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    subprocess.run(command, env=environment, check=True)
    assert entry.stat().st_size > 100


def test_only_broken_entries_go(tmp_path):
    for name, packed in {
        "a": zlib.compress(CONTENT),
        "b": pyarrow.compress(CONTENT, "zstd"),
    }.items():
        for end in (0, 2, 40, None):
            (tmp_path / f"{name}{end}-cache").write_bytes(bytes(packed)[:end])
    cache.repair(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*-cache")) == ["aNone-cache", "bNone-cache"]


def test_the_entries_unused_for_longest_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    for name, (used, written) in {"a": (9, 1), "b": (2, 2), "c": (3, 3)}.items():
        (tmp_path / f"{name}-cache").write_bytes(bytes(100))
        os.utime(tmp_path / f"{name}-cache", (used, written))
    cache.prune(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a-cache", "c-cache"]


@pytest.mark.parametrize("own", [None, slow("--xla_cpu_ftz=false")])
def test_the_command_gives_xla_its_flag_unless_the_user_has_some(own):
    program = """
import contextlib, os
from deepwarp.cli.main import main
with contextlib.suppress(SystemExit):
    main()
import jax
print(jax.jit(lambda x: 2 * x)(1.0), os.environ["XLA_FLAGS"])
"""
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    environment |= {"XLA_FLAGS": own} if own else {}
    command = [sys.executable, "-c", program, "--version"]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert printed.splitlines()[-1] == f"2.0 {own or NO_UNROLLING}"
