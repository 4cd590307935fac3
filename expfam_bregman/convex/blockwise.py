"""Different divergences on different columns, added up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam_bregman._types import Array, Matrix
from expfam_bregman.convex.divergence import Divergence
from expfam_bregman.convex.interval import Interval
from expfam_bregman.convex.legendre import Legendre


@dataclass(frozen=True)
class Blockwise(Legendre):
    """The sum of Legendre functions, each of the coordinates that stand beside it."""

    blocks: tuple[tuple[Legendre, tuple[int, ...]], ...]

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(generator.name for generator, _ in self.blocks))

    @property
    def domain(self) -> Interval:
        """An interval that holds the domain of every block."""
        domains = [generator.domain for generator, _ in self.blocks]
        return Interval(min(d.low for d in domains), max(d.high for d in domains)).closure

    @property
    def conjugate(self) -> Legendre:
        return Blockwise(tuple((generator.conjugate, at) for generator, at in self.blocks))

    @property
    def extension(self) -> Legendre:
        return Blockwise(tuple((generator.extension, at) for generator, at in self.blocks))

    def check_width(self, width: int) -> None:
        places = sorted(place for _, at in self.blocks for place in at)
        if places != list(range(width)):
            raise ValueError(
                f"The divergence is for the columns {places}, but got {width} columns."
            )

    def _each(self, method: str, *arguments: Array) -> Array:
        """A block's terms go to its own coordinates; a single term goes to its first."""
        out = np.zeros_like(np.broadcast_arrays(*arguments)[0], dtype=float)
        self.check_width(out.shape[-1])
        for generator, at in self.blocks:
            terms = getattr(generator, method)(*(a[..., list(at)] for a in arguments))
            out[..., list(at[: terms.shape[-1]])] = terms
        return out

    def value(self, x: Array) -> Array:
        return self._each("value", x)

    def gradient(self, x: Array) -> Array:
        return self._each("gradient", x)

    def bregman(self, u: Array, v: Array) -> Array:
        return self._each("bregman", u, v)

    def formula(self, x: str) -> str:
        return " + ".join(f"[{g.formula(x)}] on {list(at)}" for g, at in self.blocks)

    def bregman_formula(self, u: str, v: str) -> str:
        return " + ".join(f"[{g.bregman_formula(u, v)}] on {list(at)}" for g, at in self.blocks)


@dataclass(frozen=True)
class BlockwiseDivergence(Divergence):
    """Holds each column to the domain of its own block."""

    generator: Blockwise

    def check(self, X: Matrix, names: Sequence[Any] | None = None, **options: Any) -> None:
        self.generator.check_width(X.shape[-1])
        names = range(X.shape[-1]) if names is None else names
        for generator, at in self.generator.blocks:
            Divergence(generator).check(X[..., list(at)], [names[j] for j in at], **options)

    def _argument(self, x: Any) -> Matrix:
        x = super()._argument(x)
        self.generator.check_width(x.shape[-1] if x.ndim else 1)
        for generator, at in self.generator.blocks:
            Divergence(generator)._argument(x[..., list(at)])
        return x
