"""Ctrl-C, which Python hears only once a compilation or a long product has ended."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# Seconds in which the command may store its progress. The watcher itself can be a second late.
_PATIENCE = 0.6
_STATUS = 128 + signal.SIGINT
_STOPPED = b"Stopped. With --checkpoint DIR, the same fit goes on from where it stood.\n"


@contextmanager
def stopping_promptly() -> Iterator[None]:
    """A watcher ends the process soon after Ctrl-C, whatever its other threads are doing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    hear, tell = socket.socketpair()
    tell.setblocking(False)
    before = signal.set_wakeup_fd(tell.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(hear,), daemon=True).start()
    if usual := signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        yield
    finally:
        if sys.unraisablehook is _quiet:  # a library may have made another error of it
            sys.exit(_STATUS)
        if usual:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.set_wakeup_fd(before)
        tell.close()


def _interrupt(*_: object) -> None:
    sys.unraisablehook = _quiet  # raised within a finaliser, it would print a traceback
    raise KeyboardInterrupt


def _quiet(_: object) -> None:
    pass


def _watch(hear: socket.socket) -> None:
    with hear:
        while numbers := hear.recv(64):
            if signal.SIGINT in numbers:
                os.write(2, _STOPPED)
                time.sleep(_PATIENCE)
                os._exit(_STATUS)
