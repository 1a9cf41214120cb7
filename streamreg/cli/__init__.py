"""The `streamreg` command."""

import os
import signal
import sys
from typing import NoReturn

import typer

from streamreg.cli.commands import app
from streamreg.core.errors import StreamregError, first_line, printable


def _fail(message: str) -> int:
    print(f"error: {printable(message)}", file=sys.stderr)
    return 2


def run(arguments: list[str]) -> int:
    """Run a command line, and give its exit status."""
    try:
        return app(arguments or ["--help"], prog_name="streamreg", standalone_mode=False) or 0
    except StreamregError as error:
        return _fail(str(error))
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except BrokenPipeError:  # as in `streamreg predict ... | head`
        return 141
    except OSError as error:
        return _fail(f"{error.filename or 'input or output'}: {first_line(error)}")
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's own errors have no public class
            raise
        return _fail(f"{' '.join(error.format_message().split()).rstrip('.')}; see --help")


def main() -> NoReturn:
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no output is left half written
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError as error:
        status = status or (
            141 if isinstance(error, BrokenPipeError) else _fail(f"cannot write the output: {first_line(error)}")
        )
    sys.stderr.flush()
    # Every output is closed. A feed's reader may still be blocked, and unloading numba takes 0.2 s.
    os._exit(status)
