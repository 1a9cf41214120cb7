"""The `streamreg` command."""

import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import typer

from streamreg.cli.commands import app
from streamreg.core.errors import StreamregError, first_line, printable

_BROKEN_PIPE = 141  # as if by SIGPIPE


class _Terminated(BaseException):
    """SIGTERM came. It unwinds the run, so that no output is left half written."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _fail(message: str) -> int:
    with suppress(OSError):
        print(f"error: {printable(message)}", file=sys.stderr)
    return 2


def run(arguments: list[str]) -> int:
    """Run a command line, and give its exit status."""
    try:
        return app(arguments or ["--help"], prog_name="streamreg", standalone_mode=False) or 0
    except StreamregError as error:
        return _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        return 128 + signal.SIGINT
    except _Terminated:
        return 128 + signal.SIGTERM
    except SystemExit as error:  # Typer and Rich answer a broken pipe with it
        if not isinstance(error.__context__, BrokenPipeError):
            raise
        return _BROKEN_PIPE
    except BrokenPipeError:  # as in `streamreg predict ... | head`
        return _BROKEN_PIPE
    except OSError as error:
        return _fail(f"{error.filename or 'input or output'}: {first_line(error)}")
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's own errors have no public class
            raise
        return _fail(f"{' '.join(error.format_message().split()).rstrip('.')}; see --help")


class _ClosedOutput(io.FileIO):
    def write(self, _: object) -> NoReturn:
        raise StreamregError("standard output is closed; to discard it, send it to /dev/null")


def _fill_closed_streams() -> None:
    """Otherwise the next file to be opened would take a stream's number."""
    if sys.stdin is None:
        sys.stdin = io.TextIOWrapper(io.BufferedReader(io.FileIO(os.devnull)))
    if sys.stdout is None:
        sys.stdout = io.TextIOWrapper(_ClosedOutput(os.devnull, "w"), write_through=True)
    if sys.stderr is None:
        sys.stderr = io.TextIOWrapper(io.FileIO(os.devnull, "w"))


def main() -> NoReturn:
    _fill_closed_streams()
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _terminate)
    status = run(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        sys.stdout.flush()
    except OSError as error:
        status = status or (
            _BROKEN_PIPE
            if isinstance(error, BrokenPipeError)
            else _fail(f"cannot write the output: {first_line(error)}")
        )
    with suppress(OSError):
        sys.stderr.flush()
    # Every output is closed. A feed's reader may still be blocked, and unloading numba takes 0.2 s.
    os._exit(status)
