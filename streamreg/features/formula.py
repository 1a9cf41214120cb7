"""Formulas. formulaic splits one into terms; each factor is then read, never run, as a small expression."""

import ast
import re
from dataclasses import dataclass
from typing import Any

from streamreg.core import limits
from streamreg.core.errors import StreamregError, first_line, shown
from streamreg.features.factors import FUNCTIONS, Expression, Factor

_SYMBOLS: dict[type, str] = {
    **{
        ast.Add: "+",
        ast.Sub: "-",
        ast.Mult: "*",
        ast.Div: "/",
        ast.Pow: "^",
        ast.Mod: "%",
        ast.FloorDiv: "//",
        ast.BitAnd: "&",
        ast.BitOr: "|",
    },
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
}
# For each basis: its options in positional order, with their defaults.
_BASES: dict[str, dict[str, Any]] = {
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
        parsed: Any = formulaic.Formula(text, _ordering="none")
        left, right = getattr(parsed, "lhs", []), getattr(parsed, "rhs", parsed)
        sides = [[list(term.factors) for term in side] for side in (left, right)]
    except Exception as error:  # its parser raises several kinds
        raise StreamregError(f"cannot read the formula {shown(text)}: {first_line(error)}") from None
    responses, terms = ([[_factor(f) for f in term] for term in side if str(term[0]) != "1"] for side in sides)
    if responses and (len(responses) > 1 or len(responses[0]) > 1 or responses[0][0].kind not in ("column", "value")):
        raise StreamregError("the left side of a formula must be one column, or one function of columns")
    return Formula(responses[0][0].arguments[0] if responses else None, terms, len(terms) < len(sides[1]))


def _factor(factor: Any) -> Factor:
    if factor.eval_method.value == "lookup":
        return Factor("column", factor.expr, [factor.expr])
    try:
        return _Reader(factor.expr).factor()
    except (SyntaxError, TypeError, ValueError, RecursionError, OverflowError) as error:
        known = ", ".join(["I", "C", *_BASES, *FUNCTIONS])
        detail = error if isinstance(error, StreamregError) else f"use arithmetic, `quoted names` and {known}"
        raise StreamregError(f"cannot use {shown(factor.expr)} in a formula; {detail}") from None


class _Reader:
    def __init__(self, text: str) -> None:
        self.quoted: dict[str, str] = {}
        self.tree = ast.parse(re.sub("`([^`]*)`", self._quote, text).replace("^", "**"), mode="eval").body

    def _quote(self, found: re.Match[str]) -> str:
        self.quoted[name := f"_quoted_{len(self.quoted)}_"] = found[1]
        return name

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
            factor = Factor("category" if name == "C" else "value", self._label(node), [self._expression(node)])
        if not all(Factor("value", "", [argument]).columns for argument in factor.arguments):
            raise StreamregError("it names no column")
        return factor

    def _basis(self, name: str, call: ast.Call) -> Factor:
        count = len(call.args) if name == "rbf" else 1
        given = dict(zip(_BASES[name], call.args[count:], strict=False)) | {str(k.arg): k.value for k in call.keywords}
        if not call.args or given.keys() - _BASES[name].keys():
            raise StreamregError(f"{name} takes a column, and then {', '.join(_BASES[name])}")
        options = _BASES[name] | {key: ast.literal_eval(value) for key, value in given.items()}
        options = {key: value for key, value in options.items() if value is not None}
        if name == "bs":
            options.setdefault("df", options["degree"] + len(options.get("knots", ())))
            options |= {key: float(options[key]) for key in ("lower_bound", "upper_bound") if key in options}
            options |= {"knots": [float(knot) for knot in options["knots"]]} if "knots" in options else {}
        for key, least in ("degree", 1), ("features", 1), ("df", options.get("degree", 1)):
            if key in options and not (type(options[key]) is int and least <= options[key] <= limits.TERMS):
                raise StreamregError(f"{key} must be a whole number from {least} to {limits.TERMS}")
        if not (
            options.get("bandwidth", 1) > 0 and type(options.get("seed", 0)) is int and options.get("seed", 0) >= 0
        ):
            raise StreamregError("bandwidth must be positive, and seed a whole number")
        label = self._label(call.args[0] if name == "poly" else call)
        label = f"({label})" if name == "poly" and isinstance(call.args[0], ast.BinOp) else label
        return Factor(name, label, [self._expression(argument) for argument in call.args[:count]], options)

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


def _callee(node: ast.expr) -> str:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name)):
            return name
    return ""
