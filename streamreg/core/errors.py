"""The one error that users see, and the phrases that its messages share."""

import difflib
import math
import re
from collections.abc import Iterable
from importlib import import_module
from numbers import Real
from types import ModuleType

# A URL's user and password, and its query, which may be a signature.
_URL_SECRETS = re.compile(r"(?<=://)[^/@\s]*@|(?<=[^\s?])\?[^\s'\"=]+=[^\s'\"]*")


class StreamregError(ValueError):
    """Bad input or settings. The message is one line: the cause, the place and the remedy."""


class OutOfReach(StreamregError):
    """These rows can have no exact fit. A learner goes on without one."""


def first_line(error: BaseException) -> str:
    """A library's error, fit to be part of a one-line message."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    text = _URL_SECRETS.sub("", text)
    return text.splitlines()[0][:200].rstrip(".")


def excerpt(value: object) -> str:
    """A user's value, quoted and cut short."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def printable(text: str) -> str:
    """Users' text, with nothing in it that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def suggestion(name: str, names: Iterable[str]) -> str:
    """The remedy for a misspelt column."""
    folded = {other.casefold(): other for other in names}
    if close := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"did you mean {excerpt(folded[close[0]])}?"
    listed = [excerpt(other) for other in folded.values()]
    return "the columns are " + ", ".join(listed[:8]) + (", ..." if len(listed) > 8 else "")


def check_penalty(l1: object, l2: object) -> None:
    for name, value in ("l1", l1), ("l2", l2):
        if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise StreamregError(f"{name} must be a number that is at least 0, not {value!r}")


def check_level(level: object) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise StreamregError(f"an interval's level must lie between 0 and 1, such as 0.95, not {level!r}")


def need(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError:
        raise StreamregError(
            f"this needs the {extra!r} extra, which brings {module}: "
            f'run pip install ".[{extra}]" in a clone of streamreg'
        ) from None
