"""Stopping a run between two pieces."""

import signal
import threading
from typing import Any, Self


class StopSignal:
    """Inside its `with` block, SIGINT and SIGTERM only set `number`. A second SIGINT does not wait.

    It may be entered again and again, and within itself. Outside, the handlers are the host's.
    """

    def __init__(self) -> None:
        self.number: int | None = None
        self._replaced: list[dict[signal.Signals, Any]] = []  # the handlers that each open block found

    def has_come(self) -> bool:
        return self.number is not None

    def _note(self, number: int, _: object) -> None:
        if self.has_come() and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number

    def __enter__(self) -> Self:
        replaced = {}
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                if signal.getsignal(number) is not None:  # one that was set from C could not be put back
                    replaced[number] = signal.signal(number, self._note)
        self._replaced.append(replaced)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._replaced.pop().items():
            signal.signal(number, handler)
