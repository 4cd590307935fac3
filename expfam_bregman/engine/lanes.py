"""A numba type for a line of numbers that stays in vector registers.

The compiler vectorises a loop, but will not keep a block of a matrix product in registers across
the iterations of another. With this type a kernel says so itself. Numba's cache does not notice
edits to this file, so delete the cached kernels after one.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.extending import models, overload, register_model

# Four lines of this many single-precision numbers, and their operands, fit the registers.
WIDTH = 64 if "+avx512f" in binding.get_host_cpu_features().flatten() else 16
DOUBLE_WIDTH = 16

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


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """A float32 or a float64 in every lane."""
    lanes = Lanes(number)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank, index = lanes.vector(ir.Undefined), ir.IntType(32)
        first = builder.insert_element(blank, args[0], index(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(index, lanes.vector.count)(None))

    return lanes(number), emit


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``np.where(a < b, then, otherwise)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return then(a, b, then, otherwise), emit


@extending.register_jitable
def aligned(n_rows: int, width: int) -> Any:
    """Zeros in double precision that start on a cache line, in Python or in a kernel."""
    memory = np.zeros(n_rows * width + DOUBLE_WIDTH)
    skip = DOUBLE_WIDTH - np.int64(memory.ctypes.data) // 8 % DOUBLE_WIDTH
    return memory[skip : skip + n_rows * width].reshape(n_rows, width)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return a(a, b), emit

    overload(operation)(
        lambda a, b: (lambda a, b: apply(a, b)) if isinstance(a, Lanes) and a == b else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
