"""The progress bar."""

import multiprocessing
import sys

from tqdm import tqdm


def progress_bar(
    total: int, verbose: bool | str, unit: str = "step", doing: str = "Fitting"
) -> tqdm:
    """A bar on standard error. With "auto" it shows where a person is watching."""
    if verbose == "auto":
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        verbose = watched and multiprocessing.parent_process() is None
    return tqdm(total=total, desc=doing, unit=unit, leave=False, disable=not verbose)
