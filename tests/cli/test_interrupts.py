import subprocess
import sys

import pytest

SCRIPT = """
import signal, time
from deepwarp.cli.interrupts import prompt_interrupts

class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def in_a_finaliser():
    Finalised()
    time.sleep(60)

def in_an_import():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt as error:
        raise ImportError("initialization failed") from error

signal.signal(signal.SIGINT, signal.default_int_handler)
with prompt_interrupts():
    {}()
"""


@pytest.mark.parametrize("where", ["in_a_finaliser", "in_an_import"])
def test_ctrl_c_at_an_awkward_moment_ends_quietly(where):
    done = subprocess.run([sys.executable, "-c", SCRIPT.format(where)], capture_output=True)
    assert done.returncode == 130
    assert b"Traceback" not in done.stderr


def test_sigterm_lets_the_command_tidy_up():
    script = SCRIPT.replace("    {}()", "").replace("with prompt", "try:\n  with prompt")
    script += "    signal.raise_signal(signal.SIGTERM)\nfinally:\n  print('stored')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (143, b"stored")
