"""Why a file does not open. Only a check that fails can blame the file."""

from collections.abc import Iterator
from contextlib import contextmanager

from deepwarp.data.files.paths import PathLike


class FormatError(Exception):
    """A check has found something that no release writes."""


class OpeningError(ValueError):
    """Its message says why a file does not open, and what to do."""


class DamagedFileError(OpeningError):
    """The file is not as any release wrote it."""


def hold(condition: object, fault: str = "its parts do not fit together") -> None:
    if not condition:
        raise FormatError(fault)


def newer(what: str) -> OpeningError:
    return OpeningError(
        f"The file has {what}, so it comes from a newer release: upgrade deepwarp to open it."
    )


@contextmanager
def opening(path: PathLike) -> Iterator[None]:
    """Say whose fault an error is. One that no check raised may well be ours."""
    try:
        yield
    except FormatError as fault:
        raise DamagedFileError(
            f"{path} is truncated or damaged ({fault}). Copy it again, or fit the model anew."
        ) from None
    except (OpeningError, OSError, MemoryError):
        raise
    except Exception as error:
        raise OpeningError(
            f"deepwarp failed while it opened {path} ({type(error).__name__}: {error}). Keep the "
            "file: unless it was edited, the fault lies in deepwarp or in a library's version. "
            "Upgrade deepwarp or, if that does not help, report this with the output of `pip list`."
        ) from error
