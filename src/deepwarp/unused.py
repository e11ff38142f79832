"""An argument that can have no effect. It is no error, since a search may well give one."""

from deepwarp.cautions import warn


class UnusedArgumentWarning(UserWarning):
    pass


def warn_of_unused(name: str, reason: str) -> None:
    warn(f"{name} has no effect: {reason}. Leave it out.", UnusedArgumentWarning)
