"""The command, run within the test's process. `main_job.py` imports it, so it needs no pytest."""

import io
from contextlib import redirect_stderr, redirect_stdout

from deepwarp.cli.main import main


def run(line):
    out, error = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    try:
        with redirect_stdout(out), redirect_stderr(error):
            main(line.split())
    except SystemExit as stop:
        out.seek(0)
        return stop.code, out.read(), error.getvalue()
    raise AssertionError("The command ended without an exit status.")
