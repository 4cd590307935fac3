"""What AM-IS alternates on: a model, the rows at which y was observed, and their marginal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import softmax

from expfam_bregman._types import Array
from expfam_bregman.latent.backward import check_marginal, project_backward
from expfam_bregman.latent.boundary import boundary_error, escape, pressed
from expfam_bregman.latent.classes import ClassFeatures
from expfam_bregman.latent.model import AdditiveModel

_EPS = float(np.finfo(float).eps)


class Model(Protocol):
    """What the forward side offers. :class:`AdditiveModel` documents both methods."""

    def summary(self, multipliers: Array) -> tuple[float, Array]: ...

    def match(
        self, moments: Array, start: Array, method: str, tol: float, max_iter: int
    ) -> tuple[Array, float]: ...


@dataclass(frozen=True)
class State:
    """A model, with its own ``moments`` and the ``target`` moments of its backward projection.

    ``rounding`` is the error to expect in the objective.
    """

    multipliers: Array
    objective: float
    moments: Array
    target: Array
    residual: float
    rounding: float


@dataclass(frozen=True)
class Problem:
    """``rows`` is the model at the observed values of y, whose density is ``empirical``.

    On a table, ``rows`` is ``model`` itself. Under KL it may be the model at a sample, while
    ``model`` integrates on a grid. ``pseudo`` holds moments that are added to the data's.
    """

    model: Model
    rows: AdditiveModel
    empirical: Array
    pseudo: Array | None = None

    @classmethod
    def on_table(cls, model: AdditiveModel, empirical: Array, smoothing: float) -> Problem:
        """Move the share ``smoothing`` of the mass to a uniform density, and check the result."""
        if smoothing and np.isfinite(empirical).all() and empirical.min() >= 0:
            uniform = np.average(empirical, weights=model.weights_y)
            empirical = (1 - smoothing) * empirical + smoothing * uniform
        check_marginal(model.generator, empirical, model.weights_z)
        if not empirical.any():
            raise ValueError("The empirical marginal is zero everywhere.")
        design, side = model.design, pressed(model.generator, empirical / model.weights_z.sum())
        if isinstance(design, ClassFeatures):
            design = design.one_class
        else:
            side = np.repeat(side, model.shape[1])
        if (direction := escape(design, side)) is not None:
            raise boundary_error(design, direction, "Set smoothing, say to 1e-6, or drop them.")
        return cls(model, model, empirical)

    @cached_property
    def scale(self) -> Array:
        """Each feature's typical moment, in which residuals are measured."""
        rows, level = self.rows, np.abs(self.empirical) / self.rows.weights_z.sum()
        # A little uniform mass gives a size to features that vanish on the data.
        level = level + 1e-3 * np.average(level, weights=rows.weights_y)
        sizes = rows.design.sizes(rows.weights * np.repeat(level, rows.shape[1]))
        sizes += np.abs(self.model.summary(np.zeros(rows.n_features))[1]) * (sizes == 0)
        return np.where(sizes > 0, sizes, 1.0)

    def backward(self, multipliers: Array) -> tuple[Array, Array]:
        """θ at the rows, and its backward projection p."""
        rows, natural = self.rows, self.rows.natural(multipliers)
        return natural, project_backward(rows.generator, natural, self.empirical, rows.weights_z)

    def evaluate(self, multipliers: Array) -> State:
        """The objective is infinite for multipliers outside the domain."""
        cumulant, moments = self.model.summary(multipliers)
        if cumulant == np.inf:
            return State(multipliers, np.inf, moments, moments, np.inf, 0.0)
        target, gained, spent = self.expect(multipliers)
        if self.pseudo is not None:
            target, spent = target + self.pseudo, spent + float(self.pseudo @ multipliers)
        residual = float((np.abs(target - moments) / self.scale).max())
        rounding = 4 * _EPS * (abs(cumulant) + abs(gained) + abs(spent))
        return State(multipliers, cumulant + gained - spent, moments, target, residual, rounding)

    def expect(self, multipliers: Array) -> tuple[Array, float, float]:
        """The moments of the backward projection p, and Σ w·φ(p) − Σ w·p·θ as two terms."""
        rows, (natural, p) = self.rows, self.backward(multipliers)
        mass, values = rows.weights * (p := p.ravel()), rows.generator.value(p)
        return (
            rows.design.moments(mass),
            float(rows.weights @ values),
            float(mass @ natural.ravel()),
        )

    def divergence_to_q0(self, state: State) -> float:
        """B(q; q₀), the score of the latent minimum Bregman rule."""
        at_q0 = self.model.summary(np.zeros_like(state.multipliers))[0]
        rise = self.model.summary(state.multipliers)[0] - at_q0
        return max(float(state.multipliers @ state.moments) - rise, 0.0)

    def distinct(self, state: State) -> bool:
        """Whether every value of z has a profile over y of its own."""
        p = self.backward(state.multipliers)[1]
        largest = np.abs(p).max(axis=0)
        if not largest.all():
            return False
        p = p / largest
        products = (p.T * self.rows.weights_y) @ p
        cosines = products / np.sqrt(np.outer(products.diagonal(), products.diagonal()))
        return bool(np.triu(cosines, 1).max() < 1 - 1e-6)

    def moments_of(self, shares: Array) -> Array:
        """The moments of the table that divides each row's mass by ``shares``: a start."""
        rows, domain = self.rows, self.rows.generator.domain
        level = self.empirical[:, None] / rows.weights_z.sum()
        change = self.empirical[:, None] * shares / rows.weights_z - level
        # Go only as far from an even split as the domain allows.
        room = np.where(change > 0, domain.high - level, level - domain.low)
        reach = np.divide(
            room, np.abs(change), out=np.full(change.shape, np.inf), where=change != 0
        )
        p = level + change * np.minimum(1.0, 0.999 * reach.min(axis=1, keepdims=True))
        return rows.moments(p) + (0.0 if self.pseudo is None else self.pseudo)

    def random_shares(self, rng: np.random.Generator) -> Array:
        """Unequal memberships that vary along a random combination of the features.

        Independent draws for each y would average out, and leave the classes alike.
        """
        rows, mass = self.rows, np.abs(self.empirical) * self.rows.weights_y
        direction = rng.standard_normal(rows.n_features) / self.scale
        score = rows.design.combine(direction).reshape(rows.shape)
        prior = np.abs(rows.generator.conjugate.gradient(rows.natural0)).reshape(rows.shape)
        prior = np.maximum(prior, np.finfo(float).tiny) * rows.weights_z
        prior /= prior.sum(axis=1, keepdims=True)
        score -= np.average(score, axis=0, weights=mass)
        score -= (score * prior).sum(axis=1, keepdims=True)
        spread = np.sqrt(np.average((score**2 * prior).sum(axis=1), weights=mass))
        # Starts differ in how sharp they are and in where they cut. Bounded scores keep a far tail
        # of z from taking over a row.
        score -= rng.random() * score[rng.choice(len(mass), p=mass / mass.sum())]
        score *= rng.uniform(1, 5) / (spread or 1.0)
        return softmax(np.log(prior) + 3 * np.tanh(score / 3), axis=1)
