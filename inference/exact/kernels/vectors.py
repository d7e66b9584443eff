"""Vectors of eight doubles as a type for kernels, so that sums can stay in registers.

``+``, ``-``, ``*`` and ``/`` work lane by lane, also with a float on the right. The compiler maps a
vector onto whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
Vector: TypeAlias = Any

_DOUBLES, _INTEGERS = ir.VectorType(ir.DoubleType(), LANES), ir.VectorType(ir.IntType(64), LANES)
_LANE_NUMBERS = [ir.IntType(32)(lane) for lane in range(LANES)]


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_vector = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _DOUBLES))


def _from_lanes(builder: Any, lanes: list[Any]) -> Any:
    vector = _DOUBLES(ir.Undefined)
    for number, lane in zip(_LANE_NUMBERS, lanes, strict=True):
        vector = builder.insert_element(vector, lane, number)
    return vector


def _lowered(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Hand ``emit`` each array as a pointer to its data, and each float as a vector of copies."""

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def converted(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            return _from_lanes(builder, [value] * LANES) if kind == types.float64 else value

        result = emit(builder, *map(converted, signature.args, arguments))
        return context.get_dummy_value() if signature.return_type == types.none else result

    return lower


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    def define(emit: Callable[..., Any]) -> Any:
        def typer(context: Any, *kinds: Any) -> Any:
            def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
                unpacked = [builder.extract_value(arguments[0], k) for k in range(len(kinds))]
                return _lowered(emit)(context, builder, result(*kinds), unpacked)

            return result(types.StarArgTuple.from_types(kinds)), lower

        return intrinsic(typer)

    return define


def _define_operator(function: Any, name: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, name)(left, right, flags=["contract"])

    type_callable(function)(lambda context: lambda left, right: left if left == _vector else None)
    for right in (_VectorType, types.Float):
        lower_builtin(function, _VectorType, right)(_lowered(emit))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _vector_at(builder: Any, data: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(data, [at]), _DOUBLES.as_pointer())


def _addresses(builder: Any, data: Any, base: Any, offsets: Any, at: Any) -> list[Any]:
    first, listed = builder.gep(data, [base]), builder.gep(offsets, [at])
    return [builder.gep(first, [builder.load(builder.gep(listed, [k]))]) for k in _LANE_NUMBERS]


@_instruction(_vector)
def filled(builder: Any, value: Any) -> Any:
    """A float in every lane."""
    return value


@_instruction(_vector)
def load(builder: Any, data: Any, at: Any) -> Any:
    """``data[at : at + LANES]``. Like the next three, it takes contiguous arrays, unchecked."""
    return builder.load(_vector_at(builder, data, at), align=8)


@_instruction(types.none)
def store(builder: Any, data: Any, at: Any, vector: Any) -> None:
    builder.store(vector, _vector_at(builder, data, at), align=8)


@_instruction(_vector)
def gather(builder: Any, data: Any, base: Any, offsets: Any, at: Any) -> Any:
    """``data[base + offsets[at : at + LANES]]``."""
    addresses = _addresses(builder, data, base, offsets, at)
    return _from_lanes(builder, [builder.load(address) for address in addresses])


@_instruction(types.none)
def scatter(builder: Any, data: Any, base: Any, offsets: Any, at: Any, vector: Any) -> None:
    for k, address in zip(_LANE_NUMBERS, _addresses(builder, data, base, offsets, at), strict=True):
        builder.store(builder.extract_element(vector, k), address)


@_instruction(_vector)
def if_greater(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), then, otherwise)


@_instruction(_vector)
def greater(builder: Any, left: Any, right: Any) -> Any:
    """The maximum; ``right`` where ``left`` is NaN."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@_instruction(types.boolean)
def any_positive(builder: Any, vector: Any) -> Any:
    flags = builder.fcmp_ordered(">", vector, _DOUBLES([0.0] * LANES))
    bits = builder.bitcast(flags, ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


@_instruction(_vector)
def power_of_two(builder: Any, exponent: Any) -> Any:
    """For whole exponents up to 1023. NaN and those below -1022 give 0."""
    least = _DOUBLES([-1023.0] * LANES)
    exponent = builder.select(builder.fcmp_ordered(">", exponent, least), exponent, least)
    biased = builder.fadd(exponent, _DOUBLES([2.0**52 + 1023] * LANES))  # now in the low bits
    bits = builder.shl(builder.bitcast(biased, _INTEGERS), _INTEGERS([52] * LANES))
    return builder.bitcast(bits, _DOUBLES)


@_instruction(_vector)
def exponent_of(builder: Any, vector: Any) -> Any:
    """floor(log2(x)) of positive numbers; -1023 for 0."""
    bits = builder.lshr(builder.bitcast(vector, _INTEGERS), _INTEGERS([52] * LANES))
    bits = builder.or_(bits, builder.bitcast(_DOUBLES([2.0**52] * LANES), _INTEGERS))
    return builder.fsub(builder.bitcast(bits, _DOUBLES), _DOUBLES([2.0**52 + 1023] * LANES))
