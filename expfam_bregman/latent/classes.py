"""Features of latent classes, 1[z = k]·h(y), without their zeros."""

import numpy as np
from numpy.typing import ArrayLike

from expfam_bregman._types import Array
from expfam_bregman.convex.cells import require_within
from expfam_bregman.convex.design import Design
from expfam_bregman.convex.interval import REALS
from expfam_bregman.engine.checks import check_count
from expfam_bregman.engine.design import TiledDesign


class ClassFeatures(Design):
    """One copy of the features ``h``, of shape (n_y, m), for each of ``n_classes`` classes.

    It stands for an array of shape (n_y, n_classes, n_classes·m) at a fraction of the cost.
    Multipliers and moments run class by class, so that they reshape to (n_classes, m). Give ``h`` a
    column of ones, which sets the size of each class.

    >>> ClassFeatures([[1, 0], [1, 1]], 2).combine(np.array([0, 1, 10, 20]))
    array([ 0., 10.,  1., 30.])
    """

    def __init__(self, h: ArrayLike, n_classes: int) -> None:
        self.h, self.n_classes = np.asarray(h, dtype=float), check_count(n_classes, "n_classes")
        if self.h.ndim != 2 or not self.h.size:
            raise ValueError(f"h must have shape (n_y, n_features), got {self.h.shape}.")
        require_within(self.h, REALS, "h")
        self.one_class = TiledDesign(self.h)
        self.shape = (self.h.shape[0] * n_classes, self.h.shape[1] * n_classes)

    def combine(self, multipliers: Array) -> Array:
        return (self.h @ multipliers.reshape(self.n_classes, -1).T).ravel()

    def moments(self, mass: Array) -> Array:
        return (self._by_class(mass) @ self.h).ravel()

    def column(self, index: int) -> Array:
        k, i = divmod(index, self.h.shape[1])
        return np.outer(self.h[:, i], np.arange(self.n_classes) == k).ravel()

    def sizes(self, mass: Array, power: int = 1) -> Array:
        return np.concatenate([self.one_class.sizes(own, power) for own in self._by_class(mass)])

    def gram(self, mass: Array) -> Array:
        total = np.zeros((self.n_classes, self.h.shape[1]) * 2)
        for k, own in enumerate(self._by_class(mass)):
            total[k, :, k] = self.one_class.gram(own)
        return total.reshape(self.shape[1], -1)

    def _by_class(self, mass: Array) -> Array:
        return mass.reshape(-1, self.n_classes).T
