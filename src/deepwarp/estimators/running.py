"""From the arguments that say how a fit is run to its harness."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_random_state

from deepwarp.estimators.saving import plain_arguments
from deepwarp.persistence.checkpoints import Checkpoint, Digest, checksum
from deepwarp.runtime.devices import follows, mesh_of, of_first, require_same
from deepwarp.training.harness import Harness


def harness_of(estimator: Any) -> Harness:
    """This comes before any other use of JAX, since processes have to meet first."""
    _check_n_jobs(estimator.n_jobs)
    mesh, folder = mesh_of(estimator.devices), estimator.checkpoint
    store = None if folder is None else Checkpoint(folder, writes=not follows(mesh))
    return Harness(estimator.verbose, estimator.n_jobs, mesh, store)


def _check_n_jobs(value: Any) -> None:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if value is not None and not (whole and value != 0):
        raise ValueError(
            f"n_jobs must be None, a number of fits at a time, or -1 for all cores; got {value!r}."
        )


def digest_for(harness: Harness) -> Digest | None:
    """An empty one, if anything will ask for it."""
    return None if harness.store is None and harness.mesh is None else Digest()


def begin(estimator: Any, harness: Harness, digest: Digest | None) -> int:
    """The fit's seed, once the checkpoint and any other processes agree on what is fitted."""
    seed, mesh = int(check_random_state(estimator.random_state).randint(2**31)), harness.mesh
    if digest is None:
        return seed
    arguments = plain_arguments(estimator)
    del arguments["verbose"]
    if mesh is not None and mesh.is_multi_process:
        require_same(mesh, checksum(digest.parts), "have different data. Give each the whole table")
        require_same(mesh, checksum(arguments), "have different settings. Give each the same")
    if isinstance(harness.store, Checkpoint):
        seed = harness.store.claim(estimator._name_on_disk, arguments, digest, seed)
    return of_first(mesh, seed)


def at_a_time(estimator: Any, count: int) -> int:
    """How many of `count` fits of this estimator run side by side."""
    return harness_of(estimator).at_a_time(count)


def as_one_of_many(estimator: Any, name: str, *, side_by_side: bool) -> Any:
    """The estimator, with a checkpoint of its own inside the shared one."""
    folder = estimator.checkpoint
    if isinstance(folder, str | os.PathLike):
        estimator.checkpoint = Path(folder).absolute() / name
    return estimator.set_params(n_jobs=1, verbose=False) if side_by_side else estimator
