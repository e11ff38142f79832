"""How a fit is run: where, how many at a time, and whether its progress is shown and kept."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, final

from deepwarp.arrays import Tensor
from deepwarp.runtime.distributed import AnyMesh, require_same
from deepwarp.training import jobs
from deepwarp.training.jobs import Result

TrainingState = dict[str, Tensor]  # or trees of them

_PAUSE = 2.0  # seconds between two writes, at least
_WORK = 30  # times as long as a write took is spent training before the next


class CheckpointStore(Protocol):
    def read(self, name: str) -> TrainingState | None: ...

    def write(self, name: str, progress: TrainingState) -> None: ...


class RunContext(NamedTuple):
    """None of this changes a fit's result, beyond rounding."""

    verbose: bool | str = False
    n_jobs: int | None = None
    mesh: AnyMesh = None
    store: CheckpointStore | None = None
    stage: str = ""  # under which the progress is stored
    frugal: bool = False  # with memory: the compiler's faster code takes 0.5 GB more to make

    def substage(self, name: str) -> "RunContext":
        """For one stage of this one."""
        return self._replace(stage=f"{self.stage}.{name}".lstrip("."))

    def has_checkpoint(self, name: str) -> bool:
        """Whether the store holds any progress of this stage."""
        return self.store is not None and self.store.read(self.substage(name).stage) is not None

    def n_workers(self, count: int) -> int:
        """Of `count` independent jobs. Those that share a mesh would meet in the wrong order."""
        return jobs.n_workers(self.n_jobs if self.mesh is None else 1, count)

    def run_stages(
        self, job: Callable[[int, "RunContext"], Result], name: str, count: int
    ) -> list[Result]:
        """`job(number, context)` for `count` independent stages."""
        n_jobs = self.n_workers(count)
        context = self if n_jobs == 1 else self._replace(verbose=False)
        stages = [partial(job, k, context.substage(f"{name}-{k}")) for k in range(count)]
        return jobs.run_all(stages, n_jobs, self.verbose)


@final
class Checkpointer:
    """Stores one stage's progress now and then. The clock decides when, but never what."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._due = context, 0.0

    def recall(self) -> TrainingState | None:
        _, _, mesh, store, stage, _ = self._context
        if store is None:
            return None
        progress = store.read(stage)
        fault = "find different checkpoints. Give a folder that all of them see"
        require_same(mesh, 0 if progress is None else 1 + len(progress["curve"]), fault)
        return progress

    def offer(self, progress: Callable[[], TrainingState], *, last: bool = False) -> None:
        start, store = time.monotonic(), self._context.store
        if store is not None and (last or start >= self._due or jobs.is_cancelled()):
            store.write(self._context.stage, progress())
            end = time.monotonic()
            self._due = end + max(_PAUSE, _WORK * (end - start))
        jobs.raise_if_cancelled()
