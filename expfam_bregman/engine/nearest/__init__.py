"""The kernels of hard clustering, which give each row to the lowest of k affine scores.

A score is infinite for a row that lies beyond one of its *walls*. If all are, the row takes the
score whose walls it oversteps least.

``sums`` has one line for each group: the weighted sum of each column, the weight, and the number
of rows with weight. Kernels add the change to it, so a row that keeps its label costs nothing. A
label of −1 means none yet, and an empty ``weights`` means all ones.
"""

import numpy as np

from expfam_bregman.engine.jit import kernel

SINGLE, DOUBLE = 2.0**-24, 2.0**-52
UP, DOWN = np.float32(1 + 4 * SINGLE), np.float32(1 - 4 * SINGLE)
FAR = 1e30  # Scores are scaled to about one, so this stands for infinity and still multiplies.
GROUP = 4  # Scores are worked out this many at a time.
# For what only kernels call, since each entry point for Python takes time to compile.
helper = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=True)
