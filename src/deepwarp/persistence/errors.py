"""Why a file does not open. Only a failed check may call the file damaged."""

from collections.abc import Iterator
from contextlib import contextmanager

from deepwarp.data.files.paths import PathLike


class FormatError(Exception):
    """A check has found something that no release writes."""


class LoadError(ValueError):
    """The message says why a file does not open, and what to do."""


class DamagedFileError(LoadError):
    """The file is not as any release wrote it."""


def require(condition: object, problem: str = "its parts do not fit together") -> None:
    if not condition:
        raise FormatError(problem)


def newer_release_error(what: str) -> LoadError:
    return LoadError(
        f"The file has {what}, so it comes from a newer release: upgrade deepwarp to open it."
    )


@contextmanager
def explain_load_errors(path: PathLike) -> Iterator[None]:
    """Blame the file for a failed check, and deepwarp for any other error."""
    try:
        yield
    except FormatError as problem:
        raise DamagedFileError(
            f"{path} is truncated or damaged ({problem}). Copy it again, or fit the model anew."
        ) from None
    except (LoadError, OSError, MemoryError):
        raise
    except Exception as error:
        raise LoadError(
            f"deepwarp failed while it opened {path} ({type(error).__name__}: {error}). Keep the "
            "file: unless it was edited, the fault lies in deepwarp or in a library's version. "
            "Upgrade deepwarp or, if that does not help, report this with the output of `pip list`."
        ) from error
