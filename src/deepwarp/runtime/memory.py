"""What a fit will need, roughly, so that one that cannot fit in memory is refused at once."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import jax

from deepwarp.runtime.threads import thread_count

_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_SMALL = 2**28  # bytes, which need no look at the machine


class Need(NamedTuple):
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
    for path in (*map(Path, _LIMITS), *_own_groups()):
        with suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    if stats := jax.local_devices()[0].memory_stats():
        limits.append(stats.get("bytes_limit", math.inf))
    return min(limits)


def _own_groups() -> list[Path]:
    """Where Slurm and systemd put their limits."""
    try:
        own = Path(Path("/proc/self/cgroup").read_text().split("0::/")[1].split()[0])
    except (OSError, IndexError):
        return []
    return [Path("/sys/fs/cgroup") / group / "memory.max" for group in (own, *own.parents)]


def require(needs: Sequence[Need], copies: int = 1, what: str = "These settings need") -> None:
    """`copies` are fits that run at a time."""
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


def of_layer(m: int, width: int, n_inputs: int, n_rows: int, n_paths: int) -> list[Need]:
    """A sparse layer through which a step sends `n_rows`, and a prediction `n_paths` a row."""
    return [
        Need(m * m * (56 * width + 100), "Lower n_inducing or width"),
        Need(8 * n_inputs * (10 * m + 10 * width), "Lower width or n_inducing"),
        Need(
            n_rows * (m * (12 * width + 16) + 40 * (width + n_inputs)),
            "Lower batch_size, n_train_samples, width or n_inducing",
        ),
        Need(n_paths * m * 24 * (width + 2), "Lower n_predict_samples"),
    ]


def of_mixture(n_paths: int) -> Need:
    """The predictive distributions of a block of rows in each thread."""
    return Need(thread_count() * n_paths * 256 * 16 * 8 * 6, "Lower n_predict_samples or n_members")


def of_exact_gp(n_rows: int) -> Need:
    return Need(6 * 8 * n_rows**2, "Turn exact_gp off")


def of_mapping(m: int, n_dims: int, n_rows: int, n_outputs: int, n_sets: int) -> list[Need]:
    """A mapping of the 2013 model, `n_sets` of whose outputs have their own M x M matrices."""
    searching = 128 * 3 + n_outputs  # new rows' Psi2 and each output's weights on it
    return [
        Need(
            m * m * 8 * (12 * min(n_sets, 256) + 3 * n_sets + 6 * n_dims + searching),
            "Lower n_inducing",
        ),
        Need(n_rows * 8 * 6 * (m + n_outputs), "Lower n_inducing, or give fewer rows"),
    ]


def of_latents(n_rows: int, n_dims: int) -> Need:
    """Mostly L-BFGS's history of their means and variances, and BFGS's matrices for new rows."""
    return Need(
        8 * n_dims * (100 * n_rows + 1500 * n_dims), "Lower latent_dims, or give fewer rows"
    )


def of_time_prior(n_bins: int, length: int, n_dims: int) -> Need:
    return Need(
        8 * 8 * n_bins * n_dims * length**2,
        "Cut the rows into shorter sequences, or lower latent_dims",
    )
