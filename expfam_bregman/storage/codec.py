"""Between model state and JSON values, exactly.

None, booleans, integers, finite floats, strings and lists stand for themselves. Everything else is
an object whose "type" says how to read the rest. The text of a packed array is left as bytes.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from expfam_bregman._types import Array
from expfam_bregman.engine.labels import Labels
from expfam_bregman.storage.classes import class_named, is_named_tuple, name_of
from expfam_bregman.storage.packing import LONG, pack, unpack

_NUMBERS = {np.dtype(code).name for code in "?bBhHiIqQefdFD"}
_BIT_GENERATORS = {
    kind.__name__: kind
    for kind in (
        np.random.MT19937,
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.Philox,
        np.random.SFC64,
    )
}


def encode(value: Any, where: str) -> Any:
    """The JSON value for ``value``. ``where`` names it if it has to be refused."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
    if kind in (list, tuple, set, frozenset):
        items = [encode(item, f"{where}[{i}]") for i, item in enumerate(value)]
        return items if kind is list else {"type": kind.__name__, "items": items}
    if kind is dict:
        pairs = [[encode(key, where), encode(v, f"{where}[{key!r}]")] for key, v in value.items()]
        return {"type": "dict", "items": pairs}
    if kind in (range, slice):
        bounds = [value.start, value.stop, value.step]
        return {"type": kind.__name__, "items": encode(bounds, where)}
    if isinstance(value, np.generic):
        return {**_encode_array(np.asarray(value), where), "type": "scalar"}
    if kind in (np.ndarray, np.memmap) or isinstance(value, pd.Index | pd.Series):
        return _encode_array(np.asarray(value), where)
    if kind is pd.DataFrame:
        columns = [_encode_array(column.to_numpy(), where) for _, column in value.items()]
        names, index = encode(list(value.columns), where), encode(value.index, where)
        return {"type": "frame", "names": names, "index": index, "columns": columns}
    if sparse.issparse(value):
        csr = sparse.csr_array(value)
        parts = encode([csr.data, csr.indices, csr.indptr], where)
        return {"type": "sparse", "shape": list(map(int, csr.shape)), "parts": parts}
    if isinstance(value, Path):
        return {"type": "path", "value": str(value)}
    if kind is np.random.Generator:
        return {"type": "generator", "state": encode(value.bit_generator.state, where)}
    if kind is np.random.RandomState:
        return {"type": "random_state", "state": encode(value.get_state(legacy=False), where)}
    return encode_object(value, where)


def encode_object(value: Any, where: str) -> dict[str, Any]:
    """An estimator, a frozen dataclass or a named tuple of this package."""
    kind = type(value)
    if (name := name_of(kind)) is None:
        what = "a function" if kind.__name__.endswith("function") else f"a {kind.__name__}"
        raise ValueError(
            f"Cannot save {where}, which is {what}. A model file holds data and this package's own "
            "classes, never code. Use a named divergence or feature set, or Family.from_cumulant."
        )
    state = {}
    if isinstance(value, BaseEstimator):
        arguments = value.get_params(deep=False)
        state = {
            key: getattr(value, key) if _holds_labels(kind, key) else item
            for key, item in value.__getstate__().items()
            if key not in arguments and not isinstance(getattr(kind, key, None), cached_property)
        }
    elif is_named_tuple(kind):
        arguments = value._asdict()
    else:
        arguments = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}

    def encoded(attributes: dict[str, Any]) -> dict[str, Any]:
        return {key: encode(item, f"{where}.{key}") for key, item in attributes.items()}

    node = {"type": "object", "class": name, "arguments": encoded(arguments)}
    return {**node, "state": encoded(state)} if state else node


def _holds_labels(kind: type, key: str) -> bool:
    return isinstance(getattr(kind, key, None), Labels)


def _encode_array(array: Array, where: str) -> dict[str, Any]:
    # The layout decides the order of the sums in a matrix product, and so its last bit.
    order: Any = "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"
    flat, dtype = array.ravel(order), "str" if array.dtype.kind == "U" else array.dtype.name
    if dtype == "object":
        values = encode(list(flat), where)
    elif dtype not in {"str", *_NUMBERS}:
        raise ValueError(f"Cannot save {where}, which is an array of {array.dtype}.")
    elif dtype in _NUMBERS and flat.size >= LONG:
        values = pack(flat)
    elif flat.dtype.kind in "fc":
        flat = np.ascontiguousarray(flat).view(flat.real.dtype)
        values = flat.tolist()
        for i in np.flatnonzero(~np.isfinite(flat)):
            values[i] = repr(values[i])
    else:
        values = flat.tolist()
    shape = list(array.shape)
    return {"type": "array", "dtype": dtype, "shape": shape, "order": order, "values": values}


def decode(node: Any) -> Any:
    """The inverse of ``encode``."""
    if isinstance(node, list):
        return [decode(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node["type"] not in _DECODERS:
        raise ValueError(f"{node['type']!r} is not a known type")
    return _DECODERS[node["type"]](node)


def _decode_object(node: dict[str, Any]) -> Any:
    kind = class_named(node["class"])
    value = kind(**{key: decode(item) for key, item in node["arguments"].items()})
    for key, item in node.get("state", {}).items():
        if not isinstance(value, BaseEstimator) or callable(getattr(kind, key, None)):
            raise ValueError(f"{node['class']} has no state {key!r}")
        # Unpacking many labels takes longer than all the rest, and predicting does not need them.
        waits = _holds_labels(kind, key) and _is_packed(item)
        vars(value)[key] = partial(decode, item) if waits else decode(item)
    return value


def _is_packed(node: Any) -> bool:
    return isinstance(node, dict) and isinstance(node.get("values"), dict)


def _decode_array(node: dict[str, Any]) -> Array:
    dtype, values = node["dtype"], node["values"]
    if dtype == "object":
        flat = np.fromiter(decode(values), dtype=object)
    elif dtype == "str":
        flat = np.array(values, dtype=str)
    elif dtype in _NUMBERS and isinstance(values, dict):
        flat = unpack(values, dtype, math.prod(map(int, node["shape"])))
    elif dtype in _NUMBERS:
        flat = np.array(values, dtype=np.empty(0, dtype).real.dtype).view(dtype)
    else:
        raise ValueError(f"{dtype!r} is not a known array type")
    return flat.reshape(node["shape"], order=node["order"])


def _decode_frame(node: dict[str, Any]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(decode(node["columns"]))), index=decode(node["index"]))
    return frame.set_axis(decode(node["names"]), axis=1)


def _decode_sparse(node: dict[str, Any]) -> Any:
    matrix = sparse.csr_array(tuple(decode(node["parts"])), shape=tuple(node["shape"]))
    matrix.check_format(full_check=True)
    return matrix


def _decode_bits(node: dict[str, Any]) -> Any:
    state = decode(node["state"])
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state
    return bits


def _decode_random_state(node: dict[str, Any]) -> np.random.RandomState:
    random_state = np.random.RandomState(_decode_bits(node))
    random_state.set_state(decode(node["state"]))  # This adds the spare Gaussian draw.
    return random_state


_DECODERS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "float": lambda node: float(node["value"]),
    "tuple": lambda node: tuple(decode(node["items"])),
    "set": lambda node: set(decode(node["items"])),
    "frozenset": lambda node: frozenset(decode(node["items"])),
    "dict": lambda node: dict(decode(node["items"])),
    "range": lambda node: range(*decode(node["items"])),
    "slice": lambda node: slice(*decode(node["items"])),
    "scalar": lambda node: _decode_array(node)[()],
    "array": _decode_array,
    "frame": _decode_frame,
    "sparse": _decode_sparse,
    "path": lambda node: Path(node["value"]),
    "generator": lambda node: np.random.Generator(_decode_bits(node)),
    "random_state": _decode_random_state,
    "object": _decode_object,
}
