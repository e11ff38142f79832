"""Ctrl-C and SIGTERM, which Python hears only once a compilation or a long product has ended."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# Seconds in which the command may store its progress. The watcher itself can be a second late.
_GRACE_SECONDS = 0.6
_DEFAULT_HANDLERS: dict[int, Callable[[int, FrameType | None], object] | signal.Handlers] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
_STOPPED = b"Stopped. With --checkpoint DIR, the same fit goes on from where it stood.\n"


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """A watcher ends the process soon after either, whatever its other threads are doing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    hear, tell = socket.socketpair()
    tell.setblocking(False)
    before = signal.set_wakeup_fd(tell.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(hear,), daemon=True).start()
    heard = list[int]()

    def interrupt(number: int, _: object) -> None:
        heard.append(number)
        sys.unraisablehook = _quiet  # raised within a finaliser, it would print a traceback
        raise KeyboardInterrupt

    ours = [
        number for number, usual in _DEFAULT_HANDLERS.items() if signal.getsignal(number) is usual
    ]
    for number in ours:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        if heard:  # a library may have made another error of it
            sys.exit(128 + heard[0])
        for number in ours:
            signal.signal(number, _DEFAULT_HANDLERS[number])
        signal.set_wakeup_fd(before)
        tell.close()


def _quiet(_: object) -> None:
    pass


def _watch(hear: socket.socket) -> None:
    with hear:
        while numbers := hear.recv(64):
            for number in _DEFAULT_HANDLERS.keys() & {*numbers}:
                os.write(2, _STOPPED)
                time.sleep(_GRACE_SECONDS)
                os._exit(128 + number)
