"""Type aliases shared by the whole package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A two-dimensional ndarray or a scipy.sparse.csr_array; SciPy ships no type for the union.
Matrix: TypeAlias = Any
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
