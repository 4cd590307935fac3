"""A numba type for ``WIDTH`` single-precision numbers that stay in vector registers.

The compiler vectorises a loop, but will not keep a block of a matrix product in registers across
the iterations of another. With this type a kernel says so itself. Numba's cache does not notice
edits to this file, so touch the files of the kernels that use it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

# Four values of this width, and their operands, fit the processor's registers.
WIDTH = 64 if "+avx512f" in binding.get_host_cpu_features().flatten() else 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(f"Lanes{WIDTH}")


_LANES = Lanes()
register_model(Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _line(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [args[1]])


@intrinsic
def load(typing: Any, array: Any, line: Any) -> Any:
    """``array[line]``, for a C-ordered float32 array of shape (lines, WIDTH)."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_line(context, builder, signature, args), align=4)

    return _LANES(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, line: Any, value: Any) -> Any:
    """``array[line] = value``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _line(context, builder, signature, args), align=4)

    return types.void(array, types.intp, _LANES), emit


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """The number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        blank, index = _VECTOR(ir.Undefined), ir.IntType(32)
        first = builder.insert_element(blank, args[0], index(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(index, WIDTH)(None))

    return _LANES(types.float32), emit


@intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``np.where(a < b, then, otherwise)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *args[:2]), *args[2:])

    return _LANES(a, b, then, otherwise), emit


def _define(operation: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=["contract"])

        return _LANES(a, b), emit

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _LANES else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
