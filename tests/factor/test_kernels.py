"""Each compiled loop against plain NumPy."""

import numpy as np
import pytest
from scipy import optimize, sparse, special

from expfam_bregman.engine.jit import frozen
from expfam_bregman.factor.nmf import kernels
from expfam_bregman.factor.nmf.blocks import Block, SparseBlock
from expfam_bregman.factor.nmf.quadratic import bounded_steps


def test_ratios_and_logarithms_over_the_whole_range():
    x, means = 10 ** np.random.default_rng(0).uniform(-100, 100, (2, 1000))
    ratio, (ratios, terms) = x / means, np.empty((2, 1000))
    kernels.kl_ratios(frozen(x), means, ratios, terms)
    np.testing.assert_allclose([ratios, terms], [ratio, x * (np.log(ratio) - 1)], rtol=1e-13)
    expected = [ratio / means, ratio - 1 - np.log(ratio)]
    kernels.burg_ratios(frozen(x), means, ratios, terms)
    np.testing.assert_allclose([ratios, terms], expected, rtol=1e-12)


def test_sparse_products_for_every_row_length():
    rng = np.random.default_rng(0)
    X = np.tril(rng.random((11, 10)), -1)
    block, codes, basis = SparseBlock(sparse.csr_array(X)), rng.random((11, 3)), rng.random((10, 3))
    entries = block.values.copy()
    np.testing.assert_allclose(block.means(codes, basis), (codes @ basis.T)[X > 0])
    np.testing.assert_allclose(block.row_sums(entries), X.sum(axis=1))
    np.testing.assert_allclose(block.product(entries, basis), X @ basis)
    for each, values in ((block, entries), (block.dense(), X.ravel())):
        grams = each.grams(values, basis, np.ones((11, 3), bool))
        np.testing.assert_allclose(grams, np.einsum("ij,ja,jb->iab", X, basis, basis))


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (16, 32, 3), (37, 71, 16), (50, 18, 35)])
def test_products_and_multiplicative_updates(n, d, k):
    rng = np.random.default_rng(n)
    X, codes, basis = rng.poisson(2, (n, d)) * 1.0, rng.random((n, k)), rng.random((d, k))
    means, seen = codes @ basis.T, X > 0
    for block in Block(X), Block(np.asfortranarray(X)), SparseBlock(sparse.csr_array(X)):
        np.testing.assert_allclose(block.times(basis), X @ basis)
        value, up = block.kl_pulls(codes, basis, True)
        assert value == pytest.approx(np.sum(special.rel_entr(X, means) - X))
        np.testing.assert_allclose(up, X / means @ basis)

    up, down = np.empty((2, n, k))
    value = kernels.tiled_pulls(Block(X).tiles, codes, basis, True, up, down)
    ratios = (X / means)[seen]
    assert value == pytest.approx(np.sum(ratios - np.log(ratios) - 1))
    np.testing.assert_allclose([up, down], [X / means**2 @ basis, seen / means @ basis])
    for push in down, down[:1]:
        new = up.copy()
        assert kernels.multiply(codes, new, push, 0.5, 2.0) == pytest.approx(np.sum(codes * push))
        np.testing.assert_allclose(2 * new**2 + (push + 0.5) * new, codes * up)


@pytest.mark.parametrize("k", [1, 3, 12])
def test_bounded_quadratics(k):
    rng = np.random.default_rng(k)
    A, X = rng.random((30, k)), rng.normal(0.5, 1, (70, 30))
    expected = [optimize.nnls(A, x)[0] for x in X]
    gram, codes, (steps, swept) = A.T @ A, rng.random((70, k)), np.zeros((2, 70, k))
    bounded_steps(gram[None], codes @ gram - X @ A, codes, steps)
    value = kernels.coordinate_sweeps(codes, gram, X @ A, 0.0, 0.0, 2000, swept)
    assert value == pytest.approx(np.sum((codes @ A.T - X) ** 2 - X**2) / 2)
    np.testing.assert_allclose([codes + steps, swept], [expected] * 2, atol=1e-8)
