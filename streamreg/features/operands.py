"""A formula's text as operands and the operators between them.

formulaic's algebra of terms takes `x^2` for `x`, and it reprints what is inside a call with Python's precedence,
where `^` is XOR. So each operand is set aside here as it was written, and formulaic gets only a name for it.
"""

import re
from typing import Literal, NamedTuple

from streamreg.core.errors import StreamregError, excerpt

QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""
_SIGNED_POWER = re.compile(r"\^([-+]?)")


class Piece(NamedTuple):
    kind: Literal["column", "expression", "number", "operator"]
    text: str

    @property
    def is_operand(self) -> bool:
        return self.kind in ("column", "expression")

    @property
    def source(self) -> str:
        """As a part of an expression."""
        return f"`{self.text}`" if self.kind == "column" else self.text


def split(text: str) -> tuple[list[Piece], list[Piece] | None]:
    """The formula proper, and the fixed effects that follow its `|`, if it has one."""
    tokens, depth = _tokens(text), 0
    for place, token in enumerate(tokens):
        depth += (token == ("operator", "(")) - (token == ("operator", ")"))
        if token.kind == "operator" and "|" in token.text:
            if depth or token.text != "|":
                raise StreamregError("fixed effects are written as in y ~ x | id + year; for a logical or, use I()")
            return _with_powers(tokens[:place]), tokens[place + 1 :]
    return _with_powers(tokens), None


def _with_powers(pending: list[Piece]) -> list[Piece]:
    """A power of one operand, such as `x^2` or `(x - 5)^2`, is one piece. That of a sum of terms crosses them."""
    pieces: list[Piece] = []
    while pending:
        piece = pending.pop(0)
        if piece.kind != "operator" or not _SIGNED_POWER.fullmatch(piece.text):
            pieces.append(piece)
            continue
        base = _pop_last_group(pieces)
        power = [piece, *_pop_first_group(pending)]
        if _is_crossing(base, power):
            pieces += [*base, *power]
        else:
            pieces.append(Piece("expression", _joined([*base, *power])))
    return pieces


def _tokens(text: str) -> list[Piece]:
    from formulaic.parser.algos import tokenize

    kinds: dict[str, Literal["column", "expression", "number"]] = {
        "name": "column",
        "python": "expression",
        "value": "number",
    }
    pieces = []
    for token in tokenize(text):
        assert token.kind is not None
        if token.kind.value in kinds:
            pieces.append(Piece(kinds[token.kind.value], token.token))
        elif token.token.isalpha():  # it comes without the marks around it
            pieces.append(Piece("operator", f"%{token.token}%"))
        else:
            pieces.append(Piece("operator", token.token.replace("**", "^")))
    return pieces


def _joined(pieces: list[Piece]) -> str:
    return " ".join(piece.source for piece in pieces)


def _group_length(pieces: list[Piece], opener: str, closer: str) -> int:
    """Of the first piece alone, or of the brackets that it opens."""
    depth = 0
    for length, piece in enumerate(pieces, 1):
        depth += (piece == ("operator", opener)) - (piece == ("operator", closer))
        if depth <= 0:
            return length
    raise StreamregError("a power lacks a side or a bracket")


def _pop_first_group(pieces: list[Piece]) -> list[Piece]:
    length = _group_length(pieces, "(", ")")
    group, pieces[:] = pieces[:length], pieces[length:]
    return group


def _pop_last_group(pieces: list[Piece]) -> list[Piece]:
    length = _group_length(pieces[::-1], ")", "(")
    group, pieces[:] = pieces[-length:], pieces[:-length]
    return group


def _is_crossing(base: list[Piece], power: list[Piece]) -> bool:
    operands = {piece for piece in base if piece.is_operand}
    if len(operands) < 2:
        return False
    is_sum = ("operator", "+") in base
    has_number = any(piece.kind == "number" for piece in base)
    if is_sum and not has_number:
        return True
    written = _joined([*base, *power]).replace("`", "")
    raise StreamregError(f"{excerpt(written)} does not cross a sum of terms; for arithmetic, put it in I()")
