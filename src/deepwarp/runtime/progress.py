"""Progress on standard error, for work that has taken long enough for a person to wonder."""

import multiprocessing
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

DELAY = 2.0  # seconds
_REFRESH = 0.5  # seconds
_clocks = list[threading.Event]()  # Setting one of these stops its clock.


def is_shown(verbose: bool | str) -> bool:
    """With "auto", progress is shown where a person is watching."""
    if verbose != "auto":
        return bool(verbose)
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return is_watched and multiprocessing.parent_process() is None


def progress_bar(
    total: int | None,
    verbose: bool | str,
    unit: str = "step",
    doing: str = "Fitting",
    delay: float = 0,
) -> "tqdm":
    from tqdm import tqdm  # The command's help need not wait for this import.

    is_off = not is_shown(verbose)
    return tqdm(total=total, desc=doing, unit=unit, leave=False, disable=is_off, delay=delay)


@contextmanager
def clock(doing: str, verbose: bool | str = "auto") -> Iterator[None]:
    """Show the elapsed time of work that has no count of steps. Only the outermost clock runs."""
    if _clocks or not is_shown(verbose):
        yield
        return
    _clocks.append(stopped := threading.Event())
    (thread := threading.Thread(target=_tick, args=(doing, stopped), daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        _clocks.remove(stopped)


def _tick(doing: str, stopped: threading.Event) -> None:
    if stopped.wait(DELAY):
        return
    from tqdm import tqdm

    with tqdm(desc=doing, bar_format="{desc}: {elapsed}", leave=False) as bar:
        bar.start_t -= DELAY
        while not stopped.wait(_REFRESH):
            bar.refresh()


def printing() -> AbstractContextManager[object]:
    """Take any bars off the screen while other text is written."""
    bars = getattr(sys.modules.get("tqdm"), "tqdm", None)
    return nullcontext() if bars is None else bars.external_write_mode()
