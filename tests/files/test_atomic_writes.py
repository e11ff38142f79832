"""The temporary file that becomes an output."""

import os
import stat
import subprocess
import sys

import pytest

from deepwarp.data.files.paths import replacing, write_atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="It checks modes and locks")

KILLED = """
import os, sys
from deepwarp.data.files.paths import replacing
with replacing(sys.argv[1]) as file:
    file.write(b"half")
    os._exit(1)
"""


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_killed_writers_temporary_file_is_private_and_is_cleared_away(tmp_path):
    (target := tmp_path / "out.csv").write_text("old")
    target.chmod(0o640)
    subprocess.run([sys.executable, "-c", KILLED, target], check=False)
    (draft,) = {*tmp_path.iterdir()} - {target}
    assert mode(draft) == 0o600 and target.read_text() == "old"
    write_atomically(target, b"new")
    assert list(tmp_path.iterdir()) == [target] and mode(target) == 0o640


def test_a_temporary_file_that_is_being_written_stays(tmp_path):
    with replacing(tmp_path / "slow") as file:
        write_atomically(tmp_path / "quick", b"")
        file.write(b"whole")
    (tmp_path / "plain").touch()
    assert (tmp_path / "slow").read_text() == "whole"
    assert mode(tmp_path / "slow") == mode(tmp_path / "plain")
