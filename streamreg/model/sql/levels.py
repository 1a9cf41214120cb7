"""Categorical terms in SQL.

SQL cannot state the rules by which spellings are one level. So the spellings that could stand for a known level are
put to the model's own encoder, and its answers are listed.
"""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from streamreg.features import levels
from streamreg.features.factors import Factor
from streamreg.features.levels import JOINER
from streamreg.features.schema import Schema
from streamreg.features.strings import large_strings
from streamreg.model.sql import syntax
from streamreg.model.sql.numbers import Numbers
from streamreg.model.sql.syntax import NULL, Value, among, case, made_of, text
from streamreg.sources.base import Batch

_PADDING = " \t\n\r\v\f\u00a0\u2002\u2003\u2009\u202f\u3000"
_DIGITS = "0123456789"
_WHOLE = re.compile("-?[0-9]+")
_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+")
_MANY_ZEROS = "0" * 40  # more than any code is padded with


class Levels:
    """Tells which of the `known` levels of a product of categorical factors a row has.

    `find` gives the known level that each name stands for, or None.
    """

    def __init__(
        self,
        numbers: Numbers,
        factors: list[Factor],
        known: Iterable[str],
        find: Callable[[list[str]], Sequence[str | None]],
    ) -> None:
        split = [level.split(JOINER, len(factors) - 1) for level in known if level]
        self._parts = [
            _Part(numbers, factor, {level[i] for level in split}, is_alone=len(factors) == 1)
            for i, factor in enumerate(factors)
        ]
        self._find = find
        # Spellings without end, such as mALe or 00007, are told by a key that they share.
        odd = self._answers(tuple(map(_Part.odd_spelling, self._parts, level)) for level in split)
        self._by_key = {self._key(spelling): level for spelling, level in odd.items() if level is not None}
        choices = ([part.spellings[name] for part, name in zip(self._parts, level, strict=True)] for level in split)
        usual = self._answers(spelling for choice in choices for spelling in itertools.product(*choice))
        self._by_spelling = {
            JOINER.join(spelling): level
            for spelling, level in usual.items()
            # SQLite's lower knows only ASCII, so its keys serve for nothing else.
            if level != self._by_key.get(self._key(spelling)) or not all(map(str.isascii, spelling))
        }

    def _key(self, spelling: tuple[str, ...]) -> str:
        return JOINER.join(map(_Part.key_of, self._parts, spelling))

    def _answers(self, spellings: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str | None]:
        distinct = list(dict.fromkeys(spellings))
        if not distinct:
            return {}
        names = [part.names([spelling[i] for spelling in distinct]) for i, part in enumerate(self._parts)]
        found = self._find([JOINER.join(parts) if all(parts) else "" for parts in zip(*names, strict=True)])
        return {spelling: level or None for spelling, level in zip(distinct, found, strict=True)}

    def choose(self, results: dict[str, str], otherwise: str) -> str:
        """The result of the row's level. That of "" is for a missing one."""
        joiner = f" || {text(JOINER)} || "
        searches = []
        for keys, table in (
            ([part.cell.sql for part in self._parts], self._by_spelling),
            ([part.key for part in self._parts], self._by_key),
        ):
            if table:
                found = {key: results.get(level, otherwise) if level else otherwise for key, level in table.items()}
                searches.append(syntax.lookup(f"({joiner.join(keys)})", found))
        choice = f"coalesce({', '.join(searches)}, {otherwise})" if searches else otherwise
        return made_of(choice, [part.cell for part in self._parts]).or_else(results.get("", otherwise))


class _Part:
    """One factor: its cell as text, and the spellings of each of its levels."""

    def __init__(self, numbers: Numbers, factor: Factor, known: set[str], is_alone: bool) -> None:
        self._schema: Schema = numbers.schema
        self._known = known
        (argument,) = factor.arguments
        self._column = argument if isinstance(argument, str) else None
        if self._column is None:
            value = numbers.of(argument, factor.label)
            self.cell = made_of(syntax.as_text(f"{value.sql} + 0e0"), [value])  # the sum has no negative zero
        else:
            self.cell = self._read(self._column)
        self._ignores_zeros = is_alone and self._column is not None and any(map(_is_code, known))
        self.key = f"lower({self.cell.sql})"
        if self._ignores_zeros:
            code = f"'0' || ltrim({self.cell.sql}, '0')"
            is_code = f"ltrim({self.cell.sql}, '{_DIGITS}') = ''"
            self.key = code if all(map(_is_code, known)) else case([(is_code, code)], self.key)
        self._aliases: dict[str, str] = {}
        self.spellings: dict[str, list[str]] = {}
        for name in sorted(known):
            cast = self._as_databases_spell(name)
            self._aliases |= {alias: name for alias in cast if alias not in known}
            is_always_cast = self._column is None and bool(cast)
            self.spellings[name] = sorted({*cast, *(() if is_always_cast else _usual_spellings(name))})

    def odd_spelling(self, name: str) -> str:
        """One that has the same key, and is unlikely to be a level itself."""
        if self._column is None:
            return self.spellings[name][0]
        return _MANY_ZEROS + name if self._ignores_zeros and _is_code(name) else name.capitalize().swapcase()

    def key_of(self, spelling: str) -> str:
        return "0" + spelling.lstrip("0") if self._ignores_zeros and _is_code(spelling) else spelling.lower()

    def _read(self, column: str) -> Value:
        vocabulary, cell = self._schema.vocabulary, syntax.name(column)
        name = f"trim({syntax.as_text(cell)}, {text(_PADDING)})"
        if any(" " in level for level in self._known):
            name = f"replace({name}, '\u00a0', ' ')"
        is_infinite = f"typeof({cell}) IN ('real', 'DOUBLE', 'FLOAT') AND lower({name}) IN ('inf', '-inf', '-nan')"
        if any(map(_WHOLE.fullmatch, [*self._known, *vocabulary.na])):
            bare = f"rtrim({name}, '0')"
            is_whole = f"{name} GLOB '*[0-9][.,]0*' AND ltrim({bare}, '-{_DIGITS}') IN ('.', ',')"
            name = case([(is_whole, f"rtrim({bare}, '.,')")], name)
        absent = vocabulary.missing_levels.difference(self._schema.meaningful.get(column, ())) | vocabulary.na
        is_absent = f"{syntax.lookup(f'lower({name})', dict.fromkeys(absent, '1'))} IS NOT {NULL}"
        if vocabulary.names:
            is_absent += f" AND NOT {among(name, map(text, sorted(vocabulary.names)))}"
        return Value(name, (f"{cell} IS NULL OR ({is_absent}) OR ({is_infinite})",))

    def _as_databases_spell(self, name: str) -> list[str]:
        """A level that came from a boolean, a float or a timestamp, once a database has cast that to text."""
        if self._known <= {"true", "false"}:
            return ["1" if name == "true" else "0"]
        if _TIMESTAMP.fullmatch(name):
            return [name.rstrip("0").removesuffix(".")]
        if not _FLOAT.fullmatch(name):
            return []
        value = float(name)
        is_as_floats_are = name == (str(int(value)) if value.is_integer() else repr(value))
        if not is_as_floats_are or (self._column is not None and value.is_integer() and abs(value) < 1e15):
            return []
        digits, mark, exponent = f"{value:.15g}".partition("e")  # SQLite's
        return [repr(value), f"{digits}{'' if '.' in digits else '.0'}{mark}{exponent}"]

    def names(self, spellings: list[str]) -> list[str]:
        """The name that the model reads each as."""
        spellings = [self._aliases.get(spelling, spelling) for spelling in spellings]
        if self._column is None:
            return spellings
        batch = Batch("", {self._column: large_strings(spellings)}, len(spellings), str)
        coded = self._schema.coded(batch, self._column)
        names = coded.names
        if len(self._known) + 1 < levels.FEW_LEVELS:
            names = list(map(levels.lower_if_boolean, names))
        return [names[code] for code in coded.codes]


def _is_code(name: str) -> bool:
    return name.isascii() and name.isdecimal()


def _usual_spellings(name: str) -> set[str]:
    if _is_code(name):
        return {name, name.lstrip("0") or "0"}
    cases = {name, name.lower(), name.upper(), name.title(), name.capitalize()}
    return cases | {unicodedata.normalize("NFD", spelling) for spelling in cases}
