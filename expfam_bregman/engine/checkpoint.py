"""A file from which an interrupted fit goes on, to the result that it would have reached.

A fit is deterministic once its seed is fixed. So a resumed fit starts from the top with the seed in
the file, and each iteration that it comes to begins where the file says that it stood.
"""

import hashlib
import os
import re
import threading
import time
import zipfile
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array, Seed
from expfam_bregman.engine.checks import as_generator
from expfam_bregman.files import atomic_write

_FORMAT = "expfam-bregman checkpoint 2"
INTERVAL = 1.0  # The fewest seconds between writes.
_WRITING_SHARE = 0.05  # Nor does writing take more than this share of the time.
# These change nothing in the iterates.
_FREE_ARGUMENTS = ("max_iter", "n_jobs", "verbose", "random_state")


def fingerprint(*values: Any) -> str:
    """Arrays count in single precision, so that another machine's last bits seldom matter."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, Mapping):
            value = [fingerprint(*item) for item in sorted(value.items())]
        elif hasattr(value, "toarray"):
            value = value.toarray()
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype.kind in "biuf":
            mantissas, exponents = np.frexp(array.astype(float))
            digest.update(mantissas.astype(np.float32).tobytes() + exponents.tobytes())
        else:
            digest.update(re.sub(" at 0x[0-9a-fA-F]+", "", repr(value)).encode())
    return digest.hexdigest()[:24]


class Checkpoint:
    """Named groups of arrays, written atomically now and then, and when the block is left.

    With no path it keeps nothing, and is false.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path, self._lock = path, threading.Lock()
        self._entries: dict[str, dict[str, Array]] = {}
        self._due, self._unsaved = 0.0, False
        if path is not None and os.path.exists(path):
            self._entries = _read(path)
        if path is not None and not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
            raise ValueError(f"Cannot write the checkpoint {path}: no such writable folder.")

    def __bool__(self) -> bool:
        return self.path is not None

    def generator(self, random_state: Seed, arguments: Mapping[str, Any]) -> np.random.Generator:
        """The fit's source of chance. Refuses a file that was written under other arguments."""
        if not self:
            return as_generator(random_state)
        given = isinstance(random_state, int | np.integer)
        fixed = {name: x for name, x in arguments.items() if name not in _FREE_ARGUMENTS}
        identity = fingerprint(fixed, str(random_state) if given else None)
        seed = random_state if given else as_generator(random_state).integers(2**63)
        fresh = {"identity": np.array(identity), "seed": np.array(str(seed))}
        fit = self._entries.setdefault("fit", fresh)
        if fit["identity"] != identity:
            raise self._foreign("other settings")
        return as_generator(int(str(fit["seed"])))

    def require_same_data(self, name: str, summary: ArrayLike, scale: ArrayLike) -> None:
        """Refuse a file whose summary of the table differs by more than rounding, given a scale."""
        if self:
            own = np.asarray(summary, dtype=float)
            saved = self._entries.setdefault(f"data {name}", {"summary": own})["summary"]
            if saved.shape != own.shape or (np.abs(saved - own) > 1e-11 * np.abs(scale)).any():
                raise self._foreign("other data")

    def _foreign(self, what: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} is from a fit with {what}. Delete it to start afresh, or "
            "name another file."
        )

    def get(self, name: str) -> dict[str, Array] | None:
        return self._entries.get(name)

    def put(self, name: str, arrays: Mapping[str, ArrayLike]) -> None:
        """Replace a group. Its arrays must not be changed afterwards."""
        if not self:
            return
        with self._lock:
            self._entries[name] = {key: np.asarray(values) for key, values in arrays.items()}
            self._unsaved = True
            if time.monotonic() >= self._due:
                self._write()

    def _write(self) -> None:
        assert self.path is not None
        start, entries = time.monotonic(), list(self._entries.items())
        flat: Any = {f"{name}/{key}": a for name, group in entries for key, a in group.items()}
        with atomic_write(self.path) as stream:
            np.savez(stream, format=_FORMAT, **flat)
        end = time.monotonic()
        self._due, self._unsaved = end + max(INTERVAL, (end - start) / _WRITING_SHARE), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if self._unsaved:
                self._write()


def _read(path: str | os.PathLike[str]) -> dict[str, dict[str, Array]]:
    entries: dict[str, dict[str, Array]] = {}
    try:
        with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            if str(file["format"]) != _FORMAT:
                raise KeyError("format")
            for name, _, key in (member.rpartition("/") for member in file if member != "format"):
                entries.setdefault(name, {})[key] = file[f"{name}/{key}"]
    except ValueError, KeyError, EOFError, zipfile.BadZipFile:
        raise ValueError(
            f"{path} is damaged or is not a checkpoint, so it is left alone. Name another file."
        ) from None
    return entries
