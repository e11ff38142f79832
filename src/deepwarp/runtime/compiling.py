"""How our programs are compiled and run, without touching the user's global settings."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import TypeVar

import numpy as np

from deepwarp.runtime.backend import (
    in_threads,
    on_numpy,
    one_blas_thread,
    runs_on_numpy,
    use_backend,
)
from deepwarp.runtime.lazy import PyTree, full_precision, jax
from deepwarp.runtime.memory import DeviceMemoryError
from deepwarp.runtime.trees import on_host, tree_leaves, tree_map

Result = TypeVar("Result")
Rows = TypeVar("Rows")
Program = Callable[..., Result]  # A compiled program takes NumPy's arrays as well as JAX's.
_Options = tuple[tuple[str, str | int], ...]

_LOW_MEMORY = ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED")  # better cache use
_UNSPLIT = ("xla_disable_hlo_passes", "cpu-parallel-task-assigner")  # Our loops are too short.
# XLA's older code generator compiles in a third less time, for a step that is about a tenth slower.
_QUICK = ("xla_cpu_use_fusion_emitters", False)
_WIDE = ("xla_cpu_prefer_vector_width", 512)
_LIGHT = ("xla_backend_optimization_level", 1)  # It compiles a fifth faster, and runs as fast.
_IN_FLIGHT = 4  # pieces that are launched before the first is waited for
# JAX never drops a program, and XLA aborts once they fill the 65,530 mappings that Linux allows.
_MAX_PROGRAMS = 150
_OUT_OF_MEMORY = ("resource_exhausted", "out of memory")  # in XLA's and CUDA's words
_programs: list[str] = []


def compiled(function: Program[Result], *static: int) -> Program[Result]:
    """`jax.jit(function)` under our options. Call it outside any other transformation."""
    return _jit(function, static, (_LOW_MEMORY, _UNSPLIT, _QUICK))


def compiled_steps(
    function: Program[Result], *static: int, long_run: bool, low_memory: bool
) -> Program[Result]:
    """Compile training steps. Unless `low_memory`, a second core shares the work."""
    quick = () if long_run else (_QUICK, _LIGHT)
    return _jit(function, static, (_UNSPLIT, *quick, *[_LOW_MEMORY] * low_memory))


def compiled_wide(function: Program[Result], *static: int) -> Program[Result]:
    """Compile a function whose loops are long enough to share between cores."""
    return _jit(function, static, (_WIDE,))


def compiled_tiles(function: Program[Result], *static: int) -> Program[Result]:
    """Compile a function with long loops that is called on several cores at a time."""
    return _jit(function, static, (_LOW_MEMORY, _UNSPLIT, _WIDE))


def is_worth_compiling(model: object, *, many: bool) -> bool:
    """A prediction is compiled for `many` rows, or for a kernel or flow that only JAX can run."""
    return many or not runs_on_numpy(model)


def runnable(function: Program[Result], model: object, *, many: bool = False) -> Program[Result]:
    """`function` of this `model`: compiled if that is worth it, and otherwise on NumPy."""
    return compiled(function) if is_worth_compiling(model, many=many) else on_numpy()(function)


def _jit(function: Program[Result], static: tuple[int, ...], wanted: _Options) -> Program[Result]:
    if len(_programs) > _MAX_PROGRAMS:
        _programs.clear()
        _kept.cache_clear()  # Programs in use live on, since their callers hold them.
        gc.collect()
    return _kept(function, static, wanted)


@cache
def _kept(function: Program[Result], static: tuple[int, ...], wanted: _Options) -> Program[Result]:
    @wraps(function)
    def counted(*arguments: object, **named: object) -> Result:
        _programs.append(function.__name__)  # Tracing runs this once for each shape.
        return function(*arguments, **named)

    options = {name: value for name, value in wanted if _applies(name, value)}
    return jax.jit(counted, static_argnums=static, compiler_options=options)


@cache
def _applies(name: str, value: str | int) -> bool:
    """Options come and go between XLA's releases, and one that the user has set stands."""
    if jax.default_backend() != "cpu" or f"--{name}=" in os.environ.get("XLA_FLAGS", ""):
        return False
    try:
        jax.jit(lambda x: x).lower(0).compile({name: value})  # type: ignore[dict-item]
    except jax.errors.JaxRuntimeError:
        return False
    return True


def in_pieces(function: Callable[[Rows], PyTree], rows: Rows, size: int) -> PyTree:
    """Apply `function` to `size` rows at a time. The last piece is padded to keep one shape."""
    count = len(tree_leaves(rows)[0])
    pieces = []
    for start in range(0, count, size):
        index = np.minimum(np.arange(start, start + size), count - 1)
        pieces.append(function(tree_map(lambda a: a[index], rows)))  # noqa: B023
        if len(pieces) > _IN_FLIGHT:
            pieces[-1 - _IN_FLIGHT] = on_host(pieces[-1 - _IN_FLIGHT])
    return tree_map(lambda *parts: np.concatenate(parts)[:count], *on_host(pieces))


def in_blocks(function: Callable[[Rows], PyTree], rows: Rows, size: int) -> PyTree:
    """Apply `function` to `size` rows at a time, in threads and without padding."""

    def of_block(start: int) -> PyTree:
        with numerics(), np.errstate(all="ignore"):
            return function(tree_map(lambda a: a[start : start + size], rows))

    blocks = in_threads(of_block, range(0, len(tree_leaves(rows)[0]), size))
    return tree_map(lambda *parts: np.concatenate(parts), *blocks)


@contextmanager
def numerics() -> Iterator[None]:
    """Run JAX with float64 and one BLAS thread. This alone does not import it."""
    try:
        with full_precision(), one_blas_thread, use_backend(numpy=False):
            yield
    except (RuntimeError, ValueError) as error:
        if not any(sign in str(error).lower() for sign in _OUT_OF_MEMORY):
            raise
        raise DeviceMemoryError(
            f"The {jax.default_backend().upper()} ran out of memory. Lower batch_size or "
            "n_inducing, or close other programs that use it."
        ) from error
