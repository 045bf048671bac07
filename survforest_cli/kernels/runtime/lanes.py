"""Arithmetic on 32 numbers at once.

LLVM maps these vectors onto whatever the processor has. The order of operations is fixed, so
results do not depend on the vector width. Offsets count items of the flattened array.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 32
INT32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)


def padded(count: int) -> int:
    """The count, rounded up to a multiple of the vector width."""
    return -(-count // LANES) * LANES


class LanesType(types.Type):  # type: ignore[misc]
    """32 float32 values, held in registers."""


lanes = LanesType("Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLOATS))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def pick(builder: Any, vector: Any, positions: Any, second: Any = None) -> Any:
    """Code for a vector of these positions in one vector, or in two laid end to end."""
    mask = ir.Constant(ir.VectorType(INT32, len(positions)), list(positions))
    return builder.shuffle_vector(vector, vector if second is None else second, mask)


def _repeated(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    return pick(builder, builder.insert_element(empty, value, INT32(0)), [0] * LANES)


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """Read 32 items of an int8 or float32 array, as floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = builder.load(_address(context, builder, array, *arguments), align=1)
        return vector if array.dtype == types.float32 else builder.sitofp(vector, FLOATS)

    return lanes(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, offset: Any, values: Any) -> Any:
    """Write 32 items of a float32 array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def clear(typing: Any, array: Any, offset: Any) -> Any:
    """Set 32 items to zero."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        zeros = ir.Constant(ir.VectorType(context.get_data_type(array.dtype), LANES), None)
        builder.store(zeros, _address(context, builder, array, *arguments), align=1)

    return types.void(array, types.intp), generate


@intrinsic
def copy(typing: Any, target: Any, target_offset: Any, source: Any, source_offset: Any) -> Any:
    """Copy 32 items between two arrays of one type."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = builder.load(_address(context, builder, source, *arguments[2:]), align=1)
        builder.store(items, _address(context, builder, target, *arguments[:2]), align=1)

    return types.void(target, types.intp, source, types.intp), generate


@intrinsic
def repeat(typing: Any, value: Any) -> Any:
    """One number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeated(builder, arguments[0])

    return lanes(types.float32), generate


@intrinsic
def add_where_at_most(typing: Any, sums: Any, amount: Any, value: Any, limits: Any) -> Any:
    """sums + amount in the lanes where value <= limits; sums in the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.fcmp_ordered("<=", *arguments[2:])
        return builder.select(chosen, builder.fadd(*arguments[:2]), arguments[0])

    return lanes(lanes, lanes, lanes, lanes), generate


@intrinsic
def total(typing: Any, values: Any) -> Any:
    """The sum over the lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while half := vector.type.count // 2:
            low, high = range(half), range(half, 2 * half)
            vector = builder.fadd(pick(builder, vector, low), pick(builder, vector, high))
        return builder.extract_element(vector, INT32(0))

    return types.float32(lanes), generate


def _products(context: Any, builder: Any, kinds: Any, arguments: Any) -> Any:
    """Code for the int32 products of 32 items from each of two arrays of small integers."""
    places = (_address(context, builder, kinds[at], *arguments[at : at + 2]) for at in (0, 2))
    wide = ir.VectorType(INT32, LANES)
    return builder.mul(*(builder.sext(builder.load(place, align=1), wide) for place in places))


@intrinsic
def dot(typing: Any, left: Any, left_offset: Any, right: Any, right_offset: Any) -> Any:
    """The exact dot product of 32 items from each of two int8 arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = _products(context, builder, signature.args, arguments)
        name = f"llvm.vector.reduce.add.v{LANES}i32"
        add_up = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(INT32, [products.type]), name
        )
        return builder.call(add_up, [products])

    return types.int32(left, types.intp, right, types.intp), generate


@intrinsic
def products_above(
    typing: Any, left: Any, left_offset: Any, right: Any, right_offset: Any, limit: Any
) -> Any:
    """A bit for each of the 32 products that `dot` would add up: whether it is above the limit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        products = _products(context, builder, signature.args, arguments)
        above = builder.icmp_signed(">", products, _repeated(builder, arguments[4]))
        return builder.bitcast(above, INT32)

    return types.uint32(left, types.intp, right, types.intp, types.int32), generate


@intrinsic
def add_pair(typing: Any, array: Any, offset: Any, first: Any, second: Any) -> Any:
    """Add to two neighbours in a float32 array at once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pair = ir.Constant(ir.VectorType(ir.FloatType(), 2), None)
        for place, amount in enumerate(arguments[2:]):
            pair = builder.insert_element(pair, amount, INT32(place))
        address = _address(context, builder, array, *arguments[:2])
        address = builder.bitcast(address, pair.type.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=4), pair), address, align=4)

    return types.void(array, types.intp, types.float32, types.float32), generate


def _define(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments)

        return lanes(lanes, lanes), generate

    def implementation(left: Any, right: Any) -> Any:
        return apply(left, right)

    # Cached code is linked by name, so each operator needs its own.
    implementation.__qualname__ = f"lanes_{instruction}"

    @overload(symbol, strict=False, jit_options={"forceinline": True, "_nrt": False})
    def resolve(left: Any, right: Any) -> Any:
        return implementation if left == right == lanes else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
