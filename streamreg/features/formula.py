"""Formulas. formulaic splits one into terms; each factor is then read, never run, as a small expression."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from streamreg.core import limits
from streamreg.core.errors import StreamregError, excerpt, first_line
from streamreg.features.factors import FUNCTIONS, Expression, Factor, Options, columns_in

if TYPE_CHECKING:
    from formulaic.parser.types import Factor as WrittenFactor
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
}


@dataclass
class Formula:
    response: Expression | None
    terms: list[list[Factor]]
    intercept: bool


def parse(text: str) -> Formula:
    import formulaic

    if re.search(r"[~+]\s*\.\s*($|[-+])", text):
        raise StreamregError("a formula cannot have '.'; for all other columns, give --target without a formula")

    try:
        parsed = formulaic.Formula(text, _ordering="none")
        left = _written_factors(getattr(parsed, "lhs", []))
        right = _written_factors(getattr(parsed, "rhs", parsed))
    except Exception as error:  # its parser raises several kinds
        raise StreamregError(f"cannot read the formula {excerpt(text)}: {first_line(error)}") from None
    responses, terms = _terms(left), _terms(right)
    return Formula(_response(responses), terms, intercept=any(map(_is_intercept, right)))


def _written_factors(side: "Iterable[WrittenTerm]") -> "list[list[WrittenFactor]]":
    return [list(term.factors) for term in side]


def _is_intercept(term: "list[WrittenFactor]") -> bool:
    return str(term[0]) == "1"


def _terms(side: "list[list[WrittenFactor]]") -> list[list[Factor]]:
    return [[_factor(factor) for factor in term] for term in side if not _is_intercept(term)]


def _response(terms: list[list[Factor]]) -> Expression | None:
    match terms:
        case []:
            return None
        case [[Factor(kind="column" | "value") as factor]]:
            return factor.arguments[0]
    raise StreamregError("the left side of a formula must be one column, or one function of columns")


def _factor(factor: "WrittenFactor") -> Factor:
    if factor.eval_method.value == "lookup":
        return Factor("column", factor.expr, [factor.expr])
    try:
        return _Reader(factor.expr).factor()
    except (SyntaxError, TypeError, ValueError, RecursionError, OverflowError) as error:
        known = ", ".join(["I", "C", *_BASES, *FUNCTIONS])
        detail = error if isinstance(error, StreamregError) else f"use arithmetic, `quoted names` and {known}"
        raise StreamregError(f"cannot use {excerpt(factor.expr)} in a formula; {detail}") from None


class _Reader:
    """Reads one factor with Python's parser. A `quoted name` is no Python, so a placeholder stands in for it."""

    def __init__(self, text: str) -> None:
        self.quoted: dict[str, str] = {}  # by placeholder
        source = re.sub("`([^`]*)`", self._placeholder, text).replace("^", "**")
        self.tree = ast.parse(source, mode="eval").body

    def _placeholder(self, found: re.Match[str]) -> str:
        placeholder = f"_quoted_{len(self.quoted)}_"
        self.quoted[placeholder] = found[1]
        return placeholder

    def _label(self, node: ast.expr) -> str:
        text = re.sub(r"\b(np|numpy)\.", "", ast.unparse(node).replace(" ** ", "^"))
        return re.sub(r"_quoted_\d+_", lambda found: self.quoted[found[0]], text)

    def factor(self) -> Factor:
        node = self.tree
        name = _callee(node)
        if isinstance(node, ast.Call) and name in _BASES:
            factor = self._basis(name, node)
        else:
            if isinstance(node, ast.Call) and name in ("I", "C") and not node.keywords:
                (node,) = node.args
            kind = "category" if name == "C" else "value"
            factor = Factor(kind, self._label(node), [self._expression(node)])
        for argument in factor.arguments:
            if not list(columns_in(argument)):
                raise StreamregError("it names no column")
        return factor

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
        return Factor(name, label, [self._expression(node) for node in inputs], options)

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(id=name):
                return self.quoted.get(name, name)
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
            case ast.Call(args=arguments, keywords=[]) if (name := _callee(node)) in FUNCTIONS:
                if len(arguments) == FUNCTIONS[name].nin:
                    return [name, *map(self._expression, arguments)]
        raise ValueError(node)


def _options(basis: str, call: ast.Call, input_count: int) -> Options:
    """The options that follow a basis's inputs, with its defaults for the rest. None leaves one out."""
    defaults = _BASES[basis]
    given = dict(zip(defaults, call.args[input_count:], strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    if not call.args or given.keys() - defaults.keys():
        raise StreamregError(f"{basis} takes a column, and then {', '.join(defaults)}")
    values = defaults | {key: ast.literal_eval(node) for key, node in given.items()}
    options = cast(Options, {key: value for key, value in values.items() if value is not None})
    if basis == "bs":
        _complete_spline(options)
    _check(options)
    return options


def _complete_spline(options: Options) -> None:
    options.setdefault("df", options["degree"] + len(options.get("knots", ())))
    if "lower_bound" in options:
        options["lower_bound"] = float(options["lower_bound"])
    if "upper_bound" in options:
        options["upper_bound"] = float(options["upper_bound"])
    if "knots" in options:
        options["knots"] = [float(knot) for knot in options["knots"]]


def _check(options: Options) -> None:
    minimums = {"degree": 1, "features": 1, "df": options.get("degree", 1)}
    for key, least in minimums.items():
        count = options.get(key, least)
        if type(count) is not int or not least <= count <= limits.TERMS:
            raise StreamregError(f"{key} must be a whole number from {least} to {limits.TERMS}")
    seed = options.get("seed", 0)
    if options.get("bandwidth", 1) <= 0 or type(seed) is not int or seed < 0:
        raise StreamregError("bandwidth must be positive, and seed a whole number")


def _callee(node: ast.expr) -> str:
    """The name of the function that a node calls, without any `np.`, or "" if it is no such call."""
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name)):
            return name
    return ""
