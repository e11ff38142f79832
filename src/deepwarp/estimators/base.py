"""The base of every estimator: where a fit runs, its seed, its checkpoint, and its inputs."""

import copy
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_random_state

from deepwarp.arguments import Auto, is_auto
from deepwarp.data.columns.encoding import Encoding
from deepwarp.data.columns.kinds import Ignored
from deepwarp.data.files.dialect import ReadOptions
from deepwarp.data.files.paths import PathLike
from deepwarp.data.files.reader import TableReader
from deepwarp.data.from_files import ColumnRoles, read_training_file
from deepwarp.data.preprocessing import Checksums
from deepwarp.data.streams import Chunk, Stream
from deepwarp.estimators.roles import file_roles
from deepwarp.estimators.saving import Saveable, plain_arguments
from deepwarp.estimators.trained import model_read_options
from deepwarp.exceptions import warn
from deepwarp.persistence.checkpoints import Checkpoint, predates
from deepwarp.persistence.codec import checksum
from deepwarp.runtime.distributed import broadcast_from_first, is_follower, require_same
from deepwarp.training.context import RunContext, mesh_of

Devices = int | Literal["all"] | None
RandomState = int | np.random.RandomState | None

_QUIET_SECONDS = 1.0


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

    def _fit_atomically(self, fit: Callable[[Self], None]) -> Self:
        """Fit a copy and then adopt its state, so that a fit that fails changes nothing."""
        fit(draft := copy.copy(self))
        self.__dict__ = draft.__dict__
        return self

    def _context(self) -> tuple[RunContext, Checksums | None]:
        """Return the run's context, and empty checksums if a checkpoint or a mesh needs them.

        This must come before any other use of JAX, since the processes have to connect first.
        """
        is_integer = isinstance(self.n_jobs, int | np.integer) and not isinstance(self.n_jobs, bool)
        if self.n_jobs is not None and not (is_integer and self.n_jobs != 0):
            raise ValueError(
                "n_jobs must be None, a number of fits at a time, or -1 for all cores; got "
                f"{self.n_jobs!r}."
            )
        mesh, folder = mesh_of(self.devices), self.checkpoint
        store = None if folder is None else Checkpoint(folder, writes=not is_follower(mesh))
        checksums = None if store is None and mesh is None else Checksums()
        quiet_until = time.monotonic() + _QUIET_SECONDS
        context = RunContext(self.verbose, self.n_jobs, mesh, store, quiet_until=quiet_until)
        return context, checksums

    def _agree_on_seed(self, context: RunContext, checksums: Checksums | None) -> int:
        """Check that the checkpoint and all processes have this same fit, and return its seed."""
        seed, mesh = int(check_random_state(self.random_state).randint(2**31)), context.mesh
        if checksums is None:
            return seed
        arguments = plain_arguments(self)
        del arguments["verbose"]
        if mesh is not None and mesh.is_multi_process:
            require_same(
                mesh, checksum(checksums.parts), "have different data. Give each the whole table"
            )
            require_same(mesh, checksum(arguments), "have different settings. Give each the same")
        if isinstance(context.store, Checkpoint):
            seed = context.store.claim(self._name_on_disk, arguments, checksums, seed)
        return broadcast_from_first(mesh, seed)


def parallel_fits(estimator: Estimator, count: int) -> int:
    """Return how many of `count` fits of this estimator run at a time."""
    return estimator._context()[0].n_workers(count)


def configure_subfit(estimator: Estimator, name: str, *, side_by_side: bool) -> None:
    """Give one of several fits its own checkpoint inside the shared one."""
    if isinstance(folder := estimator.checkpoint, str | os.PathLike):
        estimator.checkpoint = Path(folder).absolute() / name
    if side_by_side:
        estimator.set_params(n_jobs=1, verbose=False)


def file_stream(estimator: Estimator, data: Chunk, known: Encoding | None) -> Stream:
    """Read the file of `fit(path, "target")`. Every column without another role is an input."""
    path, target, weights, noise, _, censored = data
    names = [target] if isinstance(target, str) else target
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise ValueError("With a file for X, y names its target column: fit('runs.csv', 'yield').")
    noises = noise.values() if isinstance(noise, Mapping) else [noise]
    if not all(isinstance(name, str | None) for name in (weights, censored)) or any(
        map(np.ndim, noises)
    ):
        raise ValueError(
            "With a file for X, sample_weight and censored each name a column, and noise is one "
            "number or a column."
        )
    reader = TableReader(path, model_read_options(estimator, ReadOptions(), known), names)
    find, in_column = reader.head.find, isinstance(noise, str) and not is_auto(noise)
    targets = list(map(find, names))
    weights, censored = weights and find(weights), censored and find(censored)
    column = find(noise) if in_column else None
    # A column without a name is a data frame's index.
    inputs = [
        name
        for name in reader.head.columns
        if name not in (*targets, weights, column, censored, "")
    ]
    old = predates(getattr(estimator, "checkpoint", None), "levels")
    roles = ColumnRoles(
        targets, inputs, weights=weights, noise=column, noise_std=noise, finds_levels=not old
    )
    roles = file_roles(
        reader.head, estimator.get_params(deep=False), roles._replace(censored=censored)
    )
    _, profile, stream, n_unlabelled = read_training_file(
        reader, roles, None if is_classifier(estimator) else "number"
    )
    if n_unlabelled:
        warn(f"{n_unlabelled} row(s) without a target were set aside.")
    y = stream.sample.y
    if is_classifier(estimator) and y.ndim == 1 and y.dtype.kind == "f" and not (y % 1).any():
        y = y.astype(np.int64)
    # The columns that are left out keep their places, so that an array of all of them fits.
    left_out = {name: c.reason for name, c in profile.columns.items() if isinstance(c, Ignored)}
    sample = stream.sample._replace(x=profile.x.reindex(columns=inputs), y=y)
    return stream._replace(sample=sample, left_out=left_out)
