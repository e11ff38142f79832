"""What every estimator's fit goes through: its context, its seed and its checkpoint."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_random_state

from deepwarp.arguments import Auto
from deepwarp.data.files.paths import PathLike
from deepwarp.data.intake import Digest
from deepwarp.estimators.saving import Saveable, plain_arguments
from deepwarp.persistence.checkpoints import Checkpoint, checksum
from deepwarp.runtime.distributed import broadcast_from_first, is_follower, mesh_of, require_same
from deepwarp.training.context import RunContext

Devices = int | Literal["all"] | None
RandomState = int | np.random.RandomState | None


class Estimator(Saveable):
    missing_values: object
    n_jobs: int | None
    devices: Devices
    checkpoint: PathLike | None
    random_state: RandomState
    verbose: bool | Auto

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _on_a_copy(self, fit: Callable[[Self], None]) -> Self:
        """So that a fit that fails changes nothing."""
        fit(draft := copy.copy(self))
        self.__dict__ = draft.__dict__
        return self

    def _context(self) -> tuple[RunContext, Digest | None]:
        """With an empty digest, if anything will ask for one.

        This comes before any other use of JAX, since processes have to meet first.
        """
        whole = isinstance(self.n_jobs, int | np.integer) and not isinstance(self.n_jobs, bool)
        if self.n_jobs is not None and not (whole and self.n_jobs != 0):
            raise ValueError(
                "n_jobs must be None, a number of fits at a time, or -1 for all cores; got "
                f"{self.n_jobs!r}."
            )
        mesh, folder = mesh_of(self.devices), self.checkpoint
        store = None if folder is None else Checkpoint(folder, writes=not is_follower(mesh))
        digest = None if store is None and mesh is None else Digest()
        return RunContext(self.verbose, self.n_jobs, mesh, store), digest

    def _begin(self, context: RunContext, digest: Digest | None) -> int:
        """The fit's seed, once the checkpoint and any other processes agree on what is fitted."""
        seed, mesh = int(check_random_state(self.random_state).randint(2**31)), context.mesh
        if digest is None:
            return seed
        arguments = plain_arguments(self)
        del arguments["verbose"]
        if mesh is not None and mesh.is_multi_process:
            require_same(
                mesh, checksum(digest.parts), "have different data. Give each the whole table"
            )
            require_same(mesh, checksum(arguments), "have different settings. Give each the same")
        if isinstance(context.store, Checkpoint):
            seed = context.store.claim(self._name_on_disk, arguments, digest, seed)
        return broadcast_from_first(mesh, seed)


def at_a_time(estimator: Estimator, count: int) -> int:
    """How many of `count` fits of this estimator run side by side."""
    return estimator._context()[0].n_workers(count)


def make_one_of_many(estimator: Estimator, name: str, *, side_by_side: bool) -> None:
    """Give it a checkpoint of its own, inside the shared one."""
    if isinstance(folder := estimator.checkpoint, str | os.PathLike):
        estimator.checkpoint = Path(folder).absolute() / name
    if side_by_side:
        estimator.set_params(n_jobs=1, verbose=False)
