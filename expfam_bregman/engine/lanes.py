"""A numba type for a line of numbers that stays in vector registers.

The compiler vectorises a loop, but will not keep a block of a matrix product in registers across
the iterations of another. With this type a kernel says so itself. Numba's cache does not notice
edits to this file, so delete the cached kernels after one.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core.cgutils import get_or_insert_function, unpack_tuple
from numba.extending import models, register_model

HAS_AVX512 = "+avx512f" in binding.get_host_cpu_features().flatten()
# Four lines of this many single-precision numbers, and their operands, fit the registers.
WIDTH = 64 if HAS_AVX512 else 16
DOUBLE_WIDTH = 16 if HAS_AVX512 else 8  # Two registers.
_INT = ir.IntType(32)

intrinsic: Any = extending.intrinsic  # Its annotations count the typing context as an argument.


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        single = dtype == types.float32
        element, width = (ir.FloatType(), WIDTH) if single else (ir.DoubleType(), DOUBLE_WIDTH)
        self.vector = ir.VectorType(element, width)
        super().__init__(f"Lanes({width} x {dtype})")


register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.vector))


def _line(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, Lanes(array.dtype).vector.as_pointer()), [args[1]])


@intrinsic
def load(typing: Any, array: Any, line: Any) -> Any:
    """``array[line]``, for a C-ordered array whose lines have the width of its type."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_line(context, builder, signature, args), align=4)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, line: Any, value: Any) -> Any:
    """``array[line] = value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _line(context, builder, signature, args), align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


def _shuffled(builder: Any, a: Any, b: Any, places: Iterable[int]) -> Any:
    order = list(places)
    return builder.shuffle_vector(a, b, ir.VectorType(_INT, len(order))(order))


def _repeated(builder: Any, number: Any, width: int) -> Any:
    blank = ir.VectorType(number.type, width)(ir.Undefined)
    return _shuffled(builder, builder.insert_element(blank, number, _INT(0)), blank, [0] * width)


def _run(context: Any, builder: Any, kind: Any, array: Any, start: Any) -> Any:
    """The address of ``DOUBLE_WIDTH`` entries from the flat position ``start``."""
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [start])
    vector = ir.VectorType(context.get_value_type(kind.dtype), DOUBLE_WIDTH)
    return builder.bitcast(first, vector.as_pointer())


def _first(builder: Any, count: Any) -> Any:
    """A mask for the first ``count`` lanes."""
    places = ir.VectorType(_INT, DOUBLE_WIDTH)(list(range(DOUBLE_WIDTH)))
    counts = _repeated(builder, builder.trunc(count, _INT), DOUBLE_WIDTH)
    return builder.icmp_signed("<", places, counts)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def take(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """``array.flat[start:][:count]`` in double precision, cut to a line or filled with zeros."""
    lanes, name = (
        Lanes(types.float64),
        f"llvm.masked.load.v{DOUBLE_WIDTH}f{array.dtype.bitwidth}.p0",
    )

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _run(context, builder, array, *args[:2])
        zeros = ir.VectorType(context.get_value_type(array.dtype), DOUBLE_WIDTH)(None)
        line = _call(builder, name, zeros.type, address, _INT(4), _first(builder, args[2]), zeros)
        return builder.fpext(line, lanes.vector)

    return lanes(array, types.int64, types.int64), emit


@intrinsic
def put(typing: Any, array: Any, start: Any, count: Any, value: Any) -> Any:
    """The inverse of ``take``, which rounds to the array's type."""
    name = f"llvm.masked.store.v{DOUBLE_WIDTH}f{array.dtype.bitwidth}.p0"

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _run(context, builder, array, *args[:2])
        vector = ir.VectorType(context.get_value_type(array.dtype), DOUBLE_WIDTH)
        line, mask = builder.fptrunc(args[3], vector), _first(builder, args[2])
        _call(builder, name, ir.VoidType(), line, address, _INT(4), mask)

    return types.void(array, types.int64, types.int64, value), emit


@intrinsic
def transpose(typing: Any, square: Any, target: Any, start: Any, stride: Any) -> Any:
    """Write column c of a square of side ``DOUBLE_WIDTH`` at ``target.flat[start + c·stride]``."""
    side, half = DOUBLE_WIDTH, DOUBLE_WIDTH // 2

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        index = args[2].type
        places = (_run(context, builder, square, args[0], index(i * side)) for i in range(side))
        lines = [builder.load(place, align=4) for place in places]
        for _ in range(half.bit_length()):  # Each round is a perfect shuffle of the entries.
            lines = [
                _shuffled(builder, a, b, (first + i // 2 + i % 2 * side for i in range(side)))
                for a, b in zip(lines[:half], lines[half:], strict=True)
                for first in (0, half)
            ]
        for c, line in enumerate(lines):
            place = builder.add(args[2], builder.mul(args[3], index(c)))
            builder.store(line, _run(context, builder, target, args[1], place), align=4)

    return types.void(square, target, types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, start: Any) -> Any:
    """Begin to bring ``array.flat[start]`` into the cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(_run(context, builder, array, *args), ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.void(array, types.int64), emit


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """A float32 or a float64 in every lane."""
    lanes = Lanes(number)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeated(builder, args[0], lanes.vector.count)

    return lanes(number), emit


def _folding(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = args[0]
        while half := line.type.count // 2:
            halves = (_shuffled(builder, line, line, range(i, i + half)) for i in (0, half))
            line = combine(builder, *halves)
        return builder.extract_element(line, _INT(0))

    return emit


@intrinsic
def total(typing: Any, line: Any) -> Any:
    """The sum of a line in double precision."""
    return types.float64(line), _folding(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def least(typing: Any, line: Any) -> Any:
    """The minimum of a line in double precision, if it holds no NaN."""

    def lower(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), a, b)

    return types.float64(line), _folding(lower)


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``np.where(a < b, then, otherwise)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return then(a, b, then, otherwise), emit


@intrinsic
def borrowed(typing: Any, arguments: Any) -> Any:
    """Nested tuples of arrays from a kernel's arguments, without their reference counts.

    The caller keeps them alive. Counting takes atomic operations for every view and call, which
    can outlast the work itself.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def bare(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.BaseTuple):
                items = map(bare, cast(Any, kind), unpack_tuple(builder, value), strict=True)
                return context.make_tuple(builder, kind, list(items))
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                array.meminfo = array.meminfo.type(None)
                return array._getvalue()
            return value

        return bare(arguments, args[0])

    return arguments(arguments), emit


@extending.register_jitable
def aligned(n_rows: int, width: int) -> Any:
    """Zeros in double precision that start on a cache line, in Python or in a kernel."""
    memory = np.zeros(n_rows * width + DOUBLE_WIDTH)
    skip = DOUBLE_WIDTH - np.int64(memory.ctypes.data) // 8 % DOUBLE_WIDTH
    return memory[skip : skip + n_rows * width].reshape(n_rows, width)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    def typed(a: Any, b: Any) -> Any:
        return a if isinstance(a, Lanes) and a == b else None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=["contract"])

    extending.type_callable(operation)(lambda context: typed)
    extending.lower_builtin(operation, Lanes, Lanes)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
