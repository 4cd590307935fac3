"""The one way in which this package compiles a function."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

# Unlike fastmath=True, these flags keep NaN and infinity working.
_FAST_MATH = frozenset({"reassoc", "contract", "nsz", "arcp"})
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile on first use, release the GIL, and cache on disk where that is possible.

    Numba's cache does not notice edits to a callee in another file, so a kernel calls only kernels
    of its own file. Each array layout and dtype compiles anew: pass C-ordered arrays, and pass the
    user's through ``frozen``.
    """
    if function is None:
        return lambda f: kernel(f, **options)
    options = {**_OPTIONS, "fastmath": set(_FAST_MATH), **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the package nor the user's cache folder can be written.
        return numba.njit(**options)(function)


def inner(function: Callable[..., Any]) -> Any:
    """A kernel that only kernels call, which is quicker to compile without a way in from Python."""
    return register_jitable(error_model="numpy", fastmath=set(_FAST_MATH))(function)


def frozen(array: Any) -> Any:
    """A read-only view, so that writable and read-only inputs share one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view


@cache
def _announce() -> None:
    print("expfam_bregman: compiling for this machine; later runs reuse it.", file=sys.stderr)


class _Notice(event.Listener):
    def on_start(self, compilation: Any) -> None:
        # Generated functions, such as PyTensor's, have no module.
        module = compilation.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("expfam_bregman."):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Notice())
