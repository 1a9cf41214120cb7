"""When two levels that differ only in letter case are one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

JOINER = "\x1f"  # between the levels of an interaction

# The rules, by the names that a model file has for them.
WORDS = "words"  # case is spelling in what reads as a word
NEVER = "never"  # case is meaning throughout the column
LETTERS = "letters"  # case is spelling in any three letters or more, as format 1 had it
RULES = (WORDS, NEVER, LETTERS)

_LETTERS = re.compile(r"[^\W\d_]\D{2,}")  # a letter, then at least two characters and no digit
_THREE_LETTERS = re.compile(r"[^\W\d_]{3}")
_REPEATED_LETTERS = re.compile(r"(?:(\w)\1|[\W_])+|(\w)\2+\W*")  # genotypes and ratings: aabb, rr/yy, aaa-
_VOWEL = re.compile("[aeiouy]")


def shared_form(name: str, rule: str) -> str | None:
    """What Male, male and MALE share, or None if this name's case is its own."""
    if rule == NEVER:
        return None
    if rule == LETTERS:
        return _folded(name)
    if JOINER not in name:
        return _word(name)
    return JOINER.join(_word(part) or part for part in name.split(JOINER))


def respelt(names: Sequence[str], known: Sequence[str], rule: str) -> list[str]:
    """Each name as it is spelt among the `known` ones, or else where it first appears."""
    exact = set(known)
    if rule == NEVER or exact.issuperset(names) or is_meaning(known):
        return list(names)
    first: dict[str | None, str] = {}
    for name in [*known, *names]:
        if form := shared_form(name, rule):
            first.setdefault(form, name)
    return [name if name in exact else first.get(shared_form(name, rule), name) for name in names]


def _word(name: str) -> str | None:
    folded = _folded(name)
    if folded is None or not _THREE_LETTERS.search(folded) or _REPEATED_LETTERS.fullmatch(folded):
        return None
    is_pronounceable = not folded.isascii() or _VOWEL.search(folded)
    return folded if is_pronounceable else None


def _folded(name: str) -> str | None:
    if not _LETTERS.fullmatch(name) or not _has_usual_case(name):
        return None
    return unicodedata.normalize("NFKC", name).casefold()


def _has_usual_case(name: str) -> bool:
    return name.islower() or name.isupper() or name.istitle() or name == name.capitalize()


def is_meaning(names: Collection[str]) -> bool:
    """Whether these distinct names tell themselves apart by case, as aBc beside abc does, and no typist would."""
    return any(name.isalpha() and len(name) >= 3 and not _has_usual_case(name) for name in _with_twin(names))


def has_genotypes(names: Collection[str]) -> bool:
    """Whether there is a pair such as AA and aa."""
    return any(_REPEATED_LETTERS.fullmatch(name.lower()) for name in _with_twin(names))


def _with_twin(names: Collection[str]) -> list[str]:
    spellings = Counter(name.lower() for name in names)
    return [name for name in names if spellings[name.lower()] > 1]


def twins(names: Collection[str]) -> list[str]:
    """Some pairs of these distinct names that differ only in case, in words."""
    pairs = []
    for name in names:
        upper, lower = name.upper(), name.lower()
        if upper != name and upper in names:
            pairs.append(f"{name} and {upper}")
        elif name not in (upper, lower) and lower in names:
            pairs.append(f"{name} and {lower}")
    return pairs[:3]
