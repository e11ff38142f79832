"""How a fit is run: where, how many at a time, and whether its progress is shown and kept."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, final

from deepwarp.arrays import Tensor
from deepwarp.runtime.processes import AnyMesh, require_same
from deepwarp.training import jobs
from deepwarp.training.jobs import Result

Progress = dict[str, Tensor]  # or trees of them

_PAUSE = 2.0  # seconds between two writes, at least
_WORK = 30  # times as long as a write took is spent training before the next


class Store(Protocol):
    def read(self, name: str) -> Progress | None: ...

    def write(self, name: str, progress: Progress) -> None: ...


class Harness(NamedTuple):
    """None of this changes a fit's result, beyond rounding."""

    verbose: bool | str = False
    n_jobs: int | None = None
    mesh: AnyMesh = None
    store: Store | None = None
    stage: str = ""  # under which the progress is stored
    frugal: bool = False  # with memory: the compiler's faster code takes 0.5 GB more to make

    def at(self, name: str) -> "Harness":
        """For one stage of this one."""
        return self._replace(stage=f"{self.stage}.{name}".lstrip("."))

    def has_begun(self, name: str) -> bool:
        """Whether the store holds any progress of this stage."""
        return self.store is not None and self.store.read(self.at(name).stage) is not None

    def at_a_time(self, count: int) -> int:
        """Of `count` independent jobs. Those that share a mesh would meet in the wrong order."""
        return jobs.workers(self.n_jobs if self.mesh is None else 1, count)

    def each(self, job: Callable[[int, "Harness"], Result], name: str, count: int) -> list[Result]:
        """`job(number, harness)` for `count` independent stages."""
        n_jobs = self.at_a_time(count)
        harness = self if n_jobs == 1 else self._replace(verbose=False)
        stages = [partial(job, k, harness.at(f"{name}-{k}")) for k in range(count)]
        return jobs.each(stages, n_jobs, self.verbose)


@final
class Keeper:
    """Stores one stage's progress now and then. The clock decides when, but never what."""

    def __init__(self, harness: Harness) -> None:
        self._harness, self._due = harness, 0.0

    def recall(self) -> Progress | None:
        _, _, mesh, store, stage, _ = self._harness
        if store is None:
            return None
        progress = store.read(stage)
        fault = "find different checkpoints. Give a folder that all of them see"
        require_same(mesh, 0 if progress is None else 1 + len(progress["curve"]), fault)
        return progress

    def offer(self, progress: Callable[[], Progress], *, last: bool = False) -> None:
        start, store = time.monotonic(), self._harness.store
        if store is not None and (last or start >= self._due or jobs.abandoned()):
            store.write(self._harness.stage, progress())
            end = time.monotonic()
            self._due = end + max(_PAUSE, _WORK * (end - start))
        jobs.stop_if_abandoned()
