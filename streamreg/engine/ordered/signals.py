"""Stopping a run between two pieces."""

import signal
import threading
from typing import Any, Self


class StopSignal:
    """Inside its `with` block, SIGINT and SIGTERM only set `number`. A second SIGINT does not wait."""

    def __init__(self) -> None:
        self.number: int | None = None
        self._handlers: dict[int, Any] = {}

    def has_come(self) -> bool:
        return self.number is not None

    def _note(self, number: int, _: object) -> None:
        if self.has_come() and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
