"""The innermost loops of prediction, each written for several things at once.

LLVM does not find these forms by itself. It maps them onto whatever vectors the processor has, and
as they use only integers, the results are the same everywhere.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from survforest_cli.kernels.runtime.lanes import INT32, LANES, pick
from survforest_cli.kernels.types import Array

EIGHT = 8
SLOTS_AT_ONCE = 4  # a row of a leaf table is padded to a multiple of this
CACHE_LINE = 64  # bytes
INT64 = ir.IntType(64)
EVEN, ODD = range(0, 16, 2), range(1, 16, 2)
# How two vectors of partial sums are folded into one, three times over, so that lane k ends up
# with the whole of sum k. Each pair of orders is one cheap shuffle on x86 and on Arm.
FOLDS = (
    ([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
    ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
)


def aligned_zeros(*shape: int) -> Array:
    """Zeros of int64 that begin on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    room = np.zeros(size + CACHE_LINE // 8, np.int64)
    first = -room.ctypes.data % CACHE_LINE // 8
    return room[first : first + size].reshape(shape)


def _addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each array as the address of its first item."""
    return [
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def _vector_at(builder: Any, items: Any, offset: Any, count: int) -> Any:
    vector = ir.VectorType(items.type.pointee, count)
    return builder.bitcast(builder.gep(items, [offset]), vector.as_pointer())


def _partial_dot(builder: Any, left: Any, right: Any) -> Any:
    """Eight numbers that add up to the dot product of 32 int8 items from each address."""
    halves = []
    for offset in (INT64(0), INT64(LANES // 2)):
        factors = (builder.load(_vector_at(builder, p, offset, 16), align=1) for p in (left, right))
        products = builder.mul(*(builder.sext(f, ir.VectorType(INT32, 16)) for f in factors))
        halves.append(builder.add(pick(builder, products, EVEN), pick(builder, products, ODD)))
    return builder.add(*halves)


def _whole_sums(builder: Any, parts: list[Any]) -> Any:
    """From eight vectors of partial sums, one vector of their totals."""
    for orders in FOLDS:
        parts = [
            builder.add(*(pick(builder, one, order, other) for order in orders))
            for one, other in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


@intrinsic
def step_eight(
    typing: Any, visits: Any, first: Any, x: Any, dense: Any, width: Any, routes: Any
) -> Any:
    """Move eight visits down one level. `Walker` in kernels/walking.py explains the arrays."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        visits, first, x, dense, width, routes = _addresses(context, builder, signature, arguments)
        # A visit is read as two int32 halves: its row, and then its node.
        halves = builder.bitcast(builder.gep(visits, [first]), INT32.as_pointer())
        numbers = [builder.load(builder.gep(halves, [INT64(k)])) for k in range(2 * EIGHT)]
        rows, nodes = ([builder.zext(n, INT64) for n in numbers[side::2]] for side in (0, 1))
        zeros = ir.Constant(ir.VectorType(INT32, EIGHT), None)
        sums = [cgutils.alloca_once_value(builder, zeros) for _ in rows]
        with cgutils.for_range_slice(builder, INT64(0), width, INT64(LANES)) as (column, _):
            for row, node, partial in zip(rows, nodes, sums, strict=True):
                codes = builder.gep(x, [builder.add(builder.mul(row, width), column)])
                weights = builder.gep(dense, [builder.add(builder.mul(node, width), column)])
                added = _partial_dot(builder, codes, weights)
                builder.store(builder.add(builder.load(partial), added), partial)
        projections = _whole_sums(builder, [builder.load(partial) for partial in sums])

        # A route's threshold and left child are fetched together, as one int64.
        fetched = ir.Constant(ir.VectorType(INT64, EIGHT), None)
        for lane, node in enumerate(nodes):
            address = builder.gep(builder.bitcast(routes, INT64.as_pointer()), [node])
            fetched = builder.insert_element(fetched, builder.load(address, align=4), INT32(lane))
        fetched = builder.bitcast(fetched, ir.VectorType(INT32, 2 * EIGHT))
        goes_right = builder.icmp_signed(">", projections, pick(builder, fetched, EVEN))

        # Each visit keeps its row, and takes the next node or the left child.
        address = _vector_at(builder, halves, INT64(0), 2 * EIGHT)
        before = builder.load(address, align=4)
        right = builder.add(pick(builder, before, ODD), ir.Constant(zeros.type, [1] * EIGHT))
        children = builder.select(goes_right, right, pick(builder, fetched, ODD))
        in_turns = [side * EIGHT + lane for lane in range(EIGHT) for side in (0, 1)]
        after = pick(builder, pick(builder, before, EVEN), in_turns, children)
        builder.store(after, address, align=4)

    return types.void(visits, types.intp, x, dense, types.intp, routes), generate


@intrinsic
def add_eight(typing: Any, totals: Any, row: Any, amounts: Any, reached: Any) -> Any:
    """totals[row] += amounts[k, reached[k, row]], for k from 0 to 7."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def shape_of(argument: int) -> Any:
            array = context.make_array(signature.args[argument])
            return cgutils.unpack_tuple(builder, array(context, builder, arguments[argument]).shape)

        _, nodes, width = shape_of(2)
        _, rows = shape_of(3)
        totals, row, amounts, reached = _addresses(context, builder, signature, arguments)
        target = builder.gep(totals, [builder.mul(row, width)])
        sources = []
        for k in map(INT64, range(EIGHT)):
            leaf = builder.load(builder.gep(reached, [builder.add(builder.mul(k, rows), row)]))
            place = builder.add(builder.mul(k, nodes), builder.zext(leaf, INT64))
            sources.append(builder.gep(amounts, [builder.mul(place, width)]))
        with cgutils.for_range_slice(builder, INT64(0), width, INT64(SLOTS_AT_ONCE)) as (slot, _):
            address = _vector_at(builder, target, slot, SLOTS_AT_ONCE)
            total = builder.load(address, align=8)
            for source in sources:
                added = builder.load(_vector_at(builder, source, slot, SLOTS_AT_ONCE), align=8)
                total = builder.add(total, added)
            builder.store(total, address, align=8)

    return types.void(totals, types.intp, amounts, reached), generate


@intrinsic
def add_difference(typing: Any, totals: Any, row: Any, amounts: Any, one: Any, other: Any) -> Any:
    """totals[row] += amounts[one] - amounts[other]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        shape = context.make_array(signature.args[0])(context, builder, arguments[0]).shape
        _, width = cgutils.unpack_tuple(builder, shape)
        totals, row, amounts, one, other = _addresses(context, builder, signature, arguments)
        pairs = (totals, row), (amounts, one), (amounts, other)
        starts = [builder.gep(array, [builder.mul(at, width)]) for array, at in pairs]
        with cgutils.for_range_slice(builder, INT64(0), width, INT64(SLOTS_AT_ONCE)) as (slot, _):
            places = [_vector_at(builder, start, slot, SLOTS_AT_ONCE) for start in starts]
            total, more, less = (builder.load(place, align=8) for place in places)
            builder.store(builder.add(total, builder.sub(more, less)), places[0], align=8)

    return types.void(totals, types.intp, amounts, types.intp, types.intp), generate
