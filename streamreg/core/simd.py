"""Vectors of eight float64 and raw pointers, for kernels.

LLVM maps a vector to whatever registers the processor has. Each operation also takes plain floats, so one
function can be compiled for a single number and for eight at once.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from streamreg.core.jit import inline

_POINTER = types.CPointer(types.float64)
Pointer = Any  # to float64, unless said otherwise
Lanes = Any  # a float or a vector

WIDTH = 8
_F64, _I32, _I64 = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
_VECTOR = ir.VectorType(_F64, WIDTH)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="streamreg.Vector")


_vector = _Vector()


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(order)), order))


def _splat(builder: Any, value: Any) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, WIDTH)(ir.Undefined), value, _I32(0))
    return _shuffle(builder, one, one, [0] * WIDTH)


def _call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    name += f".v{WIDTH}f64" if kind == _VECTOR else ".f64"
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * len(values)), name)
    return builder.call(function, values)


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of an operation whose result is a vector if any argument is."""
    result = _vector if _vector in kinds else types.float64

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = [_splat(builder, v) if result == _vector and v.type != _VECTOR else v for v in values]
        return emit(builder, *wide)

    return result(*[kind if kind == _vector else types.float64 for kind in kinds]), code


def _binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a, b: _lanewise(emit, a, b))


def _operator(emit: Callable[..., Any], *operators: Any) -> None:
    apply = _binary(emit)

    def choose(a: Any, b: Any) -> Any:
        def run(a: Any, b: Any) -> Any:
            return apply(a, b)

        return run if _vector in (a, b) else None

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True, "no_cpython_wrapper": True})(choose)


_operator(ir.IRBuilder.fadd, operator.add, operator.iadd)
_operator(ir.IRBuilder.fsub, operator.sub, operator.isub)
_operator(ir.IRBuilder.fmul, operator.mul, operator.imul)
_operator(ir.IRBuilder.fdiv, operator.truediv)

# Both give their second argument when the first is NaN.
larger = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
like = _binary(lambda builder, a, _: a)  # the first argument, as a vector if the second is one
raised = _binary(lambda builder, *values: _call(builder, "llvm.pow", *values))
fma = intrinsic(lambda typing, a, b, c: _lanewise(lambda builder, *v: _call(builder, "llvm.fma", *v), a, b, c))
magnitude = intrinsic(lambda typing, a: _lanewise(lambda builder, v: _call(builder, "llvm.fabs", v), a))
root = intrinsic(lambda typing, a: _lanewise(lambda builder, v: _call(builder, "llvm.sqrt", v), a))
minus = intrinsic(lambda typing, a: _lanewise(ir.IRBuilder.fneg, a))


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


@intrinsic
def _times_two_to(typing: Any, value: Any, rounded: Any) -> Any:
    def emit(builder: Any, value: Any, rounded: Any) -> Any:
        wide = value.type == _VECTOR
        bits = ir.VectorType(_I64, WIDTH) if wide else _I64
        exponent = builder.shl(builder.bitcast(rounded, bits), bits([52] * WIDTH if wide else 52))
        return builder.bitcast(builder.add(builder.bitcast(value, bits), exponent), value.type)

    return _lanewise(emit, value, rounded)


@intrinsic
def never_inline(typing: Any) -> Any:
    """Keep the calling function out of its callers, whose hot loops would lose registers to it."""
    return types.void(), lambda context, builder, signature, values: builder.function.attributes.add("noinline")


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _vector(types.float64), lambda context, builder, signature, values: _splat(builder, values[0])


@intrinsic
def count(typing: Any, value: Any) -> Any:
    """How many lanes a value has, as a constant that the compiler folds."""
    return types.int64(value), lambda *_: _I64(WIDTH if value == _vector else 1)


@intrinsic
def lane(typing: Any, value: Any, index: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values) if value == _vector else values[0]

    return types.float64(value, types.int32), code


@intrinsic
def with_lane(typing: Any, value: Any, index: Any, new: Any) -> Any:
    """A copy with one lane replaced."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.insert_element(values[0], values[2], values[1]) if value == _vector else values[2]

    return value(value, types.int32, types.float64), code


def _fold(builder: Any, value: Any) -> Any:
    while value.type != _F64:
        half = value.type.count // 2
        low, high = (_shuffle(builder, value, value, list(range(i, i + half))) for i in (0, half))
        value = builder.fadd(low, high)
        if half == 1:
            value = builder.extract_element(value, _I32(0))
    return value


@intrinsic
def total(typing: Any, value: Any) -> Any:
    """The sum over the lanes."""
    return types.float64(value), lambda context, builder, signature, values: _fold(builder, values[0])


@intrinsic
def narrow(typing: Any, value: Any, kind: Any) -> Any:
    """A vector as it is if `kind` is one too, and otherwise its sum."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[0] if kind == _vector else _fold(builder, values[0])

    return kind(value, kind), code


@intrinsic
def all_within(typing: Any, value: Any, bound: Any) -> Any:
    """Whether |value| <= bound in every lane. NaN is not."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_ordered("<=", _call(builder, "llvm.fabs", values[0]), values[1])
        return builder.icmp_signed("==", builder.bitcast(flags, ir.IntType(WIDTH)), ir.IntType(WIDTH)(-1))

    return types.boolean(_vector, _vector), code


def _pointer_to(element: Any) -> Any:
    result = types.CPointer(element)

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return intrinsic(lambda typing, address: (result(types.int64), code))


floats_at, int32s_at, int64s_at = map(_pointer_to, (types.float64, types.int32, types.int64))


@intrinsic
def shift(typing: Any, pointer: Any, offset: Any) -> Any:
    return pointer(pointer, types.int64), lambda context, builder, signature, v: builder.gep(v[0], [v[1]])


def _place(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


@intrinsic
def get(typing: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    """Read a value with as many lanes as `kind` has."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_place(builder, values[0], values[1], values[2].type), align=8)

    return kind(_POINTER, types.int64, kind), code


@intrinsic
def put(typing: Any, pointer: Any, offset: Any, value: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _place(builder, values[0], values[1], values[2].type), align=8)

    return types.void(_POINTER, types.int64, value), code


@intrinsic
def load(typing: Any, pointer: Any, offset: Any) -> Any:
    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_place(builder, values[0], values[1], _VECTOR), align=8)

    return _vector(_POINTER, types.int64), code


@intrinsic
def prefetch(typing: Any, pointer: Any, offset: Any) -> Any:
    """Ask for memory that will soon be read. The address need not be valid."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = [_place(builder, values[0], values[1], ir.IntType(8)), _I32(0), _I32(3), _I32(1)]
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments)

    return types.void(_POINTER, types.int64), code


@intrinsic
def load_some(typing: Any, pointer: Any, offset: Any, length: Any) -> Any:
    """Read the first `length` lanes, and touch no memory past them. The others are zero."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        order = ir.VectorType(_I64, WIDTH)(list(range(WIDTH)))
        mask = builder.icmp_signed("<", order, _splat(builder, values[2]))
        arguments = [_place(builder, values[0], values[1], _VECTOR), _I32(8), mask, _VECTOR(None)]
        kind = ir.FunctionType(_VECTOR, [argument.type for argument in arguments])
        name = f"llvm.masked.load.v{WIDTH}f64.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return _vector(_POINTER, types.int64, types.int64), code


@intrinsic
def transpose4(typing: Any, addresses: Any, row: Any, out: Any, stride: Any) -> Any:
    """Copy four rows of the four columns at `addresses` to rows of `out` that lie `stride` apart."""
    quad = ir.VectorType(_F64, 4)

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses, row, out, stride = values
        starts = [builder.inttoptr(builder.load(builder.gep(addresses, [_I64(j)])), out.type) for j in range(4)]
        a, b, c, d = (builder.load(_place(builder, start, row, quad), align=8) for start in starts)
        for i in range(4):
            left, right = (_shuffle(builder, p, q, [i, i + 4]) for p, q in ((a, b), (c, d)))
            place = _place(builder, out, builder.mul(stride, _I64(i)), quad)
            builder.store(_shuffle(builder, left, right, [0, 1, 2, 3]), place, align=8)

    return types.void(addresses, types.int64, _POINTER, types.int64), code


@inline
def clamp(value: Lanes, bound: Lanes) -> Lanes:
    return smaller(larger(value, minus(bound)), bound)


_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, which lands in the low bits
_LN2_HIGH, _LN2_LOW = math.log(2), 2.3190468138462996e-17
_C = tuple(1 / math.factorial(k) for k in range(14))


@inline
def exp(x: Lanes) -> Lanes:
    """eˣ to about one ulp, for |x| up to 700 (it is flat beyond). libm has no vector form here."""
    x = clamp(x, 700.0)
    rounded = fma(x, 1 / _LN2_HIGH, _ROUNDER)
    k = rounded - _ROUNDER
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
    r2 = r * r
    r4 = r2 * r2
    # Estrin's scheme: a learner waits for this result, so a short chain matters more than few operations.
    low = fma(fma(r, _C[3], _C[2]), r2, r + 1.0)
    middle = fma(fma(r, _C[7], _C[6]), r2, fma(r, _C[5], _C[4]))
    high = fma(fma(r, _C[13], _C[12]), r4, fma(fma(r, _C[11], _C[10]), r2, fma(r, _C[9], _C[8])))
    return _times_two_to(fma(high, r4 * r4, fma(middle, r4, low)), rounded)


@inline
def sigmoid(margin: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(minus(margin)))
