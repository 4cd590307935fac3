"""Quick Euclidean k-means, from which other solvers take their first labels."""

import numpy as np
from scipy.cluster.vq import vq

from expfam_bregman._types import Array
from expfam_bregman.engine.seeding import plus_plus


def rough_centres(
    points: Array, weights: Array, count: int, rng: np.random.Generator, n_moves: int
) -> Array:
    """Greedy k-means++ seeds, moved ``n_moves`` times to the means of their points."""
    norms = np.vecdot(points, points)

    def squares(rows: Array) -> Array:
        return np.maximum(norms[rows, None] + norms - 2 * points[rows] @ points.T, 0.0).T

    centres = points[plus_plus(squares, weights, count, 1, rng, 2 + int(np.log(count)))[0]]
    for _ in range(n_moves):
        members = (nearest_centre(points, centres) == np.arange(count)[:, None]) * weights
        masses = members.sum(axis=1, keepdims=True)
        np.divide(members @ points, masses, out=centres, where=masses > 0)
    return centres


def nearest_centre(points: Array, centres: Array) -> Array:
    return vq(points, centres, check_finite=False)[0].astype(np.intp)
