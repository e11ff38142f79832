"""Several devices and several processes, through JAX's sharding and distributed runtime."""

import os
import re
import zlib
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from deepwarp.runtime.sharding import ROWS

_LAUNCHERS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")
_MANUAL_VARIABLES = ("JAX_COORDINATOR_ADDRESS", "DEEPWARP_PROCESSES", "DEEPWARP_PROCESS_ID")
_MPI_VARIABLES = ("SIZE", "RANK", "LOCAL_SIZE", "LOCAL_RANK")
_LOOPBACK = ("127.", "localhost:", "[::1]:")
_PREEMPTION = "jax_enable_preemption_service"
_HEARTBEAT_TIMEOUT = 30  # seconds, after which a process counts as dead


def requested_mesh(devices: object) -> Mesh | None:
    every = isinstance(devices, str) and devices == "all"
    if not every and (
        type(devices) is bool or not isinstance(devices, int | np.integer) or devices < 1
    ):
        raise ValueError(f"devices must be None, 'all' or a whole number from 1; got {devices!r}.")
    _join_cluster()
    present = jax.devices()
    count = int(devices) if isinstance(devices, int | np.integer) else len(present)
    if count > len(present):
        raise ValueError(
            f"devices={count}, but JAX has {len(present)}. Ask for fewer or, to split a CPU, set "
            f"JAX_NUM_CPU_DEVICES={count} before Python starts."
        )
    if count < len(present) and jax.process_count() > 1:
        raise ValueError("With several processes every device takes part. Give devices='all'.")
    return Mesh(np.array(present[:count]), (ROWS,)) if count > 1 else None


def _join_cluster() -> None:
    """Connect to the other processes, if this one was launched as one of several."""
    manual = "DEEPWARP_PROCESSES" in os.environ
    launched = any(os.environ.get(name, "1") != "1" for name in _LAUNCHERS)
    if jax.distributed.is_initialized() or not (manual or launched):
        return
    cluster = _manual_cluster() if manual else _open_mpi_5_cluster()
    if str(address := cluster.get("coordinator_address")).startswith(_LOOPBACK):
        cluster["coordinator_bind_address"] = address  # JAX would listen on every interface.
    # With its preemption service, JAX would swallow the SIGTERM by which a scheduler ends a job.
    before = jax.config.values[_PREEMPTION]
    try:
        jax.config.update(_PREEMPTION, False)
        jax.distributed.initialize(heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT, **cluster)
    except RuntimeError as error:
        raise ConnectionError(
            f"Cannot join the other processes: {error} Start the fit, or call "
            "jax.distributed.initialize, before anything else uses JAX."
        ) from None
    finally:
        jax.config.update(_PREEMPTION, before)


def _manual_cluster() -> dict[str, Any]:
    address, count, number = (os.environ.get(name, "") for name in _MANUAL_VARIABLES)
    if not (":" in address and count.isdecimal() and number.isdecimal()):
        raise ValueError(
            f"Set all of {', '.join(_MANUAL_VARIABLES)}, as in 127.0.0.1:7878, 2 and 0."
        )
    return {"coordinator_address": address, "num_processes": int(count), "process_id": int(number)}


def _open_mpi_5_cluster() -> dict[str, Any]:
    """JAX detects only older Open MPI, by a variable that 5 lacks. Other launchers give {}."""
    if "OMPI_COMM_WORLD_SIZE" not in os.environ or "OMPI_MCA_orte_hnp_uri" in os.environ:
        return {}
    count, number, n_here, own = (int(os.environ[f"OMPI_COMM_WORLD_{n}"]) for n in _MPI_VARIABLES)
    job = os.environ.get("PMIX_NAMESPACE", "")  # such as prterun-HOST-PID@1
    named = re.fullmatch(r"\w+-(.+)-\d+@\d+", job)
    host = "127.0.0.1" if n_here == count else named and named[1]
    if not (address := os.environ.get(_MANUAL_VARIABLES[0]) or (host and f"{host}:{_port(job)}")):
        raise ValueError(
            f"Set {_MANUAL_VARIABLES[0]} to the first process's machine, as in node1:7878."
        )
    cluster = {"coordinator_address": address, "num_processes": count, "process_id": number}
    return cluster | {"local_device_ids": [own]}


def _port(job: str) -> int:
    """A port that is the same for all of a job's processes, and seldom the same for two jobs."""
    return 61_440 + zlib.crc32(job.encode()) % 4096
