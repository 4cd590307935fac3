"""Long arrays of numbers as base64, which is many times quicker to write and read than digits."""

from typing import Any

import numpy as np
from pybase64 import b64decode, b64encode

from expfam_bregman._types import Array

LONG = 1000  # Shorter arrays stay readable.


def pack(flat: Array) -> dict[str, Any]:
    """The little-endian bytes or, for whole numbers below 256 such as labels, the bits in use."""
    if flat.dtype.kind in "biu" and flat.min() >= 0 and (largest := int(flat.max())) < 256:
        small = flat.astype(np.uint8)
        planes = (small & (1 << bit) for bit in range(max(1, largest.bit_length())))
        return {"bits": [_text(np.packbits(plane)) for plane in planes]}
    return {"bytes": _text(np.ascontiguousarray(flat, flat.dtype.newbyteorder("<")))}


def unpack(packed: dict[str, Any], dtype: str, size: int) -> Array:
    """The inverse of ``pack``. It allocates no more than the text holds, whatever ``size`` is."""
    if "bytes" in packed:
        stored = np.dtype(dtype).newbyteorder("<")
        return np.frombuffer(_bytes(packed["bytes"]), stored).astype(dtype)
    small, *higher = (np.unpackbits(np.frombuffer(_bytes(t), np.uint8)) for t in packed["bits"])
    for bit, plane in enumerate(higher, 1):
        small |= plane * np.uint8(1 << bit)
    return small[:size].astype(dtype)


def _bytes(text: str) -> bytes:
    return b64decode(text, validate=True)  # The strict way is also the vectorised one.


def _text(array: Array) -> bytes:
    return b64encode(array.data)
