"""The options for reading that a model file remembers, so that `--resume` and `--init` need not repeat them."""

import hashlib
import os
from dataclasses import replace
from typing import Any

from streamreg.engine.reader import Reader
from streamreg.sources.opening import open_source

# These describe one source, and might misread another. `real` describes the columns, so it holds for any.
_OF_SOURCE = "format", "delimiter", "decimal", "encoding", "on_error"


def options_of(reader: Reader) -> dict[str, Any]:
    options = {name: value for name in _OF_SOURCE if (value := getattr(reader.reading, name))}
    options = options | {"source": _digest(reader.paths)} if options and reader.paths else {}
    return options | {"real": list(map(repr, reader.reading.real))} if reader.reading.real else options


def with_options(reader: Reader, saved: dict[str, Any]) -> Reader:
    """An option that the reader was given stays. It is the same reader if nothing was missing."""
    given = reader.reading
    reading = replace(given, real=tuple(dict.fromkeys([*given.real, *map(float, saved.get("real", ()))])))
    if saved.get("source") == _digest(reader.paths):
        options: dict[str, Any] = {name: getattr(given, name) or saved.get(name) for name in _OF_SOURCE}
        reading = replace(reading, **options)
    if all(getattr(reading, name) == getattr(given, name) for name in _OF_SOURCE):
        reader.reading = reading
        return reader
    return Reader(open_source(reader.paths, reading, reading.resumable), reading, reader.paths)


def _digest(paths: list[str]) -> str:
    """Not the paths themselves, since a URL may hold a secret."""
    places = [path if "://" in path or path == "-" else os.path.abspath(path) for path in paths]
    return hashlib.sha256(os.fsencode("\0".join(places))).hexdigest()[:16]
