"""Each process here is a real one, since JAX counts its devices once, as it starts."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import jax
import numpy as np
import pytest
from fits import answer, fit
from helpers import ROOT

from deepwarp.runtime.processes import mesh_of

BRIEF = {
    "regressor": {"max_iter": 20, "precision": "float64", "batch_size": 63},
    "collapsed": {"max_iter": 10},  # for each of two stages
    "lvm": {"max_iter": 10},
    "minibatch": {"max_iter": 20, "latent_dims": (2, 2), "batch_size": 15, "init": "pca"},
}
FITTING = """
import json, jax, fits
found = {name: fits.answer(fits.fit(name, devices="all", **own)).tolist() for name, own in %r}
print(json.dumps([jax.device_count(), found]), flush=True)
"""
ENDLESS = """
import os, sys
try:
    fits.fit("regressor", devices="all", **dict(%r, max_iter=10**4 - 1, early_stopping=False),
             checkpoint=%r)
except ConnectionAbortedError as error:
    print(error, flush=True)
    os._exit(3)
"""


@pytest.fixture(scope="module")
def alone():
    return {name: answer(fit(name, **own)) for name, own in BRIEF.items()}


@pytest.fixture
def launch():
    with ExitStack() as stack:

        def launch(program, **environment):
            environment = os.environ | environment | {"JAX_PLATFORMS": "cpu"}
            process = subprocess.Popen(
                [sys.executable, "-c", program], cwd=ROOT / "tests", env=environment, stdout=-1
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield launch


def check(process, alone):
    count, found = json.loads(next(line for line in process.stdout if line.startswith(b"[2, ")))
    assert count == 2
    for name, own in found.items():
        assert own[-1] == pytest.approx(alone[name][-1], rel=1e-6), f"the bound of {name}"
        # The search that places each row ends at a tolerance, so it magnifies any rounding.
        np.testing.assert_allclose(own, alone[name], 1e-6, 1e-4 if name == "lvm" else 1e-6)


def test_two_devices_give_the_result_of_one(launch, alone):
    check(launch(FITTING % list(BRIEF.items()), JAX_NUM_CPU_DEVICES="2"), alone)


def test_two_processes_give_the_result_of_one_and_notice_a_death(launch, alone, tmp_path):
    if not socket.gethostbyname(socket.gethostname()).startswith("127."):
        pytest.skip("JAX's transport would listen at this machine's name, which is not loopback")
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        where = {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{free.getsockname()[1]}"}
    program = FITTING % list(BRIEF.items())[:2] + ENDLESS % (BRIEF["regressor"], str(tmp_path))
    first, second = (
        launch(program, **where, DEEPWARP_PROCESSES="2", DEEPWARP_PROCESS_ID=k) for k in "01"
    )
    check(first, alone)
    check(second, alone)
    while first.poll() is None and not (tmp_path / "member-0.checkpoint").exists():
        time.sleep(0.02)
    second.kill()
    assert first.wait(timeout=120) == 3
    assert b"Another process of this fit has died" in first.stdout.read()


@pytest.mark.parametrize(
    ("devices", "message"), [(64, "JAX_NUM_CPU_DEVICES=64"), (0, "from 1"), ("gpu", "'all'")]
)
def test_devices_that_are_not_there_are_refused(devices, message):
    with pytest.raises(ValueError, match=message):
        fit("regressor", devices=devices)


@pytest.mark.parametrize(("tasks", "joins"), [("4", True), ("1", False)])
def test_the_tasks_of_a_slurm_step_are_left_for_jax_to_find(monkeypatch, tasks, joins):
    calls = []
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: calls.append([*given]))
    mesh_of("all")
    assert calls == [["heartbeat_timeout_seconds"]] * joins
