"""What the processes of one fit agree on. Without a mesh there is one, and no need of JAX."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from jax.sharding import Mesh

AnyMesh: TypeAlias = "Mesh | None"

_CONNECTION_ERRORS = (
    "gloo",
    "remote process exited",
    "unavailable",
    "deadline_exceeded",
    "coordination",
)


def is_follower(mesh: AnyMesh) -> bool:
    """Whether this is one of several processes, and not the first, which writes the files."""
    if mesh is None:
        return False
    import jax

    return jax.process_index() > 0


def broadcast_from_first(mesh: AnyMesh, value: int) -> int:
    """The first process's `value`, which is under 2**32."""
    return int(_all_gather(mesh, value)[0])


def require_same(mesh: AnyMesh, value: int, fault: str) -> None:
    """Processes that have drifted apart would wait for each other forever."""
    if np.ptp(_all_gather(mesh, value)):
        raise ValueError(f"The processes {fault}.")


def _all_gather(mesh: AnyMesh, value: int) -> NDArray[np.integer]:
    if mesh is None or not mesh.is_multi_process:
        return np.array([value])
    from jax.experimental.multihost_utils import process_allgather

    with explain_connection_errors(mesh):
        return np.asarray(process_allgather(np.uint32(value)))


@contextmanager
def explain_connection_errors(mesh: AnyMesh) -> Iterator[None]:
    """Turn XLA's errors about a lost process or a failed NCCL into ones that say what to do."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        text = "" if mesh is None else str(error).lower()
        is_lost = (
            mesh is not None
            and mesh.is_multi_process
            and any(s in text for s in _CONNECTION_ERRORS)
        )
        if "nccl" in text and not is_lost and "out of memory" not in text:
            raise ConnectionAbortedError(
                f"NCCL, which joins the GPUs, failed: {str(error).splitlines()[0][:300]} Set "
                "NCCL_DEBUG=WARN to see why, or fit on one device."
            ) from error
        if not is_lost:
            raise
        raise ConnectionAbortedError(
            "Another process of this fit has died, or cannot be reached. Start them all again: "
            "with a checkpoint, they go on from there."
        ) from error
