"""Reading a matrix from a Matrix Market or NumPy file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np
from scipy import io, sparse

from expfam_bregman._types import Matrix

# A sparse file of a few bytes can declare any shape, and a fit needs memory for each row.
MAX_SIDE = 10**8


def read_matrix_file(path: Path) -> Matrix:
    """A Matrix Market file, or a .npz file with one dense array or a SciPy sparse matrix."""
    path.stat()  # SciPy's message for a missing file gives no cause.
    is_npz = path.suffix.lower() == ".npz"
    try:
        X = _read_npz(path) if is_npz else io.mmread(path, spmatrix=False)
    except (
        ValueError,
        LookupError,
        OverflowError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        kind = ".npz matrix" if is_npz else "Matrix Market file"
        raise ValueError(f"{path} is not a readable {kind}: {error}") from None
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"{path} must hold a matrix of real numbers, not {X.dtype} {X.shape}.")
    if max(X.shape) > MAX_SIDE:
        raise ValueError(f"{path} has the shape {X.shape}; the limit is {MAX_SIDE:,} on a side.")
    return X


def _read_npz(path: Path) -> Matrix:
    with zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
    if {"format", "shape"} <= set(names):
        X = sparse.load_npz(path)
        if hasattr(X, "check_format"):  # Loading does not check that indices are in range.
            X.check_format(full_check=True)
        return X
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} arrays, {', '.join(names)}, and must hold one.")
    with np.load(path, allow_pickle=False) as arrays:
        return np.asarray(arrays[names[0]])
