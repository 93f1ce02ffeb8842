"""Signals to stop: unwinding at once, or putting them off until the work can stop cleanly."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# A launcher may kill a process soon after SIGTERM, but it passes SIGUSR1 on and then waits.
_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
_SECONDS_BETWEEN_PROCESSES = 0.2

_Handler = Callable[[int, FrameType | None], object] | int | None


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Let a signal to stop raise an exception, so that unfinished files are removed.

    If it comes during a kernel, numba may turn that exception into another, which is no error to report.
    """
    received = 0

    def unwind(number: int, frame: FrameType | None) -> None:
        nonlocal received
        received = number
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for number in _SIGNALS:
        if number != signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, unwind)
    try:
        yield
    except Exception:
        if not received:
            raise
        raise SystemExit(128 + received) from None


class Interruption:
    """Inside the block a signal only sets `number`. A second SIGINT acts as it would have outside."""

    def __init__(self) -> None:
        self.number = 0
        self._usual_handlers: dict[int, _Handler] = {}

    def __enter__(self) -> "Interruption":
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:
                    self._usual_handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._usual_handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number

    def explains_a_failure(self) -> bool:
        """Say whether a signal has come. One that is sent to a whole job may kill a child process a moment earlier."""
        if not self.number:
            time.sleep(_SECONDS_BETWEEN_PROCESSES)
        return bool(self.number)
