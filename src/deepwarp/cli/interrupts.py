"""Prompt handling of Ctrl-C and SIGTERM, which Python defers until native code returns."""

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# The command has this long to store its progress. The watcher can add another second.
_GRACE_SECONDS = 0.6
_DEFAULT_HANDLERS: dict[int, Callable[[int, FrameType | None], object] | signal.Handlers] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}
_STOPPED = b"Stopped. With --checkpoint DIR, the same fit goes on from where it stood.\n"


@contextmanager
def prompt_interrupts() -> Iterator[None]:
    """End the process soon after either signal, whatever its other threads are doing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    before = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=_watch, args=(receiver,), daemon=True).start()
    received = list[int]()

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        sys.unraisablehook = _quiet  # Within a finaliser, the interrupt would print a traceback.
        raise KeyboardInterrupt

    ours = [
        number
        for number, default in _DEFAULT_HANDLERS.items()
        if signal.getsignal(number) is default
    ]
    for number in ours:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        if received:  # A library may have turned the interrupt into another error.
            sys.exit(128 + received[0])
        for number in ours:
            signal.signal(number, _DEFAULT_HANDLERS[number])
        signal.set_wakeup_fd(before)
        sender.close()


def _quiet(_: object) -> None:
    pass


def _watch(receiver: socket.socket) -> None:
    with receiver:
        while numbers := receiver.recv(64):
            for number in _DEFAULT_HANDLERS.keys() & {*numbers}:
                os.write(2, _STOPPED)
                time.sleep(_GRACE_SECONDS)
                os._exit(128 + number)
