"""Putting off SIGINT and SIGTERM until the work can stop cleanly."""

import signal
import threading
from typing import Any

_SIGNALS = signal.SIGINT, signal.SIGTERM


class Interruption:
    """Inside the block a signal only sets `number`. A second SIGINT acts as it would have outside."""

    number = 0

    def __enter__(self) -> "Interruption":
        is_main = threading.current_thread() is threading.main_thread()
        heeded = [each for each in _SIGNALS if is_main and signal.getsignal(each) != signal.SIG_IGN]
        self._before: dict[int, Any] = {each: signal.signal(each, self._note) for each in heeded}
        return self

    def _note(self, number: int, frame: Any) -> None:
        if self.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
