"""The keywords that the public functions share: what each means, and which part of the engine takes it."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar, cast

from streamreg.engine.reader import Reader
from streamreg.engine.settings import Job, Settings
from streamreg.sources.base import Reading
from streamreg.sources.opening import open_source, paths_in

F = TypeVar("F", bound=Callable[..., Any])
# A path, folder, glob or URL, or a list of them; a table; or an iterable of tables or of dicts.
SourceLike = Any
_NOT_GIVEN = object()

_MEANINGS = {
    "source": "A path, folder, glob or URL, or a list of them; a pandas, Polars, Arrow or Dask table; a dict of "
    "columns; or an iterable of tables or of dicts.",
    "target": "The column to predict. The left side of `formula` may name it instead.",
    "features": "The columns to predict from. By default, all that can serve.",
    "categorical": "Columns to treat as levels, though they hold numbers.",
    "drop": "Columns to leave out.",
    "formula": 'The terms, in place of `features`, such as "y ~ log(x) + a:b + C(hour)".',
    "by": "A column whose groups of rows each get a model of their own.",
    "weight": "The column of sample weights.",
    "offset": "A column that is added to the margin, under the log link.",
    "exposure": "A column that multiplies the prediction under the log link, such as the years insured.",
    "power": "Of a tweedie model, between 1 and 2. By default, 1.5.",
    "quantile": "The one that a quantile model predicts, between 0 and 1. By default, 0.5.",
    "missing": '"indicate" gives missing values a term of their own, and "drop" skips their rows.',
    "intercept": "Whether to fit one.",
    "standardize": "Whether penalties, and the steps of a fixed rate, act on columns at unit variance.",
    "positive": "The positive class. By default, the later in sort order.",
    "out": "Where to write the model file.",
    "overwrite": "Whether to replace output files that exist.",
    "progress": "Whether to draw the command's progress on standard error.",
    "chunk_rows": "Rows read at a time. It does not change the answer.",
    "scheduler": "A `distributed` client, or its scheduler's address. By default, Dask's scheduler in force.",
    "on_error": '"stop" or "skip", at a bad row. By default it stops, but skips bad records of a feed or a list.',
    "na": "Further spellings of a missing value.",
    "real": "Numbers such as -9999 that are real values, though they look like codes for a missing one.",
    "format": '"csv", "parquet" or "jsonl". By default it is found.',
    "delimiter": "Of CSV. By default it is found.",
    "decimal": '"." or ",". By default it is found for each column.',
    "encoding": "Of text. By default it is found among UTF-8, UTF-16 and Windows-1252.",
    "kafka_config": "A properties file of Kafka client settings.",
}


def documented(**own: str) -> Callable[[F], F]:
    """Give a function's docstring a section on its parameters, from their shared meanings and its `own`."""

    def document(function: F) -> F:
        meanings = _MEANINGS | own
        names = [name for name in inspect.signature(function).parameters if name != "self"]
        entries = [f"{name}\n{textwrap.indent(textwrap.fill(meanings[name], 100), '    ')}" for name in names]
        text, heading, examples = inspect.cleandoc(function.__doc__ or "").partition("\n\nExamples\n")
        function.__doc__ = "\n".join([text, "", "Parameters", "----------", *entries]) + heading + examples
        return function

    return document


def all_arguments(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> dict[str, Any]:
    """A call's arguments by name. A setting that was left out is marked so, since a saved model may supply it."""
    bound = inspect.signature(function).bind(*arguments, **keywords)
    given, settings = set(bound.arguments), {field.name for field in fields(Settings)}
    bound.apply_defaults()
    return bound.arguments | dict.fromkeys((bound.arguments.keys() & settings) - given, _NOT_GIVEN)


def marks_absent_settings(function: F) -> F:
    """Call a function with `all_arguments`. Its signature still shows the defaults."""

    @functools.wraps(function)
    def marking(*arguments: Any, **keywords: Any) -> Any:
        return function(**all_arguments(function, *arguments, **keywords))

    return cast(F, marking)


def _picked(kind: type, keywords: Mapping[str, Any]) -> dict[str, Any]:
    values = {field.name: keywords.get(field.name, _NOT_GIVEN) for field in fields(kind)}
    return {name: value for name, value in values.items() if value is not _NOT_GIVEN}


def given_settings(keywords: Mapping[str, Any]) -> dict[str, Any]:
    given = _picked(Settings, keywords)
    return {name: value for name, value in given.items() if not (name == "target" and value is None)}


def settings_from(command: str, keywords: Mapping[str, Any]) -> Settings:
    return Settings(command, **_picked(Settings, keywords))


def job_from(keywords: Mapping[str, Any]) -> Job:
    return Job(**_picked(Job, keywords))


def reader_from(keywords: Mapping[str, Any], marked: bool = False) -> Reader:
    """`marked` asks for positions in tables too, which only a run that can be resumed needs."""
    reading = Reading(**_picked(Reading, keywords), resumable=marked)
    return Reader(open_source(keywords["source"], reading, marked), reading, paths_in(keywords["source"]))
