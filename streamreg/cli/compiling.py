"""Telling the user why a first run pauses."""

import sys
import time
from typing import Any

from numba.core import event


class _Notice(event.Listener):
    started: float | None = None
    given = False

    def on_start(self, _: Any) -> None:
        self.started = self.started or time.monotonic()
        if not self.given and time.monotonic() - self.started > 1:
            self.given = True
            print("compiling for this processor; this happens once, and takes some seconds", file=sys.stderr)

    def on_end(self, _: Any) -> None:
        pass


def announce() -> None:
    event.register("numba:compile", _Notice())
