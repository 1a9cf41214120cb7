"""Formulas. formulaic splits one into terms; each factor is then read, never run, as a small expression."""

import ast
import copy
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, cast

from streamreg.core import durations, limits
from streamreg.core.errors import StreamregError, excerpt, first_line
from streamreg.features import calendar, operands
from streamreg.features.factors import (
    FUNCTIONS,
    PAST_FUNCTIONS,
    SECONDS,
    Expression,
    Factor,
    Options,
    columns_in,
    on_the_clock,
)
from streamreg.features.operands import Piece

if TYPE_CHECKING:
    from formulaic.parser.types import Term as WrittenTerm

_SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.Mod: "%",
    ast.FloorDiv: "//",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
# For each basis: its options in positional order, with their defaults.
_BASES: dict[str, dict[str, object]] = {
    "poly": {"degree": 1, "raw": True},
    "bs": {"df": None, "knots": None, "degree": 3, "lower_bound": None, "upper_bound": None},
    "rbf": {"features": 200, "bandwidth": None, "seed": 0},
    "fourier": {"period": None, "order": 1},
    "haar": {"levels": 4, "lower_bound": None, "upper_bound": None},
}
_MOST_HAAR_LEVELS = limits.TERMS.bit_length() - 1
_INTERCEPT = ["1"]
_ARITHMETIC = "a constant is no term; for arithmetic, use I()"
_R_BOOLEANS = {"TRUE": True, "T": True, "FALSE": False, "F": False}


@dataclass
class Formula:
    response: Expression | None
    terms: list[list[Factor]]
    intercept: bool


def parse(text: str) -> Formula:
    import formulaic

    if re.search(r"[~+|]\s*\.\s*($|[-+|])", text):
        raise StreamregError("a formula cannot have '.'; for all other columns, give --target without a formula")

    with _reading(text):
        pieces, effects = operands.split(text)
    factors = _Factors()
    symbols = [factors.symbol(piece) if piece.is_operand else piece.text for piece in pieces]
    with _reading(text):
        _check_arithmetic(symbols, factors)
        parsed = formulaic.Formula(" ".join(symbols), _ordering="none")
        left = _symbols_in(getattr(parsed, "lhs", []))
        right = _symbols_in(getattr(parsed, "rhs", parsed))
        _check_all_used(symbols, [*left, *right], factors)
        responses = factors.terms(left)
        terms = factors.terms([term for term in right if term != _INTERCEPT])
        if effects is not None:
            if not responses and ("operator", "~") in effects:
                raise StreamregError("| is for the right side; for a logical or, use I()")
            terms = _with_effects(terms, effects)
        _share_bases(terms)
    return Formula(_response(responses), terms, intercept=_INTERCEPT in right)


@contextmanager
def _reading(text: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # formulaic raises several kinds
        cause = re.sub(r"`?_factor_\d+`?", "a term", first_line(error))
        raise StreamregError(f"cannot read the formula {excerpt(text)}: {cause}") from None


class _Factors:
    """A formula's factors, by the symbols that stand for them in formulaic's algebra."""

    def __init__(self) -> None:
        self.by_symbol: dict[str, Factor] = {}
        self._symbols: dict[str, str] = {}  # by the factor's repr, which is one for all its spellings

    def symbol(self, piece: Piece) -> str:
        factor = _factor(piece)
        symbol = self._symbols.setdefault(repr(factor), f"_factor_{len(self._symbols)}")
        self.by_symbol[symbol] = factor
        return symbol

    def terms(self, side: list[list[str]]) -> list[list[Factor]]:
        """Copies, since each is later settled on its own."""
        if any(symbol not in self.by_symbol for term in side for symbol in term):
            raise StreamregError(_ARITHMETIC)
        return [[copy.deepcopy(self.by_symbol[symbol]) for symbol in term] for term in side]


def _with_effects(terms: list[list[Factor]], pieces: list[Piece]) -> list[list[Factor]]:
    """These terms, and then the fixed effects, each once."""
    columns, operators = pieces[::2], ["+", *(piece.text for piece in pieces[1::2])]
    is_list = len(columns) == len(operators) and all(piece.is_operand for piece in columns)
    if not is_list or not set(operators) <= {"+", "^", ":"}:
        raise StreamregError("after | come columns, joined by +, or by ^ for their interaction")
    effects: list[list[Factor]] = []
    for operator, piece in zip(operators, columns, strict=True):
        factor = _factor(piece)
        if factor.kind in _BASES:
            raise StreamregError(f"{excerpt(piece.text)} has no levels; put it before the |")
        factor.kind, factor.options["absorbed"] = "category", True
        if operator == "+":
            effects.append([])
        if factor not in effects[-1]:
            effects[-1].append(factor)
    distinct = {_identity(effect): effect for effect in effects}
    return [*(term for term in terms if _identity(term) not in distinct), *distinct.values()]


def _identity(term: list[Factor]) -> frozenset[tuple[str, str]]:
    return frozenset((factor.kind, factor.label) for factor in term)


def _symbols_in(side: "Iterable[WrittenTerm]") -> list[list[str]]:
    return [[factor.expr for factor in term.factors] for term in side]


def _check_arithmetic(symbols: list[str], factors: _Factors) -> None:
    """Refuse what looks like arithmetic, where the algebra of terms would drop a part of it."""
    tilde = next((k for k, symbol in enumerate(symbols) if symbol.startswith("~")), 0)
    if any(symbol.startswith("-") for symbol in symbols[:tilde]):
        raise StreamregError("for arithmetic on the left side, put it in I()")
    for before, symbol in pairwise(["", *symbols]):
        is_number = re.fullmatch(r"[\d.]+", symbol)
        if is_number and symbol not in ("0", "1") and before != "^":
            raise StreamregError(_ARITHMETIC)
    for first, operator, second in zip(symbols, symbols[1:], symbols[2:], strict=False):
        if first == second and first in factors.by_symbol and operator in ("*", ":"):
            label = factors.by_symbol[first].label
            raise StreamregError(f"{excerpt(label)} is crossed with itself; for its square, write ^2")


def _check_all_used(symbols: list[str], terms: list[list[str]], factors: _Factors) -> None:
    used = {symbol for term in terms for symbol in term}
    counts = Counter(symbols)
    for symbol, factor in factors.by_symbol.items():
        if symbol not in used and counts[symbol] == 1:
            raise StreamregError(f"{excerpt(factor.label)} is taken away but never added; for a difference, use I()")


def _share_bases(terms: list[list[Factor]]) -> None:
    """A column has one baseline, in all the terms that it is in."""
    factors = [factor for term in terms for factor in term if factor.kind in ("column", "category")]
    bases: dict[str, str] = {}
    for factor in factors:
        base = factor.options.get("base")
        if base is not None and bases.setdefault(factor.label, base) != base:
            raise StreamregError(f"{excerpt(factor.label)} is given two bases")
    for factor in factors:
        if factor.label in bases:
            factor.options["base"] = bases[factor.label]


def _response(terms: list[list[Factor]]) -> Expression | None:
    match terms:
        case []:
            return None
        case [[Factor(kind="column" | "value") as factor]]:
            return factor.arguments[0]
    raise StreamregError("the left side of a formula must be one column, or one function of columns")


def _factor(piece: Piece) -> Factor:
    if piece.kind == "column":
        return Factor("column", piece.text, [piece.text])
    try:
        return _Reader(piece.text).factor()
    except (SyntaxError, TypeError, ValueError, RecursionError, OverflowError) as error:
        known = ", ".join(["I", "C", *_BASES, *PAST_FUNCTIONS, *calendar.FUNCTIONS, *FUNCTIONS])
        detail = error if isinstance(error, StreamregError) else f"use arithmetic, `quoted names` and {known}"
        raise StreamregError(f"cannot use {excerpt(piece.text)} in a formula; {detail}") from None


class _Reader:
    """Reads one factor with Python's parser. A `quoted name` is no Python, so a placeholder stands in for it."""

    def __init__(self, text: str) -> None:
        self.quoted: dict[str, str] = {}  # by placeholder
        source = re.sub(rf"{operands.QUOTED}|\^", self._as_python, text).strip()
        self.tree = ast.parse(source, mode="eval").body

    def _as_python(self, found: re.Match[str]) -> str:
        if found[0] == "^":
            return "**"
        if not found[0].startswith("`"):
            return found[0]
        placeholder = f"_quoted_{len(self.quoted)}_"
        self.quoted[placeholder] = found[0][1:-1]
        return placeholder

    def _label(self, node: ast.expr) -> str:
        text = re.sub(r"\b(np|numpy)\.", "", ast.unparse(node).replace(" ** ", "^"))
        return re.sub(r"_quoted_\d+_", lambda found: self.quoted[found[0]], text)

    def factor(self) -> Factor:
        node = self.tree
        name = _callee(node)
        if isinstance(node, ast.Call) and name in _BASES:
            factor = self._basis(name, node)
        elif isinstance(node, ast.Call) and name == "C":
            factor = self._category(node)
        else:
            if isinstance(node, ast.Call) and name == "I" and not node.keywords:
                (node,) = node.args
            factor = Factor("value", self._label(node), [self._expression(node)])
        for argument in factor.arguments:
            if not list(columns_in(argument)):
                raise StreamregError("it names no column")
        return factor

    def _category(self, call: ast.Call) -> Factor:
        if len(call.args) != 1 or [keyword.arg for keyword in call.keywords] not in ([], ["base"]):
            raise StreamregError("C takes a column, and then base='a level'")
        (node,) = call.args
        options = Options(base=_base(call.keywords[0].value)) if call.keywords else Options()
        return Factor("category", self._label(node), [self._expression(node)], options)

    def _basis(self, name: str, call: ast.Call) -> Factor:
        input_count = len(call.args) if name == "rbf" else 1
        options = _options(name, call, input_count)
        inputs = call.args[:input_count]
        if name != "poly":
            label = self._label(call)
        elif isinstance(inputs[0], ast.BinOp):  # its powers are to read (a + b)^2
            label = f"({self._label(inputs[0])})"
        else:
            label = self._label(inputs[0])
        arguments = [self._expression(node) for node in inputs]
        if name == "fourier":
            is_duration = isinstance(options.get("period"), str)
            options["period"] = _period(options.get("period"))
            arguments = list(map(on_the_clock, arguments)) if is_duration else arguments
        return Factor(name, label, arguments, options)

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(id=name):
                return self.quoted.get(name, name)
            case ast.Attribute(value=ast.Name(id="np" | "numpy" | "math"), attr="pi"):
                return math.pi
            case ast.Compare() if _compares_bare_logic(node):
                raise StreamregError("put brackets around each comparison beside & or |")
            case ast.Constant(value=int() | float() as value):
                return float(value)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                inner = self._expression(operand)
                return ["negative", inner] if isinstance(sign, ast.USub) else inner
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]) if (
                type(op) in _SYMBOLS
            ):
                return [_SYMBOLS[type(op)], self._expression(a), self._expression(b)]
            case ast.Call(args=[inner], keywords=[]) if _callee(node) == "I":
                return self._expression(inner)
            case ast.Call(args=[time], keywords=[]) if (name := _callee(node)) in calendar.FUNCTIONS:
                return [name, on_the_clock(self._expression(time))]
            case ast.Call() if (name := _callee(node)) in PAST_FUNCTIONS:
                return self._past(name, node)
            case ast.Call(args=arguments, keywords=[]) if (name := _callee(node)) in FUNCTIONS:
                if len(arguments) == FUNCTIONS[name].nin:
                    return [name, *map(self._expression, arguments)]
        raise ValueError(node)

    def _past(self, function: str, call: ast.Call) -> Expression:
        usage = f"write {function}(x, 3) for a number of earlier rows, or {function}(x, '24h') for a duration"
        if call.keywords or len(call.args) != 2 or not isinstance(call.args[1], ast.Constant):
            raise StreamregError(usage)
        argument, span = self._expression(call.args[0]), call.args[1].value
        if not list(columns_in(argument)):
            raise StreamregError("it names no column")
        if type(span) is int and span > 0:
            return [function, argument, float(span)]
        if isinstance(span, str) and (seconds := durations.seconds(span)):
            return [function, argument, [SECONDS, seconds]]
        raise StreamregError(usage)


def _compares_bare_logic(node: ast.Compare) -> bool:
    """Python takes `a & x > 0` for `(a & x) > 0`, and R for `a & (x > 0)`."""
    for side in node.left, *node.comparators:
        is_logic = isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)
        is_bare = side.col_offset == node.col_offset or side.end_col_offset == node.end_col_offset
        if is_logic and is_bare:
            return True
    return False


def _literal(node: ast.expr) -> object:
    if isinstance(node, ast.Name) and node.id in _R_BOOLEANS:
        return _R_BOOLEANS[node.id]
    return ast.literal_eval(node)


def _base(node: ast.expr) -> str:
    """The level that `base=` names, as text."""
    is_bare_word = isinstance(node, ast.Name) and node.id not in ("TRUE", "FALSE")
    value = None if is_bare_word else _literal(node)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    raise StreamregError("base must be a number, or a level in quotes")


def _options(basis: str, call: ast.Call, input_count: int) -> Options:
    """The options that follow a basis's inputs, with its defaults for the rest. None stands for the default."""
    defaults = _BASES[basis]
    given = dict(zip(defaults, call.args[input_count:], strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    has_surplus = len(given) < len(call.args) - input_count + len(call.keywords)
    if not call.args or has_surplus or given.keys() - defaults.keys():
        raise StreamregError(f"{basis} takes a column, and then {', '.join(defaults)}, each at most once")
    values = {key: _literal(node) for key, node in given.items()}
    chosen = defaults | {key: value for key, value in values.items() if value is not None}
    options = cast(Options, {key: value for key, value in chosen.items() if value is not None})
    if options.get("raw", True) is not True:
        raise StreamregError("poly gives only raw powers, which fit as orthogonal ones do; leave out raw")
    if "lower_bound" in options:
        options["lower_bound"] = float(options["lower_bound"])
    if "upper_bound" in options:
        options["upper_bound"] = float(options["upper_bound"])
    if basis == "bs":
        _complete_spline(options)
    _check(options)
    return options


def _period(written: object) -> float:
    period = durations.seconds(written) if isinstance(written, str) else written
    if isinstance(period, bool) or not isinstance(period, int | float) or not 0 < period < math.inf:
        raise StreamregError("its period must be a duration such as '1d' or '365.25d', or a positive number")
    return float(period)


def _complete_spline(options: Options) -> None:
    implied_df = options["degree"] + len(options.get("knots", ()))
    if options.setdefault("df", implied_df) != implied_df and "knots" in options:
        raise StreamregError(f"these knots make df {implied_df}; give either df or knots")
    if "knots" in options:
        options["knots"] = [float(knot) for knot in options["knots"]]


def _check(options: Options) -> None:
    minimums = {"degree": 1, "features": 1, "df": options.get("degree", 1), "order": 1, "levels": 1}
    maximums = {"order": limits.TERMS // 2, "levels": _MOST_HAAR_LEVELS}
    for key, least in minimums.items():
        count, most = options.get(key, least), maximums.get(key, limits.TERMS)
        if type(count) is not int or not least <= count <= most:
            raise StreamregError(f"{key} must be a whole number from {least} to {most}")
    seed = options.get("seed", 0)
    if options.get("bandwidth", 1) <= 0 or type(seed) is not int or seed < 0:
        raise StreamregError("bandwidth must be positive, and seed a whole number")


def _callee(node: ast.expr) -> str:
    """The name of the function that a node calls, without any `np.`, or "" if it is no such call."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name)):
            return name
    return ""
