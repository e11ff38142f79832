"""How a fit is run: where, how many at a time, and whether its progress is shown and kept."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol, final

from deepwarp.arrays import Tensor
from deepwarp.runtime.distributed import AnyMesh, require_same
from deepwarp.training import jobs
from deepwarp.training.jobs import Result

TrainingState = dict[str, Tensor]  # Its values may also be pytrees of arrays.

_PAUSE = 2.0  # the least number of seconds between two writes
_WORK = 30  # Between two writes, training runs at least this many times as long as one took.


def mesh_of(devices: object) -> AnyMesh:
    """The mesh that the argument `devices` asks for, or None for one device."""
    if devices is None:
        return None
    from deepwarp.runtime.devices import requested_mesh

    return requested_mesh(devices)


class CheckpointStore(Protocol):
    def read(self, name: str) -> TrainingState | None: ...

    def write(self, name: str, progress: TrainingState) -> None: ...


class RunContext(NamedTuple):
    """The options of a fit that do not change its result, beyond rounding."""

    verbose: bool | str = False
    n_jobs: int | None = None
    mesh: AnyMesh = None
    store: CheckpointStore | None = None
    stage: str = ""  # the name under which the state is stored
    low_memory: bool = False  # whether to save the 0.5 GB that compiling faster code takes
    quiet_until: float = 0.0  # on the monotonic clock; a fit that ends sooner needs no progress bar

    def substage(self, name: str) -> "RunContext":
        return self._replace(stage=f"{self.stage}.{name}".lstrip("."))

    @property
    def quiet_seconds(self) -> float:
        return max(self.quiet_until - time.monotonic(), 0)

    def has_checkpoint(self, name: str) -> bool:
        """Whether the store holds a state for this substage."""
        return self.store is not None and self.store.read(self.substage(name).stage) is not None

    def n_workers(self, count: int) -> int:
        """How many of `count` jobs run at a time. On a mesh, their collectives would interleave."""
        return jobs.n_workers(self.n_jobs if self.mesh is None else 1, count)

    def run_stages(
        self, job: Callable[[int, "RunContext"], Result], name: str, count: int
    ) -> list[Result]:
        """Run `job(number, context)` for `count` independent stages."""
        n_jobs = self.n_workers(count)
        context = self if n_jobs == 1 else self._replace(verbose=False)
        stages = [partial(job, k, context.substage(f"{name}-{k}")) for k in range(count)]
        return jobs.run_all(stages, n_jobs, self.verbose)


@final
class Checkpointer:
    """Stores one stage's state now and then. The clock decides when, but never what."""

    def __init__(self, context: RunContext) -> None:
        self._context, self._due = context, 0.0

    def recall(self) -> TrainingState | None:
        """The stored state, if there is one."""
        if (store := self._context.store) is None:
            return None
        state = store.read(self._context.stage)
        fault = "find different checkpoints. Give a folder that all of them see"
        require_same(self._context.mesh, 0 if state is None else 1 + len(state["curve"]), fault)
        return state

    def offer(self, state: Callable[[], TrainingState], *, last: bool = False) -> None:
        """Store `state()` if a write is due. A cancelled fit stores it, and then stops."""
        start, store = time.monotonic(), self._context.store
        if store is not None and (last or start >= self._due or jobs.is_cancelled()):
            store.write(self._context.stage, state())
            end = time.monotonic()
            self._due = end + max(_PAUSE, _WORK * (end - start))
        jobs.raise_if_cancelled()
