import numpy as np
import pytest
from scipy.cluster.vq import kmeans2, vq

from expfam_bregman.engine.centres import nearest_centre, rough_centres


@pytest.mark.parametrize("d", [1, 7])
def test_the_moves_are_lloyds(d):
    rng = np.random.default_rng(d)
    points, counts = rng.normal(size=(20_000, d)), rng.integers(1, 4, 20_000)
    seeds, moved = (
        rough_centres(points, 1.0 * counts, 5, np.random.default_rng(0), n, 1)[0] for n in (0, 3)
    )
    expected = kmeans2(points.repeat(counts, axis=0), seeds, iter=3, minit="matrix")[0]
    np.testing.assert_allclose(moved, expected, atol=1e-12)
    np.testing.assert_array_equal(nearest_centre(points, moved), vq(points, moved)[0])
