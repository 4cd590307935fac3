"""The geometry of the two projections, on random problems and for every generator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import expfam_bregman as eb

pytestmark = pytest.mark.filterwarnings("ignore:AM-IS did not converge")


class Cosh(eb.Separable):
    """A user's generator, whose conjugate is found numerically."""

    def value(self, x):
        return np.cosh(x)

    def gradient(self, x):
        return np.sinh(x)

    curvature = value


FIVE = ["kl", "squared", "itakura_saito", "bernoulli", "bose_einstein"]
EVERY = [*FIVE, "squared_nonneg", eb.divergence("beta", beta=0.5), eb.Divergence(Cosh())]
every = pytest.mark.parametrize("divergence", EVERY, ids=lambda d: getattr(d, "name", d))


class Random:
    def __init__(self, divergence, seed):
        rng = self.rng = np.random.default_rng(seed)
        n_y, n_z = rng.integers(7, 12), rng.integers(2, 5)
        features = rng.normal(size=(n_y, n_z, 4)) * (rng.random((n_y, n_z, 4)) < 0.8)
        features[..., 0] = 1
        self.given = {
            "features": features,
            "divergence": divergence,
            "q0": rng.uniform(0.1, 0.3, (n_y, n_z)),
            "weights_y": rng.uniform(0.5, 2, n_y),
            "weights_z": rng.uniform(0.5, 2, n_z),
        }
        self.model = eb.AdditiveModel(**self.given)
        self.empirical = rng.uniform(0.05, 0.3, n_y) * self.model.weights_z.sum()

    def multipliers(self):
        return self.rng.uniform(-0.1, 0.1, 4)

    def table(self):
        """Any table with the empirical marginal."""
        p = self.rng.uniform(0.5, 1, self.model.shape)
        return p * (self.empirical / (p @ self.model.weights_z))[:, None]

    def divergence(self, p, q):
        return self.model.weights @ self.model.generator.bregman(p, q).ravel()

    def fit(self, **options):
        return eb.amis(empirical=self.empirical, start=self.multipliers(), **self.given, **options)


@every
@pytest.mark.parametrize(
    "options",
    [{}, {"accelerate": True}, {"forward_steps": 1}, {"forward": "scaling", "forward_steps": 1}],
    ids=["newton", "accelerated", "one Newton step", "one scaling step"],
)
def test_the_objective_never_rises(divergence, options):
    for seed in range(2):
        history = Random(divergence, seed).fit(max_iter=8, **options).history
        assert np.diff(history).max() <= 1e-12
        assert history[-1] < history[0]


@every
def test_three_point_property(divergence):
    for seed in range(10):
        case = Random(divergence, seed)
        multipliers, p = case.multipliers(), case.table()
        nearest = case.model.backward(multipliers, case.empirical)
        assert_allclose(nearest @ case.model.weights_z, case.empirical, rtol=1e-12)
        gain = case.model.objective(p, multipliers) - case.model.objective(nearest, multipliers)
        assert gain >= case.divergence(p, nearest) - 1e-12
        if nearest.all():  # The set is affine unless a cell is clipped.
            assert_allclose(gain, case.divergence(p, nearest), atol=1e-12)


@every
def test_pythagorean_identity_at_the_limit(divergence):
    for seed in range(3):
        case = Random(divergence, seed)
        limit, other = case.fit(accelerate=True), case.multipliers()
        assert limit.converged
        assert_allclose(limit.divergence_to_q0, case.divergence(limit.q, case.given["q0"]))
        whole = case.model.objective(limit.p, other)
        assert_allclose(whole, limit.objective + case.model.objective(limit.q, other))
        if limit.q.all():  # The objective has a further term where the model is clipped.
            assert_allclose(limit.objective, case.divergence(limit.p, limit.q), atol=1e-12)


@every
def test_the_auxiliary_function_bounds_the_gain_and_scaling_maximises_it(divergence):
    for seed in range(5):
        case = Random(divergence, seed)
        model, start, p = case.model, case.multipliers(), case.table()
        moments = model.moments(p)
        best = model.forward(moments, start, "scaling", max_iter=1).multipliers - start
        assert model.auxiliary(start, moments, best) > 0
        for step in [best, *(best * case.rng.uniform(-0.5, 1.1, (4, 4)))]:
            bound = model.auxiliary(start, moments, step)
            assert model.objective(p, start) - model.objective(p, start + step) >= bound - 1e-12
            assert bound <= model.auxiliary(start, moments, best)


@pytest.mark.parametrize("divergence", [*FIVE, "squared_nonneg"])
def test_both_forward_steps_agree(divergence):
    case = Random(divergence, 0)
    moments = case.model.moments(case.table())
    newton, scaling = (case.model.forward(moments, method=m) for m in ["newton", "scaling"])
    assert scaling.converged
    assert_allclose(scaling.point, newton.point, atol=1e-10)
    assert scaling.n_iter > 10 * newton.n_iter


def four_point_slack(case, model):
    p, u = case.table(), case.table()
    nearest = model.forward(model.moments(p)).point
    v = model.forward(model.moments(case.table())).point
    return case.divergence(u, p) + case.divergence(u, v) - case.divergence(u, nearest)


@pytest.mark.parametrize("divergence", ["kl", "squared", "bernoulli", "squared_nonneg"])
def test_four_point_property_for_jointly_convex_divergences_on_convex_models(divergence):
    for seed in range(10):
        case = Random(divergence, seed)
        # Tables that are constant on each of some groups of cells form a convex set.
        groups = np.eye(3)[case.rng.integers(3, size=case.model.shape)]
        model = eb.AdditiveModel(**case.given | {"features": groups, "q0": 0.2})
        assert four_point_slack(case, model) >= -1e-12
        if divergence == "squared":  # Its additive models are always affine.
            assert four_point_slack(case, case.model) >= -1e-12
