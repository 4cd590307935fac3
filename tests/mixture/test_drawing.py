import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import expfam_bregman as eb


def test_blocks_of_draws_follow_their_rows_and_not_the_threads():
    rng, n = np.random.default_rng(0), 140_000
    X = rng.poisson(np.array([[2, 30], [40, 5]])[rng.integers(2, size=200)])
    family = eb.Product([("poisson", [1, 0])])
    model = eb.Mixture(2, family, n_init=2, random_state=0).fit(X)
    exposure = np.linspace(1, 3, n)
    rows, labels = model.set_params(n_jobs=1).sample(n, 1, exposure=exposure)
    assert_array_equal(model.set_params(n_jobs=3).sample(n, 1, exposure=exposure)[0], rows)
    for component, means in enumerate(model.means_):
        own = (labels == component) & (exposure > 2.5)
        assert_allclose(rows[own].sum(axis=0) / exposure[own].sum(), means, rtol=0.02)
    assert abs(np.corrcoef(labels[:40_000], labels[n // 3 :][:40_000])[0, 1]) < 0.02
