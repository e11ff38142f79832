"""Ctrl-C, which Python hears only once a compilation or a long product has ended."""

import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 1.0  # seconds in which the command may tidy up and store its progress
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
    try:
        yield
    finally:
        signal.set_wakeup_fd(before)
        tell.close()


def _watch(hear: socket.socket) -> None:
    with hear:
        while numbers := hear.recv(64):
            if signal.SIGINT in numbers:
                os.write(2, _STOPPED)
                time.sleep(_PATIENCE)
                os._exit(128 + signal.SIGINT)
