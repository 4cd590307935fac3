"""Quick Euclidean k-means, from which other solvers take their first labels."""

import numpy as np
from scipy.cluster.vq import vq
from sklearn.cluster import kmeans_plusplus

from expfam_bregman._types import Array


def rough_centres(
    points: Array, weights: Array, count: int, rng: np.random.Generator, n_moves: int
) -> Array:
    """Greedy k-means++ seeds, moved ``n_moves`` times to the means of their points."""
    seed = int(rng.integers(2**31))
    centres = kmeans_plusplus(points, count, sample_weight=weights, random_state=seed)[0]
    for _ in range(n_moves):
        members = (nearest_centre(points, centres) == np.arange(count)[:, None]) * weights
        masses = members.sum(axis=1, keepdims=True)
        np.divide(members @ points, masses, out=centres, where=masses > 0)
    return centres


def nearest_centre(points: Array, centres: Array) -> Array:
    return vq(points, centres, check_finite=False)[0].astype(np.intp)
