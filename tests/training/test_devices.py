"""Each process here is a real one, since JAX counts its devices once, as it starts."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import types
from contextlib import ExitStack, closing

import jax
import numpy as np
import pytest
from fits import answer, fit
from helpers import ROOT

from deepwarp.models.collapsed import expectations
from deepwarp.models.dsvi import predict
from deepwarp.runtime.compiling import numerics
from deepwarp.runtime.distributed import explain_connection_errors
from deepwarp.training.context import mesh_of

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


@pytest.mark.slow
def test_two_devices_give_the_result_of_one(launch, alone):
    check(launch(FITTING % list(BRIEF.items()), JAX_NUM_CPU_DEVICES="2"), alone)


@pytest.mark.slow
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
    second.terminate()
    assert second.wait(timeout=20) == -signal.SIGTERM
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


@pytest.mark.parametrize(("n_here", "host"), [("4", "127.0.0.1"), ("2", "gpu-node-7")])
def test_the_processes_of_open_mpi_5_agree_on_where_to_meet(monkeypatch, n_here, host):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **given: calls.append(given))
    monkeypatch.setenv("PMIX_NAMESPACE", "prterun-gpu-node-7-23198@1")
    for rank in "03":
        own = {"SIZE": "4", "RANK": rank, "LOCAL_SIZE": n_here, "LOCAL_RANK": str(int(rank) % 2)}
        for name, value in own.items():
            monkeypatch.setenv(f"OMPI_COMM_WORLD_{name}", value)
        mesh_of("all")
    first, last = calls
    assert first["coordinator_address"] == last["coordinator_address"]
    assert last["coordinator_address"].startswith(f"{host}:")
    assert (last["num_processes"], last["process_id"], last["local_device_ids"]) == (4, 3, [1])
    assert ("coordinator_bind_address" in last) == (n_here == "4")


NCCL = "INTERNAL: NCCL operation ncclAllReduce(...) failed: "


@pytest.mark.parametrize(
    ("text", "several", "kind", "message"),
    [
        (NCCL + "unhandled system error", False, ConnectionAbortedError, "NCCL.*system error"),
        (NCCL + "invalid usage", True, ConnectionAbortedError, "NCCL_DEBUG"),
        (NCCL + "remote process exited", True, ConnectionAbortedError, "has died"),
        (NCCL + "Cuda failure 2 'out of memory'", True, MemoryError, "Lower batch_size"),
        ("UNAVAILABLE: no kernel image", False, RuntimeError, "no kernel image"),
    ],
)
def test_a_failure_of_a_device_is_told_from_a_lost_process(text, several, kind, message):
    mesh = types.SimpleNamespace(is_multi_process=several)
    with pytest.raises(kind, match=message), numerics(), explain_connection_errors(mesh):
        raise RuntimeError(text)


def test_an_allocation_that_xla_cannot_make_is_named():
    with pytest.raises(MemoryError, match="ran out of memory"), numerics():
        jax.numpy.zeros(2**55).block_until_ready()


def test_the_tiles_of_a_gpu_give_the_same_answers(monkeypatch):
    gp = fit("regressor")._model.leaves[0].gp
    rng, found = np.random.default_rng(0), []
    x, factors = rng.normal(size=(600, 2)), [rng.random(s) for s in ((1, 70), (70, 3), (3, 5))]
    for module in (predict, expectations):
        monkeypatch.setattr(module, "on_cpu", lambda: False)
    for many in (True, False):
        found.append(predict.components(gp.model, gp.draws, many=many)(x)[:2])
    np.testing.assert_allclose(*found, rtol=1e-7, atol=1e-9)
    with numerics():
        np.testing.assert_allclose(
            expectations.exp_sums(*factors), expectations.plain_exp_sums(*factors)
        )
