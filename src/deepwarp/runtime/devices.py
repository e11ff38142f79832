"""Several devices and several processes, through JAX's sharding and distributed runtime."""

import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from deepwarp.runtime.sharding import ROWS, Tree

_LAUNCHERS = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")  # whose settings JAX finds itself
_BY_HAND = ("JAX_COORDINATOR_ADDRESS", "DEEPWARP_PROCESSES", "DEEPWARP_PROCESS_ID")
_SILENCE = 30  # seconds, after which a process counts as dead


def requested_mesh(devices: object) -> Mesh | None:
    every = isinstance(devices, str) and devices == "all"
    if not every and (
        type(devices) is bool or not isinstance(devices, int | np.integer) or devices < 1
    ):
        raise ValueError(f"devices must be None, 'all' or a whole number from 1; got {devices!r}.")
    _join()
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


def _join() -> None:
    """Meet the other processes, if this one was launched as one of several."""
    by_hand = "DEEPWARP_PROCESSES" in os.environ
    launched = any(os.environ.get(name, "1") != "1" for name in _LAUNCHERS)
    if jax.distributed.is_initialized() or not (by_hand or launched):
        return
    where: dict[str, Any] = {}
    if by_hand:
        address, count, number = (os.environ.get(name, "") for name in _BY_HAND)
        if not (":" in address and count.isdecimal() and number.isdecimal()):
            raise ValueError(f"Set all of {', '.join(_BY_HAND)}, as in 127.0.0.1:7878, 2 and 0.")
        where = {"num_processes": int(count), "process_id": int(number)}
        if address.startswith(("127.", "localhost:", "[::1]:")):  # JAX would listen everywhere
            where["coordinator_bind_address"] = address
    try:
        jax.distributed.initialize(heartbeat_timeout_seconds=_SILENCE, **where)
    except RuntimeError as error:
        raise ConnectionError(
            f"Cannot join the other processes: {error} Start the fit, or call "
            "jax.distributed.initialize, before anything else uses JAX."
        ) from None


def placed(tree: Tree, mesh: Mesh | None, *axes: str) -> Tree:
    """On every device or, with the mesh's axis, split by the first. Each process gives its own."""
    if mesh is None:
        return tree
    sharding = NamedSharding(mesh, PartitionSpec(*axes))
    return jax.tree.map(
        lambda a: jax.make_array_from_callback(np.shape(a), sharding, np.asarray(a).__getitem__),
        tree,
    )
