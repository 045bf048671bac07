"""Arrays that compute nothing, and write each NumPy operation down as a node of an ONNX graph.

Running the forecast's own code on them is what translates it. Only the operations that it uses are
here. Any other raises a TypeError, as does anything that would depend on the number of rows.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from survforest_cli import __version__, limits
from survforest_cli.kernels.types import Array

# The first in which strings can be split. The second set has the look-up of a category's level.
OPSETS = {"": 20, "ai.onnx.ml": 2}
OPSET_IDS = [helper.make_opsetid(*pair) for pair in OPSETS.items()]
MOST_BYTES = 2_000_000_000  # a protocol buffer holds 2 GiB
END = np.iinfo(np.int64).max  # of a slice


class Graph:
    """The nodes so far. Those of a loop's body are kept apart while it is being written."""

    def __init__(self) -> None:
        self.constants: list[onnx.TensorProto] = []
        self.scopes: list[list[onnx.NodeProto]] = [[]]
        self._names = (f"survforest/{number}" for number in itertools.count())
        self._known: dict[Any, Tensor] = {}

    def variable(self, dtype: Any, shape: Sequence[int | None], name: str = "") -> "Tensor":
        """An input of the graph, or of a loop's body. None stands for any size."""
        return Tensor(self, name or next(self._names), np.dtype(dtype), tuple(shape))

    def tensor(self, value: Any, dtype: Any = None) -> "Tensor":
        """A tensor of this type. Each constant is stored once, and long ones in few bytes."""
        if isinstance(value, Tensor):
            return value if dtype is None else value.astype(dtype)
        array = np.asarray(value, dtype)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = constant = self.variable(array.dtype, array.shape)
            if (stored := _narrowed(array)) is array:
                constant.value = numpy_helper.from_array(array, constant.name)
                self.constants.append(constant.value)
            else:
                cast = [self.tensor(stored).name], [constant.name]
                self.scopes[0].append(helper.make_node("Cast", *cast, to=constant.element))
        return self._known[key]

    def node(self, op: str, *arguments: Any, domain: str = "", **attributes: Any) -> "Tensor":
        """Apply an operator, and give its first result. ONNX works out its type and shape."""
        inputs = [*map(self.tensor, arguments)]
        schema = onnx.defs.get_schema(op, OPSETS[domain], domain)
        names = [next(self._names) for _ in range(schema.min_output)]
        node = helper.make_node(op, [x.name for x in inputs], names, domain=domain, **attributes)
        self.scopes[-1].append(node)
        types = {x.name: x.declared.type for x in inputs}
        values = {x.name: x.value for x in inputs if x.value and x.dtype == np.int64}
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, types, values, None, OPSET_IDS
        )
        kind = found[names[0]].tensor_type
        shape = [size.dim_value if size.HasField("dim_value") else None for size in kind.shape.dim]
        return self.variable(helper.tensor_dtype_to_np_dtype(kind.elem_type), shape, names[0])

    def repeat(self, step: Callable[..., Sequence["Tensor"]], *first: Any) -> list["Tensor"]:
        """Run `again, *state = step(*state)` until not `again`, and give the last state.

        A vector in the state may change in length. Any further results are stacked, and come last.
        """
        before = [*map(self.tensor, first)]
        state = [self.variable(x.dtype, (None,) * x.ndim) for x in before]
        arguments = [self.variable(np.int64, ()), self.variable(bool, ()), *state]
        self.scopes.append([])
        results = [x.apply("Identity") for x in step(*state)]
        taken, given = ([x.declared for x in side] for side in (arguments, results))
        body = helper.make_graph(self.scopes.pop(), next(self._names), taken, given)
        after = [self.variable(x.dtype, x.shape) for x in state]
        after += [self.variable(x.dtype, (None, *x.shape)) for x in results[1 + len(state) :]]
        inputs = ["", self.tensor(True).name, *(x.name for x in before)]
        self.scopes[-1].append(helper.make_node("Loop", inputs, [x.name for x in after], body=body))
        return after

    def file(self, inputs: Iterable["Tensor"], outputs: dict[str, "Tensor"]) -> bytes:
        """The content of the ONNX file, with the outputs under these names."""
        stored = sum(constant.ByteSize() for constant in self.constants)
        limits.check(stored, MOST_BYTES, "bytes in an ONNX file", "Fit fewer --trees.")
        nodes = self.scopes[0] + [
            helper.make_node("Identity", [x.name], [name]) for name, x in outputs.items()
        ]
        results = [self.variable(x.dtype, x.shape, name).declared for name, x in outputs.items()]
        arguments = [x.declared for x in inputs]
        graph = helper.make_graph(nodes, "survforest", arguments, results, self.constants)
        model = helper.make_model_gen_version(graph, opset_imports=OPSET_IDS)
        model.producer_name, model.producer_version = "survforest", __version__
        return model.SerializeToString()


def _narrowed(array: Array) -> Array:
    """The same whole numbers in the smallest type that holds them, if there are many."""
    if array.size > 64 and array.dtype.kind in "if" and np.isfinite(array).all():
        kind = np.min_scalar_type(-int(np.abs(array).max()) - 1)
        if kind.itemsize < array.itemsize and np.array_equal(array, array.astype(kind)):
            return array.astype(kind)
    return array


class Tensor(np.lib.mixins.NDArrayOperatorsMixin):
    """A value in a graph, which acts as a NumPy array does."""

    twins: ClassVar[dict[Any, Callable[..., Any]]] = {}  # of the functions that are `translated`

    def __init__(self, graph: Graph, name: str, dtype: np.dtype[Any], shape: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype
        self.shape, self.ndim = shape, len(shape)
        self.element = helper.np_dtype_to_tensor_dtype(dtype)
        self.declared = helper.make_tensor_value_info(name, self.element, shape)
        self.value: onnx.TensorProto | None = None  # if it is a constant

    def apply(self, op: str, *others: Any, **attributes: Any) -> "Tensor":
        """An ONNX operator, with this as its first input."""
        return self.graph.node(op, self, *others, **attributes)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **layout: Any) -> Any:
        """`out` and `order` only matter to NumPy's memory, so they are ignored."""
        if method != "__call__" or ufunc not in UFUNCS or layout.keys() - {"out", "order"}:
            return NotImplemented
        given = (type(x) if type(x) in (int, float) else self._dtype_of(x) for x in inputs)
        kinds = ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
        inputs = tuple(map(self.graph.tensor, inputs, kinds))
        op = UFUNCS[ufunc]
        return self.graph.node(op, *inputs) if isinstance(op, str) else op(*inputs)

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: Any) -> Any:
        return (
            FUNCTIONS[function](*arguments, **keywords) if function in FUNCTIONS else NotImplemented
        )

    def __array__(self, *_: Any, **__: Any) -> Array:
        raise TypeError("a tensor has no values until its graph is run")

    __bool__ = __array__

    @staticmethod
    def _dtype_of(x: Any) -> np.dtype[Any]:
        return x.dtype if isinstance(x, Tensor) else np.asarray(x).dtype

    def any(self) -> bool:
        """Code asks this to skip work that no row needs. A graph must be ready for any row."""
        return True

    def all(self) -> bool:
        """Code asks this to check itself, which it has no need to do again in a graph."""
        return True

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> "Tensor":
        result, axis, indices = self, 0, key if isinstance(key, tuple) else (key,)
        for at, index in enumerate(indices, 1):
            if index is ...:
                axis = result.ndim - sum(later is not None for later in indices[at:])
                continue
            if index is None:
                result = result.apply("Unsqueeze", [axis])
            elif isinstance(index, Tensor) and index.dtype == bool:
                result = result.apply("Compress", index, axis=axis)
            elif not isinstance(index, slice):
                result = result.take(index, axis)
                axis += getattr(index, "ndim", 0) - 1
            elif index != slice(None):
                stop = END if index.stop is None else index.stop
                result = result.apply(
                    "Slice", [index.start or 0], [stop], [axis], [index.step or 1]
                )
            axis += 1
        return result

    @property
    def T(self) -> "Tensor":
        return self.apply("Transpose")

    @property
    def rows(self) -> "Tensor":
        """The length, once the graph is run."""
        return self.apply("Shape")[0]

    def reshape(self, *shape: int) -> "Tensor":
        return self.apply("Reshape", shape)

    def take(self, indices: Any, axis: int = 0) -> "Tensor":
        indices = self.graph.tensor(indices, np.int64)
        op = "GatherElements" if self.ndim == indices.ndim == 1 else "Gather"  # which is slower
        return self.apply(op, indices, axis=axis)

    def astype(self, dtype: Any) -> "Tensor":
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if element == self.element else self.apply("Cast", to=element)

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> "Tensor":
        raised: Any = self if min is None else np.maximum(self, min)
        return raised if max is None else np.minimum(raised, max)

    def round(self, decimals: int) -> Any:
        return np.rint(self * 10.0**decimals) / 10.0**decimals

    def sum(self, axis: int) -> "Tensor":
        return self.apply("ReduceSum", [axis], keepdims=0)

    def mean(self, axis: int) -> "Tensor":
        return self.sum(axis) / self.shape[axis]

    def cumsum(self, axis: int) -> "Tensor":
        return self.apply("CumSum", axis)


class Lookup(np.ndarray[Any, Any]):
    """A view of an array that a tensor can index. NumPy has no hook for that."""

    __array_priority__ = 1  # so that what is made from one is one too

    def __getitem__(self, key: Any) -> Any:
        return key.graph.tensor(self)[key] if isinstance(key, Tensor) else super().__getitem__(key)


def bisect(edges: Array, values: Tensor, low: Any, high: Any, side: str = "right") -> Tensor:
    """The place of each value's last edge in (low, high], or `low` if it is before them all."""
    table, found = values.graph.tensor(edges), values.graph.tensor(low)
    for power in reversed(range(max(int(np.max(high - low)), 1).bit_length())):
        trial = (found + (1 << power)).clip(max=high)
        passed = table[trial] <= values if side == "right" else table[trial] < values
        found = _where(passed, trial, found)
    return found


def _searchsorted(edges: Array, values: Tensor, side: str = "left") -> Tensor:
    return bisect(np.r_[edges.dtype.type(0), edges], values, 0, edges.size, side)


def _interp(x: Tensor, points: Array, heights: Array) -> Tensor:
    slopes = np.diff(heights) / np.diff(points).clip(1e-300)
    point, height, slope = (x.graph.tensor(table) for table in (points, heights, slopes))
    piece = bisect(points, x, 0, points.size - 2)
    return height[piece] + slope[piece] * (x.clip(points[0], points[-1]) - point[piece])


def _joined(op: str, first: Sequence[Any], parts: Sequence[Any], **attributes: Any) -> Tensor:
    """An operator whose `parts` must be of one type."""
    graph = next(x.graph for x in (*first, *parts) if isinstance(x, Tensor))
    kind = np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in parts))
    return graph.node(op, *first, *(graph.tensor(x, kind) for x in parts), **attributes)


def _where(condition: Any, one: Any, other: Any) -> Tensor:
    return _joined("Where", [condition], [one, other])


def _concatenate(parts: Sequence[Any], axis: int = 0) -> Tensor:
    return _joined("Concat", [], parts, axis=axis)


UFUNCS: dict[Any, Any] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.power: "Pow",
    np.negative: "Neg",
    np.minimum: "Min",
    np.maximum: "Max",
    np.floor: "Floor",
    np.floor_divide: lambda x, y: np.floor(x / y),
    np.divmod: lambda x, y: (x // y, x - x // y * y),
    np.rint: "Round",
    np.exp: "Exp",
    np.expm1: lambda x: np.exp(x) - 1,
    np.log: "Log",
    np.isnan: "IsNaN",
    np.equal: "Equal",
    np.less: "Less",
    np.less_equal: "LessOrEqual",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.bitwise_and: "And",
    np.bitwise_or: "Or",
    np.invert: "Not",
}
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.clip: Tensor.clip,
    np.concatenate: _concatenate,
    np.hstack: functools.partial(_concatenate, axis=-1),
    np.stack: lambda parts: _concatenate([part[None] for part in parts]),
    np.searchsorted: _searchsorted,
    np.interp: _interp,
    np.diff: lambda x: x[..., 1:] - x[..., :-1],
    np.nan_to_num: lambda x, nan=0: _where(np.isnan(x), nan, x),
    np.zeros_like: lambda x, dtype: x.astype(dtype) * 0,
    np.array_equal: lambda *_: False,  # as with `any`, the short cut is not taken
}
