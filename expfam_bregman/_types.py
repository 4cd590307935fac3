"""Type aliases shared by the whole package."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
# A two-dimensional ndarray or a scipy.sparse.csr_array; SciPy ships no type for the union.
type Matrix = Any
type Seed = int | np.random.Generator | np.random.RandomState | None
