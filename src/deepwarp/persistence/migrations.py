"""From what an earlier version of the format holds to what the current one would."""

from collections.abc import Callable

from deepwarp.persistence.faults import newer
from deepwarp.persistence.format_1 import to_version_2
from deepwarp.persistence.values import Stored

# The first takes version 1 to 2, and so on. Each sees only JSON and arrays, never a class, so
# that it goes on working whatever becomes of the code.
MIGRATIONS: list[Callable[[Stored], Stored]] = [to_version_2]


def current_version() -> int:
    return 1 + len(MIGRATIONS)


def require_known(version: int) -> None:
    if version > current_version():
        raise newer(f"format version {version}, where this deepwarp reads {current_version()}")


def migrated(stored: Stored, version: int) -> Stored:
    require_known(version)
    for migration in MIGRATIONS[version - 1 :]:
        stored = migration(stored)
    return stored
