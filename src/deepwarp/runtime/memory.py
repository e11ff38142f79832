"""How much memory there is, so that what cannot fit in it is refused at once."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from deepwarp.runtime.backend import on_cpu

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_SMALL = 2**28  # Fewer bytes than this are granted without a look at the machine.


class DeviceMemoryError(MemoryError):
    """An accelerator ran out of memory. Unlike XLA's error, this has a message for the user."""


class Requirement(NamedTuple):
    size: float  # bytes
    remedy: str  # what to lower


def available() -> float:
    """The least of the machine's memory, and any limit on its container, job or process."""
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ImportError):
        import resource

        limits += [n for n in resource.getrlimit(resource.RLIMIT_AS) if n > 0]
    for path in _limit_files():
        with suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    if not on_cpu() and (stats := import_module("jax").local_devices()[0].memory_stats()):
        limits.append(stats.get("bytes_limit", math.inf))
    return min(limits)


def _limit_files() -> Iterator[Path]:
    """The memory limits' files of this process's cgroups and their ancestors, in v2 and v1."""
    lines = ["0::/", "1:memory:/"]  # A container may see its own group as the root.
    with suppress(OSError):
        lines += _OWN_GROUPS.read_text().splitlines()
    for _, controllers, own in (line.split(":", 2) for line in lines):
        if not controllers or "memory" in controllers.split(","):
            name, group = "memory.limit_in_bytes" if controllers else "memory.max", Path(own[1:])
            yield from (_GROUPS / controllers / above / name for above in (group, *group.parents))


def require(
    needs: Sequence[Requirement], copies: int = 1, what: str = "These settings need"
) -> None:
    """Raise an error unless memory holds all `needs`, for each of `copies` simultaneous fits."""
    one = sum(need.size for need in needs)
    if one * copies < _SMALL or one * copies <= (room := available()):
        return
    remedy = max(needs).remedy if one > room else "Lower n_jobs"
    raise ValueError(
        f"{what} about {_gigabytes(one * copies)} GB of memory, and there are "
        f"{_gigabytes(room)} GB. {remedy}."
    )


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f}" if size < 1e15 else f"{size / 1e9:.1e}"
